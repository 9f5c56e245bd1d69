// A mixture of experts, routed on the device. The grids depend only on the padded batch, so a graph can hold them.
//
// A token has `slots` choices. Choice c is slot c % slots of row c / slots, and has row c of each GEMM's output.

struct Choice {
    u32 expert;  // NONE in a row that only pads the batch
    float weight;
};

// Block x has row x, and is one warp. The experts past `top_k` are shared, and have one more logit between them.
KERNEL(32) route(const float* logits, const u32* real_rows, int experts, int top_k, int slots, int renormalize, Choice* choices) {
    logits += own_row(experts + (slots > top_k));
    choices += own_row(slots);
    if (blockIdx.x >= *real_rows) {
        for (int slot = threadIdx.x; slot < slots; slot += 32) choices[slot] = {NONE, 0};
        return;
    }
    u64 last = ~0ull;
    float highest = 0, total = 0;
    for (int slot = 0; slot < top_k; slot++) {
        u64 best = 0;
        for (int expert = threadIdx.x; expert < experts; expert += 32) {
            const u64 rank = rank_of(logits[expert], expert);
            if (rank > best && rank < last) best = rank;
        }
        last = block_max(best);
        if (slot == 0) highest = logits[index_of(last)];
        const float weight = exp2f(LOG2_E * (logits[index_of(last)] - highest));
        total += weight;
        if (threadIdx.x == 0) choices[slot] = {index_of(last), weight};
    }
    if (!renormalize) {
        total = 0;
        for (int expert = threadIdx.x; expert < experts; expert += 32) total += exp2f(LOG2_E * (logits[expert] - highest));
        total = block_sum(total);
    }
    if (threadIdx.x != 0) return;
    for (int slot = 0; slot < top_k; slot++) choices[slot].weight /= total;
    for (int slot = top_k; slot < slots; slot++) choices[slot] = {u32(experts + slot - top_k), 1 / (1 + exp2f(-LOG2_E * logits[experts]))};
}

// Block x lists the choices of expert x, and counts them. A list has room for one choice from each of the `rows`.
KERNEL(256) group_by_expert(const Choice* choices, int rows, int slots, u32* lists, u32* counts) {
    float own = 0;
    for (int choice = threadIdx.x; choice < rows * slots; choice += blockDim.x) own += choices[choice].expert == blockIdx.x;
    u32 place = (u32)sum_before(own);
    for (int choice = threadIdx.x; choice < rows * slots; choice += blockDim.x) {
        if (choices[choice].expert == blockIdx.x) lists[own_row(rows) + place++] = choice;
    }
    if (threadIdx.x == blockDim.x - 1) counts[blockIdx.x] = place;
}

// EXPERT_DEPTH inputs of a tile's choices and of its rows of weights. The padding spreads a column over all banks.
struct ExpertStage {
    scalar inputs[EXPERT_TILE][EXPERT_DEPTH + 8], weights[EXPERT_TILE][EXPERT_DEPTH + 8];
};

// Up to EXPERT_TILE choices of one expert. Block x has tile x, counted through the experts' lists.
struct ExpertTile {
    int expert = 0, count = 0;
    const u32* choices;
    // For each 16 choices, their products with the warp's first and second 8 rows of weights.
    float sums[EXPERT_TILE / 16][2][4] = {};

    DEVICE ExpertTile(const u32* lists, const u32* counts, int experts, int rows) : choices(lists) {
        int first = blockIdx.x * EXPERT_TILE;
#pragma unroll 8
        for (int other = 0; other < experts; other++) {
            const int listed = counts[other];
            if (first >= 0 && first < listed) expert = other, count = min(listed - first, EXPERT_TILE), choices = lists + (u64)other * rows + first;
            first -= (listed + EXPERT_TILE - 1) / EXPERT_TILE * EXPERT_TILE;
        }
    }

