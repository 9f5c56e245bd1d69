//! `loadgen serve-bench`, `latency` and `throughput`: run one spec, and print each run's summary.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;
use clap::Args;
use formats::tell;
use reports::compare::{Decision, Judge};
use reports::render::print;
use reports::summary::Summary;
use reports::text::printable;
use runs::{Attachment, Purpose, Run};

use super::flags::Flags;
use super::progress;
use crate::experiment::{Arm, Budget, Experiment};
use crate::profiler::{Profiler, tracing_flag};
use crate::run::{Need, NotTried, Profiled};
use crate::server::deployment::{self, BuiltInEngine};
use crate::server::{Deployment, LiveServer, Scratch};
use crate::spec::{BenchSpec, Features, LimitSettings, ServerSource};

// The flags of a single benchmark.
#[derive(Args)]
pub struct BenchFlags {
    #[command(flatten)]
    pub spec: Flags<BenchSpec>,
    #[command(flatten)]
    limits: Flags<LimitSettings>,
    /// After the timed run, send its first requests again under perf or py-spy, and the server's own profiler
    #[arg(long, help_heading = "Output")]
    profile: bool,
}

/// `spec` is that of the flags, as the command has completed it.
pub fn run(mut spec: BenchSpec, flags: &BenchFlags) -> Result<ExitCode> {
    let limits = &flags.limits.0;
    limits.add_percentiles(&mut spec);
    let mut experiment =
        Experiment::new(spec.clone(), Purpose::Benchmark, Budget::UNLIMITED, progress::show)?;
    if spec.output.result_dir.is_some() && !spec.output.wants_json() {
        tell!("warning: nothing is written to --result-dir without --save-result");
    }
    if spec.server.engine_args.is_none() && matches!(spec.server.source()?, ServerSource::BuiltIn(_)) {
        tell!(
            "No server was named, so loadgen starts its own engine with a small model. To measure yours, give --base-url."
        );
    }
    let traces = if flags.profile { Some(Scratch::new()?) } else { None };
    let arm = Arm::only(deployment_for(&spec, traces.as_ref().map(Scratch::path))?);

    let repeats = spec.output.repeats;
    let mut runs = BTreeMap::<Features, Vec<Run>>::new();
    for repeat in 1..=repeats {
        if repeats > 1 {
            tell!("Run {repeat} of {repeats}");
        }
        let server = experiment.start(&arm)?;
        for features in spec.variants() {
            let Some(run) = measure(&mut experiment, &arm, &server, features)? else { continue };
            if flags.profile {
                profile(&mut experiment, &server, &run)?;
            }
            runs.entry(features).or_default().push(run);
        }
    }
    if limits.require.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let decision = judge_limits(limits, &runs)?;
    for miss in decision.failures() {
        print(&format!("LIMIT MISSED: {miss}\n"))?;
    }
    for gap in decision.gaps() {
        print(&format!("INCONCLUSIVE: the limits say nothing, since {}\n", printable(&gap.reason)))?;
    }
    Ok(decision.into())
}

/// The built-in engine is told to write its traces to the folder `traces`, if there is one.
fn deployment_for(spec: &BenchSpec, traces: Option<&Path>) -> Result<Rc<dyn Deployment>> {
    if let ServerSource::BuiltIn(mut arguments) = spec.server.source()?
        && let Some(folder) = traces
        && !arguments.iter().any(|word| word.starts_with("--profiler-config"))
    {
        arguments.extend(tracing_flag(folder).0);
        return Ok(Rc::new(BuiltInEngine { arguments }));
    }
    Ok(deployment::named_by(&spec.server)?)
}

/// Makes one run and prints its summary. There is none if the server refuses the `features`.
fn measure(
    experiment: &mut Experiment,
    arm: &Arm,
    server: &LiveServer,
    features: Features,
) -> Result<Option<Run>> {
    experiment.set_features(features, false);
    let measurement = match experiment.measure_on(arm, server) {
        Err(error) if error.is::<NotTried>() => {
            print(&format!("NOT TRIED: {}\n", printable(&error.to_string())))?;
            return Ok(None);
        }
        measurement => measurement?,
    };
    // The summary is shown even if the run could not be stored.
    let summary =
        Summary { run: &measurement.run, percentiles: &experiment.spec().output.metric_percentiles };
    let shown = print(&summary.to_string());
    let (run, _) = measurement.check(if features.is_plain() { Need::Success } else { Need::LiveServer })?;
    shown?;
    Ok(Some(run))
}

/// Profiles the `server` of a stored `run`, and keeps the profiles with it.
fn profile(experiment: &mut Experiment, server: &LiveServer, run: &Run) -> Result<()> {
    let Profiled { profiles, failures } = experiment.profile(server, &Profiler::all_for(server))?;
    for failure in failures {
        tell!("warning: {failure}");
    }
    if !profiles.is_empty() {
        profiles.write(&experiment.store().open(run)?.folder)?;
        let sources: Vec<_> = profiles.iter().map(|profile| profile.source.as_str()).collect();
        tell!("Stored the profiles for `report profile-diff`: {}", sources.join(", "));
    }
    Ok(())
}

fn judge_limits(limits: &LimitSettings, runs: &BTreeMap<Features, Vec<Run>>) -> Result<Decision> {
    let mut judge = Judge::default();
    for (&features, repeats) in runs {
        judge.add_measurement(&Vec::from_iter(repeats), true);
        let suffix = if features.is_plain() { String::new() } else { format!(", with {features}") };
        for miss in limits.for_features(features, repeats).missed_by(repeats)? {
            judge.add_failure(miss + &suffix);
        }
    }
    Ok(judge.decide())
}
