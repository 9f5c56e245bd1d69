// Writes to the paged KV cache, and moves its blocks. This file and attention.cu are compiled for one model's
// HEADS, KV_HEADS, HEAD_DIM and BLOCK_SIZE. A cached head is PADDED_DIM wide, with zeros past HEAD_DIM.
//
// The cache is f16[layer][block][keys, values][KV head][token][PADDED_DIM].

constexpr int HEAD_STRIDE = BLOCK_SIZE * PADDED_DIM;
constexpr int VALUES_OFFSET = KV_HEADS * HEAD_STRIDE;
constexpr int BLOCK_STRIDE = 2 * VALUES_OFFSET;

// Where a row's token goes.
struct Place {
    int position;  // -1 in a row that only pads the batch
    u32 block;
};

// Rotates queries and keys, if there are `frequencies`. Queries go to `queries`, and keys and values to one
// layer's `cache`. Block x has row x, and a thread takes elements i and i + HEAD_DIM / 2 of a head.
// The cache must stay finite, so a NaN or an infinity is reported in `nan_blocks` and is not stored.
KERNEL(1024) rotate_and_cache(const float* qkv, const Place* places, const float* frequencies,
                              f16* __restrict__ queries, f16* __restrict__ cache, u32* nan_blocks) {
    constexpr int HALF = HEAD_DIM / 2, PAIRS = PADDED_DIM / 2, ALL_HEADS = HEADS + 2 * KV_HEADS;
    let_next_start();
    const Place place = places[blockIdx.x];
    if (place.position < 0) return wait_for_previous();

    float *sines = (float*)shared_memory(), *cosines = sines + HALF;
    for (int i = threadIdx.x; i < HALF; i += blockDim.x) {
        // Far into a long context, an f32 angle is off by milliradians. So whole turns go first, in f64.
        constexpr double TURN = 6.283185307179586;
        const double turns = frequencies ? place.position * (frequencies[i] * (1 / TURN)) : 0;
        sincosf((float)((turns - rint(turns)) * TURN), &sines[i], &cosines[i]);
    }
    __syncthreads();
    wait_for_previous();

    qkv += (u64)blockIdx.x * ALL_HEADS * HEAD_DIM;
    queries += (u64)blockIdx.x * HEADS * PADDED_DIM;
    cache += (u64)place.block * BLOCK_STRIDE + place.position % BLOCK_SIZE * PADDED_DIM;
#pragma unroll 4
    for (int item = threadIdx.x; item < ALL_HEADS * PAIRS; item += blockDim.x) {
        const int head = item / PAIRS, i = item % PAIRS;
        f16* out = head < HEADS ? queries + head * PADDED_DIM : cache + (head - HEADS) * HEAD_STRIDE;
        if (i >= HALF) {
            out[2 * i] = out[2 * i + 1] = 0;
            continue;
        }
        const float x = qkv[head * HEAD_DIM + i], y = qkv[head * HEAD_DIM + HALF + i];
        if (!is_finite(x) || !is_finite(y)) nan_blocks[place.block] = 1;
        const bool is_value = head >= HEADS + KV_HEADS;
        out[i] = to_f16(is_value ? x : x * cosines[i] - y * sines[i]);
        out[HALF + i] = to_f16(is_value ? y : y * cosines[i] + x * sines[i]);
    }
}

struct Copy {
    u32 from, to;
};

// Blocks from `device_blocks` on are in `swap`: the host's pinned memory, laid out as the cache is. Block y
// has layer y. One thread takes a piece through all copies in order, so later ones see the earlier.
KERNEL(256) copy_blocks(const Copy* copies, int count, Bytes16* cache, int device_blocks, Bytes16* swap, int swap_blocks) {
    constexpr u32 PIECES = BLOCK_STRIDE / 8;
    const u32 piece = blockIdx.x * blockDim.x + threadIdx.x;
    if (piece >= PIECES) return;
    const auto of = [=](u32 block) {
        return block < (u32)device_blocks ? cache + ((u64)blockIdx.y * device_blocks + block) * PIECES
                                          : swap + ((u64)blockIdx.y * swap_blocks + block - device_blocks) * PIECES;
    };
    for (int i = 0; i < count; i++) of(copies[i].to)[piece] = of(copies[i].from)[piece];
}
