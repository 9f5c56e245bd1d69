//! Random weights, for measuring a model of which only `config.json` is at hand.

use anyhow::{Context, Result};
use half::bf16;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Weights;
use super::shape::Shape;
use crate::backend::{Precision, Tensor};

/// The values repeat after this many. It is prime, so rows of any usual width still differ.
const PERIOD: usize = 1_000_003;
/// About what trained weights have. Much larger ones overflow, and much smaller ones are slow denormals.
const LARGEST: f32 = 0.04;

/// Every tensor is a view of the same values, so the host needs room only for the largest.
pub struct Dummy(Vec<bf16>);

impl Dummy {
    pub fn new(shape: &Shape) -> Result<Self> {
        let (mut values, mut rng, len) = (Vec::new(), ChaCha8Rng::seed_from_u64(0), shape.largest_tensor());
        values.try_reserve_exact(len).context("the model in config.json is too large for this machine")?;
        values.extend((0..len.min(PERIOD)).map(|_| bf16::from_f32(rng.random_range(-LARGEST..LARGEST))));
        while values.len() < len {
            values.extend_from_within(..PERIOD.min(len - values.len()));
        }
        Ok(Self(values))
    }
}

impl Weights for Dummy {
    fn tensor(&self, _: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        let (count, columns) = (shape.iter().product(), shape[shape.len() - 1]);
        let bytes = bytemuck::cast_slice(&self.0[..count]);
        Ok(Tensor { rows: count / columns, columns, precision: Precision::Bf16, bytes })
    }
}
