//! One decoder for all supported architectures, on any back end. With tensor parallelism, each rank has one.

use std::mem::swap;

use anyhow::Result;

use super::Weights;
use super::parameters::{Loader, Mlp, Parameters};
use super::shape::{Shape, Shard};
use crate::backend::{Backend, Blocks, NO_ROW, Norm, Rank, Write};
use crate::executor::{Batch, Executor, StepResult};
use crate::profiler::span;
use crate::sampling::Token;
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
    /// The logits of this rank's tokens, if there are several ranks.
    own_logits: B::Rows,
    logits: B::Rows,
}

impl<B: Backend + ?Sized> Activations<B> {
    fn new(
        backend: &mut B,
        shape: &Shape,
        shard: &Shard,
        parameters: &Parameters<B>,
        limits: Limits,
    ) -> Result<Self> {
        let tokens = limits.max_num_batched_tokens;
        let sampled = tokens.min(limits.max_num_seqs.max(limits.max_speculative_tokens));
        let if_used = |is_used: bool, rows: usize| if is_used { rows } else { 1 };
        let has_dense_mlp = parameters.layers.iter().any(|layer| matches!(layer.mlp, Mlp::Dense { .. }));
        Ok(Self {
            embedded: backend.rows(if_used(parameters.projections.is_some(), tokens), shape.embedding)?,
            residual: backend.rows(tokens, shape.hidden)?,
            normed: backend.rows(tokens, shape.hidden)?,
            qkv: backend.rows(tokens, shard.attention.qkv_width())?,
            attended: backend.rows(tokens, shard.attention.query_width())?,
            inner: backend.rows(if_used(has_dense_mlp, tokens), shard.intermediate)?,
            own_logits: backend.rows(if_used(backend.rank().count > 1, sampled), shard.vocabulary)?,
            logits: backend.rows(sampled, shape.vocabulary)?,
        })
    }
}

pub struct Transformer<B: Backend + ?Sized> {
    pub backend: Box<B>,
    shard: Shard,
    parameters: Parameters<B>,
    block: Block,
    embedding_scale: f32,
    cache: B::Cache,
    activations: Activations<B>,
    /// The rows of an embedding table that the current batch looks up.
    ids: Vec<u32>,
    /// The current batch's rows that yield a token.
    sampling_rows: Vec<usize>,
}

impl<B: Backend + ?Sized> Transformer<B> {
    pub fn load(mut backend: Box<B>, shape: &Shape, weights: &dyn Weights, limits: Limits) -> Result<Self> {
        let rank = backend.rank();
        let shard = shape.shard(rank.count)?;
        let cache = backend.cache(&shard.attention, blocks(limits))?;
        let parameters = Loader { backend: &mut *backend, shape, shard: &shard, rank, weights }.load()?;
        Ok(Self {
            activations: Activations::new(&mut *backend, shape, &shard, &parameters, limits)?,
            block: Block { rank, norm: shape.norm, epsilon: shape.epsilon, norm_first: shape.norm_first },
            embedding_scale: shape.extras.embedding_scale.unwrap_or(1.0),
            ids: Vec::new(),
            sampling_rows: Vec::new(),
            backend,
            shard,
            parameters,
            cache,
        })
    }

    /// For a device that knows how much memory is left only when the model has run.
    pub fn replace_cache(&mut self, limits: Limits) -> Result<()> {
        self.cache = self.backend.cache(&self.shard.attention, blocks(limits))?;
        Ok(())
    }

    /// Like [`Executor::execute`], and also returns the logits, row after row.
    pub fn execute_with_logits(&mut self, batch: &Batch) -> Result<(StepResult, Vec<f32>)> {
        self.forward(batch, usize::MAX);
        let logits = self.backend.download(&self.activations.logits)?;
        let mut result = StepResult::default();
        self.sample(batch, &mut result)?;
        Ok((result, logits))
    }

    /// Runs a step through only two layers, which is enough to make a device load the kernels for its size.
    pub fn rehearse(&mut self, batch: &Batch) -> Result<()> {
        self.forward(batch, 2);
        self.sample(batch, &mut StepResult::default())
    }

    /// Fills the KV cache, and computes the logits of the chunks that sample.
    fn forward(&mut self, batch: &Batch, most_layers: usize) {
        self.sampling_rows.clear();
        self.sampling_rows.extend(batch.sampling_rows());
        span("copy_blocks", || self.backend.copy_blocks(&mut self.cache, &batch.copies));
        span("plan", || self.backend.plan(batch, &mut self.cache));
        span("embed", || self.embed(batch));
        let layers = self.parameters.layers.len().min(most_layers);
        for index in 0..layers {
            self.attention(index, index + 1 == layers);
            self.mlp(index);
        }
        span("lm_head", || self.head());
    }

