//! A mixture of experts. The tokens are sorted by expert, so that each expert's weights are read once in a step.

#![allow(unsafe_code)]

use anyhow::Result;

use super::Cpu;
use super::encoding::Dtype;
use super::matmul::Input;
use super::matrix::Matrix;
use super::memory::{Rows, Shared};
use super::simd::{Job, Simd};
use crate::backend::{Activation, Backend, Routing, Tensor, Write};

pub struct Experts {
    routing: Routing,
    router: Matrix,
    gate_up: Matrix,
    down: Matrix,
}

/// What a mixture needs between its GEMMs. These buffers only grow.
pub struct Scratch {
    logits: Rows,
    inner: Rows,
    outputs: Rows,
    /// For each token, one for each expert that it goes to.
    choices: Vec<Choice>,
    /// How many tokens each expert has.
    counts: Vec<usize>,
    /// The token of each row of `inner` and `outputs`.
    sources: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Choice {
    expert: usize,
    weight: f32,
    /// Its row of the experts' outputs.
    row: usize,
}

impl Experts {
    pub fn new<S: Simd>(
        dtype: Dtype,
        router: &[Tensor],
        experts: &[[Tensor; 3]],
        routing: Routing,
    ) -> Result<Self> {
        let (gate_up, down): (Vec<_>, Vec<_>) = experts.iter().map(|parts| parts.split_at(2)).unzip();
        // A small error in a router's logits can change the experts, and its weights are few.
        let router_dtype = if dtype == Dtype::Int8 { Dtype::Bf16 } else { dtype };
        Ok(Self {
            routing,
            router: Matrix::new::<S>(router_dtype, &[router], None, Activation::None)?,
            gate_up: Matrix::new::<S>(dtype, &gate_up, None, Activation::GatedSilu)?,
            down: Matrix::new::<S>(dtype, &down, None, Activation::None)?,
        })
    }
}

impl Scratch {
    fn new() -> Result<Self> {
        let [logits, inner, outputs] = [Rows::new(0, 1)?, Rows::new(0, 1)?, Rows::new(0, 1)?];
        Ok(Self { logits, inner, outputs, choices: Vec::new(), counts: Vec::new(), sources: Vec::new() })
    }

    /// Chooses each token's experts from the logits, and sorts the choices by expert.
    fn route(&mut self, routing: Routing) {
        let Self { logits, choices, counts, sources, .. } = self;
        choices.clear();
        (0..logits.len).for_each(|token| choose(routing, logits.row(token), choices));
        counts.clear();
        counts.resize(routing.experts + routing.shared, 0);
        for choice in choices.iter_mut() {
            choice.row = counts[choice.expert];
            counts[choice.expert] += 1;
        }
        sources.resize(choices.len(), 0);
        for (index, choice) in choices.iter_mut().enumerate() {
            choice.row += counts[..choice.expert].iter().sum::<usize>();
            sources[choice.row] = index / routing.slots();
        }
    }
}

/// Appends one token's choices. Ties go to the lowest expert.
fn choose(
    Routing { experts, top_k, renormalize, shared }: Routing,
    logits: &[f32],
    choices: &mut Vec<Choice>,
) {
    let start = choices.len();
    choices.extend((0..experts).map(|expert| Choice { expert, weight: logits[expert], row: 0 }));
    let all = &mut choices[start..];
    all.sort_unstable_by(|a, b| b.weight.total_cmp(&a.weight).then(a.expert.cmp(&b.expert)));
    let (highest, counted) = (all[0].weight, &mut all[..if renormalize { top_k } else { experts }]);
    counted.iter_mut().for_each(|choice| choice.weight = (choice.weight - highest).exp());
    let mut total: f32 = counted.iter().map(|choice| choice.weight).sum();
    // The expert of a NaN logit may not be chosen, so the NaN is passed on through the weights.
    if logits[..experts].iter().any(|logit| !logit.is_finite()) {
        total = f32::NAN;
    }
    counted.iter_mut().for_each(|choice| choice.weight /= total);
    choices.truncate(start + top_k);
    choices.extend((experts..experts + shared).map(|expert| Choice {
        expert,
        weight: 1.0 / (1.0 + (-logits[experts]).exp()),
        row: 0,
    }));
}

impl<S: Simd> Cpu<S> {
    pub(super) fn mixture(
        &mut self,
        x: &Rows,
        experts: &Experts,
        write: Write,
        out: &mut Rows,
    ) -> Result<()> {
        let Experts { routing, router, gate_up, down } = experts;
        assert!(out.width == down.outputs && (write == Write::Replace || out.len == x.len));
        let mut scratch = self.scratch.take().map_or_else(Scratch::new, Ok)?;
        scratch.logits.reshape(x.len, router.outputs)?;
        scratch.inner.reshape(x.len * routing.slots(), gate_up.outputs)?;
        scratch.outputs.reshape(x.len * routing.slots(), down.outputs)?;
        self.matmul(x, router, Write::Replace, &mut scratch.logits);
        scratch.route(*routing);

        let Scratch { inner, outputs, choices, counts, sources, .. } = &mut scratch;
        self.multiply(Input { x, sources: Some(sources), counts }, gate_up, Write::Replace, inner);
        self.multiply(Input { x: inner, sources: None, counts }, down, Write::Replace, outputs);
        let out = Shared::new(out.resize(x.len));
        self.run(x.len, &Combine { outputs, choices, slots: routing.slots(), write, out });
        self.scratch = Some(scratch);
        Ok(())
    }
}

/// One task for each token.
struct Combine<'a> {
    outputs: &'a Rows,
    choices: &'a [Choice],
    slots: usize,
    write: Write,
    out: Shared<'a, f32>,
}

impl Job for Combine<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, token: usize) {
        // SAFETY: only this task touches this row.
        let out = unsafe { self.out.part(token * self.outputs.stride, self.outputs.stride) };
        if self.write == Write::Replace {
            out.fill(0.0);
        }
        for choice in &self.choices[token * self.slots..][..self.slots] {
            out.iter_mut()
                .zip(self.outputs.row(choice.row))
                .for_each(|(out, value)| *out += choice.weight * value);
        }
    }
}
