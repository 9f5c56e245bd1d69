//! Compares a model's logits, computed through the real scheduler, with those from transformers.
//!
//! The reference's tokens are teacher-forced, so that every position can be compared.

mod outcome;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::beam_trace::BeamSearch;
use super::{Checkpoint, Ranks, Shape};
use crate::backend::Backend;
use crate::executor::{Batch, StepResult};
use crate::sampling::{MAX_TOP, Sample, Token};
use crate::scheduler::{Limits, Policy, Request, Scheduler};
pub use outcome::Outcome;

const BLOCK_SIZE: usize = 16;
pub const BEAM_LIMITS: Limits = Limits {
    max_num_seqs: MAX_TOP,
    max_num_batched_tokens: 512,
    block_size: BLOCK_SIZE,
    num_blocks: 256,
    swap_blocks: 0,
    max_speculative_tokens: 0,
};

#[derive(Deserialize)]
pub struct Reference {
    pub cases: Vec<Case>,
    #[serde(default)]
    pub searches: Vec<BeamSearch>,
}

#[derive(Deserialize)]
pub struct Case {
    pub prompt: Vec<Token>,
    pub steps: Vec<Step>,
}

#[derive(Deserialize)]
pub struct Step {
    /// The token that follows.
    pub token: Token,
    /// In f32.
    pub logits: Vec<f32>,
    /// The largest error of transformers' bf16 logits against `logits`.
    pub bf16_error: f32,
    /// The same for transformers in f32, rounded wherever our GPU or our int8 rounds.
    pub emulated_error: Option<f32>,
    /// The same with nothing rounded but the KV cache. Only a mixture of experts has it.
    pub cache_error: Option<f32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Alone,
    Batched,
    Chunked,
    Preempted,
    Swapped,
    Cached,
}

impl Mode {
    pub const ALL: [Self; 6] =
        [Self::Alone, Self::Batched, Self::Chunked, Self::Preempted, Self::Swapped, Self::Cached];

    pub fn name(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::Batched => "batched",
            Self::Chunked => "chunked",
            Self::Preempted => "preempted",
            Self::Swapped => "swapped",
            Self::Cached => "cached",
        }
    }
}

impl Reference {
    pub fn read(path: &Path, vocabulary: usize) -> Result<Self> {
        let reference: Self = crate::json::read(path)?;
        let known = |token: &Token| (*token as usize) < vocabulary;
        let fits = |case: &Case| {
            let steps_fit =
                case.steps.iter().all(|step| known(&step.token) && step.logits.len() == vocabulary);
            !case.prompt.is_empty() && !case.steps.is_empty() && case.prompt.iter().all(known) && steps_fit
        };
        let can_run = |request: Request| {
            let is_whole =
                !request.prompt.is_empty() && request.max_tokens > 0 && request.prompt.iter().all(known);
            is_whole && (1..MAX_TOP).contains(&request.search.width()) && request.fits(&BEAM_LIMITS)
        };
        let usable = !reference.cases.is_empty()
            && reference.cases.iter().all(fits)
            && reference.searches.iter().map(BeamSearch::request).all(can_run);
        ensure!(usable, "{} does not fit this model; give the --model that it was made from", path.display());
        Ok(reference)
    }

    /// The scheduler's limits that cause a mode.
    fn limits(&self, mode: Mode) -> Limits {
        let blocks = |case: &Case| (case.prompt.len() + case.steps.len()).div_ceil(BLOCK_SIZE);
        let num_blocks = self.cases.iter().map(blocks).sum();
        let roomy = Limits {
            max_num_seqs: self.cases.len(),
            max_num_batched_tokens: num_blocks * BLOCK_SIZE,
            block_size: BLOCK_SIZE,
            num_blocks,
            swap_blocks: 0,
            max_speculative_tokens: 0,
        };
        // Room for all the prompts, but not for their replies.
        let prompts: usize = self.cases.iter().map(|case| case.prompt.len().div_ceil(BLOCK_SIZE)).sum();
        let tight = self.cases.iter().map(blocks).fold(prompts, usize::max);
        match mode {
            Mode::Alone => Limits { max_num_seqs: 1, ..roomy },
            Mode::Batched | Mode::Cached => roomy,
            Mode::Chunked => Limits { max_num_batched_tokens: 23, ..roomy },
            Mode::Preempted => Limits { num_blocks: tight, ..roomy },
            Mode::Swapped => Limits { num_blocks: tight, swap_blocks: num_blocks, ..roomy },
        }
    }
}

pub struct Compare<'a> {
    pub shape: &'a Shape,
    pub checkpoint: &'a Checkpoint,
    pub reference: &'a Reference,
    pub mode: Mode,
}

impl Compare<'_> {
    pub fn run<B: Backend + ?Sized + 'static>(self, backends: Vec<Box<B>>) -> Result<Outcome> {
        let Self { shape, checkpoint, reference, mode } = self;
        let (limits, mut outcome) = (reference.limits(mode), Outcome::new(mode, backends[0].rounding()));
        let mut model = Ranks::load(backends, shape, checkpoint, limits)?;
        let prefix_caching = mode == Mode::Cached;
        let mut scheduler = Scheduler::new(limits, Policy { prefix_caching, ..Policy::default() });
        // The second pass finds the first one's blocks.
        for _ in 0..if prefix_caching { 2 } else { 1 } {
            for case in &reference.cases {
                scheduler.add(Request::greedy(case.prompt.clone(), case.steps.len()), case);
            }
            while !scheduler.is_idle() {
                step(&mut scheduler, &mut model, shape.vocabulary, &mut outcome)?;
            }
        }
        outcome.events.preemptions = scheduler.stats().preemptions;
        Ok(outcome)
    }
}

fn step<B: Backend + ?Sized + 'static>(
    scheduler: &mut Scheduler<&Case>,
    model: &mut Ranks<B>,
    vocabulary: usize,
    outcome: &mut Outcome,
) -> Result<()> {
    let mut batch = Batch::default();
    scheduler.schedule(Instant::now(), &mut batch);
    let copy = batch.clone();
    let (result, logits) =
        model.on_each(move |transformer| transformer.execute_with_logits(&copy))?.remove(0);
    ensure!(result.nan_chunks.is_empty(), "the model computed a NaN or an infinity");
    let mut rows = logits.chunks(vocabulary).zip(result.samples);
    let mut forced = StepResult::default();
    for ((case, tokens), _) in
        scheduler.scheduled().zip(&batch.chunks).filter(|(_, chunk)| !chunk.draws.is_empty())
    {
        let step = &case.steps[tokens.len() - case.prompt.len()];
        let (logits, choice) = rows.next().context("the model gave too few rows of logits")?;
        outcome.record(step, logits, choice.chosen.token);
        forced.samples.push(Sample::from_token(step.token));
    }
    let events = &mut outcome.events;
    events.largest_batch = events.largest_batch.max(batch.chunks.len());
    events.partial_prefills += batch.chunks.len() - forced.samples.len();
    events.copies += batch.copies.len();
    scheduler.commit(Instant::now(), &batch, &forced, |_, output| {
        events.cached_tokens += output.finish.map_or(0, |_| output.admission.cached_tokens);
    });
    Ok(())
}
