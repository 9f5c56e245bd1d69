//! Profiles go in, from `perf`, `py-spy` or a Chrome trace, and a [`ProfileDiff`] comes out.

mod diff;
mod file;
mod flame;
mod folded;
mod names;
mod owners;
mod passes;
mod ranks;
mod repair;
mod trace;
mod tree;

use anyhow::Result;
use runs::{Attachment, Profile, StoredRun};

pub use diff::{FunctionChange, ProfileDiff, Trend, Unit};
pub use file::{read, read_file};
pub use folded::from_perf_script;
pub use passes::{passes_in, read_pass};

/// The source of a profile that was read from folded stacks. Its values are the file's own counts.
pub const FOLDED: &str = "folded stacks";
/// The source of a trace's events on the GPU.
pub const GPU_TRACE: &str = "GPU kernels";
/// The source of a trace's other events.
pub const HOST_TRACE: &str = "host trace";

/// The profiles that are stored with `runs`.
pub fn of_runs(runs: &[&StoredRun]) -> Result<Vec<Profile>> {
    let mut profiles = Vec::new();
    for stored in runs {
        profiles.extend(<Vec<Profile>>::read(&stored.folder)?.into_iter().flatten().map(with_stable_names));
    }
    Ok(profiles)
}

/// An earlier release kept more of what differs at each build in the names that it stored.
fn with_stable_names(profile: Profile) -> Profile {
    let mut stable = Profile { source: profile.source, ..Profile::default() };
    for (stack, time) in profile.stacks {
        let frames: Vec<_> = stack.split(';').map(names::stable).collect();
        *stable.stacks.entry(frames.join(";")).or_default() += time;
    }
    stable
}

/// Adds up the `parts` that have one source, and multiplies the sums by `factor`.
pub fn summed(parts: impl IntoIterator<Item = Profile>, factor: f64) -> Vec<Profile> {
    let mut sums: Vec<Profile> = Vec::new();
    for Profile { source, stacks } in parts {
        let place = sums.iter().position(|sum| sum.source == source).unwrap_or_else(|| {
            sums.push(Profile { source, ..Profile::default() });
            sums.len() - 1
        });
        for (stack, value) in stacks {
            *sums[place].stacks.entry(stack).or_default() += value * factor;
        }
    }
    sums
}

/// Scales a `profile` so that its time outside waits adds up to `total`.
pub fn with_working_time(mut profile: Profile, total: f64) -> Profile {
    let at_work = profile.stacks.iter().filter(|(stack, _)| !names::is_waiting(ranks::function(stack)));
    let working: f64 = at_work.map(|(_, time)| time).sum();
    if working > 0.0 {
        profile.stacks.values_mut().for_each(|time| *time *= total / working);
    }
    profile
}

#[cfg(test)]
mod tests {
    use runs::Simulated;

    use super::*;

    #[test]
    fn a_small_function_is_named_on_a_drifting_machine_once_each_profile_has_its_sides_working_time() {
        let side = |check: f64, speeds: [f64; 4]| {
            let pass = |speed: f64| {
                let times = [
                    ("main;step", 100.0 - speed),
                    ("main;check", check),
                    ("main;wait (threading.py)", 900.0 * speed),
                ];
                let stacks = times.map(|(stack, time)| (stack.to_owned(), time * speed)).into();
                with_working_time(Profile { source: "py-spy".into(), stacks }, 100.0 + check)
            };
            speeds.map(pass).to_vec()
        };
        let sides = [side(5.0, [0.5, 0.6, 0.5, 0.7]), side(10.0, [2.0, 1.0, 2.5, 1.5])];
        let functions = &ProfileDiff::all(&sides, Unit::MsPerRequest, Simulated::No)[0].functions;
        assert_eq!((functions[0].name.as_str(), functions[0].verdict), ("check", Trend::Slower));
        assert!((4.9..5.3).contains(&functions[0].change), "{functions:?}");
        assert_ne!(functions[1].verdict, Trend::Slower);
    }
}
