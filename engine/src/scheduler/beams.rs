//! Beam search, by the rules of transformers' `generate` with `early_stopping=False`.

use super::blocks::BlockPool;
use super::request::{Finish, StopRules};
use super::sequence::Sequence;
use crate::sampling::{Sample, Sampler, Sampling, Token};

pub struct Beams {
    width: usize,
    keep: usize,
    length_penalty: f64,
    /// The best finished beams, best first: at most `width` of them.
    ended: Vec<Hypothesis>,
}

struct Hypothesis {
    tokens: Vec<Token>,
    finish: Finish,
    /// With the length penalty applied.
    score: f64,
}

impl Beams {
    pub fn new(width: usize, keep: usize, length_penalty: f64) -> Self {
        Self { width, keep, length_penalty, ended: Vec::new() }
    }

    /// Asks for enough candidates that one beam alone could fill the next step.
    pub fn sampler(width: usize, stop_tokens: &[Token]) -> Sampler {
        Sampler::new(Sampling::GREEDY, 0).with_logprobs(Some(width + stop_tokens.len()))
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Once every beam has its candidates, replaces the beams with the best of those. When the search is
    /// over, it empties `beams` and emits the result.
    pub fn advance(
        &mut self,
        beams: &mut Vec<Sequence>,
        stop_rules: &StopRules,
        pool: &mut BlockPool,
        mut emit: impl FnMut(usize, Sample, Option<Finish>),
    ) {
        if beams.iter().any(|beam| beam.sample.is_none()) {
            return;
        }
        let penalty = ((beams[0].tokens.len() + 1 - stop_rules.prompt_len) as f64).powf(self.length_penalty);
        let next = self.extend(beams, stop_rules, penalty, pool);
        std::mem::replace(beams, next).iter_mut().for_each(|beam| beam.release(pool));

        let to_beat = self.ended.get(self.width - 1).map(|worst| worst.score);
        if beams.first().is_some_and(|best| to_beat.is_none_or(|to_beat| best.score / penalty > to_beat)) {
            return;
        }
        beams.drain(..).for_each(|mut beam| beam.release(pool));
        for (index, Hypothesis { tokens, finish, .. }) in self.ended.iter().take(self.keep).enumerate() {
            for (count, &token) in (1..).zip(tokens) {
                emit(index, Sample::from_token(token), (count == tokens.len()).then_some(*finish));
            }
        }
    }

    /// Returns the best unfinished extensions, best first. A finished one among the top `width` joins
    /// `ended`.
    fn extend(
        &mut self,
        beams: &[Sequence],
        stop_rules: &StopRules,
        penalty: f64,
        pool: &mut BlockPool,
    ) -> Vec<Sequence> {
        let mut candidates = Vec::new();
        for beam in beams {
            let top = beam.sample.iter().flat_map(Sample::top);
            candidates.extend(top.map(|next| (beam, next.token, beam.score + f64::from(next.logprob))));
        }
        candidates.sort_by(|a, b| b.2.total_cmp(&a.2));
        let mut next = Vec::new();
        for (rank, (beam, token, score)) in candidates.into_iter().enumerate() {
            match stop_rules.finish(beam.tokens.len(), token) {
                Some(finish) if rank < self.width => {
                    let tokens = [&beam.tokens[stop_rules.prompt_len..], &[token]].concat();
                    self.ended.push(Hypothesis { tokens, finish, score: score / penalty });
                }
                None if next.len() < self.width => {
                    let mut child = beam.fork(pool);
                    child.tokens.push(token);
                    (child.sample, child.score) = (None, score);
                    next.push(child);
                }
                _ => {}
            }
        }
        self.ended.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.ended.truncate(self.width);
        next
    }
}
