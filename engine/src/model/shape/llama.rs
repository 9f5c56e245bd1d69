//! Llama 2 and 3, and Qwen2, which differs only in its biases.

use anyhow::{Result, ensure};

use super::rope::Rope;
use super::{Biases, Names, Shape, only};
use crate::backend::{Activation, Attention, Norm};
use crate::model::Config;

const NAMES: Names = Names {
    prefix: "model",
    tokens: "embed_tokens",
    positions: None,
    last_norm: "norm",
    layers: "layers",
    attention_norm: "input_layernorm",
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_out: "self_attn.o_proj",
    mlp_norm: "post_attention_layernorm",
    up: &["mlp.gate_proj", "mlp.up_proj"],
    down: "mlp.down_proj",
    transposed: false,
};

pub fn llama(config: &Config) -> Result<Shape> {
    let attention = config.optional("attention_bias")?.unwrap_or(false);
    let mlp = config.optional("mlp_bias")?.unwrap_or(false);
    shape(config, Biases { qkv: attention, attention_out: attention, mlp })
}

pub fn qwen2(config: &Config) -> Result<Shape> {
    only(config, "use_sliding_window", false)?;
    shape(config, Biases { qkv: true, attention_out: false, mlp: false })
}

fn shape(config: &Config, biases: Biases) -> Result<Shape> {
    only(config, "hidden_act", "silu")?;
    only(config, "partial_rotary_factor", 1.0)?;
    let (hidden, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
    let kv_heads = config.optional_size("num_key_value_heads")?.unwrap_or(heads);
    let head_dim = config.optional_size("head_dim")?.unwrap_or(hidden / heads);
    ensure!(
        heads.is_multiple_of(kv_heads) && head_dim > 0 && head_dim.is_multiple_of(2),
        "config.json is inconsistent: {heads} heads of size {head_dim} cannot share {kv_heads} KV heads"
    );
    let Rope { frequencies, gain, context } = Rope::new(config, head_dim)?;
    let (layers, scale) = (config.size("num_hidden_layers")?, gain * gain / (head_dim as f32).sqrt());
    Ok(Shape {
        vocabulary: config.size("vocab_size")?,
        context,
        embedding: hidden,
        hidden,
        intermediate: config.size("intermediate_size")?,
        attention: Attention { layers, heads, kv_heads, head_dim, scale, frequencies },
        activation: Activation::GatedSilu,
        norm: Norm::Rms,
        epsilon: config.optional("rms_norm_eps")?.unwrap_or(1e-6),
        norm_first: true,
        biases,
        tied: config.optional("tie_word_embeddings")?.unwrap_or(false),
        names: NAMES,
    })
}
