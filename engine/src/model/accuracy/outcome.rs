//! Decides whether our logits are close enough to the reference's.

use std::fmt;

use super::{Mode, Step};
use crate::backend::{Rounding, reference};
use crate::sampling::Token;

/// Our errors may be this many times those that we are held to.
const ALLOWANCE: f32 = 2.0;

pub struct Outcome {
    pub mode: Mode,
    /// Whether the back end rounds the inputs of its GEMMs.
    rounds: bool,
    /// Whether each position is held to bf16's error at that position.
    by_position: bool,
    /// At each position, the largest error against f32 of our logits, of transformers' in bf16, and of the emulation's.
    errors: [Vec<f32>; 3],
    /// The sum over the positions of the KL divergence from the reference.
    divergence: f64,
    near_ties: usize,
    wrong_tokens: usize,
    pub(super) events: Events,
}

/// What the scheduler did.
#[derive(Clone, Copy, Default)]
pub struct Events {
    pub largest_batch: usize,
    pub partial_prefills: usize,
    pub preemptions: u64,
    pub copies: usize,
    pub cached_tokens: usize,
}

impl Outcome {
    pub(super) fn new(mode: Mode, rounding: Rounding) -> Self {
        let (errors, events) = Default::default();
        Self {
            mode,
            rounds: rounding.gemm_inputs > 0.0,
            by_position: false,
            errors,
            divergence: 0.0,
            near_ties: 0,
            wrong_tokens: 0,
            events,
        }
    }

    /// A token is wrong if our own logits have a better one. If only the reference's do, the two are as close as our
    /// errors are large: a near tie, which the limit on those errors already judges.
    pub(super) fn record(&mut self, step: &Step, logits: &[f32], choice: Token) {
        let distance =
            |(ours, theirs): (&f32, &f32)| if ours.is_nan() { f32::MAX } else { (ours - theirs).abs() };
        let error = logits.iter().zip(&step.logits).map(distance).fold(0.0, f32::max);
        let emulated = if self.rounds { step.emulated_error } else { step.cache_error };
        self.by_position = !self.rounds && emulated.is_none();
        let errors = [error, step.bf16_error, emulated.or(step.emulated_error).unwrap_or(step.bf16_error)];
        self.errors.iter_mut().zip(errors).for_each(|(all, error)| all.push(error));
        let is_best = |logits: &[f32]| {
            logits.get(choice as usize).is_some_and(|own| logits.iter().all(|logit| logit <= own))
        };
        self.wrong_tokens += usize::from(!is_best(logits));
        self.near_ties += usize::from(is_best(logits) && !is_best(&step.logits));
        let [ours, theirs] = [logits, &step.logits]
            .map(|logits| reference::logprobs(&Vec::from_iter(logits.iter().map(|&logit| logit.into()))));
        self.divergence +=
            theirs.iter().zip(ours).map(|(theirs, ours)| theirs.exp() * (theirs - ours)).sum::<f64>();
    }

    /// The median, the 90th percentile and the largest of each of `errors`.
    fn quantiles(&self) -> [[f32; 3]; 3] {
        self.errors.clone().map(|mut errors| {
            errors.sort_by(f32::total_cmp);
            [50, 90, 100].map(|percent| errors[(errors.len() - 1) * percent / 100])
        })
    }

