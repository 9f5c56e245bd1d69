//! Reads a decoder's sizes, options and tensor names from `config.json`. Each architecture has a file.
//!
//! Absent keys have transformers' defaults. A key that would load without complaint, and then give wrong
//! text, is refused.

mod gpt2;
mod llama;
mod mixture;
mod opt;
mod rope;
mod shard;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Config;
use crate::backend::{Activation, Attention, Norm};
pub use mixture::{ExpertNames, Mixture};
pub use shard::Shard;

pub struct Shape {
    pub vocabulary: usize,
    /// The longest sequence that it was made for.
    pub context: usize,
    /// The width of a token's embedding. If it is not `hidden`, it is projected in and out.
    pub embedding: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub attention: Attention,
    pub activation: Activation,
    pub norm: Norm,
    pub epsilon: f32,
    /// True for pre-norm, with a final norm; false for post-norm.
    pub norm_first: bool,
    pub biases: Biases,
    /// Whether the output head is the embedding.
    pub tied: bool,
    pub names: Names,
    pub extras: Extras,
}

/// What only a few architectures have.
#[derive(Default)]
pub struct Extras {
    pub mixture: Option<Mixture>,
    /// Whether each head of the queries and keys has an RMSNorm.
    pub qk_norm: bool,
    /// Factors for the embeddings and the logits.
    pub embedding_scale: Option<f32>,
    pub logit_scale: Option<f32>,
}

#[derive(Clone, Copy)]
pub struct Biases {
    pub qkv: bool,
    pub attention_out: bool,
    pub mlp: bool,
}

/// What a checkpoint calls its tensors, less `.weight` and `.bias`.
pub struct Names {
    /// The prefix of every name but the output head's.
    pub prefix: &'static str,
    pub tokens: &'static str,
    /// Learned positions, and the row of the first.
    pub positions: Option<(&'static str, usize)>,
    pub last_norm: &'static str,
    /// This and a layer's number are the prefix of the names below.
    pub layers: &'static str,
    pub attention_norm: &'static str,
    /// Three matrices, or one that stacks them.
    pub qkv: &'static [&'static str],
    pub attention_out: &'static str,
    pub mlp_norm: &'static str,
    /// The up projection, after the gate projection if there is one.
    pub up: &'static [&'static str],
    pub down: &'static str,
    /// Whether a layer's matrices have a row for each input, not for each output.
    pub transposed: bool,
}

impl Shape {
    pub fn new(config: &Config) -> Result<Self> {
        let family: Option<String> = config.optional("model_type")?;
        only(config, "quantization_config", Value::Null)?;
        match family.context("config.json has no model_type; is it a language model?")?.as_str() {
            "llama" => llama::llama(config),
            "mistral" => llama::mistral(config),
            "granite" => llama::granite(config),
            "qwen2" => llama::qwen2(config),
            "qwen3" => llama::qwen3(&config.with_defaults([("head_dim", 128.into())])),
            "mixtral" => mixture::mixtral(config),
            "granitemoe" => mixture::granite(config),
            "qwen2_moe" => mixture::qwen(llama::qwen2(config)?, config, true),
            "qwen3_moe" => mixture::qwen(llama::qwen3(config)?, config, false),
            "gpt2" => gpt2::shape(config),
            "opt" => opt::shape(config),
            other => bail!(
                "the {other} architecture is not supported; use llama, mistral, mixtral, granite, granitemoe, qwen2, \
                 qwen2_moe, qwen3, qwen3_moe, gpt2 or opt, or --device sim, which needs only the tokenizer"
            ),
        }
    }

    /// The most elements in any one tensor.
    pub fn largest_tensor(&self) -> usize {
        let positions = self.names.positions.map_or(0, |(_, first)| first + self.context);
        let experts = self.extras.mixture.as_ref().map_or(0, Mixture::most_rows);
        let rows =
            [experts, self.vocabulary, positions, self.hidden, self.intermediate, self.attention.qkv_width()];
        rows.into_iter().fold(0, usize::max).saturating_mul(self.hidden.max(self.embedding))
    }
}

/// Refuses any value of `key` but the `supported` one.
fn only(config: &Config, key: &str, supported: impl Into<Value>) -> Result<()> {
    let supported = supported.into();
    match config.optional::<Value>(key)?.filter(|value| *value != supported) {
        Some(value) => {
            bail!("config.json has {key} = {value}, and only {supported} is supported; use another model")
        }
        None => Ok(()),
    }
}

fn activation(config: &Config, default: &str) -> Result<Activation> {
    match config.optional::<String>("activation_function")?.as_deref().unwrap_or(default) {
        "relu" => Ok(Activation::Relu),
        "gelu_new" | "gelu_pytorch_tanh" => Ok(Activation::Gelu),
        other => bail!(
            "config.json has activation_function = {other}, and only relu and gelu_new are supported; use \
             another model"
        ),
    }
}

/// Attention in which each head has its own keys, and nothing is rotated.
fn plain_attention(layers: usize, heads: usize, hidden: usize) -> Result<Attention> {
    ensure!(hidden.is_multiple_of(heads), "config.json is inconsistent: {heads} heads cannot share {hidden}");
    let head_dim = hidden / heads;
    let scale = (head_dim as f32).sqrt().recip();
    Ok(Attention { layers, heads, kv_heads: heads, head_dim, scale, frequencies: Vec::new() })
}
