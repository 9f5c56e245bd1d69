//! Profiles both sides, and names the functions and kernels that hold the part of a regression which no experiment explained.

use anyhow::Result;
use reports::causes::{Cause, Explanation};
use reports::compare::SideId;
use reports::profiles::{self, FunctionChange, HOST_TRACE, ProfileDiff, Trend, Unit};
use reports::text::number;
use runs::{Attachment, Profile, Simulated, StoredRun};

use super::profile_plan::ProfilePlan;
use super::servers::Servers;
use crate::experiment::stop;
use crate::profiler::enable_tracing;
use crate::server::Launch;

/// A function is named only if it may hold this much of the regression.
const MIN_PERCENT: f64 = 15.0;
const MAX_FUNCTIONS: usize = 3;

/// Profiles the `launches`, or else the sides as the user wrote them. The profiles are kept with the `stored` runs.
pub fn run(
    servers: &mut Servers,
    plan: &ProfilePlan,
    mut launches: Option<[Launch; 2]>,
    stored: &[Vec<StoredRun>; 2],
    found: &mut Explanation,
) -> Result<()> {
    let folder = servers.scratch().join("traces");
    std::fs::create_dir_all(&folder)?;
    for (launch, runs) in launches.iter_mut().flatten().zip(stored) {
        let server = &runs[0].run.server;
        // vLLM's own profiler is in the worker, which an emulated GPU replaces.
        if server.simulated() != Simulated::EmulatedGpu {
            enable_tracing(launch, server, &folder);
        }
    }
    // An earlier attempt may have made some of the starts.
    let mut profiles = SideId::BOTH.map(|side| profiles::of_runs(&[&stored[side][0]]).unwrap_or_default());
    let done = profiles.iter().map(|made| plan.starts_in(made)).sum();
    for (place, &side) in plan.order().iter().enumerate().skip(done) {
        servers.experiment.say(format!("Profile {} of {}: the {side}", place + 1, plan.order().len()));
        let launch = launches.as_ref().map(|both| &both[side]);
        let profiled =
            match stop::unless_stopped(servers.profile(side, launch, |server| plan.profilers(server)))? {
                Ok(profiled) => profiled,
                Err(error) => {
                    let reason = runs::redact::text(&format!("{error:#}"));
                    found.notes.push(format!("The {side} could not be profiled: {reason}."));
                    return Ok(());
                }
            };
        for failure in &profiled.failures {
            let note = format!("A profile is missing: {}.", runs::redact::text(failure));
            if !found.notes.contains(&note) {
                found.notes.push(note);
            }
        }
        if profiled.profiles.is_empty() {
            return Ok(());
        }
        profiles[side].extend(profiled.profiles.into_iter().map(|profile| plan.in_ms(side, profile)));
        <Vec<Profile>>::write(&profiles[side], &stored[side][0].folder)?;
    }
    if found.causes.iter().any(|cause| cause.proven) {
        found.notes.push("The candidate was profiled with the proven causes reverted.".into());
    }
    let causes = causes(&ProfileDiff::all(&profiles, Unit::MsPerRequest, Simulated::No), plan.regression_ms);
    if causes.is_empty() {
        found.notes.push("The profiles show no function or kernel that holds much of the regression.".into());
    }
    let proven = found.causes.iter().filter(|cause| cause.proven).count();
    found.causes.splice(proven..proven, causes);
    Ok(())
}

fn causes(diffs: &[ProfileDiff], regression_ms: Option<f64>) -> Vec<Cause> {
    let percent = |ms: f64| regression_ms.map(|whole| 100.0 * ms / whole);
    let holds_much = |one: &&FunctionChange| {
        one.verdict == Trend::Slower && percent(one.change).is_none_or(|own| own >= MIN_PERCENT)
    };
    let mut slower: Vec<_> = diffs
        .iter()
        .flat_map(|diff| diff.functions.iter().filter(holds_much).map(move |one| (diff, one)))
        .collect();
    // Several sources see one regression. A sampler names it more finely than a span of the host's trace does, and of
    // py-spy's two passes the first leaves out the threads that only wait for the culprit.
    let is_minor = |one: &FunctionChange| percent(one.change).is_some_and(|own| own < 50.0);
    slower.sort_by_key(|(diff, one)| (is_minor(one), diff.source == HOST_TRACE));
    let mut causes: Vec<Cause> = Vec::new();
    for (_, one) in slower {
        if causes.len() < MAX_FUNCTIONS && causes.iter().all(|cause| cause.name != one.name) {
            causes.push(Cause {
                // Threads that run side by side can spend more time than a request loses. The interval of the
                // time is in the profile's table, and that of the share would need the regression's too.
                explains_percent: percent(one.change).map(|own| own.min(100.0)),
                ..Cause::suspected(
                    one.kind,
                    &one.name,
                    [one.base, one.candidate].map(|ms| Some(number(ms, "ms"))),
                )
            });
        }
    }
    causes
}
