// Operations on one row at a time. Block x has row x, and unless a kernel reduces, blocks y share its columns.

DEVICE u64 own_row(int width) {
    return (u64)blockIdx.x * width;
}

DEVICE int own_column() {
    return blockIdx.y * blockDim.x + threadIdx.x;
}

KERNEL(256) embed(const scalar* table, const u32* ids, int width, float scale, int add, float* out) {
    const int column = own_column();
    if (column >= width) return;
    const u32 id = ids[blockIdx.x];
    float& value = out[own_row(width) + column];
    value = (add ? value : 0.0f) + (id == NONE ? 0.0f : scale * from_scalar(table[(u64)id * width + column]));
}

KERNEL(256) narrow(const float* x, int width, scalar* out) {
    const int column = own_column();
    if (column < width) out[own_row(width) + column] = to_scalar(x[own_row(width) + column]);
}

KERNEL(256) widen(const scalar* x, int width, float* out) {
    const int column = own_column();
    if (column < width) out[own_row(width) + column] = from_scalar(x[own_row(width) + column]);
}

KERNEL(256) add_bias(const float* bias, int width, float* out) {
    const int column = own_column();
    if (column < width) out[own_row(width) + column] += bias[column];
}

// RMSNorm, or LayerNorm if there are `shifts`. The product before it has added to the residual already.
KERNEL(1024) normalise(const float* x, const float* __restrict__ scales,
                       const float* __restrict__ shifts, int width, float epsilon, scalar* __restrict__ out) {
    follow_previous();
    x += own_row(width);
    float mean = 0, squares = 0;
    if (shifts) {
        for (int i = threadIdx.x; i < width; i += blockDim.x) mean += x[i];
        mean = block_sum(mean) / width;
    }
#pragma unroll 4
    for (int i = threadIdx.x; i < width; i += blockDim.x) squares += (x[i] - mean) * (x[i] - mean);
    const float factor = rsqrtf(block_sum(squares) / width + epsilon);
#pragma unroll 4
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        out[own_row(width) + i] = to_scalar((x[i] - mean) * factor * scales[i] + (shifts ? shifts[i] : 0.0f));
    }
}

// RMSNorm in place. Block y has head y, and is one warp.
KERNEL(32) normalise_heads(float* x, const float* scales, int width, int head_dim, float epsilon) {
    x += own_row(width) + blockIdx.y * head_dim;
    float squares = 0;
    for (int i = threadIdx.x; i < head_dim; i += 32) squares += x[i] * x[i];
    const float factor = rsqrtf(block_sum(squares) / head_dim + epsilon);
    for (int i = threadIdx.x; i < head_dim; i += 32) x[i] *= factor * scales[blockIdx.y * head_dim + i];
}

// Copies the first `columns` of each row to rows of another width, or adds them there.
KERNEL(256) copy_columns(const float* from, int from_width, int columns, int add, float* to, int to_width) {
    const int column = own_column();
    if (column >= columns) return;
    float& value = to[own_row(to_width) + column];
    value = (add ? value : 0.0f) + from[own_row(from_width) + column];
}

DEVICE float silu(float x) {
    return x / (1 + exp2f(-LOG2_E * x));
}

// `width` is the output's. A gated row of `sums` is twice as wide: all the gates, then all the ups.
KERNEL(256) activate(const float* sums, const float* bias, int activation, int width, scalar* out) {
    const int column = own_column();
    if (column >= width) return;
    sums += own_row(activation == GATED_SILU ? 2 * width : width);
    const auto biased = [=](int i) { return sums[i] + (bias ? bias[i] : 0.0f); };
    float x = biased(column);
    if (activation == RELU) x = x < 0 ? 0 : x;  // fmaxf would turn a NaN into 0.
    if (activation == GELU) x *= 0.5f + 0.5f * tanhf(0.79788456f * (x + 0.044715f * x * x * x));
    if (activation == GATED_SILU) x = silu(x) * biased(width + column);
    out[own_row(width) + column] = to_scalar(x);
}

// Llama's case of `activate`, which moves more bytes than any other kernel of a prefill. Its sums are
// scalars, and `width` counts pieces of eight.
KERNEL(256) gated_silu(const Bytes16* sums, int width, Bytes16* __restrict__ out) {
    follow_previous();
    const int column = own_column();
    if (column >= width) return;
    const Bytes16 gate = sums[own_row(2 * width) + column], up = sums[own_row(2 * width) + width + column];
    Bytes16 product;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const auto half = [&](int shift) { return silu(from_scalar(gate.words[i] >> shift)) * from_scalar(up.words[i] >> shift); };
        product.words[i] = pack_scalars(half(0), half(16));
    }
    out[own_row(width) + column] = product;
}

// Moves row keep[i] to row i, in place. One thread takes a column through all rows in order, so none is
// overwritten before it has moved. `width` counts 16-bit units, whatever the rows hold.
KERNEL(256) retain(const u32* keep, int count, int width, unsigned short* rows) {
    const int column = own_column();
    if (column >= width) return;
    for (u32 to = 0; to < (u32)count; to++) {
        if (keep[to] != to) rows[(u64)to * width + column] = rows[(u64)keep[to] * width + column];
    }
}
