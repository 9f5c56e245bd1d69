//! Samples one token from each row of logits, in time linear in the vocabulary.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::f32::consts::LOG2_E;

use super::memory::Shared;
use super::simd::{Job, Simd};
use crate::sampling::{Candidate, Draw, NO_TOKEN, Sample, Sampling, Token};

/// Searches skip this many tokens at a time. Every padded row is a multiple of it.
const RUN: usize = 64;

/// A token and its weight.
type Weighted = (Token, f32);

thread_local! {
    /// These buffers are reused, so that sampling does not allocate.
    static CANDIDATES: RefCell<Vec<Weighted>> = const { RefCell::new(Vec::new()) };
    static SPARE_ROW: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// One task for each row.
pub struct SampleRows<'a> {
    pub logits: Shared<'a, f32>,
    pub width: usize,
    pub stride: usize,
    pub draws: &'a [Draw],
    pub samples: Shared<'a, Sample>,
}

impl Job for SampleRows<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, row: usize) {
        // SAFETY: only this task touches this row.
        let (logits, sample) =
            unsafe { (self.logits.part(row * self.stride, self.stride), &mut self.samples.part(row, 1)[0]) };
        logits[self.width..].fill(0.0);
        if s.nan_unless_finite(logits).is_nan() {
            sample.chosen.token = NO_TOKEN;
            return;
        }
        logits[self.width..].fill(f32::NEG_INFINITY);
        let draw = self.draws[row];
        // Choosing overwrites the logits, so it gets a copy if they are needed afterwards.
        let mut spare = SPARE_ROW.take();
        spare.clear();
        spare.extend_from_slice(if draw.logprobs.is_some() { logits } else { &[] });
        let token = choose(s, if spare.is_empty() { logits } else { &mut spare }, draw).min(self.width - 1);
        SPARE_ROW.set(spare);
        sample.chosen.token = token as Token;
        if let Some(count) = draw.logprobs {
            fill_logprobs(s, logits, count.min(self.width), sample);
        }
        logits[self.width..].fill(0.0);
    }
}

/// Fills in the log-probabilities of the chosen token and of the `count` likeliest.
#[inline(always)]
fn fill_logprobs<S: Simd>(s: S, logits: &[f32], count: usize, sample: &mut Sample) {
    let top = &mut sample.top[..count];
    top.fill(Candidate { token: 0, logprob: f32::NEG_INFINITY });
    let (highest, mut total) = (argmax(s, logits).1, 0.0);
    for (index, run) in logits.chunks_exact(RUN).enumerate() {
        let mut weight = s.splat(0.0);
        for lanes in run.chunks_exact(S::LANES) {
            weight = s.add(weight, s.exp2(s.mul(s.sub(s.load(lanes), s.splat(highest)), s.splat(LOG2_E))));
        }
        total += f64::from(s.sum_of(weight));
        if count > 0 && max(s, run) > top[count - 1].logprob {
            for (token, &logit) in ((index * RUN) as Token..).zip(run) {
                if let Some(rank) = top.iter().position(|candidate| logit > candidate.logprob) {
                    top[rank..].rotate_right(1);
                    top[rank] = Candidate { token, logprob: logit };
                }
            }
        }
    }
    sample.chosen.logprob = logits[sample.chosen.token as usize];
    for candidate in top.iter_mut().chain([&mut sample.chosen]) {
        candidate.logprob = (candidate.logprob - highest) - total.ln() as f32;
    }
    sample.top_len = count;
}

#[inline(always)]
fn choose<S: Simd>(s: S, logits: &mut [f32], Draw { sampling, uniform, .. }: Draw) -> usize {
    let (best, highest) = argmax(s, logits);
    if sampling.is_greedy() {
        return best;
    }
    let (weights, mut total) = (logits, 0.0);
    let (highest, scale) = (s.splat(highest), s.splat(LOG2_E / sampling.temperature));
    for run in weights.chunks_exact_mut(RUN) {
        for lanes in run.chunks_exact_mut(S::LANES) {
            s.store(s.exp2(s.mul(s.sub(s.load(lanes), highest), scale)), lanes);
        }
        total += sum(s, run);
    }
    if sampling.top_k.is_some() || sampling.top_p < 1.0 {
        return choose_among_top(weights, total, sampling, uniform).unwrap_or(best);
    }
    let mut left = f64::from(uniform) * total;
    for (index, run) in weights.chunks_exact(RUN).enumerate() {
        let weight = sum(s, run);
        if left < weight {
            return pick(run.iter().copied(), left).map_or(best, |offset| index * RUN + offset);
        }
        left -= weight;
    }
    best
}

