// Causal attention over the paged cache, on tensor cores, with an online softmax.
//
// A query here is one token's one head. Those that share a KV head are rows of one matrix, so each key and
// value is read once for them all. Prefill cuts a chunk's queries into tiles; decode cuts its keys.

constexpr int GROUP = HEADS / KV_HEADS;
// This stands in for minus infinity, whose difference from itself is NaN.
constexpr float LOWEST = -1e30f;

// The work of the blocks x; y is the KV head, and z counts on if one block cannot hold all of a GROUP.
struct Tile {
    int row, position;  // of the chunk's first token
    int table;          // where its block table begins
    int first_query;    // counted through the chunk, GROUP to a token
    int queries;        // in the whole chunk; 0 in a tile that only pads the batch
    int first_key, end_key;
};

// The keys and values of KEYS tokens. The 16 bytes after each row spread a column over all banks.
template <int KEYS> struct Stage {
    f16 keys[KEYS][PADDED_DIM + 8], values[KEYS][PADDED_DIM + 8];

    // Tokens from `end` on become zeros, since whatever the cache holds there may not be a number.
    template <int THREADS> DEVICE void start_loading(const f16* head, const u32* __restrict__ table, int first, int end) {
        constexpr int PIECES = PADDED_DIM / 8;
#pragma unroll
        for (int piece = threadIdx.x; piece < KEYS * PIECES; piece += THREADS) {
            const int row = piece / PIECES, column = piece % PIECES * 8;
            const bool exists = first + row < end;
            const u32 token = exists ? first + row : first;
            const f16* key = head + (u64)table[token / BLOCK_SIZE] * BLOCK_STRIDE + token % BLOCK_SIZE * PADDED_DIM;
            copy_async(&keys[row][column], key + column, exists);
            copy_async(&values[row][column], key + VALUES_OFFSET + column, exists);
        }
    }
};

// A warp's 16 queries. As `multiply_add` lays them out, a lane has a share of two: `half` 0 and 1.
struct Queries {
    u32 fragments[PADDED_DIM / 16][4];
    int token[2], head[2], last_key[2];
    bool exists[2];
    // The softmax so far, in powers of two: the highest score, this lane's share of the weights' sum, and
    // the weighted values.
    float highest[2], total[2], mixed[PADDED_DIM / 8][4];

    DEVICE Queries(const Tile& tile, int first, const f16* all) : highest{LOWEST, LOWEST}, total{}, mixed{} {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = first + lane / 4 + 8 * half;
            exists[half] = query < tile.queries;
            token[half] = query / GROUP;
            head[half] = blockIdx.y * GROUP + query % GROUP;
            last_key[half] = min(tile.position + token[half], tile.end_key - 1);
            const u64 start = ((u64)(tile.row + token[half]) * HEADS + head[half]) * PADDED_DIM + lane % 4 * 2;
#pragma unroll
            for (int i = 0; i < PADDED_DIM / 8; i++) {
                fragments[i / 2][i % 2 * 2 + half] = exists[half] ? *(const u32*)&all[start + 8 * i] : 0;
            }
        }
    }

    template <int KEYS> DEVICE void attend_to(const Stage<KEYS>& stage, int first_key, float scale) {
        const int lane = threadIdx.x % 32;
        float scores[KEYS / 8][4] = {};
        u32 loaded[4];
#pragma unroll
        for (int d = 0; d < PADDED_DIM / 16; d++) {
#pragma unroll
            for (int k = 0; k < KEYS / 16; k++) {
                load_matrices(loaded, &stage.keys[16 * k + lane / 16 * 8 + lane % 8][16 * d + lane / 8 % 2 * 8]);
                multiply_add(scores[2 * k], fragments[d], loaded[0], loaded[1]);
                multiply_add(scores[2 * k + 1], fragments[d], loaded[2], loaded[3]);
            }
        }
        weigh(scores, 0, first_key + lane % 4 * 2, scale);
        weigh(scores, 1, first_key + lane % 4 * 2, scale);
#pragma unroll
        for (int k = 0; k < KEYS / 16; k++) {
            // Two neighbouring results of a product are laid out as the left side of the next.
            const float(&left)[4] = scores[2 * k], (&right)[4] = scores[2 * k + 1];
            const u32 weights[4] = {pack_f16(left[0], left[1]), pack_f16(left[2], left[3]),
                                    pack_f16(right[0], right[1]), pack_f16(right[2], right[3])};
#pragma unroll
            for (int d = 0; d < PADDED_DIM / 16; d++) {
                load_transposed(loaded, &stage.values[16 * k + lane % 16][16 * d + lane / 16 * 8]);
                multiply_add(mixed[2 * d], weights, loaded[0], loaded[1]);
                multiply_add(mixed[2 * d + 1], weights, loaded[2], loaded[3]);
            }
        }
    }

    // Turns one query's scores into weights, and scales down what came before if the highest has risen.
    template <int N> DEVICE void weigh(float (&scores)[N][4], int half, int own_first_key, float scale) {
        float top = highest[half];
#pragma unroll
        for (int i = 0; i < 2 * N; i++) {
            float& score = scores[i / 2][2 * half + i % 2];
            score = own_first_key + i / 2 * 8 + i % 2 <= last_key[half] ? score * scale : LOWEST;
            top = fmaxf(top, score);
        }
        top = across_lanes<4>(top, [](float a, float b) { return fmaxf(a, b); });
        const float shrink = exp2f(highest[half] - top);
        highest[half] = top;
        total[half] *= shrink;
#pragma unroll
        for (int i = 0; i < 2 * N; i++) {
            float& score = scores[i / 2][2 * half + i % 2];
            score = exp2f(score - top);
            total[half] += score;
        }
#pragma unroll
        for (int i = 0; i < PADDED_DIM / 4; i++) mixed[i / 2][2 * half + i % 2] *= shrink;
    }

    // Calls `store(token, head, element, value, log2 of the weights' sum)` for each of this lane's results.
    template <class Store> DEVICE void finish(Store store) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float sum = across_lanes<4>(total[half], [](float a, float b) { return a + b; });
            const float share = 1 / sum, log_sum = highest[half] + log2f(sum);
