// Numbers and reductions that all kernels share. A block is always a whole number of warps.

using u32 = unsigned;
using u64 = unsigned long long;
// These two types are raw bits, for storage only. A scalar is a weight or the input of a GEMM: f16 if FLOAT16, and else bf16.
using f16 = unsigned short;
using scalar = unsigned short;

// The widest load or store.
struct alignas(16) Bytes16 {
    u32 words[4];
};

constexpr float LOG2_E = 1.44269504f;
// This stands for no row, no token or no expert.
constexpr u32 NONE = ~0u;

// Call this first in an overlapping kernel that has nothing to prefetch. It hides the kernel's launch time,
// and lets a GEMV behind it start loading weights.
DEVICE void follow_previous() {
    let_next_start();
    wait_for_previous();
}

DEVICE float from_scalar(u32 bits) {
    return FLOAT16 ? widen_f16((f16)bits) : __uint_as_float(bits << 16);
}

DEVICE u32 pack_scalars(float low, float high) {
    return FLOAT16 ? pack_f16(low, high) : pack_bf16(low, high);
}

DEVICE scalar to_scalar(float x) {
    return (scalar)pack_scalars(x, 0);
}

DEVICE f16 to_f16(float x) {
    return (f16)pack_f16(fminf(fmaxf(x, -65504.0f), 65504.0f), 0);
}

// Combines the values of `LANES` neighbouring lanes, and gives each the result.
template <int LANES, class T, class Combine> DEVICE T across_lanes(T value, Combine combine) {
#pragma unroll
    for (int mask = 1; mask < LANES; mask *= 2) value = combine(value, shuffle_xor(value, mask));
    return value;
}

// The same for the whole block, always in one order. It uses the first 256 bytes of shared memory.
template <class T, class Combine> DEVICE T across_block(T value, T nothing, Combine combine) {
    value = across_lanes<32>(value, combine);
    if (blockDim.x == 32) return value;
    T* of_warp = (T*)shared_memory();
    const u32 lane = threadIdx.x % 32;
    __syncthreads();  // Slower warps may still be reading the last result.
    if (lane == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return across_lanes<32>(lane < blockDim.x / 32 ? of_warp[lane] : nothing, combine);
}

DEVICE bool is_finite(float x) {
    return (__float_as_uint(x) & 0x7f800000) != 0x7f800000;
}

// A key that orders numbers by their value, and equal ones by the lowest `index`. It is never 0, and a number that
// is not finite beats all others.
DEVICE u64 rank_of(float value, u32 index) {
    const u32 bits = is_finite(value) ? __float_as_uint(value + 0.0f) : 0x7f800000;  // The sum turns -0 into 0.
    return (u64)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~index;
}

DEVICE u32 index_of(u64 rank) {
    return ~(u32)rank;
}

DEVICE float block_sum(float value) {
    return across_block(value, 0.0f, [](float a, float b) { return a + b; });
}

DEVICE u64 block_max(u64 value) {
    return across_block(value, 0ull, [](u64 a, u64 b) { return a > b ? a : b; });
}

// The sum of `value` over the threads before this one.
DEVICE float sum_before(float value) {
    float before = 0;
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
        const float other = shuffle_xor(value, mask);
        if (threadIdx.x & mask) before += other;
        value += other;
    }
    float* of_warp = (float*)shared_memory();
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    for (u32 warp = 0; warp < threadIdx.x / 32; warp++) before += of_warp[warp];
    return before;
}
