// GEMV, for a batch of one. Its whole cost is reading the weights once.
//
// Weights depend on no other kernel, so each block starts loading them while earlier kernels still run
// (programmatic dependent launch). `width` counts groups of eight elements.

DEVICE float dot(const Bytes16& a, const Bytes16& b, float sum) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        sum += from_scalar(a.words[i]) * from_scalar(b.words[i]);
        sum += from_scalar(a.words[i] >> 16) * from_scalar(b.words[i] >> 16);
    }
    return sum;
}

// The products of `x` with the block's GEMV_ROWS rows of weights, which `row_of` names.
struct DotProducts {
    float* of_warp = (float*)shared_memory();

    template <class RowOf> DEVICE DotProducts(const Bytes16* x, const Bytes16* weights, int width, RowOf row_of) {
        Bytes16 held[GEMV_DEPTH][GEMV_ROWS] = {};
        const auto load = [&](int first) {
#pragma unroll
            for (int i = 0; i < GEMV_DEPTH * GEMV_ROWS; i++) {
                const int step = i / GEMV_ROWS, row = i % GEMV_ROWS, column = first + step * GEMV_THREADS;
                if (column < width) load_once(held[step][row].words, weights + (u64)row_of(row) * width + column);
            }
        };
        let_next_start();
        load(threadIdx.x);
        wait_for_previous();

        float sums[GEMV_ROWS] = {};
        for (int first = threadIdx.x; first < width; load(first += GEMV_DEPTH * GEMV_THREADS)) {
#pragma unroll
            for (int step = 0; step < GEMV_DEPTH; step++) {
                const int column = first + step * GEMV_THREADS;
                const Bytes16 own = column < width ? x[column] : Bytes16{};
#pragma unroll
                for (int row = 0; row < GEMV_ROWS; row++) sums[row] = dot(held[step][row], own, sums[row]);
            }
        }
#pragma unroll
        for (int row = 0; row < GEMV_ROWS; row++) {
            const float sum = across_lanes<32>(sums[row], [](float a, float b) { return a + b; });
            if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32 * GEMV_ROWS + row] = sum;
        }
        __syncthreads();
    }

    DEVICE float operator[](int row) const {
        float sum = 0;
#pragma unroll
        for (int warp = 0; warp < GEMV_THREADS / 32; warp++) sum += of_warp[warp * GEMV_ROWS + row];
        return sum;
    }
};

KERNEL(GEMV_THREADS) gemv(const Bytes16* x, const Bytes16* weights, int width, int outputs, int add, float* out) {
    const int first = blockIdx.x * GEMV_ROWS, own = first + threadIdx.x;
    const DotProducts products(x, weights, width, [=](int row) { return min(first + row, outputs - 1); });
    if (threadIdx.x < GEMV_ROWS && own < outputs) out[own] = (add ? out[own] : 0.0f) + products[threadIdx.x];
}

// With Llama's activation. Half of a block's rows are gates, and half their ups.
KERNEL(GEMV_THREADS) gemv_gated_silu(const Bytes16* x, const Bytes16* weights, int width, int outputs, scalar* out) {
    constexpr int HALF = GEMV_ROWS / 2;
    const int first = blockIdx.x * HALF, own = first + threadIdx.x;
    const DotProducts products(x, weights, width, [=](int row) { return row / HALF * outputs + min(first + row % HALF, outputs - 1); });
    if (threadIdx.x < HALF && own < outputs) out[own] = to_scalar(silu(products[threadIdx.x]) * products[HALF + threadIdx.x]);
}
