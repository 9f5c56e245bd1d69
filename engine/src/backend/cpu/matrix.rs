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
use crate::backend::{Activation, Tensor};

pub struct Matrix {
    pub weights: Buffer<bf16>,
    pub inputs: usize,
    pub outputs: usize,
    /// In the order of the panels' columns.
    pub bias: Option<Vec<f32>>,
    /// If it is gated, a panel's first vector is the gate for its second, and gives one vector of outputs.
    pub activation: Activation,
    pub panels: usize,
}

impl Matrix {
    pub fn new<S: Simd>(parts: &[Tensor], bias: Option<&[f32]>, activation: Activation) -> Result<Self> {
        let (inputs, rows) = (parts[0].columns, parts.iter().map(|part| part.rows).sum());
        let gated = activation == Activation::GatedSilu;
        let outputs = if gated { rows / 2 } else { rows };
        let panels = padded(outputs) / if gated { S::LANES } else { 2 * S::LANES };
        let column = |row: usize| {
            let (part, output) = (row / outputs, row % outputs);
            if gated { (output / S::LANES * 2 + part) * S::LANES + output % S::LANES } else { row }
        };
        let bias = bias.map(|bias| {
            assert_eq!(bias.len(), rows);
            let mut columns = vec![0.0; panels * 2 * S::LANES];
            bias.iter().enumerate().for_each(|(row, &value)| columns[column(row)] = value);
            columns
        });
        let weights = Buffer::zeroed(&[panels, padded(inputs), 2 * S::LANES])?;
        let mut matrix = Self { weights, inputs, outputs, bias, activation, panels };
        let rows = parts.iter().flat_map(|part| (0..part.rows).map(|row| part.row(row)));
        rows.enumerate().for_each(|(row, values)| matrix.set::<S>(column(row), &values));
        Ok(matrix)
    }

    fn set<S: Simd>(&mut self, column: usize, values: &[f32]) {
        assert_eq!(values.len(), self.inputs);
        let (inputs, weights) = (self.inputs, &mut *self.weights);
        for (input, &value) in values.iter().enumerate() {
            weights[index::<S>(inputs, column, input)] = bf16::from_f32(value);
        }
    }

    /// Reads one output's weights back, which lets a tied embedding share the output head's memory.
    pub fn row<S: Simd>(&self, output: usize) -> impl Iterator<Item = f32> {
        assert!(output < self.outputs && self.activation == Activation::None);
        let weights = &*self.weights;
        (0..self.inputs).map(move |input| weights[index::<S>(self.inputs, output, input)].to_f32())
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
