//! One decoder for all supported architectures, on any back end.

use std::mem::swap;

use anyhow::Result;

use super::Weights;
use super::parameters::{Loader, Parameters};
use super::shape::Shape;
use crate::backend::{Attention, Backend, Blocks, Norm, Write};
use crate::executor::{Batch, Executor};
use crate::profiler::span;
use crate::sampling::{Draw, Sample};
use crate::scheduler::Limits;

fn blocks(limits: Limits) -> Blocks {
    Blocks { size: limits.block_size, device: limits.num_blocks, swap: limits.swap_blocks }
}

struct Activations<B: Backend + ?Sized> {
    /// Used only where the embedding is narrower than the layers.
    embedded: B::Rows,
    residual: B::Rows,
    normed: B::Rows,
    qkv: B::Rows,
    attended: B::Rows,
    inner: B::Rows,
    logits: B::Rows,
}

impl<B: Backend + ?Sized> Activations<B> {
    fn new(backend: &mut B, shape: &Shape, limits: Limits) -> Result<Self> {
        let tokens = limits.max_num_batched_tokens;
        Ok(Self {
            embedded: backend
                .rows(if shape.embedding == shape.hidden { 1 } else { tokens }, shape.embedding)?,
            residual: backend.rows(tokens, shape.hidden)?,
            normed: backend.rows(tokens, shape.hidden)?,
            qkv: backend.rows(tokens, shape.attention.qkv_width())?,
            attended: backend.rows(tokens, shape.attention.query_width())?,
            inner: backend.rows(tokens, shape.intermediate)?,
            logits: backend.rows(tokens.min(limits.max_num_seqs), shape.vocabulary)?,
        })
    }
}

pub struct Transformer<B: Backend + ?Sized> {
    backend: Box<B>,
    parameters: Parameters<B>,
    norm: Norm,
    epsilon: f32,
    norm_first: bool,
    cache: B::Cache,
    activations: Activations<B>,
    /// The position of each of the current batch's rows, if the model learned its positions.
    positions: Vec<u32>,
    /// The current batch's rows that yield a token, and their draws.
    sampling_rows: Vec<usize>,
    draws: Vec<Draw>,
}

impl<B: Backend + ?Sized> Transformer<B> {
    pub fn load(mut backend: Box<B>, shape: &Shape, weights: &dyn Weights, limits: Limits) -> Result<Self> {
        Ok(Self {
            cache: backend.cache(&shape.attention, blocks(limits))?,
            parameters: Loader { backend: &mut *backend, shape, weights }.load()?,
            activations: Activations::new(&mut *backend, shape, limits)?,
            norm: shape.norm,
            epsilon: shape.epsilon,
            norm_first: shape.norm_first,
            positions: Vec::new(),
            sampling_rows: Vec::new(),
            draws: Vec::new(),
            backend,
        })
    }

    /// For a device that knows how much memory is left only when the model has run.
    pub fn replace_cache(&mut self, attention: &Attention, limits: Limits) -> Result<()> {
        self.cache = self.backend.cache(attention, blocks(limits))?;
        Ok(())
    }

    /// Fills the KV cache, and computes the logits of the chunks that sample.
    pub fn forward(&mut self, batch: &Batch) {
        self.sampling_rows.clear();
        self.sampling_rows.extend(batch.sampling().map(|chunk| chunk.rows.end - 1));
        span("copy_blocks", || self.backend.copy_blocks(&mut self.cache, &batch.copies));
        span("plan", || self.backend.plan(batch, &mut self.cache));
        span("embed", || self.embed(batch));
        (0..self.parameters.layers.len()).for_each(|index| self.layer(index));
        span("lm_head", || self.head());
    }

    fn embed(&mut self, batch: &Batch) {
        let Self { backend, parameters, positions, .. } = self;
        let Activations { embedded, residual, .. } = &mut self.activations;
        if let Some([into, _]) = &parameters.projections {
            backend.embed(&parameters.tokens, &batch.tokens, Write::Replace, embedded);
            backend.matmul(embedded, into, Write::Replace, residual);
        } else {
            backend.embed(&parameters.tokens, &batch.tokens, Write::Replace, residual);
        }
        if let Some(table) = &parameters.positions {
            positions.clear();
            positions.extend(
                batch.chunks.iter().flat_map(|chunk| (chunk.position as u32..).take(chunk.rows.len())),
            );
            backend.embed(table, positions, Write::Add, residual);
        }
    }

    fn layer(&mut self, index: usize) {
        let Self { ref mut backend, norm: kind, epsilon, norm_first, .. } = *self;
        let Activations { residual, normed, qkv, attended, inner, .. } = &mut self.activations;
        let layer = &self.parameters.layers[index];
        let enter = |backend: &mut B, residual: &_, normed: &mut _, norm, matrix, out: &mut _| {
            if norm_first {
                backend.norm(residual, kind, norm, epsilon, normed);
            }
            backend.matmul(if norm_first { normed } else { residual }, matrix, Write::Replace, out);
        };
        let leave = |backend: &mut B, residual: &mut _, normed: &mut _, norm, matrix, result: &_| {
            backend.matmul(result, matrix, Write::Add, residual);
            if !norm_first {
                backend.norm(residual, kind, norm, epsilon, normed);
                swap(residual, normed);
            }
        };
        span("qkv_proj", || enter(backend, residual, normed, &layer.attention_norm, &layer.qkv, qkv));
        span("attention", || backend.attend(qkv, &mut self.cache, index, attended));
        if index + 1 == self.parameters.layers.len() {
            // The other rows were needed only for their keys and values.
            backend.retain(residual, &self.sampling_rows);
            backend.retain(attended, &self.sampling_rows);
        }
        span("o_proj", || {
            leave(backend, residual, normed, &layer.attention_norm, &layer.attention_out, attended)
        });
        span("gate_up_proj", || enter(backend, residual, normed, &layer.mlp_norm, &layer.up, inner));
        span("down_proj", || leave(backend, residual, normed, &layer.mlp_norm, &layer.down, inner));
    }

    fn head(&mut self) {
        let Self { backend, parameters, .. } = self;
        let Activations { embedded, residual, normed, logits, .. } = &mut self.activations;
        let mut last = &*residual;
        if let Some(norm) = &parameters.last_norm {
            backend.norm(last, self.norm, norm, self.epsilon, normed);
            last = normed;
        }
        if let Some([_, out_of]) = &parameters.projections {
            backend.matmul(last, out_of, Write::Replace, embedded);
            last = embedded;
        }
        backend.matmul(last, parameters.head.as_ref().unwrap_or(&parameters.tokens), Write::Replace, logits);
    }

    /// The logits of the latest [`Self::forward`], row after row.
    pub fn logits(&mut self) -> Result<Vec<f32>> {
        self.backend.download(&self.activations.logits)
    }

    /// Samples from the latest logits, and may overwrite them.
    pub fn sample(&mut self, batch: &Batch, sampled: &mut Vec<Sample>) -> Result<()> {
        self.draws.clear();
        self.draws.extend(batch.chunks.iter().filter_map(|chunk| chunk.draw));
        span("sample", || self.backend.sample(&mut self.activations.logits, &self.draws, sampled))
    }
}

impl<B: Backend + ?Sized> Executor for Transformer<B> {
    fn execute(&mut self, batch: &Batch, sampled: &mut Vec<Sample>) -> Result<()> {
        self.forward(batch);
        self.sample(batch, sampled)
    }
}
