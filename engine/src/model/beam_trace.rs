//! Runs beam searches, and records the log-probabilities that each one saw.
//!
//! Rounding can tip a search one way or the other. So `scripts/check_models.py` has transformers search again on
//! these very numbers, and its beams must then equal ours exactly.

use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::executor::{Batch, Executor, StepResult};
use crate::sampling::Token;
use crate::scheduler::{Limits, Policy, Request, Scheduler, Search};

#[derive(Deserialize)]
pub struct BeamSearch {
    prompt: Vec<Token>,
    width: usize,
    length_penalty: f64,
    stop: Token,
    max_tokens: usize,
}

#[derive(Serialize)]
pub struct Trace {
    /// The best first.
    beams: Vec<Vec<Token>>,
    /// What each beam had generated, and its likeliest next tokens with their log-probabilities.
    steps: Vec<(Vec<Token>, TopLogprobs)>,
}

type TopLogprobs = Vec<(Token, f32)>;

impl BeamSearch {
    pub fn request(&self) -> Request {
        let Self { width, length_penalty, stop, max_tokens, .. } = *self;
        let search = Search::Beams { width, keep: width, length_penalty };
        Request { search, stop_tokens: vec![stop], ..Request::greedy(self.prompt.clone(), max_tokens) }
    }

    pub fn run(&self, executor: &mut dyn Executor, limits: Limits) -> Result<Trace> {
        let (mut scheduler, mut batch) = (Scheduler::new(limits, Policy::default()), Batch::default());
        let mut trace = Trace { beams: vec![Vec::new(); self.width], steps: Vec::new() };
        scheduler.add(self.request(), ());
        while !scheduler.is_idle() {
            let mut result = StepResult::default();
            scheduler.schedule(Instant::now(), &mut batch);
            executor.execute(&batch, &mut result)?;
            let beams = scheduler.scheduled().zip(&batch.chunks).filter(|(_, chunk)| !chunk.draws.is_empty());
            for ((((), tokens), _), sample) in beams.zip(&result.samples) {
                let top = sample.top().iter().map(|candidate| (candidate.token, candidate.logprob));
                trace.steps.push((tokens[self.prompt.len()..].to_vec(), top.collect()));
            }
            scheduler.commit(Instant::now(), &batch, &result, |(), output| {
                trace.beams[output.index].push(output.sample.chosen.token)
            });
        }
        Ok(trace)
    }
}
