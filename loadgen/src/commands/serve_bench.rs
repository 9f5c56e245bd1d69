//! `loadgen serve-bench`, `latency` and `throughput`: run one spec, and print each run's summary.

use anyhow::Result;
use formats::tell;
use reports::compare::Exit;
use reports::render::print;
use reports::summary::Summary;

use super::limits::LimitSettings;
use crate::run::{Need, Runner};
use crate::spec::BenchSpec;

pub fn run(mut spec: BenchSpec, limits: &LimitSettings) -> Result<Exit> {
    limits.add_percentiles(&mut spec);
    let (mut runner, source, repeats) =
        (Runner::new(spec.clone())?, spec.server.source()?, spec.output.repeats);
    if spec.output.result_dir.is_some() && !spec.output.wants_json() {
        tell!("warning: nothing is written to --result-dir without --save-result");
    }
    let mut runs = Vec::new();
    for repeat in 1..=repeats {
        if repeats > 1 {
            tell!("Run {repeat} of {repeats}");
        }
        let measurement = runner.measure(&source, |_| {})?;
        // The summary is shown even if the run could not be stored.
        let summary = Summary { run: &measurement.run, percentiles: &spec.output.metric_percentiles };
        let shown = print(&summary.to_string());
        runs.push(measurement.check(Need::Success)?.0);
        shown?;
    }
    let missed = limits.missed_by(&runs)?;
    print(&missed.iter().map(|miss| format!("LIMIT MISSED: {miss}\n")).collect::<String>())?;
    Ok(Exit::new(!missed.is_empty(), false))
}