#pragma unroll
            for (int i = 0; i < PADDED_DIM / 4; i++) {
                const int element = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
                const float value = mixed[i / 2][2 * half + i % 2] * share;
                if (exists[half] && element < HEAD_DIM) store(token[half], head[half], element, value, log_sum);
            }
        }
    }
};

// Shared memory holds two stages, and one loads while the other is used.
template <int WARPS, int KEYS, class Store>
DEVICE void attend(const Tile tile, const u32* tables, const f16* all_queries, const f16* cache, float scale, Store store) {
    if (tile.queries == 0) return;
    Stage<KEYS>* stages = (Stage<KEYS>*)shared_memory();
    const auto load = [&](int stage, int key) {
        const f16* head = cache + blockIdx.y * HEAD_STRIDE;
        stages[stage].template start_loading<32 * WARPS>(head, tables + tile.table, key, tile.end_key);
    };
    load(0, tile.first_key);
    Queries queries(tile, tile.first_query + 16 * (blockIdx.z * WARPS + threadIdx.x / 32), all_queries);
    for (int key = tile.first_key, stage = 0; key < tile.end_key; key += KEYS, stage ^= 1) {
        wait_for_copies();
        __syncthreads();  // This stage is whole, and no warp is still reading the other.
        if (key + KEYS < tile.end_key) load(stage ^ 1, key + KEYS);
        queries.attend_to(stages[stage], key, scale * LOG2_E);
    }
    queries.finish(store);
}

// Three blocks fit a multiprocessor of Hopper, if they are held to a third of its registers.
KERNEL(32 * PREFILL_WARPS, 3) prefill(const Tile* tiles, const u32* tables, const f16* queries, const f16* cache,
                                      float scale, scalar* out) {
    const Tile tile = tiles[blockIdx.x];
    attend<PREFILL_WARPS, PREFILL_KEYS>(tile, tables, queries, cache, scale, [=](int token, int head, int i, float value, float) {
        out[((u64)(tile.row + token) * HEADS + head) * HEAD_DIM + i] = to_scalar(value);
    });
}

// One head's partial result over one tile's keys.
struct Partial {
    float values[HEAD_DIM], log_sum;
};

KERNEL(32) decode(const Tile* tiles, const u32* tables, const f16* queries, const f16* cache, float scale, Partial* out) {
    const Tile tile = tiles[blockIdx.x];
    follow_previous();
    attend<1, DECODE_KEYS>(tile, tables, queries, cache, scale, [=](int, int head, int i, float value, float log_sum) {
        Partial& partial = out[(u64)blockIdx.x * HEADS + head];
        partial.values[i] = value;
        if (i == 0) partial.log_sum = log_sum;
    });
}

// The tiles that one decoded row's keys were cut into.
struct Split {
    int row, first_tile, tiles;
};

// Block x has split x, block y has head y, and a thread has one element.
KERNEL(128) merge(const Split* splits, const Partial* partials, scalar* __restrict__ out) {
    const Split split = splits[blockIdx.x];
    follow_previous();
    if (split.tiles == 0 || threadIdx.x >= HEAD_DIM) return;
    partials += (u64)split.first_tile * HEADS + blockIdx.y;
    float highest = LOWEST, total = 0, mixed = 0;
#pragma unroll 8
    for (int tile = 0; tile < split.tiles; tile++) highest = fmaxf(highest, partials[tile * HEADS].log_sum);
#pragma unroll 8
    for (int tile = 0; tile < split.tiles; tile++) {
        const float weight = exp2f(partials[tile * HEADS].log_sum - highest);
        total += weight;
        mixed += weight * partials[tile * HEADS].values[threadIdx.x];
    }
    out[((u64)split.row * HEADS + blockIdx.y) * HEAD_DIM + threadIdx.x] = to_scalar(mixed / total);
}