    fn embed(&mut self, batch: &Batch) {
        let Self { backend, parameters, ids, .. } = self;
        let Activations { embedded, residual, .. } = &mut self.activations;
        let own = self.block.rank.range(self.shard.vocabulary);
        let row_of = |&token: &Token| {
            if own.contains(&(token as usize)) { token - own.start as Token } else { NO_ROW }
        };
        ids.clear();
        ids.extend(batch.tokens.iter().map(row_of));
        let out = if parameters.projections.is_some() { &mut *embedded } else { &mut *residual };
        backend.embed(&parameters.tokens, ids, self.embedding_scale, Write::Replace, out);
        if self.block.rank.count > 1 {
            backend.all_reduce(out);
        }
        if let Some([into, _]) = &parameters.projections {
            backend.matmul(embedded, into, Write::Replace, residual);
        }
        if let Some(table) = &parameters.positions {
            ids.clear();
            ids.extend(
                batch.chunks.iter().flat_map(|chunk| (chunk.position as u32..).take(chunk.rows.len())),
            );
            backend.embed(table, ids, 1.0, Write::Add, residual);
        }
    }

    fn attention(&mut self, index: usize, is_last: bool) {
        let (block, layer, backend) = (self.block, &self.parameters.layers[index], &mut *self.backend);
        let Activations { residual, normed, qkv, attended, .. } = &mut self.activations;
        span("qkv_proj", || {
            let x = block.enter(backend, &layer.attention_norm, residual, normed);
            backend.matmul(x, &layer.qkv, Write::Replace, qkv);
            if let Some(scales) = &layer.qk_norm {
                backend.norm_heads(qkv, scales, self.shard.attention.head_dim, block.epsilon);
            }
        });
        span("attention", || backend.attend(qkv, &mut self.cache, index, attended));
        if is_last {
            // The other rows were needed only for their keys and values.
            backend.retain(residual, &self.sampling_rows);
            backend.retain(attended, &self.sampling_rows);
        }
        span("o_proj", || backend.matmul(attended, &layer.attention_out, block.write(), residual));
        block.leave(backend, &layer.attention_norm, residual, normed);
    }

    fn mlp(&mut self, index: usize) {
        let (block, layer, backend) = (self.block, &self.parameters.layers[index], &mut *self.backend);
        let Activations { residual, normed, inner, .. } = &mut self.activations;
        match &layer.mlp {
            Mlp::Dense { up, down } => {
                span("gate_up_proj", || {
                    let x = block.enter(backend, &layer.mlp_norm, residual, normed);
                    backend.matmul(x, up, Write::Replace, inner);
                });
                span("down_proj", || backend.matmul(inner, down, block.write(), residual));
            }
            // Every model with experts has its norms first.
            Mlp::Experts(experts) => span("experts", || {
                block.enter(backend, &layer.mlp_norm, residual, normed);
                backend.mix_experts(normed, experts, block.write(), residual);
            }),
        }
        block.leave(backend, &layer.mlp_norm, residual, normed);
    }

    fn head(&mut self) {
        let Self { backend, parameters, .. } = self;
        let Activations { embedded, residual, normed, own_logits, logits, .. } = &mut self.activations;
        let mut last = &*residual;
        if let Some(norm) = &parameters.last_norm {
            backend.norm(last, self.block.norm, norm, self.block.epsilon, normed);
            last = normed;
        }
        if let Some([_, out_of]) = &parameters.projections {
            backend.matmul(last, out_of, Write::Replace, embedded);
            last = embedded;
        }
        let head = parameters.head.as_ref().unwrap_or(&parameters.tokens);
        if self.block.rank.count == 1 {
            return backend.matmul(last, head, Write::Replace, logits);
        }
        backend.matmul(last, head, Write::Replace, own_logits);
        backend.all_gather(own_logits, logits);
    }

    /// Samples from the latest logits, and may overwrite them.
    fn sample(&mut self, batch: &Batch, result: &mut StepResult) -> Result<()> {
        span("sample", || {
            self.backend.sample(&mut self.activations.logits, &batch.draws, &mut result.samples)
        })?;
        self.backend.find_nan_chunks(batch, &mut self.cache, &mut result.nan_chunks);
        Ok(())
    }
}

impl<B: Backend + ?Sized> Executor for Transformer<B> {
    fn execute(&mut self, batch: &Batch, result: &mut StepResult) -> Result<()> {
        self.forward(batch, usize::MAX);
        self.sample(batch, result)
    }
}

/// How attention and the MLP each take from the residual, and give back to it.
#[derive(Clone, Copy)]
struct Block {
    rank: Rank,
    norm: Norm,
    epsilon: f32,
    norm_first: bool,
}

impl Block {
    /// Returns the block's input.
    fn enter<'a, B: Backend + ?Sized>(
        self,
        backend: &mut B,
        weights: &B::Rows,
        residual: &'a B::Rows,
        normed: &'a mut B::Rows,
    ) -> &'a B::Rows {
        if !self.norm_first {
            return residual;
        }
        backend.norm(residual, self.norm, weights, self.epsilon, normed);
        normed
    }

    /// Only the first rank adds its output to the residual, so that the sum over the ranks has the residual once.
    fn write(self) -> Write {
        if self.rank.index == 0 { Write::Add } else { Write::Replace }
    }

    fn leave<B: Backend + ?Sized>(
        self,
        backend: &mut B,
        weights: &B::Rows,
        residual: &mut B::Rows,
        normed: &mut B::Rows,
    ) {
        if self.rank.count > 1 {
            backend.all_reduce(residual);
        }
        if !self.norm_first {
            backend.norm(residual, self.norm, weights, self.epsilon, normed);
            swap(residual, normed);
        }
    }
}
