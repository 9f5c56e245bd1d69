//! One rank's share of a model's tensors, gathered by name and put on a back end.
//!
//! The projections into a block are cut by rows, and those out of it by columns, so each block needs one all-reduce.

use std::ops::Range;

use anyhow::Result;

use super::Weights;
use super::shape::{ExpertNames, Mixture, Shape, Shard};
use crate::backend::{Activation, Backend, Norm, Rank, Tensor};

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
    pub qk_norm: Option<B::Rows>,
    pub attention_out: B::Matrix,
    pub mlp_norm: B::Rows,
    pub mlp: Mlp<B>,
}

pub enum Mlp<B: Backend + ?Sized> {
    Dense { up: B::Matrix, down: B::Matrix },
    Experts(B::Experts),
}

pub struct Loader<'a, B: ?Sized> {
    pub backend: &'a mut B,
    pub shape: &'a Shape,
    pub shard: &'a Shard,
    pub rank: Rank,
    pub weights: &'a dyn Weights,
}

/// A projection's name, how many outputs it has, and those that are this rank's.
type Part = (String, usize, Range<usize>);

impl<'a, B: Backend + ?Sized> Loader<'a, B> {
    pub fn load(mut self) -> Result<Parameters<B>> {
        let Shape { vocabulary, context, embedding, hidden, tied, norm_first, ref names, ref extras, .. } =
            *self.shape;
        let (named, own_tokens) =
            (|name: &str| format!("{}.{name}", names.prefix), self.rank.range(self.shard.vocabulary));
        let positions =
            |(name, first)| self.table(&named(name), [first + context, hidden], first..first + context);
        let positions = names.positions.map(positions).transpose()?;
        let projections = if embedding == hidden {
            None
        } else {
            let into = self.table(&named("project_in"), [hidden, embedding], 0..hidden)?;
            Some([into, self.table(&named("project_out"), [embedding, hidden], 0..embedding)?])
        };
        Ok(Parameters {
            tokens: self.table(&named(names.tokens), [vocabulary, embedding], own_tokens.clone())?,
            head: (!tied).then(|| self.table("lm_head", [vocabulary, embedding], own_tokens)).transpose()?,
            layers: (0..self.shape.attention.layers).map(|index| self.layer(index)).collect::<Result<_>>()?,
            // The logits are linear in this norm's scales, which are f32.
            last_norm: norm_first
                .then(|| self.norm(&named(names.last_norm), extras.logit_scale.unwrap_or(1.0)))
                .transpose()?,
            positions,
            projections,
        })
    }

    fn layer(&mut self, index: usize) -> Result<Layer<B>> {
        let Shape { intermediate, activation, biases, ref attention, ref names, ref extras, .. } =
            *self.shape;
        let prefix = format!("{}.{}.{index}", names.prefix, names.layers);
        let named = |name: &str| format!("{prefix}.{name}");
        let mlp = match extras.mixture.as_ref().filter(|mixture| mixture.is_in_layer(index)) {
            Some(mixture) => Mlp::Experts(self.experts(&prefix, mixture)?),
            None => {
                let own = self.rank.range(self.shard.intermediate);
                let parts: Vec<_> =
                    names.up.iter().map(|name| (named(name), intermediate, own.clone())).collect();
                let up = self.column_parallel(&parts, biases.mlp, activation)?;
                Mlp::Dense {
                    up,
                    down: self.row_parallel((named(names.down), intermediate, own), biases.mlp)?,
                }
            }
        };
        let queries = (
            named(names.attention_out),
            attention.query_width(),
            self.rank.range(self.shard.attention.query_width()),
        );
        Ok(Layer {
            qkv: self.column_parallel(&self.qkv_parts(&prefix), biases.qkv, Activation::None)?,
            qk_norm: extras.qk_norm.then(|| self.qk_norm(&prefix)).transpose()?,
            attention_out: self.row_parallel(queries, biases.attention_out)?,
            attention_norm: self.norm(&named(names.attention_norm), 1.0)?,
            mlp_norm: self.norm(&named(names.mlp_norm), 1.0)?,
            mlp,
        })
    }

    fn qkv_parts(&self, prefix: &str) -> [Part; 3] {
        let (all, own) = (&self.shape.attention, &self.shard.attention);
        let first_kv = self.rank.index * all.kv_heads / self.rank.count * all.head_dim;
        let (widths, kv) =
            ([all.query_width(), all.kv_width(), all.kv_width()], first_kv..first_kv + own.kv_width());
        let ranges = [self.rank.range(own.query_width()), kv.clone(), kv];
        std::array::from_fn(|part| match self.shape.names.qkv {
            [stacked] => {
                let before: usize = widths[..part].iter().sum();
                (
                    format!("{prefix}.{stacked}"),
                    all.qkv_width(),
                    before + ranges[part].start..before + ranges[part].end,
                )
            }
            names => (format!("{prefix}.{}", names[part]), widths[part], ranges[part].clone()),
        })
    }

