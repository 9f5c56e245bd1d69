//! Random weights, for measuring a model of which only `config.json` is at hand.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Context, Result};
use half::bf16;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Weights;
use super::shape::Shape;
use crate::backend::Tensor;

/// The values repeat after this many. It is prime, so rows of any usual width still differ.
const PERIOD: usize = 1_000_003;
/// About what trained weights have. Much larger ones overflow, and much smaller ones are slow denormals.
const LARGEST: f32 = 0.04;

/// Every tensor is a view of the same values, so the host needs room only for the largest. Each starts at a place of
/// its own, or every layer would route a token to the same experts.
pub struct Dummy(Vec<bf16>);

impl Dummy {
    pub fn new(shape: &Shape) -> Result<Self> {
        let (mut values, mut rng, len) =
            (Vec::new(), ChaCha8Rng::seed_from_u64(0), PERIOD + shape.largest_tensor());
        values.try_reserve_exact(len).context("the model in config.json is too large for this machine")?;
        values.extend((0..PERIOD).map(|_| bf16::from_f32(rng.random_range(-LARGEST..LARGEST))));
        while values.len() < len {
            values.extend_from_within(..PERIOD.min(len - values.len()));
        }
        Ok(Self(values))
    }
}

impl Weights for Dummy {
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        let start = BuildHasherDefault::<DefaultHasher>::new().hash_one(name) as usize % PERIOD;
        Ok(Tensor::from_bf16(&self.0[start..][..shape.iter().product()], shape[shape.len() - 1]))
    }
}
