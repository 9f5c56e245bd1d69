// Numbers and reductions that all kernels share. A block is always a whole number of warps.

using u32 = unsigned;
using u64 = unsigned long long;
// These two types are raw bits, for storage only.
using f16 = unsigned short;
using bf16 = unsigned short;

// The widest load or store.
struct alignas(16) Bytes16 {
    u32 words[4];
};

constexpr float LOG2_E = 1.44269504f;

// Call this first in an overlapping kernel that has nothing to prefetch. It hides the kernel's launch time,
// and lets a GEMV behind it start loading weights.
DEVICE void follow_previous() {
    let_next_start();
    wait_for_previous();
}

DEVICE float from_bf16(u32 bits) {
    return __uint_as_float(bits << 16);
}

DEVICE bf16 to_bf16(float x) {
    return (bf16)pack_bf16(x, 0);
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

DEVICE float block_sum(float value) {
    return across_block(value, 0.0f, [](float a, float b) { return a + b; });
}

DEVICE u64 block_max(u64 value) {
    return across_block(value, 0ull, [](u64 a, u64 b) { return a > b ? a : b; });
}
