//! `report profile-diff` and `report bundle`.

use std::io::Write;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use formats::tell;
use runs::{Listing, Profile, Store, StoredRun};

use super::diff::GateFlags;
use super::select;
use super::sides::{self, Role};
use crate::bundle;
use crate::profiles::{self, FOLDED, ProfileDiff, Unit};
use crate::render::{Format, print};
use crate::text::distinct;

#[derive(Args)]
pub struct ProfileDiffFlags {
    /// Runs that were made with --profile, a file of folded stacks, a Chrome trace, or a folder of repeats
    base: String,
    /// The same
    candidate: String,
    /// How many requests each file covers, to give figures for one request
    #[arg(long, value_name = "N")]
    requests: Option<NonZero<u32>>,
    /// The samples a second of folded stacks, to give milliseconds. py-spy's default is 100
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<NonZero<u32>>,
    /// Only the scenario with this name in its suite, or those whose titles hold this text
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// Also write a differential flame graph, with zoom and search
    #[arg(long, value_name = "FILE.svg")]
    flame_graph: Option<PathBuf>,
    /// How to print the result. A page has the flame graphs
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
}

#[derive(Args)]
pub struct BundleFlags {
    /// A label, or any other side of diff
    base: String,
    /// The same
    candidate: String,
    /// The folder to write, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Only the scenario with this name in its suite, or those whose titles hold this text
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    #[command(flatten)]
    gate: GateFlags,
}

/// One side's profiles, with the runs that they are of, if they are stored.
struct Profiled {
    profiles: Vec<Profile>,
    unit: Unit,
    runs: Vec<StoredRun>,
}

pub fn profile_diff(store: &Store, flags: &ProfileDiffFlags) -> Result<ExitCode> {
    let stored = crate::store::readable_runs(store)?;
    let (base, candidate) = (flags.side(&flags.base, &stored)?, flags.side(&flags.candidate, &stored)?);
    ensure!(
        base.unit == candidate.unit,
        "the base is in {} and the candidate in {}; give --requests, and --sample-rate for folded stacks",
        base.unit.words(),
        candidate.unit.words()
    );
    let runs: Vec<_> = base.runs.iter().chain(&candidate.runs).map(|one| &one.run).collect();
    ensure!(
        runs.iter().all(|run| run.scenario.is_same_work(&runs[0].scenario)),
        "the profiles are of different scenarios; choose one that both sides ran, with --scenario"
    );
    let sources = [&base, &candidate]
        .map(|side| distinct(side.profiles.iter().map(|one| one.source.as_str())).join(" and "));
    let simulated = runs.iter().map(|run| run.server.simulated()).max().unwrap_or_default();
    let diffs = ProfileDiff::all(&[base.profiles, candidate.profiles], base.unit, simulated);
    let Some(first) = diffs.first() else {
        bail!("the base has {} and the candidate {}; profile both in one way", sources[0], sources[1])
    };
    if let Some(path) = &flags.flame_graph {
        ensure!(
            first.has_flame_graph(),
            "the candidate's profile holds no time to draw; profile more requests"
        );
        runs::replace_file(path, |file| anyhow::Ok(file.write_all(first.flame_graph()?.as_bytes())?))
            .with_context(|| format!("cannot write {}; choose another --flame-graph", path.display()))?;
        tell!("Wrote the flame graph of {} to {}", first.source, path.display());
    }
    print(&flags.format.profile_diffs(&diffs)?).map(|()| ExitCode::SUCCESS)
}

impl ProfileDiffFlags {
    fn side(&self, name: &str, stored: &[StoredRun]) -> Result<Profiled> {
        let mut runs: Vec<_> = select::named(name, stored).into_iter().cloned().collect();
        if runs.is_empty() {
            runs = Listing::at(name.as_ref()).runs;
        }
        if runs.is_empty() {
            ensure!(
                Path::new(name).exists(),
                "{name:?} is not a label, a run's id or a file; `report list` shows the runs"
            );
            return self.files(name.as_ref());
        }
        if let Some(wanted) = &self.scenario {
            let is_wanted = select::scenario_filter(wanted, runs.iter().map(|one| &one.run));
            runs.retain(|one| is_wanted(&one.run));
        }
        let mut side = Profiled { profiles: Vec::new(), unit: Unit::MsPerRequest, runs: Vec::new() };
        for one in runs.into_iter().filter(|one| one.flaw().is_none()) {
            let own = profiles::of_runs(&[&one])?;
            side.runs.extend((!own.is_empty()).then_some(one));
            side.profiles.extend(own);
        }
        ensure!(
            !side.runs.is_empty(),
            "{name} has no profile; measure it with `loadgen serve-bench --profile`"
        );
        Ok(side)
    }

    fn files(&self, path: &Path) -> Result<Profiled> {
        let mut all = Vec::new();
        let requests = self.requests.map_or(1.0, |count| count.get().into());
        for files in profiles::passes_in(path)? {
            all.extend(profiles::summed(profiles::read_pass(&files)?, 1.0 / requests));
        }
        all.retain(|one| !one.stacks.is_empty());
        ensure!(
            !all.is_empty(),
            "{} holds no samples; profile the server while it is under load",
            path.display()
        );
        let mut has_samples = false;
        for one in all.iter_mut().filter(|one| one.source == FOLDED) {
            match self.sample_rate {
                Some(rate) => one.stacks.values_mut().for_each(|count| *count *= 1e3 / f64::from(rate.get())),
                None => has_samples = true,
            }
        }
        ensure!(
            !has_samples || all.iter().all(|one| one.source == FOLDED),
            "{} holds both traces and folded stacks; give --sample-rate",
            path.display()
        );
        let unit = match (has_samples, self.requests) {
            (true, Some(_)) => Unit::SamplesPerRequest,
            (true, None) => Unit::Samples,
            (false, Some(_)) => Unit::MsPerRequest,
            (false, None) => Unit::Ms,
        };
        Ok(Profiled { profiles: all, unit, runs: Vec::new() })
    }
}

pub fn bundle(store: &Store, flags: &BundleFlags) -> Result<ExitCode> {
    let stored = crate::store::listing(store)?;
    let named = [(&flags.base, Role::Base), (&flags.candidate, Role::Candidate)];
    let sides = sides::all(named.into_iter(), flags.scenario.as_deref(), store, &stored)?;
    let files = bundle::write(sides, &stored.runs, &flags.gate.options(), &flags.out)?;
    print(&format!(
        "Wrote {} to {}. Read them before you send them.\n",
        files.join(", "),
        flags.out.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}
