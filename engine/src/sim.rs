//! An executor that sleeps for a stated cost instead of computing.

use std::array::from_fn;
use std::f32::consts::LN_2;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::executor::{Batch, Executor, StepResult};
use crate::sampling::{Candidate, Sample, Token};

/// Later steps make up for oversleeping of up to this much. Anything longer is a real stall, which catching
/// up would hide.
const MAX_CATCH_UP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Costs {
    pub step: Duration,
    /// For each token in a step.
    pub token: Duration,
    /// For each token that a step samples.
    pub output: Duration,
    /// For each KV block that a step copies or swaps.
    pub block: Duration,
}

impl Costs {
    /// The costs on several ranks. They share the step and its tokens, and then pass their sums round a ring: it has
    /// `2 (ranks - 1)` hops, each of which takes `hop` and carries a rank's share of what `transfer` does for a token.
    pub fn on_ranks(self, ranks: u32, hop: Duration, transfer: Duration) -> Self {
        let hops = 2 * (ranks - 1);
        Self {
            step: self.step / ranks + hop * hops,
            token: (self.token + transfer * hops) / ranks,
            block: self.block / ranks,
            ..self
        }
    }
}

pub struct Sim {
    costs: Costs,
    /// The tokens that replies cycle through. Not empty.
    script: Vec<Token>,
    vocabulary: usize,
    /// When the previous step was due to end.
    free_at: Instant,
}

impl Sim {
    pub fn new(costs: Costs, script: Vec<Token>, vocabulary: usize) -> Self {
        Self { costs, script, vocabulary, free_at: Instant::now() }
    }

    /// A step starts when the device is free and its requests have arrived, not when this thread
    /// happens to wake. So oversleeping never adds up.
    fn deadline(&mut self, batch: &Batch, now: Instant) -> Instant {
        let bounds = [batch.latest_arrival, now.checked_sub(MAX_CATCH_UP)];
        let start = bounds.into_iter().flatten().fold(self.free_at, Instant::max);
        let Costs { step, token, output, block } = self.costs;
        let counts = [(token, batch.tokens.len()), (output, batch.draws.len()), (block, batch.copies.len())];
        self.free_at = counts.into_iter().fold(start + step, |end, (cost, count)| end + cost * count as u32);
        self.free_at
    }

    /// The script's token has a probability of 1/2, the next token id 1/4, and so on.
    fn sample(&self, position: usize, alternatives: usize) -> Sample {
        let scripted = self.script[position % self.script.len()] as usize;
        let ranked = |rank: usize| Candidate {
            token: ((scripted + rank) % self.vocabulary) as Token,
            logprob: -LN_2 * (rank + 1) as f32,
        };
        Sample { chosen: ranked(0), top: from_fn(ranked), top_len: alternatives.min(self.vocabulary) }
    }
}

impl Executor for Sim {
    fn execute(&mut self, batch: &Batch, result: &mut StepResult) -> Result<()> {
        let deadline = self.deadline(batch, Instant::now());
        for chunk in &batch.chunks {
            let first = chunk.positions().end + 1 - chunk.draws.len();
            for (position, draw) in (first..).zip(&batch.draws[chunk.draws.clone()]) {
                result.samples.push(self.sample(position, draw.logprobs.unwrap_or(0)));
            }
        }
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sampling::{Draw, Sampling};

    #[test]
    fn ranks_share_the_work_and_pay_for_a_ring() {
        let us = Duration::from_micros;
        let one = Costs { step: us(10_000), token: us(50), output: us(3), block: us(8) };
        let costs = [1, 8]
            .map(|ranks| one.on_ranks(ranks, us(100), us(5)))
            .map(|costs| [costs.step, costs.token, costs.output]);
        assert_eq!(costs, [[10_000, 50, 3].map(us), [1250 + 1400, 15, 3].map(us)]);
    }

    #[test]
    fn steps_follow_each_other_exactly_unless_idle_or_stalled() {
        let ms = Duration::from_millis;
        let mut sim = Sim::new(Costs { step: ms(10), token: ms(1), output: ms(3), block: ms(9) }, vec![0], 1);
        let zero = sim.free_at;
        let mut batch = Batch::default();
        batch.push(&[0], 9, &[], Some(Draw { sampling: Sampling::GREEDY, uniform: 0.0, logprobs: None }));
        batch.push(&[0; 6], 0, &[], None);
        let mut end = |arrival, now| {
            batch.latest_arrival = Some(zero + ms(arrival));
            (sim.deadline(&batch, zero + ms(now)) - zero).as_millis()
        };
        assert_eq!(end(0, 0), 20, "10 for the step, 7 for its tokens and 3 for its one output");
        assert_eq!(end(0, 22), 40, "waking 2 ms late costs nothing");
        assert_eq!(end(100, 101), 120, "after a pause, a step starts when its request arrives");
        assert_eq!(end(100, 1000), 970, "only 50 ms of a stall are made up");
    }
}
