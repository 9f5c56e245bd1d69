//! `loadgen serve-bench`, `latency` and `throughput`: run one spec, and print each run's summary.

use std::collections::BTreeMap;

use anyhow::Result;
use formats::tell;
use reports::compare::Exit;
use reports::render::print;
use reports::summary::Summary;
use reports::text::printable;
use runs::{Attachment, Run};

use super::limits::LimitSettings;
use crate::profiler::tracing_flag;
use crate::run::{Need, NotTried, Profiled, Runner};
use crate::server::{LiveServer, Scratch};
use crate::spec::{BenchSpec, ServerSource};

/// With `profiles`, each run is followed by passes under the profilers.
pub fn run(mut spec: BenchSpec, limits: &LimitSettings, profiles: bool) -> Result<Exit> {
    limits.add_percentiles(&mut spec);
    let (mut runner, mut source, repeats) =
        (Runner::new(spec.clone())?, spec.server.source()?, spec.output.repeats);
    if spec.output.result_dir.is_some() && !spec.output.wants_json() {
        tell!("warning: nothing is written to --result-dir without --save-result");
    }
    let traces = profiles.then(Scratch::new).transpose()?;
    if let (ServerSource::BuiltIn(arguments), Some(folder)) = (&mut source, &traces)
        && !arguments.iter().any(|word| word.starts_with("--profiler-config"))
    {
        arguments.extend(tracing_flag(folder.path()).0);
    }
    let mut runs = BTreeMap::<_, Vec<Run>>::new();
    for repeat in 1..=repeats {
        if repeats > 1 {
            tell!("Run {repeat} of {repeats}");
        }
        let server = LiveServer::start(&source, &spec.server)?;
        for features in spec.variants() {
            runner.set_features(features);
            let measurement = match runner.measure_on(&server, |_| {}) {
                Err(error) if error.is::<NotTried>() => {
                    print(&format!("NOT TRIED: {}\n", printable(&error.to_string())))?;
                    continue;
                }
                measurement => measurement?,
            };
            // The summary is shown even if the run could not be stored.
            let summary = Summary { run: &measurement.run, percentiles: &spec.output.metric_percentiles };
            let shown = print(&summary.to_string());
            let (run, _) =
                measurement.check(if features.is_plain() { Need::Success } else { Need::Whole })?;
            shown?;
            if profiles {
                profile(&mut runner, &server, &run)?;
            }
            runs.entry(features).or_default().push(run);
        }
    }
    let mut missed = Vec::new();
    for (features, repeats) in runs {
        let with = if features.is_plain() { String::new() } else { format!(", with {features}") };
        missed.extend(
            limits.for_features(features, &repeats).missed_by(&repeats)?.into_iter().map(|miss| miss + &with),
        );
    }
    print(&missed.iter().map(|miss| format!("LIMIT MISSED: {miss}\n")).collect::<String>())?;
    Ok(Exit::new(!missed.is_empty(), false))
}

/// Profiles the `server` of a stored `run`, and keeps the profiles with it.
fn profile(runner: &mut Runner, server: &LiveServer, run: &Run) -> Result<()> {
    let Profiled { profiles, failures } = runner.profile(server)?;
    failures.iter().for_each(|failure| tell!("warning: {failure}"));
    if !profiles.is_empty() {
        profiles.write(&runner.spec().output.store().open(run)?.folder)?;
        let sources: Vec<_> = profiles.iter().map(|profile| profile.source.as_str()).collect();
        tell!("Stored the profiles for `report profile-diff`: {}", sources.join(", "));
    }
    Ok(())
}
