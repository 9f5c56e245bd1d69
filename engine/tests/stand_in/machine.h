// Blocks, warps and shared memory on one CPU thread, after the PTX manual. This shows logic, never speed.
#pragma once

namespace machine {

struct Dim {
    unsigned x, y, z;
};

// Of the thread that is running.
extern struct Ids {
    Dim thread, block, block_size;
} ids;

// Instructions. A kernel that breaks one's rules is stopped, and the launch fails.
void* shared_memory();
void barrier();
unsigned long long shuffle_xor(unsigned long long value, int mask);
void copy_async(void* to, const void* from, bool wanted);
void wait_for_copies();
void load_matrices(unsigned* out, const void* row, bool transposed);
void multiply_add(float* c, const unsigned* a, const unsigned* b, bool is_bf16);

unsigned round_to_f16(float);
unsigned round_to_bf16(float);
float from_f16(unsigned);
float from_bf16(unsigned);

constexpr int MAX_ARGUMENTS = 16;

struct Slot {
    alignas(8) char bytes[8];
};

struct Entry {
    void (*call)(const Slot*);
    int most_threads, count;
    struct {
        unsigned size;
        bool is_pointer;
    } arguments[MAX_ARGUMENTS];
};

template <int...> struct Places {};
template <int n, int... places> struct PlacesUpTo : PlacesUpTo<n - 1, n - 1, places...> {};
template <int... places> struct PlacesUpTo<0, places...> {
    using Type = Places<places...>;
};

// Runs a whole launch. Returns what went wrong, or null.
const char* run(const Entry&, const Slot* arguments, Dim grid, unsigned threads, unsigned shared_bytes);

// Whether these bytes lie within one allocation that a kernel can reach. The driver knows.
bool is_reachable(const void* start, unsigned long bytes);

}  // namespace machine
