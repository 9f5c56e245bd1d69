//! What charts show of one side of one scenario.

use runs::analysis::Backlog;
use runs::sample::{median, ms};
use runs::{Histograms, Scenario};

use super::Observation;

/// More dots than this only hide each other.
const MAX_PROMPTS: usize = 200;

#[derive(Clone, Debug)]
pub struct Profile {
    pub scenario: Scenario,
    pub testbed: Option<String>,
    pub simulated: bool,
    /// Each run's.
    pub histograms: Vec<Histograms>,
    /// A prompt's tokens and its TTFT in milliseconds, for requests taken evenly from all runs.
    pub prompts: Vec<(f64, f64)>,
    /// The last run's.
    pub backlog: Option<Backlog>,
    /// The medians over runs of the output's tokens a second, and of the median end-to-end latency.
    pub throughput: Option<f64>,
    pub latency_ms: Option<f64>,
    /// The same for TTFT, which stands in where a tool gave no end-to-end latency.
    pub ttft_ms: Option<f64>,
}

impl Profile {
    /// `side` is not empty.
    pub fn of(side: &[&Observation]) -> Self {
        let last = &side[side.len() - 1].run;
        let records = || side.iter().flat_map(|seen| &seen.records);
        let taken = records().step_by(records().count().div_ceil(MAX_PROMPTS).max(1));
        let typical = |name| median(side.iter().filter_map(|seen| seen.run.metric(name)));
        Self {
            scenario: last.scenario.clone(),
            testbed: last.server.testbed.clone(),
            simulated: last.server.is_simulated(),
            histograms: side.iter().map(|seen| seen.run.histograms.clone()).collect(),
            prompts: taken
                .filter_map(|record| Some((record.tokens.input.into(), ms(record.ttft()?))))
                .collect(),
            backlog: last.analysis.as_ref().map(|analysis| analysis.backlog.clone()),
            throughput: typical("output_throughput"),
            latency_ms: typical("median_e2el_ms"),
            ttft_ms: typical("median_ttft_ms"),
        }
    }
}
