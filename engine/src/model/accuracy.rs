//! Compares a model's logits, computed through the real scheduler, with those from transformers.
//!
//! The reference's greedy tokens are teacher-forced, so that every position can be compared. If all our
//! choices equal the reference's, our greedy text does too.

use std::fmt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::transformer::Transformer;
use super::{Checkpoint, Shape};
use crate::backend::Backend;
use crate::executor::Batch;
use crate::sampling::{Sample, Token};
use crate::scheduler::{Limits, Policy, Request, Scheduler};

/// How many times the error of transformers' own bf16 logits we may have, at any position.
const ALLOWANCE: f32 = 2.0;
const BLOCK_SIZE: usize = 16;

#[derive(Deserialize)]
pub struct Reference {
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
pub struct Case {
    pub prompt: Vec<Token>,
    pub steps: Vec<Step>,
}

#[derive(Deserialize)]
pub struct Step {
    /// The greedy choice.
    pub token: Token,
    /// In f32.
    pub logits: Vec<f32>,
    /// The largest error of transformers' bf16 logits against `logits`.
    pub bf16_error: f32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Alone,
    Batched,
    Chunked,
    Preempted,
    Swapped,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::Batched => "batched",
            Self::Chunked => "chunked",
            Self::Preempted => "preempted",
            Self::Swapped => "swapped",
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
        let usable = !reference.cases.is_empty() && reference.cases.iter().all(fits);
        ensure!(usable, "{} does not fit this model; give the --model that it was made from", path.display());
        Ok(reference)
    }

    /// For each mode, the scheduler's limits that cause it.
    pub fn modes(&self) -> [(Mode, Limits); 5] {
        let blocks = |case: &Case| (case.prompt.len() + case.steps.len()).div_ceil(BLOCK_SIZE);
        let num_blocks = self.cases.iter().map(blocks).sum();
        let roomy = Limits {
            max_num_seqs: self.cases.len(),
            max_num_batched_tokens: num_blocks * BLOCK_SIZE,
            block_size: BLOCK_SIZE,
            num_blocks,
            swap_blocks: 0,
        };
        // Room for all the prompts, but not for their replies.
        let prompts: usize = self.cases.iter().map(|case| case.prompt.len().div_ceil(BLOCK_SIZE)).sum();
        let tight = self.cases.iter().map(blocks).fold(prompts, usize::max);
        [
            (Mode::Alone, Limits { max_num_seqs: 1, ..roomy }),
            (Mode::Batched, roomy),
            (Mode::Chunked, Limits { max_num_batched_tokens: 23, ..roomy }),
            (Mode::Preempted, Limits { num_blocks: tight, ..roomy }),
            (Mode::Swapped, Limits { num_blocks: tight, swap_blocks: num_blocks, ..roomy }),
        ]
    }
}

#[derive(Default)]
pub struct Outcome {
    positions: usize,
    /// The largest error against f32 of our logits, and of transformers' bf16 logits.
    error: f32,
    bf16_error: f32,
    /// The highest ratio of those two at one position.
    ratio: f32,
    near_ties: usize,
    wrong_tokens: usize,
    largest_batch: usize,
    partial_prefills: usize,
    preemptions: u64,
    copies: usize,
}

impl Outcome {
    fn record(&mut self, step: &Step, logits: &[f32], choice: Token) {
        let distance =
            |(ours, theirs): (&f32, &f32)| if ours.is_nan() { f32::MAX } else { (ours - theirs).abs() };
        let error = logits.iter().zip(&step.logits).map(distance).fold(0.0, f32::max);
        self.positions += 1;
        self.error = self.error.max(error);
        self.bf16_error = self.bf16_error.max(step.bf16_error);
        self.ratio = self.ratio.max(error / step.bf16_error);
        if choice != step.token {
            let gap = step.logits[step.token as usize] - step.logits[choice as usize];
            if gap.abs() <= step.bf16_error {
                self.near_ties += 1;
            } else {
                self.wrong_tokens += 1;
            }
        }
    }

    /// A mode fails if it never occurred, such as `Preempted` with no preemption.
    pub fn passes(&self, mode: Mode) -> bool {
        let happened = match mode {
            Mode::Alone => self.largest_batch == 1,
            Mode::Batched => self.largest_batch > 1,
            Mode::Chunked => self.partial_prefills > 0,
            Mode::Preempted => self.preemptions > 0,
            Mode::Swapped => self.copies > 0,
        };
        happened && self.ratio <= ALLOWANCE && self.wrong_tokens == 0
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { positions, error, bf16_error, ratio, near_ties, wrong_tokens, .. } = self;
        let Self { largest_batch, partial_prefills, preemptions, copies, .. } = self;
        write!(
            formatter,
            "logits within {error:.4} (bf16: {bf16_error:.4}; worst ratio {ratio:.3}); of {positions} greedy \
             tokens, {wrong_tokens} wrong and {near_ties} near ties; largest batch {largest_batch}, \
             {partial_prefills} partial prefills, {preemptions} preemptions, {copies} blocks copied"
        )
    }
}

pub struct Compare<'a> {
    pub shape: &'a Shape,
    pub checkpoint: &'a Checkpoint,
    pub reference: &'a Reference,
    pub limits: Limits,
}

impl Compare<'_> {
    pub fn run<B: Backend + ?Sized>(self, backend: Box<B>) -> Result<Outcome> {
        let Self { shape, checkpoint, reference, limits } = self;
        let mut model = Transformer::load(backend, shape, checkpoint, limits)?;
        let mut scheduler = Scheduler::new(limits, Policy::default());
        for case in &reference.cases {
            scheduler.add(Request::greedy(case.prompt.clone(), case.steps.len()), case);
        }
        let (mut batch, mut outcome) = (Batch::default(), Outcome::default());
        while !scheduler.is_idle() {
            scheduler.schedule(Instant::now(), &mut batch);
            model.forward(&batch);
            let (logits, mut choices) = (model.logits()?, Vec::new());
            model.sample(&batch, &mut choices)?;
            let mut rows = logits.chunks(shape.vocabulary).zip(choices);
            let mut forced = Vec::new();
            for (chunk, case) in batch.chunks.iter().zip(scheduler.owners()).filter(|(c, _)| c.draw.is_some())
            {
                let step = &case.steps[chunk.position + chunk.rows.len() - case.prompt.len()];
                let (logits, choice) = rows.next().context("the model gave too few rows of logits")?;
                outcome.record(step, logits, choice.chosen.token);
                forced.push(Sample::from_token(step.token));
            }
            outcome.largest_batch = outcome.largest_batch.max(batch.chunks.len());
            outcome.partial_prefills += batch.chunks.len() - forced.len();
            outcome.copies += batch.copies.len();
            scheduler.commit(Instant::now(), &batch, &forced, |_, _| {});
        }
        Ok(Outcome { preemptions: scheduler.stats().preemptions, ..outcome })
    }
}
