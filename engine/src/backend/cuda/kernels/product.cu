// The product of a single row, whose whole cost is reading the weights once.
//
// Weights depend on no other kernel. So each block asks for its first ones while the kernels before it still
// run, and the memory stays busy from one product to the next. `width` counts pieces of eight.

DEVICE float dot(const Piece& a, const Piece& b, float sum) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        sum += from_bf16(a.words[i]) * from_bf16(b.words[i]);
        sum += __uint_as_float(a.words[i] & 0xffff0000) * __uint_as_float(b.words[i] & 0xffff0000);
    }
    return sum;
}

// The products of `x` with the block's PRODUCT_ROWS rows of weights, which `row_of` names.
struct Products {
    float* of_warp = (float*)shared_memory();

    template <class RowOf> DEVICE Products(const Piece* x, const Piece* weights, int width, RowOf row_of) {
        Piece held[PRODUCT_DEPTH][PRODUCT_ROWS] = {};
        const auto load = [&](int first) {
#pragma unroll
            for (int i = 0; i < PRODUCT_DEPTH * PRODUCT_ROWS; i++) {
                const int step = i / PRODUCT_ROWS, row = i % PRODUCT_ROWS, column = first + step * PRODUCT_THREADS;
                if (column < width) load_once(held[step][row].words, weights + (u64)row_of(row) * width + column);
            }
        };
        let_next_start();
        load(threadIdx.x);
        wait_for_previous();

        float sums[PRODUCT_ROWS] = {};
        for (int first = threadIdx.x; first < width; load(first += PRODUCT_DEPTH * PRODUCT_THREADS)) {
#pragma unroll
            for (int step = 0; step < PRODUCT_DEPTH; step++) {
                const int column = first + step * PRODUCT_THREADS;
                const Piece own = column < width ? x[column] : Piece{};
#pragma unroll
                for (int row = 0; row < PRODUCT_ROWS; row++) sums[row] = dot(held[step][row], own, sums[row]);
            }
        }
#pragma unroll
        for (int row = 0; row < PRODUCT_ROWS; row++) {
            const float sum = across_lanes<32>(sums[row], [](float a, float b) { return a + b; });
            if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32 * PRODUCT_ROWS + row] = sum;
        }
        __syncthreads();
    }

    DEVICE float operator[](int row) const {
        float sum = 0;
#pragma unroll
        for (int warp = 0; warp < PRODUCT_THREADS / 32; warp++) sum += of_warp[warp * PRODUCT_ROWS + row];
        return sum;
    }
};

KERNEL(PRODUCT_THREADS) multiply_row(const Piece* x, const Piece* weights, int width, int outputs, int add, float* out) {
    const int first = blockIdx.x * PRODUCT_ROWS, own = first + threadIdx.x;
    const Products products(x, weights, width, [=](int row) { return min(first + row, outputs - 1); });
    if (threadIdx.x < PRODUCT_ROWS && own < outputs) out[own] = (add ? out[own] : 0.0f) + products[threadIdx.x];
}

// With Llama's activation. Half of a block's rows are gates, and half their ups.
KERNEL(PRODUCT_THREADS) gate_row(const Piece* x, const Piece* weights, int width, int outputs, bf16* out) {
    constexpr int HALF = PRODUCT_ROWS / 2;
    const int first = blockIdx.x * HALF, own = first + threadIdx.x;
    const Products products(x, weights, width, [=](int row) { return row / HALF * outputs + min(first + row % HALF, outputs - 1); });
    if (threadIdx.x < HALF && own < outputs) out[own] = to_bf16(silu(products[threadIdx.x]) * products[HALF + threadIdx.x]);
}
