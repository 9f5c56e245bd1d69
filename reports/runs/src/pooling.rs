//! What an embedding or rerank server answered to fixed probes. Two runs' answers show whether they agree.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ReplyCheck;

/// An embedding is stored as this many sums of its components.
const SKETCH_LEN: usize = 32;
/// Rounding the weights to 8 bits leaves a cosine above 0.99, and unrelated texts of one model can reach 0.9.
const MIN_COSINE: f64 = 0.98;
/// Healthy builds may swap two documents whose scores are closer than this share of the scores' range.
const NEAR_TIE: f64 = 0.05;

/// The answers of each pooling API that a run used, by the API's name.
pub type PoolingProbes = BTreeMap<String, PoolingAnswer>;

/// The answer to one request that held all the probes. It is empty if the request failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PoolingAnswer {
    /// One embedding for each probe.
    Embeddings(Vec<Embedding>),
    /// One relevance score for each probe.
    Scores(Vec<f64>),
}

/// An embedding in short.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Embedding {
    /// How many components it has.
    pub dimensions: usize,
    /// A random projection of it, which keeps the cosine between two embeddings.
    pub sketch: Vec<f32>,
}

impl Embedding {
    /// Projects `vector` by adding each component, with a fixed pseudo-random sign, to one of the sums.
    pub fn new(vector: &[f64]) -> Self {
        let mut sketch = vec![0.0; SKETCH_LEN];
        for (index, &component) in vector.iter().enumerate() {
            let scrambled = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let sign = if scrambled.count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
            sketch[index % SKETCH_LEN] += sign * component as f32;
        }
        Self { dimensions: vector.len(), sketch }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        let lengths = (dot(&self.sketch, &self.sketch) * dot(&other.sketch, &other.sketch)).sqrt();
        let cosine = dot(&self.sketch, &other.sketch) / lengths;
        self.dimensions == other.dimensions && cosine >= MIN_COSINE
    }
}

impl PoolingAnswer {
    /// Counts the embeddings that `candidate` shares with this answer, or the pairs of documents that it ranks in
    /// the same order.
    pub fn check(&self, candidate: Option<&Self>) -> ReplyCheck {
        let agreements = match (self, candidate) {
            (Self::Embeddings(base), Some(Self::Embeddings(candidate))) => same_embeddings(base, candidate),
            (Self::Embeddings(base), _) => same_embeddings(base, &[]),
            (Self::Scores(base), Some(Self::Scores(candidate))) => same_order(base, candidate),
            (Self::Scores(base), _) => same_order(base, &[]),
        };
        let agreed = agreements.iter().filter(|&&agrees| agrees).count();
        ReplyCheck { positions: agreements.len() as u32, agreed: agreed as u32 }
    }
}

fn same_embeddings(base: &[Embedding], candidate: &[Embedding]) -> Vec<bool> {
    let agrees = |(index, embedding): (usize, &Embedding)| {
        candidate.get(index).is_some_and(|other| embedding.agrees_with(other))
    };
    base.iter().enumerate().map(agrees).collect()
}

fn same_order(base: &[f64], candidate: &[f64]) -> Vec<bool> {
    let highest = base.iter().copied().fold(f64::MIN, f64::max);
    let lowest = base.iter().copied().fold(f64::MAX, f64::min);
    let margin = NEAR_TIE * (highest - lowest);
    let mut agreements = Vec::new();
    for better in 0..base.len() {
        for worse in 0..base.len() {
            if base[better] - base[worse] > margin {
                let scores = candidate.get(better).zip(candidate.get(worse));
                agreements.push(scores.is_some_and(|(high, low)| high > low));
            }
        }
    }
    agreements
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn embedding(dimensions: usize, component: impl Fn(f64) -> f64) -> PoolingAnswer {
        let vector: Vec<_> = (0..dimensions).map(|index| component(index as f64)).collect();
        PoolingAnswer::Embeddings(vec![Embedding::new(&vector)])
    }

    #[test]
    fn an_embedding_agrees_through_rounding_and_scaling_but_not_when_it_is_cut_or_constant() {
        let base = embedding(768, |index| (index * index).sin());
        let agreed = |candidate: PoolingAnswer| base.check(Some(&candidate)).agreed;
        assert_eq!(agreed(embedding(768, |index| (127.0 * (index * index).sin()).round())), 1);
        assert_eq!(agreed(embedding(767, |index| (index * index).sin())), 0);
        assert_eq!(agreed(embedding(768, |_| 0.5)), 0);
        assert_eq!(agreed(embedding(768, |_| 0.0)), 0);
        assert_eq!(base.check(None), ReplyCheck { positions: 1, agreed: 0 });
    }

    #[test]
    fn scores_agree_in_their_order_and_a_near_tie_does_not_count() {
        let base = PoolingAnswer::Scores(vec![0.9, 0.5, 0.51, 0.1]);
        let check = |scores: &[f64]| base.check(Some(&PoolingAnswer::Scores(scores.into())));
        assert_eq!(check(&[8.0, 3.0, 2.0, -4.0]), ReplyCheck { positions: 5, agreed: 5 });
        assert_eq!(check(&[0.0; 4]), ReplyCheck { positions: 5, agreed: 0 });
        assert_eq!(check(&[0.9]), ReplyCheck { positions: 5, agreed: 0 });
    }
}
