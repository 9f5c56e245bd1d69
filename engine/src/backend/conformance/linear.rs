//! The cases for GEMMs, embeddings and norms.

use anyhow::{Context, Result};
use rand::Rng;

use super::{F32_TOLERANCE, Suite, narrow};
use crate::backend::{Activation, Backend, NO_ROW, Norm, Write, reference};

impl<B: Backend + ?Sized> Suite<'_, B> {
    pub(super) fn matmul(&mut self, (rows, inputs, outputs): (usize, usize, usize)) -> Result<()> {
        let (first, second) = (self.weights(outputs, inputs, 1.0), self.weights(outputs, inputs, 1.0));
        let values = self.weights(rows, inputs, 2.0).values;
        let x = self.upload(&values, inputs)?;

        let both = [first.values.as_slice(), &second.values].concat();
        let products: Vec<_> = values.chunks(inputs).map(|x| reference::linear(&both, x)).collect();
        let bias = self.random(2 * outputs, 4.0);
        let layers = [
            (Activation::None, false),
            (Activation::None, true),
            (Activation::Relu, true),
            (Activation::Gelu, true),
            (Activation::GatedSilu, false),
            (Activation::GatedSilu, true),
        ];
        for (activation, biased) in layers {
            let parts = [first.tensor(), second.tensor()];
            let matrix = self.backend.matrix(&parts, biased.then(|| narrow(&bias)).as_deref(), activation)?;
            let sums =
                |product: &Vec<f64>| if biased { reference::add(product, &bias) } else { product.clone() };
            let expected: Vec<_> =
                products.iter().flat_map(|product| reference::activate(activation, &sums(product))).collect();
            // The gate, the up and their product are each rounded, and SiLU magnifies the error of a negative gate.
            let gates: Vec<_> =
                products.iter().flat_map(|product| sums(product)[..outputs].to_vec()).collect();
            let roundings = |index: usize| match activation {
                Activation::None => 0.0,
                Activation::GatedSilu => 3.3 - gates[index].min(0.0),
                _ => 1.0,
            };
            // Tensor cores truncate as they add, and an activation passes that error on.
            let truncation =
                self.backend.rounding().outputs / if activation == Activation::None { 85.0 } else { 16.0 };
            let before = self.random(expected.len(), 8.0);
            let mut out = self.upload(&before, expected.len() / rows)?;
            let added =
                (activation == Activation::None).then(|| (Write::Add, reference::add(&before, &expected)));
            for (write, expected) in added.into_iter().chain([(Write::Replace, expected)]) {
                self.backend.matmul(&x, &matrix, write, &mut out);
                self.compare(&out, &expected, F32_TOLERANCE + truncation, roundings)
                    .with_context(|| format!("{activation:?}, {write:?}, biased: {biased}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn embed_and_retain(&mut self, (rows, width): (usize, usize)) -> Result<()> {
        let table = self.weights(99, width, 1.0);
        let tokens: Vec<u32> = (0..rows).map(|_| self.rng.random_range(0..99)).collect();
        let matrix = self.backend.matrix(&[table.tensor()], None, Activation::None)?;
        let mut out = self.backend.rows(rows, width)?;
        let row_of = |row: usize| table.values[tokens[row] as usize * width..][..width].to_vec();
        self.backend.embed(&matrix, &tokens, 1.0, Write::Replace, &mut out);
        self.compare(&out, &(0..rows).flat_map(row_of).collect::<Vec<_>>(), 0.0, |_| 0.0)?;
        let keep: Vec<_> = (0..rows).filter(|row| row % 3 != 1).collect();
        self.backend.retain(&mut out, &keep);
        let kept: Vec<_> = keep.iter().copied().flat_map(row_of).collect();
        self.compare(&out, &kept, 0.0, |_| 0.0)?;
        self.backend.embed(&matrix, &[&[NO_ROW], &tokens[1..keep.len()]].concat(), 3.0, Write::Add, &mut out);
        let added =
            [vec![0.0; width], (1..keep.len()).flat_map(row_of).map(|value| 3.0 * value).collect()].concat();
        self.compare(&out, &reference::add(&kept, &added), F32_TOLERANCE, |_| 0.0)
    }

    pub(super) fn norm(&mut self, (kind, (rows, width)): (Norm, (usize, usize))) -> Result<()> {
        // The mean is not 0, so that RMSNorm and LayerNorm differ by more than their shifts.
        let values: Vec<_> = self.random(rows * width, 3.0).iter().map(|value| value.abs()).collect();
        let factors = self.random(if kind == Norm::Layer { 2 * width } else { width }, 2.0);
        let (x, weights) = (self.upload(&values, width)?, self.upload(&factors, width)?);
        let mut out = self.backend.rows(rows, width)?;
        self.backend.norm(&x, kind, &weights, 0.25, &mut out);
        let expected = values.chunks(width).flat_map(|x| reference::norm(kind, x, &factors, 0.25));
        self.compare(&out, &expected.collect::<Vec<_>>(), F32_TOLERANCE, |_| 1.0)
    }

    /// Each row has three heads to normalise, and one to leave alone.
    pub(super) fn norm_heads(&mut self, (rows, head_dim): (usize, usize)) -> Result<()> {
        let (values, factors) = (self.random(rows * 4 * head_dim, 3.0), self.random(3 * head_dim, 2.0));
        let (mut x, weights) = (self.upload(&values, 4 * head_dim)?, self.upload(&factors, 3 * head_dim)?);
        self.backend.norm_heads(&mut x, &weights, head_dim, 0.25);
        let expected = values.chunks(head_dim).enumerate().flat_map(|(head, x)| {
            match factors.chunks(head_dim).nth(head % 4) {
                Some(factors) => reference::norm(Norm::Rms, x, factors, 0.25),
                None => x.to_vec(),
            }
        });
        self.compare(&x, &expected.collect::<Vec<_>>(), F32_TOLERANCE, |_| 0.0)
    }
}
