//! The narrower shape that each rank of tensor parallelism has.

use anyhow::{Result, ensure};

use super::Shape;
use crate::backend::Attention;

/// A GPU's kernels read this many numbers at a time.
const ALIGNMENT: usize = 8;

/// Every rank has the same sizes. Where they add up to more than the model's, the rest is zeros.
pub struct Shard {
    pub attention: Attention,
    pub vocabulary: usize,
    pub intermediate: usize,
    pub expert_intermediate: usize,
}

impl Shape {
    /// As in vLLM, a KV head is copied to several ranks if there are more ranks than KV heads.
    pub fn shard(&self, ranks: usize) -> Result<Shard> {
        let Attention { heads, kv_heads, .. } = self.attention;
        let divides = |ranks: &usize| {
            heads.is_multiple_of(*ranks)
                && (kv_heads.is_multiple_of(*ranks) || ranks.is_multiple_of(kv_heads))
        };
        ensure!(
            divides(&ranks),
            "{ranks} ranks cannot share {heads} attention heads and {kv_heads} KV heads; set --tensor-parallel-size to one of {}",
            (1..=heads).filter(divides).map(|ranks| ranks.to_string()).collect::<Vec<_>>().join(", ")
        );
        let aligned = |width: usize| width.div_ceil(ranks).next_multiple_of(ALIGNMENT);
        Ok(Shard {
            attention: Attention {
                heads: heads / ranks,
                kv_heads: kv_heads.div_ceil(ranks),
                ..self.attention.clone()
            },
            vocabulary: self.vocabulary.div_ceil(ranks),
            intermediate: if ranks == 1 { self.intermediate } else { aligned(self.intermediate) },
            expert_intermediate: self
                .extras
                .mixture
                .as_ref()
                .map_or(0, |mixture| aligned(mixture.intermediate)),
        })
    }
}
