//! `loadgen serve-bench`, `latency` and `throughput`: run one spec, and print each run's summary.

use anyhow::Result;
use formats::tell;
use reports::render::print;
use reports::summary::Summary;

use crate::run::{Need, Runner};
use crate::spec::BenchSpec;

pub fn run(spec: &BenchSpec) -> Result<()> {
    let (mut runner, source, repeats) =
        (Runner::new(spec.clone())?, spec.server.source()?, spec.output.repeats);
    if spec.output.result_dir.is_some() && !spec.output.wants_json() {
        tell!("warning: nothing is written to --result-dir without --save-result");
    }
    for repeat in 1..=repeats {
        if repeats > 1 {
            tell!("Run {repeat} of {repeats}");
        }
        let measurement = runner.measure(&source, |_| {})?;
        // The summary is shown even if the run could not be stored.
        let summary = Summary { run: &measurement.run, percentiles: &spec.output.metric_percentiles };
        let shown = print(&summary.to_string());
        measurement.check(Need::Success)?;
        shown?;
    }
    Ok(())
}
