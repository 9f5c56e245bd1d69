// Thin wrappers of single instructions: all that the kernels know of the hardware. No kernel includes a
// header of the toolkit, since many machines have none.
#ifdef __CUDACC_RTC__

// The arguments are the most threads in a block, and perhaps the fewest blocks that a multiprocessor must hold.
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define DEVICE __device__ __forceinline__

// The block's dynamic shared memory.
DEVICE void* shared_memory() {
    extern __shared__ __align__(16) unsigned char bytes[];
    return bytes;
}

// The value of the lane whose number differs from ours in the bits of `mask`. The whole warp must call it.
template <class T> DEVICE T shuffle_xor(T value, int mask) {
    return __shfl_xor_sync(0xffffffffu, value, mask);
}

// Rounds two numbers to nearest. `low` is the one that comes first in memory.
DEVICE unsigned pack_f16(float low, float high) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE unsigned pack_bf16(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float widen_f16(unsigned short bits) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
}

// From Hopper on, a kernel that is launched `overlapping` may start once all blocks of the one before have
// called the first of these. It must call the second before it writes anything, or reads what a kernel
// wrote. What it so reads must not be `__restrict__`, which would let the read move ahead of the wait.
DEVICE void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_previous() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Reads 16 aligned bytes that never change, and leaves the nearest cache to other data. With `.nc`, the
// assembler would move this below `wait_for_previous`; scripts/check_sass.py guards the order.
DEVICE void load_once(unsigned (&out)[4], const void* from) {
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "l"(__cvta_generic_to_global(from)));
}

// Starts to copy 16 aligned bytes from global to shared memory, or to write zeros if not `wanted`.
DEVICE void copy_async(void* to, const void* from, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"((unsigned)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
                 : "memory");
}

// Waits for this thread's copies only.
DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Loads four 8 x 8 matrices of 16-bit numbers. Lane 8i + r points to row r of matrix i. Lane 4g + t gets,
// of each, elements 2t and 2t + 1 of row g.
DEVICE void load_matrices(unsigned (&out)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

// The same, but of column g.
DEVICE void load_transposed(unsigned (&out)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

// c (16 x 8, f32) += a (16 x 16, f16) * b (16 x 8, f16), on a tensor core. Lane 4g + t holds pairs:
//   a[0]: row g, columns 2t..    a[1]: row g + 8    a[2], a[3]: the same rows, columns 2t + 8..
//   b0: rows 2t.., column g      b1: rows 2t + 8..
//   c[0], c[1]: row g, columns 2t..                 c[2], c[3]: row g + 8
DEVICE void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The same, with `a` and `b` in bf16.
DEVICE void multiply_add_bf16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif
