//! The Llama architecture, on any back end.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};

use super::{Checkpoint, Config};
use crate::backend::{Activation, Attention, Backend, Blocks, Norm, WithBackend, Write};
use crate::executor::{Batch, Executor};
use crate::sampling::{Draw, Sample};
use crate::scheduler::Limits;

pub struct Shape {
    pub vocabulary: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub attention: Attention,
    pub epsilon: f32,
    /// Whether the output head is the embedding.
    pub tied: bool,
}

impl Shape {
    /// Absent keys have transformers' defaults.
    pub fn new(config: &Config) -> Result<Self> {
        refuse_unsupported(config)?;
        let (hidden, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
        let kv_heads = config.optional_size("num_key_value_heads")?.unwrap_or(heads);
        let head_dim = config.optional_size("head_dim")?.unwrap_or(hidden / heads);
        ensure!(
            heads.is_multiple_of(kv_heads) && head_dim > 0 && head_dim.is_multiple_of(2),
            "config.json is inconsistent: {heads} heads of size {head_dim} cannot share {kv_heads} KV heads"
        );
        let theta = rope_theta(config)?;
        let frequencies =
            (0..head_dim / 2).map(|i| theta.powf(2.0 * i as f32 / head_dim as f32).recip()).collect();
        let layers = config.size("num_hidden_layers")?;
        Ok(Self {
            vocabulary: config.size("vocab_size")?,
            hidden,
            intermediate: config.size("intermediate_size")?,
            attention: Attention {
                layers,
                heads,
                kv_heads,
                head_dim,
                scale: (head_dim as f32).sqrt().recip(),
                frequencies,
            },
            epsilon: config.optional("rms_norm_eps")?.unwrap_or(1e-6),
            tied: config.optional("tie_word_embeddings")?.unwrap_or(false),
        })
    }
}

/// Each of these would load without complaint, and then give wrong text.
fn refuse_unsupported(config: &Config) -> Result<()> {
    let supported: [(&str, Value); 7] = [
        ("model_type", "llama".into()),
        ("hidden_act", "silu".into()),
        ("attention_bias", false.into()),
        ("mlp_bias", false.into()),
        ("partial_rotary_factor", 1.0.into()),
        ("rope_scaling", Value::Null),
        ("quantization_config", Value::Null),
    ];
    for (key, only) in supported {
        if let Some(value) = config.optional::<Value>(key)?.filter(|value| *value != only) {
            bail!("config.json has {key} = {value}, and only {only} is supported; use a plain Llama model");
        }
    }
    Ok(())
}

/// Since version 5, transformers saves it under `rope_parameters`, along with any scaling.
fn rope_theta(config: &Config) -> Result<f32> {
    let parameters: Map<String, Value> = config.optional("rope_parameters")?.unwrap_or_default();
    if let Some(kind) = parameters.get("rope_type").filter(|&kind| kind != "default") {
        bail!(
            "config.json has rope_type = {kind}, and RoPE scaling is not supported; use a plain Llama model"
        );
    }
    let theta = parameters.get("rope_theta").and_then(Value::as_f64).or(config.optional("rope_theta")?);
    Ok(theta.unwrap_or(10_000.0) as f32)
}

struct Layer<B: Backend> {
    attention_norm: B::Rows,
    qkv: B::Matrix,
    attention_out: B::Matrix,
    mlp_norm: B::Rows,
    gate_up: B::Matrix,
    down: B::Matrix,
}

impl<B: Backend> Layer<B> {
    fn load(backend: &mut B, &Load { shape, checkpoint, .. }: &Load, index: usize) -> Result<Self> {
        let tensor = |name: &str, shape: &[usize]| {
            checkpoint.tensor(&format!("model.layers.{index}.{name}.weight"), shape)
        };
        let Shape { hidden, intermediate, .. } = *shape;
        let (queries, kv) = (shape.attention.query_width(), shape.attention.kv_width());
        Ok(Self {
            attention_norm: backend.upload(&tensor("input_layernorm", &[hidden])?.row(0), hidden)?,
            qkv: backend.matrix(
                &[
                    tensor("self_attn.q_proj", &[queries, hidden])?,
                    tensor("self_attn.k_proj", &[kv, hidden])?,
                    tensor("self_attn.v_proj", &[kv, hidden])?,
                ],
                None,
                Activation::None,
            )?,
            attention_out: backend.matrix(
                &[tensor("self_attn.o_proj", &[hidden, queries])?],
                None,
                Activation::None,
            )?,
            mlp_norm: backend.upload(&tensor("post_attention_layernorm", &[hidden])?.row(0), hidden)?,
            gate_up: backend.matrix(
                &[
                    tensor("mlp.gate_proj", &[intermediate, hidden])?,
                    tensor("mlp.up_proj", &[intermediate, hidden])?,
                ],
                None,
                Activation::GatedSilu,
            )?,
            down: backend.matrix(
                &[tensor("mlp.down_proj", &[hidden, intermediate])?],
                None,
                Activation::None,
            )?,
        })
    }
}

struct Activations<B: Backend> {
    residual: B::Rows,
    normed: B::Rows,
    qkv: B::Rows,
    attended: B::Rows,
    inner: B::Rows,
    logits: B::Rows,
}

impl<B: Backend> Activations<B> {
    fn new(backend: &mut B, &Load { shape, limits, .. }: &Load) -> Result<Self> {
        let tokens = limits.max_num_batched_tokens;
        Ok(Self {
            residual: backend.rows(tokens, shape.hidden)?,
            normed: backend.rows(tokens, shape.hidden)?,
            qkv: backend.rows(tokens, shape.attention.qkv_width())?,
            attended: backend.rows(tokens, shape.attention.query_width())?,
            inner: backend.rows(tokens, shape.intermediate)?,
            logits: backend.rows(tokens.min(limits.max_num_seqs), shape.vocabulary)?,
        })
    }
}

pub struct Llama<B: Backend> {
    backend: B,
    embedding: B::Matrix,
    layers: Vec<Layer<B>>,
    norm: B::Rows,
    /// `None` if it is tied to the embedding.
    head: Option<B::Matrix>,
    epsilon: f32,
    cache: B::Cache,
    activations: Activations<B>,
    /// The current batch's rows that yield a token, and their draws.
    sampling_rows: Vec<usize>,
    draws: Vec<Draw>,
}

/// A model that is ready to be put on a back end.
pub struct Load<'a> {
    pub shape: &'a Shape,
    pub checkpoint: &'a Checkpoint,
    pub limits: Limits,
}

