//! Weights as bf16, in the order that the matrix product reads them.
//!
//! A panel holds the weights of two vectors of outputs, for one input after another, so the product
//! reads memory front to back. Each 32-bit lane holds two weights:
//! - for [`Simd::PAIRS`], two consecutive inputs of one output, as the dot-product instruction wants;
//! - else one input of two outputs, so that a load, a shift and a mask give two f32 vectors.

use anyhow::Result;
use half::bf16;

use super::memory::{Buffer, padded};
use super::simd::Simd;
use crate::backend::Tensor;

pub struct Matrix {
    pub weights: Buffer<bf16>,
    pub inputs: usize,
    pub outputs: usize,
    /// Whether a panel's first vector is the gate for its second, so that it gives one vector of outputs.
    pub gated: bool,
    pub panels: usize,
}

impl Matrix {
    pub fn stacked<S: Simd>(parts: &[Tensor]) -> Result<Self> {
        let mut matrix =
            Self::zeroed::<S>(parts[0].columns, parts.iter().map(|part| part.rows).sum(), false)?;
        let rows = parts.iter().flat_map(|part| (0..part.rows).map(|row| part.row(row)));
        rows.enumerate().for_each(|(column, row)| matrix.set::<S>(column, &row));
        Ok(matrix)
    }

    pub fn gated<S: Simd>(gate: Tensor, up: Tensor) -> Result<Self> {
        assert_eq!(gate.rows, up.rows);
        let mut matrix = Self::zeroed::<S>(gate.columns, gate.rows, true)?;
        for row in 0..gate.rows {
            let column = row / S::LANES * 2 * S::LANES + row % S::LANES;
            matrix.set::<S>(column, &gate.row(row));
            matrix.set::<S>(column + S::LANES, &up.row(row));
        }
        Ok(matrix)
    }

    fn zeroed<S: Simd>(inputs: usize, outputs: usize, gated: bool) -> Result<Self> {
        let panels = padded(outputs) / if gated { S::LANES } else { 2 * S::LANES };
        let weights = Buffer::zeroed(&[panels, padded(inputs), 2 * S::LANES])?;
        Ok(Self { weights, inputs, outputs, gated, panels })
    }

    fn set<S: Simd>(&mut self, column: usize, values: &[f32]) {
        assert_eq!(values.len(), self.inputs);
        let (inputs, weights) = (self.inputs, &mut *self.weights);
        for (input, &value) in values.iter().enumerate() {
            weights[index::<S>(inputs, column, input)] = bf16::from_f32(value);
        }
    }

    /// Reads one output's weights back, which lets a tied embedding share the output head's memory.
    pub fn get<S: Simd>(&self, column: usize, values: &mut [f32]) {
        assert!(column < self.outputs && !self.gated);
        let weights = &*self.weights;
        for (input, value) in values.iter_mut().enumerate() {
            *value = weights[index::<S>(self.inputs, column, input)].to_f32();
        }
    }
}

fn index<S: Simd>(inputs: usize, column: usize, input: usize) -> usize {
    let width = 2 * S::LANES;
    let (panel, column) = (column / width, column % width);
    let within = if S::PAIRS {
        (input / 2 * width + column) * 2 + input % 2
    } else {
        input * width + column % S::LANES * 2 + column / S::LANES
    };
    panel * padded(inputs) * width + within
}
