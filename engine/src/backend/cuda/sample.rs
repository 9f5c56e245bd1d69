//! Samples on the device. Only token ids are copied back, unless a draw asks for logprobs.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use gpu::{Element, Gpu, StagingBuffer};

use super::kernels::{General, arguments, threads_for};
use super::rows::Rows;
use crate::sampling::{self, Candidate, MAX_TOP, NO_TOKEN, Sample, Token};

const INITIAL_ROWS: usize = 1024;

/// The same layout as `Draw` in `sample.cu`.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Draw {
    temperature: f32,
    top_k: u32,
    top_p: f32,
    uniform: f32,
    logprobs: i32,
}

impl Draw {
    fn new(&sampling::Draw { sampling, uniform, logprobs }: &sampling::Draw, vocabulary: usize) -> Self {
        Self {
            temperature: if sampling.is_greedy() { 0.0 } else { sampling.temperature },
            top_k: sampling.top_k.filter(|&k| k < vocabulary).unwrap_or(0) as u32,
            top_p: sampling.top_p,
            uniform,
            logprobs: logprobs.map_or(-1, |count| count.min(vocabulary).min(MAX_TOP) as i32),
        }
    }
}

pub struct Sampler {
    draws: Vec<Draw>,
    staged: StagingBuffer<Draw>,
    tokens: StagingBuffer<Token>,
    /// The chosen token and the likeliest, each with the bits of its log-probability.
    candidates: StagingBuffer<[u32; 2]>,
}

impl Sampler {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            draws: Vec::new(),
            staged: StagingBuffer::new(gpu, INITIAL_ROWS)?,
            tokens: StagingBuffer::new(gpu, INITIAL_ROWS)?,
            candidates: StagingBuffer::new(gpu, INITIAL_ROWS * (MAX_TOP + 1))?,
        })
    }

    pub fn sample(
        &mut self,
        gpu: &Gpu,
        kernels: &General,
        logits: &Rows,
        draws: &[sampling::Draw],
        out: &mut Vec<Sample>,
    ) -> Result<()> {
        let Rows { len, width, .. } = *logits;
        assert_eq!(len, draws.len());
        self.draws.clear();
        self.draws.extend(draws.iter().map(|draw| Draw::new(draw, width)));
        let (logits, grid, threads) = (logits.holding(Element::F32), [len, 1, 1], threads_for(width, 16));
        let (staged, tokens) = (self.staged.send(&self.draws)?, self.tokens.receiver(len)?);
        // SAFETY: there is a draw and a token for each row.
        unsafe { gpu.launch(kernels.sample, grid, threads, arguments![logits, width, staged, tokens]) };
        let start = out.len();
        out.extend(self.tokens.fetch(len)?.iter().map(|&token| Sample::from_token(token)));
        if self.draws.iter().all(|draw| draw.logprobs < 0) {
            return Ok(());
        }

        let candidates = self.candidates.receiver(len * (MAX_TOP + 1))?;
        // SAFETY: as above, and each row has room for as many candidates as a draw can ask for.
        unsafe {
            gpu.launch(kernels.logprobs, grid, threads, arguments![logits, width, staged, tokens, candidates])
        };
        let rows = self.candidates.fetch(len * (MAX_TOP + 1))?.chunks(MAX_TOP + 1);
        let candidate = |&[token, bits]: &[u32; 2]| Candidate { token, logprob: f32::from_bits(bits) };
        for ((sample, draw), row) in out[start..].iter_mut().zip(&self.draws).zip(rows) {
            let Ok(top_len) = usize::try_from(draw.logprobs) else { continue };
            if sample.chosen.token == NO_TOKEN {
                continue;
            }
            (sample.chosen, sample.top_len) = (candidate(&row[0]), top_len);
            sample.top.iter_mut().zip(&row[1..=top_len]).for_each(|(top, found)| *top = candidate(found));
        }
        Ok(())
    }
}
