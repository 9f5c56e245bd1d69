//! Weights in the order that the GEMM reads them.
//!
//! A panel holds the weights of two vectors of outputs, for one input after another, so the GEMM reads memory front
//! to back. The experts of a mixture are one matrix, with each one's panels after the last one's.

use anyhow::{Result, ensure};
use half::f16;

use super::encoding::{Dtype, Encoding, with_encoding};
use super::memory::{Buffer, padded};
use super::simd::Simd;
use crate::backend::{Activation, Tensor};

pub struct Matrix {
    pub words: Buffer<f32>,
    pub dtype: Dtype,
    pub inputs: usize,
    pub outputs: usize,
    /// In the order of the panels' columns.
    pub bias: Option<Vec<f32>>,
    /// If it is gated, a panel's first vector is the gate for its second, and gives one vector of outputs.
    pub activation: Activation,
    /// The panels of one expert, and the words of one panel.
    pub panels: usize,
    pub panel_len: usize,
}

impl Matrix {
    /// Each of `experts` is parts whose rows are stacked. A plain layer is one expert.
    pub fn new<S: Simd>(
        dtype: Dtype,
        experts: &[&[Tensor]],
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Result<Self> {
        let (inputs, rows) = (experts[0][0].columns, experts[0].iter().map(|part| part.rows).sum());
        let gated = activation == Activation::GatedSilu;
        let outputs = if gated { rows / 2 } else { rows };
        let (width, panels) = (2 * S::LANES, padded(outputs) / if gated { S::LANES } else { 2 * S::LANES });
        let column = |row: usize| {
            let (part, output) = (row / outputs, row % outputs);
            if gated { (output / S::LANES * 2 + part) * S::LANES + output % S::LANES } else { row }
        };
        let bias = bias.map(|bias| {
            assert_eq!(bias.len(), rows);
            let mut columns = vec![0.0; panels * width];
            bias.iter().enumerate().for_each(|(row, &value)| columns[column(row)] = value);
            columns
        });
        let panel_len = with_encoding!(dtype, E => E::panel_len::<S>(padded(inputs)));
        let mut words = Buffer::zeroed(&[experts.len(), panels, panel_len])?;
        let largest = if dtype == Dtype::F16 { f16::MAX.to_f32() } else { f32::MAX };
        for (parts, words) in experts.iter().zip(words.chunks_exact_mut(panels * panel_len)) {
            for (row, weights) in
                parts.iter().flat_map(|part| (0..part.rows).map(|row| part.row(row))).enumerate()
            {
                assert_eq!(weights.len(), inputs);
                // A NaN in bf16 reaches the logits, and is reported there. The other types would hide it.
                ensure!(
                    dtype == Dtype::Bf16 || weights.iter().all(|weight| weight.abs() <= largest),
                    "a weight is NaN or too large for {dtype:?}; check the model, or use --dtype bfloat16 with no --quantization"
                );
                let panel = &mut words[column(row) / width * panel_len..][..panel_len];
                with_encoding!(dtype, E => E::set::<S>(panel, column(row) % width, &weights));
            }
        }
        Ok(Self { words, dtype, inputs, outputs, bias, activation, panels, panel_len })
    }

    /// Reads one output's weights back, which lets a tied embedding share the output head's memory.
    pub fn row<S: Simd>(&self, output: usize) -> impl Iterator<Item = f32> {
        assert!(output < self.outputs && self.activation == Activation::None);
        let (panel, column) =
            (&self.words[output / (2 * S::LANES) * self.panel_len..], output % (2 * S::LANES));
        (0..self.inputs).map(move |input| with_encoding!(self.dtype, E => E::get::<S>(panel, column, input)))
    }
}