/// The first of the highest logits, and its value.
#[inline(always)]
fn argmax<S: Simd>(s: S, logits: &[f32]) -> (usize, f32) {
    let (mut start, mut highest) = (0, f32::MIN);
    for (index, run) in logits.chunks_exact(RUN).enumerate() {
        let run_highest = max(s, run);
        if run_highest > highest {
            (start, highest) = (index * RUN, run_highest);
        }
    }
    (start + logits[start..].iter().position(|&logit| logit == highest).unwrap_or(0), highest)
}

#[inline(always)]
fn max<S: Simd>(s: S, run: &[f32]) -> f32 {
    let mut highest = s.splat(f32::MIN);
    for lanes in run.chunks_exact(S::LANES) {
        highest = s.max(s.load(lanes), highest);
    }
    s.max_of(highest)
}

#[inline(always)]
fn sum<S: Simd>(s: S, run: &[f32]) -> f64 {
    let mut total = s.splat(0.0);
    for lanes in run.chunks_exact(S::LANES) {
        total = s.add(total, s.load(lanes));
    }
    s.sum_of(total).into()
}

/// The index at which the running sum of `weights` passes `target`. Rounding can leave none.
fn pick(mut weights: impl Iterator<Item = f32>, mut target: f64) -> Option<usize> {
    weights.position(|weight| {
        target -= f64::from(weight);
        target < 0.0
    })
}

fn choose_among_top(weights: &[f32], total: f64, sampling: Sampling, uniform: f32) -> Option<usize> {
    let top_p = f64::from(sampling.top_p);
    CANDIDATES.with_borrow_mut(|candidates| {
        candidates.clear();
        let total = if let Some(k) = sampling.top_k {
            collect_top_k(weights, k, candidates);
            weight_of(candidates)
        } else {
            // All tokens below this weight together hold less than the mass that top-p leaves out.
            let floor = ((1.0 - top_p) * total / weights.len() as f64) as f32;
            candidates.extend((0..).zip(weights.iter().copied()).filter(|&(_, weight)| weight >= floor));
            total
        };
        let lightest = heaviest_with(candidates, top_p * total)
            .iter()
            .fold(f32::MAX, |least, &(_, weight)| weight.min(least));
        candidates.retain(|&(_, weight)| weight >= lightest);
        let index =
            pick(candidates.iter().map(|&(_, weight)| weight), f64::from(uniform) * weight_of(candidates))?;
        Some(candidates[index].0 as usize)
    })
}

/// Collects the `k` heaviest, and any that tie with the last. Whenever the candidates have doubled it drops the lighter
/// ones, which sets a threshold that few later tokens pass.
fn collect_top_k(weights: &[f32], k: usize, candidates: &mut Vec<Weighted>) {
    let cut = |candidates: &mut Vec<Weighted>| {
        let threshold = partition(candidates, k);
        candidates.retain(|&(_, weight)| weight >= threshold);
        threshold
    };
    let (mut threshold, mut kept) = (f32::MIN_POSITIVE, k);
    for (token, &weight) in (0..).zip(weights) {
        if weight >= threshold {
            candidates.push((token, weight));
            if candidates.len() / 2 == kept {
                (threshold, kept) = (cut(candidates), candidates.len());
            }
        }
    }
    if candidates.len() > k {
        cut(candidates);
    }
}

/// The fewest candidates that weigh `needed` together, found by halving instead of sorting.
fn heaviest_with(candidates: &mut [Weighted], mut needed: f64) -> &[Weighted] {
    let (mut kept, mut end) = (0, candidates.len());
    while end - kept > 1 {
        let half = (end - kept) / 2;
        partition(&mut candidates[kept..end], half);
        let weight = weight_of(&candidates[kept..][..half]);
        if weight >= needed {
            end = kept + half;
        } else {
            (kept, needed) = (kept + half, needed - weight);
        }
    }
    &candidates[..end]
}

/// Moves the `count` heaviest to the front, and returns the weight of the last of them.
fn partition(candidates: &mut [Weighted], count: usize) -> f32 {
    candidates.select_nth_unstable_by(count - 1, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))).1.1
}

fn weight_of(candidates: &[Weighted]) -> f64 {
    candidates.iter().map(|&(_, weight)| f64::from(weight)).sum()
}
