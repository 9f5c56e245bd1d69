//! `loadgen sweep`: serving runs along one axis, or a search for the highest load within the SLOs.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use formats::tell;
use reports::compare::{Gap, Judge, Rule};
use reports::render::{Format, print};
use runs::{Purpose, Run};

use super::{progress, sweep_table};
use crate::experiment::{Arm, Budget, Experiment};
use crate::run::output;
use crate::search::sweep::{self, Ending, Point, SweepSettings};
use crate::server::deployment;
use crate::spec::BenchSpec;

/// No point is begun that would end after the `budget`, except the first.
pub fn run(
    settings: &SweepSettings,
    spec: &BenchSpec,
    budget: Option<Duration>,
    format: Format,
) -> Result<ExitCode> {
    settings.check(spec)?;
    spec.check_featureless("a sweep")?;
    let dated = || jiff::Timestamp::now().strftime("sweep-%Y%m%d-%H%M%S.csv").to_string().into();
    let csv = spec.output.in_result_dir(settings.csv.clone().unwrap_or_else(dated));
    output::check_writable(&csv)?;

    let arm = Arm::only(deployment::named_by(&spec.server)?);
    let purpose = if settings.searches() { Purpose::CapacityTrial } else { Purpose::Benchmark };
    let first_spec = settings.points(spec)[0].apply_to(spec);
    let mut experiment = Experiment::new(first_spec, purpose, Budget::from_now(budget), progress::show)?;
    let mut measure =
        |point: Point, runs: &mut Vec<Run>| measure(&mut experiment, &arm, point.apply_to(spec), runs);
    let mut runs = Vec::new();
    let conclusion = sweep::explore(settings, spec, Purpose::Benchmark, &mut runs, &mut measure);

    // What was measured is reported however the sweep ended.
    if !runs.is_empty() {
        output::replace(&csv, &sweep_table::csv(&runs)?).with_context(|| output::unwritable(&csv))?;
        tell!("Wrote {}", csv.display());
        print(&sweep_table::render(&runs, conclusion.as_ref().ok(), format)?)?;
    }
    let conclusion = conclusion?;
    if !settings.searches() {
        return Ok(ExitCode::SUCCESS);
    }
    let mut judge = Judge::default();
    match conclusion.ending {
        Ending::Capacity(answer) => {
            experiment.store().save(&answer, &[])?;
            judge.add_answer();
        }
        Ending::OutOfTime => judge.add_gap(Gap::new(Rule::Coverage, "the budget ended")),
        Ending::NoCapacity | Ending::Walked => judge.add_failure(conclusion.text),
    }
    Ok(judge.decide().into())
}

/// Makes the repeats of `spec`, and adds them to `runs`.
fn measure(experiment: &mut Experiment, arm: &Arm, spec: BenchSpec, runs: &mut Vec<Run>) -> Result<()> {
    let repeats = spec.output.repeats;
    let need = sweep::need_after(runs);
    if !runs.is_empty() {
        experiment.budget().require(sweep::least_time(&spec).saturating_mul(repeats as u32))?;
        experiment.set_spec(spec)?;
    }
    for _ in 0..repeats {
        let measurement = experiment.measure(arm)?;
        runs.push(measurement.run.clone());
        measurement.check(need)?;
    }
    Ok(())
}
