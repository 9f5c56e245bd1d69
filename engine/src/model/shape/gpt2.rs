//! GPT-2.

use anyhow::Result;

use super::{Biases, Extras, Names, Shape, activation, only, plain_attention};
use crate::backend::Norm;
use crate::model::Config;

const NAMES: Names = Names {
    prefix: "transformer",
    tokens: "wte",
    positions: Some(("wpe", 0)),
    last_norm: "ln_f",
    layers: "h",
    attention_norm: "ln_1",
    qkv: &["attn.c_attn"],
    attention_out: "attn.c_proj",
    mlp_norm: "ln_2",
    up: &["mlp.c_fc"],
    down: "mlp.c_proj",
    transposed: true,
};

pub fn shape(config: &Config) -> Result<Shape> {
    only(config, "scale_attn_weights", true)?;
    only(config, "scale_attn_by_inverse_layer_idx", false)?;
    only(config, "add_cross_attention", false)?;
    let hidden = config.size("n_embd")?;
    Ok(Shape {
        vocabulary: config.size("vocab_size")?,
        context: config.context()?,
        embedding: hidden,
        hidden,
        intermediate: config.optional_size("n_inner")?.unwrap_or(4 * hidden),
        attention: plain_attention(config.size("n_layer")?, config.size("n_head")?, hidden)?,
        activation: activation(config, "gelu_new")?,
        norm: Norm::Layer,
        epsilon: config.optional("layer_norm_epsilon")?.unwrap_or(1e-5),
        norm_first: true,
        biases: Biases { qkv: true, attention_out: true, mlp: true },
        tied: config.optional("tie_word_embeddings")?.unwrap_or(true),
        names: NAMES,
        extras: Extras::default(),
    })
}
