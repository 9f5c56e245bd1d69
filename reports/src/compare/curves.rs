//! What charts show of one side of one scenario.

use runs::analysis::Backlog;
use runs::metrics::{E2EL, Metric, OUTPUT_THROUGHPUT, TTFT};
use runs::sample::{median, ms};
use runs::{Histograms, MemoryPoint, RunData, Scenario, Simulated, Slos};

/// More dots than this only hide each other.
const MAX_PROMPTS: usize = 200;

#[derive(Clone, Debug)]
pub struct Curves {
    pub scenario: Scenario,
    pub testbed: Option<String>,
    pub slos: Option<Slos>,
    pub simulated: Simulated,
    /// Each run's.
    pub histograms: Vec<Histograms>,
    /// A prompt's tokens and its TTFT in milliseconds, for requests taken evenly from all runs.
    pub prompts: Vec<(f64, f64)>,
    /// The last run's.
    pub backlog: Option<Backlog>,
    /// The last run's too.
    pub memory: Vec<MemoryPoint>,
    /// The medians over runs of the output's tokens a second, and of the median end-to-end latency.
    pub throughput: Option<f64>,
    pub latency_ms: Option<f64>,
    /// The same for TTFT, which stands in where a tool gave no end-to-end latency.
    pub ttft_ms: Option<f64>,
}

impl Curves {
    /// `side` is not empty.
    pub fn of(side: &[&RunData]) -> Self {
        let last = &side[side.len() - 1].run;
        let records = || side.iter().flat_map(|data| &data.records);
        let taken = records().step_by(records().count().div_ceil(MAX_PROMPTS).max(1));
        let typical = |metric: Metric| median(side.iter().filter_map(|data| data.run.metric(&metric)));
        Self {
            scenario: last.scenario.clone(),
            slos: last.workload.slos,
            testbed: last.server.testbed.clone(),
            simulated: last.server.simulated(),
            histograms: side.iter().map(|data| data.run.histograms.clone()).collect(),
            prompts: taken
                .filter_map(|record| Some((record.tokens.input.into(), ms(record.ttft()?))))
                .collect(),
            backlog: last.analysis.as_ref().map(|analysis| analysis.backlog.clone()),
            memory: last.server.usage.as_ref().map(|usage| usage.memory.clone()).unwrap_or_default(),
            throughput: typical(OUTPUT_THROUGHPUT.metric()),
            latency_ms: typical(E2EL.median()),
            ttft_ms: typical(TTFT.median()),
        }
    }
}