    fn experts(&mut self, prefix: &str, mixture: &Mixture) -> Result<B::Experts> {
        let Mixture { routing, intermediate, shared_intermediate, .. } = *mixture;
        let (hidden, own) = (self.shape.hidden, self.rank.range(self.shard.expert_intermediate));
        let weight = |name: &str, shape: &[usize]| self.weight(&format!("{prefix}.{name}"), shape);
        let separate = |name: &str, [gate, up, down]: [&str; 3], inner: usize| {
            let part = |part: &str, shape: [usize; 2]| weight(&format!("{name}.{part}"), &shape);
            anyhow::Ok([
                part(gate, [inner, hidden])?,
                part(up, [inner, hidden])?,
                part(down, [hidden, inner])?,
            ])
        };
        let narrow = |[gate, up, down]: &[Tensor<'a>; 3], inner: Range<usize>| {
            [gate.take_rows(inner.clone()), up.take_rows(inner.clone()), down.take_columns(inner)]
        };
        let expert = |index: usize| match mixture.experts {
            ExpertNames::Separate(name, parts) => separate(&format!("{name}.{index}"), parts, intermediate),
            ExpertNames::Stacked([gate_up, down]) => {
                let gate_up = weight(gate_up, &[routing.experts, 2 * intermediate, hidden])?;
                let down = weight(down, &[routing.experts, hidden, intermediate])?;
                let nth = |all: &Tensor<'a>, n: usize, rows: usize| all.take_rows(n * rows..(n + 1) * rows);
                Ok([
                    nth(&gate_up, 2 * index, intermediate),
                    nth(&gate_up, 2 * index + 1, intermediate),
                    nth(&down, index, hidden),
                ])
            }
        };
        let mut experts = (0..routing.experts)
            .map(|index| Ok(narrow(&expert(index)?, own.clone())))
            .collect::<Result<Vec<_>>>()?;
        let mut router = vec![weight(mixture.router, &[routing.experts, hidden])?];
        if routing.shared > 0 {
            router.push(weight("mlp.shared_expert_gate", &[1, hidden])?);
            let shared =
                separate("mlp.shared_expert", ["gate_proj", "up_proj", "down_proj"], shared_intermediate)?;
            let pieces = (0..shared_intermediate)
                .step_by(intermediate)
                .map(|first| narrow(&shared, first..first + intermediate));
            experts.extend(pieces.map(|piece| narrow(&piece, own.clone())));
        }
        self.backend.experts(&router, &experts, routing)
    }

    /// Some `rows` of a matrix with no bias.
    fn table(&mut self, name: &str, shape: [usize; 2], rows: Range<usize>) -> Result<B::Matrix> {
        self.backend.matrix(&[self.weight(name, &shape)?.take_rows(rows)], None, Activation::None)
    }

    /// Projections from the hidden size, of which each rank has some outputs.
    fn column_parallel(&mut self, parts: &[Part], biased: bool, activation: Activation) -> Result<B::Matrix> {
        let (mut tensors, mut bias) = (Vec::new(), Vec::new());
        for (name, outputs, own) in parts {
            tensors.push(self.linear(name, *outputs, self.shape.hidden)?.take_rows(own.clone()));
            if biased {
                bias.extend(self.bias(name, *outputs)?.take_columns(own.clone()).row(0));
            }
        }
        self.backend.matrix(&tensors, biased.then_some(&bias), activation)
    }

    /// A projection to the hidden size, of which each rank has some inputs. Only the first rank adds its bias.
    fn row_parallel(&mut self, (name, inputs, own): Part, biased: bool) -> Result<B::Matrix> {
        let weights = self.linear(&name, self.shape.hidden, inputs)?.take_columns(own);
        let bias =
            (biased && self.rank.index == 0).then(|| self.bias(&name, self.shape.hidden)).transpose()?;
        self.backend.matrix(&[weights], bias.map(|bias| bias.row(0)).as_deref(), Activation::None)
    }

    fn norm(&mut self, name: &str, factor: f32) -> Result<B::Rows> {
        let width = self.shape.hidden;
        let mut values = self.weight(name, &[width])?.row(0);
        if self.shape.norm == Norm::Layer {
            values.extend(self.bias(name, width)?.row(0));
        }
        values.iter_mut().for_each(|value| *value *= factor);
        self.backend.upload(&values, width)
    }

    /// The scales of each of this rank's query heads, and then of each of its key heads.
    fn qk_norm(&mut self, prefix: &str) -> Result<B::Rows> {
        let own = &self.shard.attention;
        let scales = |name, heads| {
            anyhow::Ok(
                self.weight(&format!("{prefix}.self_attn.{name}"), &[own.head_dim])?.row(0).repeat(heads),
            )
        };
        let values = [scales("q_norm", own.heads)?, scales("k_norm", own.kv_heads)?].concat();
        self.backend.upload(&values, values.len())
    }

    /// A layer's weights, with a row for each output.
    fn linear(&self, name: &str, outputs: usize, inputs: usize) -> Result<Tensor<'a>> {
        match self.shape.names.transposed {
            true => Ok(self.weight(name, &[inputs, outputs])?.transposed()),
            false => self.weight(name, &[outputs, inputs]),
        }
    }

    fn weight(&self, name: &str, shape: &[usize]) -> Result<Tensor<'a>> {
        self.weights.tensor(&format!("{name}.weight"), shape)
    }

    fn bias(&self, name: &str, len: usize) -> Result<Tensor<'a>> {
        self.weights.tensor(&format!("{name}.bias"), &[len])
    }
}