    /// How many times our errors are those that we are held to. With exact GEMMs, we are held to bf16's at every position.
    /// A back end that rounds has errors as large as the emulation's, but at other positions, so only the distributions
    /// can be compared. Their largest value is a matter of luck, and may be bf16's instead. The same holds for a mixture with exact GEMMs,
    /// since rounding the KV cache is enough to send a token here and there to another expert.
    fn ratio(&self) -> f32 {
        let worst = |ours: &[f32], theirs: &[f32]| {
            ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).fold(0.0, f32::max)
        };
        let [ours, bf16, emulated] = self.quantiles();
        match self.by_position {
            false => worst(&ours, &[emulated[0], emulated[1], emulated[2].max(bf16[2])]),
            true => worst(&self.errors[0], &self.errors[1]),
        }
    }

    /// A mode fails if it never occurred, such as `Preempted` with no preemption.
    pub fn passes(&self) -> bool {
        let happened = match self.mode {
            Mode::Alone => self.events.largest_batch == 1,
            Mode::Batched => self.events.largest_batch > 1,
            Mode::Chunked => self.events.partial_prefills > 0,
            Mode::Preempted => self.events.preemptions > 0,
            Mode::Swapped => self.events.copies > 0,
            Mode::Cached => self.events.cached_tokens > 0,
        };
        happened && self.ratio() <= ALLOWANCE && self.wrong_tokens == 0
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (Self { near_ties, wrong_tokens, .. }, positions) = (self, self.errors[0].len());
        let Events { largest_batch, partial_prefills, preemptions, copies, cached_tokens } = self.events;
        let [ours, bf16, emulated] =
            self.quantiles().map(|[median, _, largest]| format!("{median:.4} and {largest:.4}"));
        write!(
            formatter,
            "median and largest error {ours} (bf16: {bf16}; emulated: {emulated}; ratio {:.3}); KL divergence {:.6}; \
             of {positions} greedy tokens, {wrong_tokens} wrong and {near_ties} near ties; largest batch {largest_batch}, \
             {partial_prefills} partial prefills, {preemptions} preemptions, {copies} blocks copied, {cached_tokens} tokens cached",
            self.ratio(),
            self.divergence / positions as f64
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reference prefers token 0 by 0.15, and its emulation is off by 0.1 at even positions and by 0.01 at odd ones.
    fn outcome(gemm_inputs: f64, ours: impl Fn(usize) -> ([f32; 2], Token)) -> Outcome {
        let mut outcome = Outcome::new(Mode::Alone, Rounding { outputs: 0.0, gemm_inputs });
        outcome.events.largest_batch = 1;
        for position in 0..20 {
            let error = [0.1, 0.01][position % 2];
            let step = Step {
                token: 0,
                logits: vec![0.15, 0.0],
                bf16_error: error,
                emulated_error: Some(error),
                cache_error: None,
            };
            outcome.record(&step, &ours(position).0, ours(position).1);
        }
        outcome
    }

    #[test]
    fn rounding_may_fall_on_other_positions_and_tip_a_near_tie_but_may_not_be_everywhere() {
        let elsewhere = |position: usize| [([0.15, 0.01], 0), ([0.05, 0.1], 1)][position % 2];
        assert!(outcome(0.004, elsewhere).passes() && outcome(0.004, elsewhere).near_ties == 10);
        assert!(!outcome(0.0, elsewhere).passes() && !outcome(0.004, |_| ([0.15, 0.1], 0)).passes());
    }

    #[test]
    fn a_mixture_is_held_to_the_errors_of_its_cache_and_may_have_a_rare_large_one() {
        let passes = |usual: f32, rare: f32| {
            let mut outcome = outcome(0.0, |_| ([0.15, 0.0], 0));
            outcome.errors = Default::default();
            for (bf16_error, error) in [(0.3, rare), (1.0, usual)].into_iter().chain([(0.3, usual); 20]) {
                let step = Step {
                    token: 0,
                    logits: vec![0.0],
                    bf16_error,
                    emulated_error: None,
                    cache_error: Some(0.02),
                };
                outcome.record(&step, &[error], 0);
            }
            outcome.passes()
        };
        assert_eq!([passes(0.03, 1.0), passes(0.05, 0.05), passes(0.03, 2.5)], [true, false, false]);
    }

    #[test]
    fn a_token_that_is_not_the_best_of_our_own_logits_is_wrong() {
        assert!(outcome(0.004, |_| ([0.15, 0.0], 0)).passes());
        assert!(!outcome(0.004, |position| ([0.15, 0.0], (position == 7).into())).passes());
    }
}
