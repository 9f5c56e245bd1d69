// What CUDA C++ gives a kernel, and the wrappers of ptx.cuh, for a compiler of plain C++.
#pragma once

#include <math.h>

#include "machine.h"

#define KERNEL(...) static void
#define DEVICE inline

#define threadIdx (machine::ids.thread)
#define blockIdx (machine::ids.block)
#define blockDim (machine::ids.block_size)
#define __syncthreads machine::barrier

using machine::copy_async, machine::shared_memory, machine::wait_for_copies;

template <class To, class From> To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float number) { return same_bits<unsigned>(number); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline int min(int a, int b) { return a < b ? a : b; }

template <class T> T shuffle_xor(T value, int mask) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = machine::shuffle_xor(bits, mask);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

inline unsigned pack_f16(float low, float high) { return machine::round_to_f16(low) | machine::round_to_f16(high) << 16; }
inline unsigned pack_bf16(float low, float high) { return machine::round_to_bf16(low) | machine::round_to_bf16(high) << 16; }
inline float widen_f16(unsigned short bits) { return machine::from_f16(bits); }
inline void let_next_start() {}
inline void wait_for_previous() {}
inline void load_once(unsigned (&out)[4], const void* from) {
    struct alignas(16) Words { unsigned all[4]; };
    const Words words = *(const Words*)from;
    __builtin_memcpy(out, words.all, sizeof out);
}
inline void load_matrices(unsigned (&out)[4], const void* row) { machine::load_matrices(out, row, false); }
inline void load_transposed(unsigned (&out)[4], const void* row) { machine::load_matrices(out, row, true); }

inline void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned b[2] = {b0, b1};
    machine::multiply_add(c, a, b, false);
}

inline void multiply_add_bf16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned b[2] = {b0, b1};
    machine::multiply_add(c, a, b, true);
}

// Describes a kernel to the driver, which knows from this how many arguments to copy, and how large each is.
template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T*> = true;

template <auto kernel, class... Arguments, int... places>
machine::Entry describe(void (*)(Arguments...), int most_threads, machine::Places<places...>) {
    return {[](const machine::Slot* slots) { kernel(*(const Arguments*)slots[places].bytes...); },
            most_threads,
            sizeof...(Arguments),
            {{sizeof(Arguments), is_pointer<Arguments>}...}};
}

template <auto kernel, class... Arguments> machine::Entry describe(void (*same)(Arguments...), int most_threads) {
    return describe<kernel>(same, most_threads, typename machine::PlacesUpTo<sizeof...(Arguments)>::Type{});
}

#define EXPORT(name, most_threads, ...) \
    extern "C" const machine::Entry entry_##name = describe<name>(name, most_threads);