impl WithBackend for Load<'_> {
    type Output = Box<dyn Executor>;

    fn with<B: Backend + 'static>(self, backend: B) -> Result<Self::Output> {
        Ok(Box::new(Llama::load(backend, &self)?))
    }
}

impl<B: Backend> Llama<B> {
    pub fn load(mut backend: B, load: &Load) -> Result<Self> {
        let Load { shape, checkpoint, limits } = *load;
        let cache = backend.cache(
            &shape.attention,
            Blocks { size: limits.block_size, device: limits.num_blocks, swap: 0 },
        )?;
        let mut table = |name| {
            backend.matrix(
                &[checkpoint.tensor(name, &[shape.vocabulary, shape.hidden])?],
                None,
                Activation::None,
            )
        };
        let embedding = table("model.embed_tokens.weight")?;
        let head = (!shape.tied).then(|| table("lm_head.weight")).transpose()?;
        let layers = (0..shape.attention.layers).map(|index| Layer::load(&mut backend, load, index));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
            norm: backend
                .upload(&checkpoint.tensor("model.norm.weight", &[shape.hidden])?.row(0), shape.hidden)?,
            activations: Activations::new(&mut backend, load)?,
            epsilon: shape.epsilon,
            sampling_rows: Vec::new(),
            draws: Vec::new(),
            backend,
            embedding,
            head,
            cache,
        })
    }

    /// Fills the KV cache, and computes the logits of the chunks that sample.
    pub fn forward(&mut self, batch: &Batch) {
        let Self { backend, cache, sampling_rows, .. } = self;
        let Activations { residual, normed, qkv, attended, inner, logits } = &mut self.activations;
        sampling_rows.clear();
        sampling_rows.extend(batch.sampling().map(|chunk| chunk.rows.end - 1));
        backend.copy_blocks(cache, &batch.copies);
        backend.plan(batch, cache);
        backend.embed(&self.embedding, &batch.tokens, Write::Replace, residual);
        for (index, layer) in self.layers.iter().enumerate() {
            backend.norm(residual, Norm::Rms, &layer.attention_norm, self.epsilon, normed);
            backend.matmul(normed, &layer.qkv, Write::Replace, qkv);
            backend.attend(qkv, cache, index, attended);
            if index + 1 == self.layers.len() {
                // The other rows were needed only for their keys and values.
                backend.retain(residual, sampling_rows);
                backend.retain(attended, sampling_rows);
            }
            backend.matmul(attended, &layer.attention_out, Write::Add, residual);
            backend.norm(residual, Norm::Rms, &layer.mlp_norm, self.epsilon, normed);
            backend.matmul(normed, &layer.gate_up, Write::Replace, inner);
            backend.matmul(inner, &layer.down, Write::Add, residual);
        }
        backend.norm(residual, Norm::Rms, &self.norm, self.epsilon, normed);
        backend.matmul(normed, self.head.as_ref().unwrap_or(&self.embedding), Write::Replace, logits);
    }

    /// The logits of the latest [`Self::forward`], row after row.
    pub fn logits(&mut self) -> Vec<f32> {
        self.backend.download(&self.activations.logits)
    }

    /// Uses up those logits.
    pub fn sample(&mut self, batch: &Batch, sampled: &mut Vec<Sample>) -> Result<()> {
        self.draws.clear();
        self.draws.extend(batch.chunks.iter().filter_map(|chunk| chunk.draw));
        self.backend.sample(&mut self.activations.logits, &self.draws, sampled)
    }
}

impl<B: Backend> Executor for Llama<B> {
    fn execute(&mut self, batch: &Batch, sampled: &mut Vec<Sample>) -> Result<()> {
        self.forward(batch);
        self.sample(batch, sampled)
    }
}
