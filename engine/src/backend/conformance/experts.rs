//! The case for a mixture of experts.

use anyhow::{Context, Result};

use super::{F32_TOLERANCE, Suite, Weights};
use crate::backend::{Activation, Backend, Routing, Write, reference};

/// A random mixture.
pub struct Mixture {
    routing: Routing,
    router: Weights,
    experts: Vec<[Weights; 3]>,
}

impl Mixture {
    pub fn load<B: Backend + ?Sized>(&self, backend: &mut B) -> Result<B::Experts> {
        let experts: Vec<_> =
            self.experts.iter().map(|expert| expert.each_ref().map(Weights::tensor)).collect();
        backend.experts(&[self.router.tensor()], &experts, self.routing)
    }

    pub fn apply(&self, x: &[f64]) -> Vec<f64> {
        let chosen = reference::route(self.routing, &reference::linear(&self.router.values, x));
        chosen.into_iter().fold(vec![0.0; x.len()], |sum, (expert, weight)| {
            let [gate, up, down] = &self.experts[expert];
            let both = [gate, up].map(|part| reference::linear(&part.values, x)).concat();
            let out = reference::linear(&down.values, &reference::activate(Activation::GatedSilu, &both));
            sum.iter().zip(out).map(|(sum, out)| sum + weight * out).collect()
        })
    }
}

impl<B: Backend + ?Sized> Suite<'_, B> {
    pub(super) fn mixture(&mut self, hidden: usize, inner: usize, routing: Routing) -> Mixture {
        let shapes = [(inner, hidden), (inner, hidden), (hidden, inner)];
        let expert = |_| shapes.map(|(rows, columns)| self.weights(rows, columns, 0.25));
        let experts = (0..routing.experts + routing.shared).map(expert).collect();
        Mixture {
            routing,
            router: self.weights(routing.experts + routing.shared.min(1), hidden, 0.25),
            experts,
        }
    }

    pub(super) fn mix_experts(
        &mut self,
        (rows, hidden, inner, routing): (usize, usize, usize, Routing),
    ) -> Result<()> {
        let (mixture, values) =
            (self.mixture(hidden, inner, routing), self.weights(rows, hidden, 2.0).values);
        let (experts, x) = (mixture.load(self.backend)?, self.upload(&values, hidden)?);
        let (expected, before) = (
            Vec::from_iter(values.chunks(hidden).flat_map(|x| mixture.apply(x))),
            self.random(rows * hidden, 0.1),
        );
        let mut out = self.upload(&before, hidden)?;
        for (write, expected) in
            [(Write::Add, reference::add(&before, &expected)), (Write::Replace, expected)]
        {
            self.backend.mix_experts(&x, &experts, write, &mut out);
            // What goes into the down projection is not exact, so it may be rounded.
            let floor = F32_TOLERANCE + self.backend.rounding().gemm_inputs;
            self.compare(&out, &expected, floor, |_| 0.0).with_context(|| format!("{write:?}"))?;
        }
        Ok(())
    }
}
