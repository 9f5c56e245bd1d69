//! OPT. Its 350M model alone has norms after its blocks, and an embedding narrower than they are.

use anyhow::Result;

use super::{Biases, Extras, Names, Shape, activation, only, plain_attention};
use crate::backend::Norm;
use crate::model::Config;

const NAMES: Names = Names {
    prefix: "model.decoder",
    tokens: "embed_tokens",
    positions: Some(("embed_positions", 2)),
    last_norm: "final_layer_norm",
    layers: "layers",
    attention_norm: "self_attn_layer_norm",
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_out: "self_attn.out_proj",
    mlp_norm: "final_layer_norm",
    up: &["fc1"],
    down: "fc2",
    transposed: false,
};

pub fn shape(config: &Config) -> Result<Shape> {
    only(config, "layer_norm_elementwise_affine", true)?;
    only(config, "_remove_final_layer_norm", false)?;
    let (hidden, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
    let biased = config.optional("enable_bias")?.unwrap_or(true);
    Ok(Shape {
        vocabulary: config.size("vocab_size")?,
        context: config.context()?,
        embedding: config.optional_size("word_embed_proj_dim")?.unwrap_or(hidden),
        hidden,
        intermediate: config.size("ffn_dim")?,
        attention: plain_attention(config.size("num_hidden_layers")?, heads, hidden)?,
        activation: activation(config, "relu")?,
        norm: Norm::Layer,
        epsilon: 1e-5,
        norm_first: config.optional("do_layer_norm_before")?.unwrap_or(true),
        biases: Biases { qkv: biased, attention_out: biased, mlp: biased },
        tied: config.optional("tie_word_embeddings")?.unwrap_or(true),
        names: NAMES,
        extras: Extras::default(),
    })
}