    // Choice c multiplies row c / `sharing` of `x`, and `row_of` names the tile's rows of `weights`. One stage
    // loads while the other is used.
    template <class RowOf> DEVICE void multiply(const scalar* x, int sharing, const scalar* weights, int width, RowOf row_of) {
        constexpr int PIECES = EXPERT_DEPTH / 8, STRIDE = EXPERT_THREADS / PIECES;
        ExpertStage* stages = (ExpertStage*)shared_memory();
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, column = threadIdx.x % PIECES * 8;
        int input_rows[EXPERT_TILE / STRIDE];
#pragma unroll
        for (int i = 0; i < EXPERT_TILE / STRIDE; i++) input_rows[i] = choices[min(i * STRIDE + threadIdx.x / PIECES, count - 1)] / sharing;
        const auto load = [&](ExpertStage& stage, int first) {
            const bool exists = first + column < width;
            const int from = exists ? first + column : 0;
#pragma unroll
            for (int i = 0; i < EXPERT_TILE / STRIDE; i++) {
                const int row = i * STRIDE + threadIdx.x / PIECES;
                copy_async(&stage.weights[row][column], weights + (u64)row_of(row) * width + from, exists);
                if (row / 16 * 16 < count) copy_async(&stage.inputs[row][column], x + (u64)input_rows[i] * width + from, exists);
            }
        };
        load(stages[0], 0);
        for (int first = 0, stage = 0; first < width; first += EXPERT_DEPTH, stage ^= 1) {
            wait_for_copies();
            __syncthreads();  // All of this stage has come, and no warp is still reading the other.
            if (first + EXPERT_DEPTH < width) load(stages[stage ^ 1], first + EXPERT_DEPTH);
#pragma unroll
            for (int k = 0; k < EXPERT_DEPTH; k += 16) {
                if (first + k >= width) break;
                u32 left[4], right[4];
                load_matrices(right, &stages[stage].weights[16 * warp + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
#pragma unroll
                for (int part = 0; part < EXPERT_TILE / 16; part++) {
                    if (16 * part >= count) break;
                    load_matrices(left, &stages[stage].inputs[16 * part + lane % 16][k + lane / 16 * 8]);
#pragma unroll
                    for (int half = 0; half < 2; half++) {
                        if (FLOAT16) multiply_add(sums[part][half], left, right[2 * half], right[2 * half + 1]);
                        else multiply_add_bf16(sums[part][half], left, right[2 * half], right[2 * half + 1]);
                    }
                }
            }
        }
    }

    // Calls `store(choice, place among 8 rows of weights, sum with the warp's first 8, sum with its second 8)`.
    template <class Store> DEVICE void finish(Store store) const {
#pragma unroll
        for (int i = 0; i < EXPERT_TILE / 4; i++) {
            const int row = i / 2 * 8 + threadIdx.x % 32 / 4;
            if (row < count) store((u64)choices[row], threadIdx.x % 4 * 2 + i % 2, sums[i / 4][0][i % 4], sums[i / 4][1][i % 4]);
        }
    }
};

// An expert's weights are all its gates, and then all its ups. Each warp takes 8 gates and their ups.
KERNEL(EXPERT_THREADS) experts_gate_up(const u32* lists, const u32* counts, int experts, int rows, int slots, const scalar* x,
                                       const scalar* weights, int hidden, int inner, scalar* out) {
    ExpertTile tile(lists, counts, experts, rows);
    if (tile.count == 0) return;
    const int first = blockIdx.y * (EXPERT_TILE / 2);
    tile.multiply(x, slots, weights + (u64)tile.expert * 2 * inner * hidden, hidden,
                  [=](int row) { return row / 8 % 2 * inner + min(first + row / 16 * 8 + row % 8, inner - 1); });
    tile.finish([=](u64 choice, int place, float gate, float up) {
        const int output = first + threadIdx.x / 32 * 8 + place;
        if (output < inner) out[choice * inner + output] = to_scalar(silu(gate) * up);
    });
}

KERNEL(EXPERT_THREADS) experts_down(const u32* lists, const u32* counts, int experts, int rows, const scalar* x,
                                    const scalar* weights, int hidden, int inner, float* out) {
    ExpertTile tile(lists, counts, experts, rows);
    if (tile.count == 0) return;
    const int first = blockIdx.y * EXPERT_TILE;
    tile.multiply(x, 1, weights + (u64)tile.expert * hidden * inner, inner, [=](int row) { return min(first + row, hidden - 1); });
    tile.finish([=](u64 choice, int place, float low, float high) {
        const int output = first + threadIdx.x / 32 * 16 + place;
        if (output < hidden) out[choice * hidden + output] = low;
        if (output + 8 < hidden) out[choice * hidden + output + 8] = high;
    });
}

// Sums each row's weighted outputs in the order of its slots, so that a result never depends on timing.
KERNEL(256) combine_experts(const Choice* choices, int slots, const float* outputs, int width, int add, float* out) {
    const int column = own_column();
    if (column >= width) return;
    float sum = add ? out[own_row(width) + column] : 0.0f;
    for (u64 choice = own_row(slots); choice < own_row(slots) + slots; choice++) {
        if (choices[choice].expert != NONE) sum += choices[choice].weight * outputs[choice * width + column];
    }
    out[own_row(width) + column] = sum;
}
