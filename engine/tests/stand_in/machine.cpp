// Each thread is a coroutine that runs until it meets a barrier or a warp instruction.
//
// The schedule is as adversarial as the PTX manual allows. A warp runs as far as it can before the next one
// starts, the order reverses from block to block, and shared memory holds NaN until it is written.
#include "machine.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

// Saves the registers that a call must keep, and goes on from another stack.
extern "C" void switch_stack(void** from, void* to);
asm(R"(
    .text
    .hidden switch_stack
    .globl switch_stack
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
)");

namespace machine {

Ids ids;

namespace {

constexpr size_t STACK_BYTES = 64 * 1024 + 192;  // The odd part spreads the stacks over the CPU's cache.
constexpr int POISON = 0xff;

enum class State { Ready, Done, Barrier, Shuffle, Load, LoadTransposed, Multiply, MultiplyBf16 };

struct Copy {
    void* to;
    const void* from;  // null for zeros
};

struct Thread {
    State state;
    void* stack_pointer;
    std::vector<Copy> copies;
    // The operands of the warp instruction that it waits in.
    uint64_t value;
    int mask;
    const void* row;
    unsigned* loaded;
    float* c;
    const unsigned *a, *b;
};

Thread threads[1024];
alignas(16) char stacks[1024][STACK_BYTES];
Thread* current;
void* scheduler;
const Entry* entry;
const Slot* slots;
std::vector<char> shared;
const char* fault;

void wait_in(State state) {
    current->state = state;
    switch_stack(&current->stack_pointer, scheduler);
}

void require(bool holds, const char* otherwise) {
    if (holds) return;
    fault = otherwise;
    wait_in(State::Done);
}

void require_shared(const void* start) {
    require(start >= shared.data() && (const char*)start + 16 <= shared.data() + shared.size(), "outside shared memory");
    require((uintptr_t)start % 16 == 0, "a misaligned address in shared memory");
}

void thread_main() {
    entry->call(slots);
    wait_in(State::Done);
}

// "Matrix Fragments for mma.m16n8k16 with floating point type".
void multiply(Thread* lanes, float (*widen)(unsigned)) {
    const auto element = [=](const unsigned* registers, int i) { return widen(registers[i / 2] >> i % 2 * 16 & 0xffff); };
    float a[16][16], b[16][8];
    for (int lane = 0; lane < 32; lane++) {
        const int group = lane >> 2, in_group = lane % 4;
        for (int i = 0; i < 8; i++) {
            const int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
            a[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(lanes[lane].a, i);
        }
        for (int i = 0; i < 4; i++) b[in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = element(lanes[lane].b, i);
    }
    float product[16][8] = {};
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 16; k++)
            for (int column = 0; column < 8; column++) product[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < 32; lane++)
        for (int i = 0; i < 4; i++) lanes[lane].c[i] += product[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
}

// "Warp-level matrix load instruction: ldmatrix", with .x4.
void load(Thread* lanes, bool transposed) {
    for (int matrix = 0; matrix < 4; matrix++) {
        uint16_t rows[8][8];
        for (int row = 0; row < 8; row++) memcpy(rows[row], lanes[8 * matrix + row].row, 16);
        const auto at = [&](int row, int column) -> unsigned { return transposed ? rows[column][row] : rows[row][column]; };
        for (int lane = 0; lane < 32; lane++) {
            lanes[lane].loaded[matrix] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
        }
    }
}

void shuffle(Thread* lanes) {
    uint64_t values[32];
    for (int lane = 0; lane < 32; lane++) values[lane] = lanes[lane].value;
    for (int lane = 0; lane < 32; lane++) lanes[lane].value = values[(lane ^ lanes[lane].mask) % 32];
}

// Runs a warp until each of its threads is done, or at the barrier.
void run_warp(Thread* lanes, bool backwards) {
    while (true) {
        State instruction = State::Ready;
        for (int i = 0; i < 32; i++) {
            current = &lanes[backwards ? 31 - i : i];
            ids.thread = {unsigned(current - threads), 0, 0};
            if (current->state == State::Ready) switch_stack(&scheduler, current->stack_pointer);
            if (fault) return;
            if (current->state > State::Barrier) instruction = current->state;
        }
        if (instruction == State::Ready) return;
        for (int lane = 0; lane < 32; lane++) {
            if (lanes[lane].state != instruction) fault = "only part of a warp came to a warp instruction";
            lanes[lane].state = State::Ready;
        }
        if (fault) return;
        if (instruction == State::Shuffle) shuffle(lanes);
        else if (instruction == State::Multiply) multiply(lanes, from_f16);
        else if (instruction == State::MultiplyBf16) multiply(lanes, from_bf16);
        else load(lanes, instruction == State::LoadTransposed);
    }
}

void run_block(unsigned count, bool backwards) {
    const unsigned warps = (count + 31) / 32;
    memset(shared.data(), POISON, shared.size());
    for (unsigned i = 0; i < 32 * warps; i++) {
        // What switch_stack pops: six registers, and where to go. The last word aligns the stack as a call does.
        void** frame = (void**)(stacks[i] + STACK_BYTES) - 8;
        frame[6] = (void*)thread_main;
        threads[i].stack_pointer = frame;
        threads[i].state = i < count ? State::Ready : State::Done;
        threads[i].copies.clear();
    }
    for (unsigned waiting = count; waiting > 0 && !fault;) {
        for (unsigned i = 0; i < warps && !fault; i++) run_warp(&threads[32 * (backwards ? warps - 1 - i : i)], backwards);
        waiting = 0;
        for (unsigned i = 0; i < count; i++) {
            if (threads[i].state == State::Barrier) threads[i].state = State::Ready, waiting++;
        }
        if (waiting > 0 && waiting < count) fault = "only part of a block came to a barrier";
    }
}

}  // namespace

const char* run(const Entry& kernel, const Slot* arguments, Dim grid, unsigned count, unsigned shared_bytes) {
    static unsigned launches;
    entry = &kernel, slots = arguments, fault = nullptr;
    // A new allocation of exactly this size, so that AddressSanitizer knows its end.
    shared = std::vector<char>(shared_bytes);
    ids.block_size = {count, 1, 1};
    const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
    const bool backwards = launches++ % 2;
    for (uint64_t i = 0; i < blocks && !fault; i++) {
        const uint64_t block = backwards ? blocks - 1 - i : i;
        ids.block = {unsigned(block % grid.x), unsigned(block / grid.x % grid.y), unsigned(block / grid.x / grid.y)};
        run_block(count, backwards != i % 2);
    }
    return fault;
}

void* shared_memory() {
    return shared.data();
}

void barrier() {
    wait_in(State::Barrier);
}

unsigned long long shuffle_xor(unsigned long long value, int mask) {
    current->value = value, current->mask = mask;
    wait_in(State::Shuffle);
    return current->value;
}

// The bytes may land at any time before the wait, so until then the destination holds NaN.
void copy_async(void* to, const void* from, bool wanted) {
    require_shared(to);
    require((uintptr_t)from % 16 == 0 && is_reachable(from, 16), "a copy from a misaligned or illegal address");
    memset(to, POISON, 16);
    current->copies.push_back({to, wanted ? from : nullptr});
}

void wait_for_copies() {
    for (const Copy& copy : current->copies) copy.from ? memcpy(copy.to, copy.from, 16) : memset(copy.to, 0, 16);
    current->copies.clear();
}

void load_matrices(unsigned* out, const void* row, bool transposed) {
    require_shared(row);
    current->loaded = out, current->row = row;
    wait_in(transposed ? State::LoadTransposed : State::Load);
}

void multiply_add(float* c, const unsigned* a, const unsigned* b, bool is_bf16) {
    current->c = c, current->a = a, current->b = b;
    wait_in(is_bf16 ? State::MultiplyBf16 : State::Multiply);
}

unsigned round_to_f16(float x) {
    const unsigned sign = std::signbit(x) ? 0x8000 : 0;
    if (std::isnan(x)) return 0x7fff;
    if (std::fabs(x) >= 65520) return sign | 0x7c00;
    const int exponent = std::fabs(x) < 0x1p-14f ? -14 : std::ilogb(x);
    // The leading 1 of a normal number adds itself to the exponent's field, as a carry does.
    return sign | (((exponent + 14) << 10) + unsigned(std::nearbyint(std::ldexp(std::fabs(x), 10 - exponent))));
}

float from_f16(unsigned bits) {
    static const std::vector<float> table = [] {
        std::vector<float> all;
        for (int half = 0; half < 1 << 16; half++) {
            const int field = half >> 10 & 31, fraction = half & 1023;
            const float finite = field == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, field - 25);
            all.push_back((half >> 15 ? -1 : 1) * (field < 31 ? finite : fraction ? NAN : INFINITY));
        }
        return all;
    }();
    return table[bits];
}

unsigned round_to_bf16(float x) {
    uint32_t bits;
    memcpy(&bits, &x, 4);
    return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float from_bf16(unsigned bits) {
    float x;
    bits <<= 16;
    memcpy(&x, &bits, 4);
    return x;
}

}  // namespace machine
