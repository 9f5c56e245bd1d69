// Logits in, tokens out, with no sorting and no atomics, so that a seed always gives the same token.
// Block x has row x, and a thread owns every blockDim.x-th token.

struct Draw {
    float temperature;  // 0 is greedy
    int top_k;          // 0 is all
    float top_p;
    float uniform;
    int logprobs;  // how many of the likeliest tokens to report; -1 if not even the chosen one
};

struct Candidate {
    u32 token;
    float logprob;
};

struct Logits {
    const float* __restrict__ values;
    int width;

    template <class Visit> DEVICE void each_own(Visit visit) const {
#pragma unroll 8
        for (int token = threadIdx.x; token < width; token += blockDim.x) visit(token, values[token]);
    }

    // This thread's highest rank below `bound`, or 0.
    DEVICE u64 own_best(u64 bound = ~0ull) const {
        u64 best = 0;
        each_own([&](int token, float logit) {
            const u64 rank = rank_of(logit, token);
            if (rank > best && rank < bound) best = rank;
        });
        return best;
    }
};

// Probabilities, scaled so that the highest is 1.
struct Weights {
    Logits logits;
    float highest, scale;

    template <class Visit> DEVICE void each_own(Visit visit) const {
        logits.each_own([&](int token, float logit) { visit(token, exp2f((logit - highest) * scale)); });
    }

    DEVICE float own_sum(float threshold) const {
        float sum = 0;
        each_own([&](int, float weight) { sum += weight >= threshold ? weight : 0.0f; });
        return sum;
    }

    // The highest threshold, from `floor` up, at which the kept weights' `measure` sums to `needed`. It
    // bisects the threshold's bits. A thread rereads its logits only when the threshold has crossed one of
    // them.
    template <class Measure> DEVICE float threshold_for(float needed, float floor, Measure measure) const {
        float own = 0, below = 2, above = 2;
        u32 low = __float_as_uint(floor), high = __float_as_uint(1.0f) + 1;
        while (high - low > 1) {
            const u32 middle = low + (high - low) / 2;
            const float threshold = __uint_as_float(middle);
            if (threshold <= below || threshold > above) {
                own = 0, below = -1, above = 2;
                each_own([&](int, float weight) {
                    if (weight >= threshold) {
                        own += measure(weight);
                        above = fminf(above, weight);
                    } else {
                        below = fmaxf(below, weight);
                    }
                });
            }
            (block_sum(own) >= needed ? low : high) = middle;
        }
        return __uint_as_float(low);
    }
};

KERNEL(1024) sample(const float* all_logits, int width, const Draw* draws, u32* tokens) {
    const Logits logits{all_logits + (u64)blockIdx.x * width, width};
    const Draw draw = draws[blockIdx.x];
    u32 chosen = index_of(block_max(logits.own_best()));
    u32 chooser = 0;
    if (!is_finite(logits.values[chosen])) {
        chosen = NONE;
    } else if (draw.temperature > 0) {
        const Weights weights{logits, logits.values[chosen], LOG2_E / draw.temperature};
        float threshold = 0;
        if (draw.top_k > 0) threshold = weights.threshold_for(draw.top_k, threshold, [](float) { return 1.0f; });
        if (draw.top_p < 1) {
            threshold = weights.threshold_for(draw.top_p * block_sum(weights.own_sum(threshold)), threshold, [](float weight) { return weight; });
        }
        // The threads' weights lie end to end, and the draw is a point among them. It goes to the last
        // token that begins at or before it, so that rounding can leave no gap.
        const float own = weights.own_sum(threshold);
        float left = draw.uniform * block_sum(own);
        left -= sum_before(own);
        chooser = (u32)block_max(own > 0 && left >= 0 ? threadIdx.x : 0);
        if (threadIdx.x == chooser) {
            weights.each_own([&](int token, float weight) {
                if (weight >= threshold && weight > 0 && left >= 0) chosen = token, left -= weight;
            });
        }
    }
    if (threadIdx.x == chooser) tokens[blockIdx.x] = chosen;
}

// Each row of `out` is the chosen token, and then room for MAX_TOP of the likeliest.
KERNEL(1024) logprobs(const float* all_logits, int width, const Draw* draws, const u32* tokens, Candidate* out) {
    const Logits logits{all_logits + (u64)blockIdx.x * width, width};
    const int count = draws[blockIdx.x].logprobs;
    if (count < 0 || tokens[blockIdx.x] == NONE) return;
    u64 own = logits.own_best();
    const float highest = logits.values[index_of(block_max(own))];
    const float log_total = logf(block_sum(Weights{logits, highest, LOG2_E}.own_sum(0)));
    const auto candidate = [&](u32 token) { return Candidate{token, logits.values[token] - highest - log_total}; };
    out += (u64)blockIdx.x * (MAX_TOP + 1);
    if (threadIdx.x == 0) out[0] = candidate(tokens[blockIdx.x]);
    for (int place = 1; place <= count; place++) {
        if (block_max(own) == own) {
            out[place] = candidate(index_of(own));
            own = logits.own_best(own);
        }
    }
}
