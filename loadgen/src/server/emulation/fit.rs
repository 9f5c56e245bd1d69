//! Fits the emulated GPU's costs to a stored run of real hardware.

use anyhow::{Context, Result, bail, ensure};
use formats::tell;
use runs::metrics::{
    COMPLETED, E2EL, INPUT_TOKENS, Latency, OUTPUT_TOKENS, REQUEST_THROUGHPUT, Statistic, TPOT, TTFT,
};
use runs::sample::median;
use runs::{Run, Store};

use crate::spec::{BenchSpec, EmulatedGpu, GpuCosts};

/// With more requests open than this, TTFT is mostly the wait behind other prompts.
const MAX_BATCH: f64 = 32.0;

/// What the fit needs of one run.
#[derive(Clone, Copy)]
struct Timings {
    ttft_ms: f64,
    tpot_ms: f64,
    input_tokens: f64,
    /// The mean number of open requests.
    open: f64,
    requests_per_second: f64,
}

/// The `spec`, with costs in place of the label that `--emulate-gpu` may name.
pub fn with_fitted_costs(mut spec: BenchSpec) -> Result<BenchSpec> {
    if let Some(EmulatedGpu::FittedTo(label)) = &spec.server.emulate_gpu {
        let costs = fit_to_label(&spec.output.store(), label)
            .with_context(|| format!("--emulate-gpu cannot fit its costs to {label:?}"))?;
        tell!("Fitted the emulated GPU to {label}: {costs}");
        spec.server.emulate_gpu = Some(EmulatedGpu::Costs(costs));
    }
    Ok(spec)
}

/// Uses the label's scenario with the lightest load, and the median over its repeats.
fn fit_to_label(store: &Store, label: &str) -> Result<GpuCosts> {
    let stored = store.list()?.runs;
    let mut runs: Vec<_> = stored.iter().map(|stored| &stored.run).collect();
    runs.retain(|run| run.label == label || run.id == label);
    ensure!(
        !runs.is_empty(),
        "{} has no such run; give a label that `report list` shows, or costs such as step_ms=12,token_us=47",
        store.root().display()
    );
    runs.retain(|run| !run.server.is_simulated());
    ensure!(!runs.is_empty(), "its runs are simulated themselves; give a run of real hardware");

    let mut usable: Vec<_> = runs.iter().filter_map(|&run| Some((run, Timings::of(run)?))).collect();
    usable.retain(|(run, timings)| !run.is_overloaded() && timings.open <= MAX_BATCH);
    let Some(&(lightest, _)) = usable.iter().min_by(|a, b| a.1.open.total_cmp(&b.1.open)) else {
        bail!(
            "it has no run with a TTFT, a TPOT and prompt lengths at a light load; measure one with \
             --max-concurrency 1"
        );
    };
    usable.retain(|(run, _)| run.scenario == lightest.scenario);
    let fits: Vec<_> = usable.iter().filter_map(|(_, timings)| timings.costs()).collect();
    let typical = |cost: fn(&GpuCosts) -> f64| {
        let cost = median(fits.iter().map(cost))?;
        Some((cost * 100.0).round() / 100.0)
    };
    match (typical(|costs| costs.step_ms), typical(|costs| costs.token_us)) {
        (Some(step_ms), Some(token_us)) => Ok(GpuCosts { step_ms, token_us }),
        _ => bail!(
            "its TTFT and TPOT do not tell a token's cost from a step's; measure prompts of some hundred tokens with \
             --max-concurrency 1"
        ),
    }
}

impl Timings {
    fn of(run: &Run) -> Option<Self> {
        // A published summary may give only medians.
        let mean = |latency: Latency| {
            run.metric(latency.metric(Statistic::Mean)).or(run.metric(latency.metric(Statistic::Median)))
        };
        let ttft_ms = mean(TTFT)?;
        let tpot_ms = mean(TPOT)?;
        let completed = run.metric(COMPLETED)?;
        let from_parts = || {
            let output_tokens = run.metric(OUTPUT_TOKENS)? / completed;
            Some(ttft_ms + (output_tokens - 1.0) * tpot_ms)
        };
        let latency_ms = mean(E2EL).or_else(from_parts)?;
        let requests_per_second = run.metric(REQUEST_THROUGHPUT)?;
        Some(Self {
            ttft_ms,
            tpot_ms,
            input_tokens: run.metric(INPUT_TOKENS)? / completed,
            open: requests_per_second * latency_ms / 1e3,
            requests_per_second,
        })
    }

    /// Solves two equations for the two costs. There is no answer if either would be negative.
    ///
    /// A request's first step holds its prompt, and each later step one token of its own. Where other requests are
    /// open, a step also holds a token of each and its share of their prompts, and a new request first waits for half
    /// a step.
    fn costs(&self) -> Option<GpuCosts> {
        let others = (self.open - 1.0).max(0.0);
        let share_with_others = others.min(1.0);
        let prompts_per_step = share_with_others * self.requests_per_second * self.tpot_ms / 1e3;
        let decode_tokens = 1.0 + others + prompts_per_step * self.input_tokens;
        let prefill_tokens = self.input_tokens + others;
        let prefill_ms = self.ttft_ms - share_with_others * self.tpot_ms / 2.0;

        let token_ms = (prefill_ms - self.tpot_ms) / (prefill_tokens - decode_tokens);
        let step_ms = self.tpot_ms - decode_tokens * token_ms;
        let is_sound = prefill_tokens > decode_tokens && token_ms >= 0.0 && step_ms > 0.0;
        is_sound.then_some(GpuCosts { step_ms, token_us: token_ms * 1e3 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_request_at_a_time_gives_back_the_costs_that_made_its_timings() {
        // A step of 10 ms and a token of 0.05 ms take 60 ms for 1,000 tokens, and 10.05 ms for one.
        let timings = Timings {
            ttft_ms: 60.0,
            tpot_ms: 10.05,
            input_tokens: 1000.0,
            open: 1.0,
            requests_per_second: 2.0,
        };
        let costs = timings.costs().unwrap();
        assert!((costs.step_ms - 10.0).abs() < 1e-9, "{costs}");
        assert!((costs.token_us - 50.0).abs() < 1e-9, "{costs}");
        assert_eq!(Timings { ttft_ms: 9.0, ..timings }.costs(), None);
        assert_eq!(Timings { input_tokens: 1.0, ..timings }.costs(), None);
    }
}
