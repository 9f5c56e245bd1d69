//! Mixtral, and Granite's and Qwen's mixtures of experts.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Shape, llama};
use crate::backend::Routing;
use crate::model::Config;

pub struct Mixture {
    pub routing: Routing,
    /// The inner width of an expert.
    pub intermediate: usize,
    /// The inner width of Qwen2's shared expert, or 0. It is cut into experts of the usual width, which is exact since
    /// they all get one weight.
    pub shared_intermediate: usize,
    /// Every so many layers have experts, unless they are among `dense_layers`.
    sparse_step: usize,
    dense_layers: Vec<usize>,
    /// These follow a layer's prefix.
    pub router: &'static str,
    pub experts: ExpertNames,
}

#[derive(Clone, Copy)]
pub enum ExpertNames {
    /// The prefix of each expert's number, and the names of its gate, up and down projections.
    Separate(&'static str, [&'static str; 3]),
    /// One tensor has the gate and up projections of all experts, and another their down projections.
    Stacked([&'static str; 2]),
}

impl Mixture {
    fn new(
        config: &Config,
        count: usize,
        intermediate: usize,
        router: &'static str,
        experts: ExpertNames,
    ) -> Result<Self> {
        let top_k = config.size("num_experts_per_tok")?;
        ensure!(
            top_k <= count,
            "config.json is inconsistent: a token cannot go to {top_k} of {count} experts"
        );
        let routing = Routing { experts: count, top_k, renormalize: true, shared: 0 };
        Ok(Self {
            routing,
            intermediate,
            shared_intermediate: 0,
            sparse_step: 1,
            dense_layers: Vec::new(),
            router,
            experts,
        })
    }

    pub fn is_in_layer(&self, layer: usize) -> bool {
        (layer + 1).is_multiple_of(self.sparse_step) && !self.dense_layers.contains(&layer)
    }

    /// The most rows of the hidden size in one of its tensors.
    pub fn most_rows(&self) -> usize {
        let stacked = if let ExpertNames::Stacked(_) = self.experts { 2 * self.routing.experts } else { 1 };
        (stacked * self.intermediate).max(self.shared_intermediate).max(self.routing.experts)
    }
}

pub fn mixtral(config: &Config) -> Result<Shape> {
    let defaults =
        [("rope_theta", 1e6.into()), ("rms_norm_eps", 1e-5.into()), ("sliding_window", Value::Null)];
    let mut shape = llama::mistral(&config.with_defaults(defaults))?;
    let (count, names) = (
        config.size("num_local_experts")?,
        ExpertNames::Separate("block_sparse_moe.experts", ["w1", "w3", "w2"]),
    );
    shape.extras.mixture =
        Some(Mixture::new(config, count, shape.intermediate, "block_sparse_moe.gate", names)?);
    Ok(shape)
}

pub fn granite(config: &Config) -> Result<Shape> {
    let (mut shape, count) = (llama::granite(config)?, config.size("num_local_experts")?);
    let names = ExpertNames::Stacked(["block_sparse_moe.input_linear", "block_sparse_moe.output_linear"]);
    shape.extras.mixture =
        Some(Mixture::new(config, count, shape.intermediate, "block_sparse_moe.router.layer", names)?);
    Ok(shape)
}

pub fn qwen(mut shape: Shape, config: &Config, has_shared_expert: bool) -> Result<Shape> {
    let count = config.optional_size("num_local_experts")?.map_or_else(|| config.size("num_experts"), Ok)?;
    let names = ExpertNames::Separate("mlp.experts", ["gate_proj", "up_proj", "down_proj"]);
    let mut mixture = Mixture::new(config, count, config.size("moe_intermediate_size")?, "mlp.gate", names)?;
    if has_shared_expert {
        mixture.shared_intermediate = config.size("shared_expert_intermediate_size")?;
        mixture.routing.shared = mixture.shared_intermediate.div_ceil(mixture.intermediate);
    }
    mixture.routing.renormalize = config.optional("norm_topk_prob")?.unwrap_or(false);
    mixture.sparse_step = config.optional_size("decoder_sparse_step")?.unwrap_or(1);
    mixture.dense_layers = config.optional("mlp_only_layers")?.unwrap_or_default();
    shape.extras.mixture = Some(mixture);
    Ok(shape)
}
