//! A model's tensors, gathered by name and put on a back end.

use anyhow::Result;

use super::Weights;
use super::shape::Shape;
use crate::backend::{Activation, Backend, Norm, Tensor};

pub struct Parameters<B: Backend + ?Sized> {
    pub tokens: B::Matrix,
    pub positions: Option<B::Matrix>,
    /// From the embedding's width to the layers', and back, if they differ.
    pub projections: Option<[B::Matrix; 2]>,
    pub layers: Vec<Layer<B>>,
    pub last_norm: Option<B::Rows>,
    /// `None` if it is tied to `tokens`.
    pub head: Option<B::Matrix>,
}

pub struct Layer<B: Backend + ?Sized> {
    pub attention_norm: B::Rows,
    pub qkv: B::Matrix,
    pub attention_out: B::Matrix,
    pub mlp_norm: B::Rows,
    pub up: B::Matrix,
    pub down: B::Matrix,
}

pub struct Loader<'a, B: ?Sized> {
    pub backend: &'a mut B,
    pub shape: &'a Shape,
    pub weights: &'a dyn Weights,
}

impl<B: Backend + ?Sized> Loader<'_, B> {
    pub fn load(mut self) -> Result<Parameters<B>> {
        let Shape { vocabulary, context, embedding, hidden, ref names, .. } = *self.shape;
        let named = |name: &str| format!("{}.{name}", names.prefix);
        let positions = |(name, first)| self.table(&named(name), [first + context, hidden], first);
        let positions = names.positions.map(positions).transpose()?;
        let projections = if embedding == hidden {
            None
        } else {
            let into = self.table(&named("project_in"), [hidden, embedding], 0)?;
            Some([into, self.table(&named("project_out"), [embedding, hidden], 0)?])
        };
        Ok(Parameters {
            tokens: self.table(&named(names.tokens), [vocabulary, embedding], 0)?,
            head: (!self.shape.tied)
                .then(|| self.table("lm_head", [vocabulary, embedding], 0))
                .transpose()?,
            layers: (0..self.shape.attention.layers).map(|index| self.layer(index)).collect::<Result<_>>()?,
            last_norm: self.shape.norm_first.then(|| self.norm(&named(names.last_norm))).transpose()?,
            positions,
            projections,
        })
    }

    fn layer(&mut self, index: usize) -> Result<Layer<B>> {
        let Shape { hidden, intermediate, activation, biases, ref attention, ref names, .. } = *self.shape;
        let named = |name: &str| format!("{}.{}.{index}.{name}", names.prefix, names.layers);
        let (queries, kv) = (attention.query_width(), attention.kv_width());
        let qkv: &[usize] = if names.qkv.len() == 1 { &[attention.qkv_width()] } else { &[queries, kv, kv] };
        let mut linear = |parts: &[&str], outputs: &[usize], inputs, biased, activation| {
            let parts: Vec<_> = parts.iter().map(|part| named(part)).zip(outputs.iter().copied()).collect();
            self.linear(&parts, inputs, biased, activation)
        };
        let plain = Activation::None;
        Ok(Layer {
            qkv: linear(names.qkv, qkv, hidden, biases.qkv, plain)?,
            attention_out: linear(&[names.attention_out], &[hidden], queries, biases.attention_out, plain)?,
            up: linear(names.up, &[intermediate; 2], hidden, biases.mlp, activation)?,
            down: linear(&[names.down], &[hidden], intermediate, biases.mlp, plain)?,
            attention_norm: self.norm(&named(names.attention_norm))?,
            mlp_norm: self.norm(&named(names.mlp_norm))?,
        })
    }

    /// A matrix with no bias, from row `first` on.
    fn table(&mut self, name: &str, shape: [usize; 2], first: usize) -> Result<B::Matrix> {
        let all = self.weights.tensor(&format!("{name}.weight"), &shape)?;
        let bytes = &all.bytes[all.bytes.len() / all.rows * first..];
        self.backend.matrix(&[Tensor { rows: all.rows - first, bytes, ..all }], None, Activation::None)
    }

    /// `parts` has the name and the number of outputs of each.
    fn linear(
        &mut self,
        parts: &[(String, usize)],
        inputs: usize,
        biased: bool,
        activation: Activation,
    ) -> Result<B::Matrix> {
        let (mut tensors, mut bias) = (Vec::new(), Vec::new());
        let mut copies = vec![Vec::new(); parts.len()];
        for (&(ref name, outputs), copy) in parts.iter().zip(&mut copies) {
            let weight = format!("{name}.weight");
            tensors.push(if self.shape.names.transposed {
                transpose(self.weights.tensor(&weight, &[inputs, outputs])?, copy)
            } else {
                self.weights.tensor(&weight, &[outputs, inputs])?
            });
            if biased {
                bias.extend(self.weights.tensor(&format!("{name}.bias"), &[outputs])?.row(0));
            }
        }
        self.backend.matrix(&tensors, biased.then_some(&bias), activation)
    }

    fn norm(&mut self, name: &str) -> Result<B::Rows> {
        let width = self.shape.hidden;
        let mut values = self.weights.tensor(&format!("{name}.weight"), &[width])?.row(0);
        if self.shape.norm == Norm::Layer {
            values.extend(self.weights.tensor(&format!("{name}.bias"), &[width])?.row(0));
        }
        self.backend.upload(&values, width)
    }
}

/// The returned tensor borrows `bytes`, which this fills.
fn transpose<'a>(tensor: Tensor, bytes: &'a mut Vec<u8>) -> Tensor<'a> {
    let Tensor { rows, columns, precision, .. } = tensor;
    let size = tensor.bytes.len() / (rows * columns);
    for column in 0..columns {
        for row in tensor.bytes.chunks_exact(columns * size) {
            bytes.extend_from_slice(&row[column * size..][..size]);
        }
    }
    Tensor { rows: columns, columns: rows, precision, bytes }
}
