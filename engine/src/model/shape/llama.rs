//! Llama 2 and 3, and the architectures that differ from it in a detail or two.

use anyhow::{Result, ensure};

use super::rope::Rope;
use super::{Biases, Extras, Names, Shape, only};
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

/// A sliding window changes nothing within its own length, and we serve no more.
pub fn mistral(config: &Config) -> Result<Shape> {
    let window = config.with_defaults([("sliding_window", 4096.into())]).optional_size("sliding_window")?;
    let shape = llama(config)?;
    Ok(Shape { context: shape.context.min(window.unwrap_or(usize::MAX)), ..shape })
}

/// Granite scales what each block adds to the residual. We divide the whole residual by that factor instead, which
/// no norm notices once its epsilon follows.
pub fn granite(config: &Config) -> Result<Shape> {
    let factor = |key: &str| {
        let factor: f32 = config.optional(key)?.unwrap_or(1.0);
        ensure!(factor > 0.0, "{key} in config.json is out of range");
        Ok(factor)
    };
    let (mut shape, residual) = (llama(config)?, factor("residual_multiplier")?);
    shape.attention.scale *= factor("attention_multiplier")? * (shape.attention.head_dim as f32).sqrt();
    shape.epsilon /= residual * residual;
    shape.extras.embedding_scale = Some(factor("embedding_multiplier")? / residual);
    shape.extras.logit_scale = Some(factor("logits_scaling")?.recip());
    Ok(shape)
}

pub fn qwen3(config: &Config) -> Result<Shape> {
    only(config, "use_sliding_window", false)?;
    Ok(Shape { extras: Extras { qk_norm: true, ..Extras::default() }, ..llama(config)? })
}

pub fn qwen2(config: &Config) -> Result<Shape> {
    only(config, "use_sliding_window", false)?;
    shape(
        config,
        Biases { qkv: config.optional("qkv_bias")?.unwrap_or(true), attention_out: false, mlp: false },
    )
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
        extras: Extras::default(),
    })
}
