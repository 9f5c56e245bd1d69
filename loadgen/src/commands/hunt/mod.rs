//! `loadgen hunt`: finds a loss that a plain workload does not show.
//!
//! `search` makes short trials on two resident `servers`, and `shrink`s what looks slower to a lead. The worst of many
//! noisy ratios proves nothing, so each lead is then compared anew, on fresh starts, by the gate of `ab`.

mod confirm;
mod cover;
mod pace;
mod search;
mod servers;
mod shrink;
#[cfg(test)]
mod simulation;
mod trials;
mod workload;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use reports::causes::hunt::Hunt;
use reports::compare::{DEFAULT_THRESHOLD, Exit, Options};
use reports::render::{Format, print};

use super::ab::{AbRunner, AbSettings, PairSettings};
use crate::interrupt::{Deferred, Interrupted};
use crate::spec::BenchSpec;
use crate::spec::setting::Settings;
use confirm::Confirmer;
use search::{MAX_LEADS, Search};
use servers::Servers;
use trials::Bench;

const DEFAULT_BUDGET: Duration = Duration::from_secs(600);
/// The search has this share of the budget, and confirming its leads has the rest.
const SEARCH_SHARE: f64 = 0.6;
/// A short trial is followed up from this many times the threshold.
const LEAD_THRESHOLDS: f64 = 2.0;

pub fn run(
    sides: &AbSettings,
    pairs: &PairSettings,
    spec: &BenchSpec,
    options: &Options,
    explains: bool,
    format: Format,
) -> Result<Exit> {
    check(pairs, spec, options, format)?;
    let (began, budget) = (Instant::now(), pairs.budget.unwrap_or(DEFAULT_BUDGET));
    let ((named, sources), mut hunt) = (sides.sides(pairs, spec)?, Hunt::default());
    let _deferred = Deferred::begin();

    let mut servers = Servers::start(spec, &named, &sources, budget)?;
    hunt.simulated = servers.is_simulated();
    // The time that the servers took to start is not the search's.
    let time = servers.elapsed() + budget.saturating_sub(servers.elapsed()).mul_f64(SEARCH_SHARE);
    let mut search = Search::new(
        &mut servers,
        time,
        LEAD_THRESHOLDS * options.thresholds.default.unwrap_or(DEFAULT_THRESHOLD),
    );
    let searched = search.run(spec.load.seed);
    hunt.searched = search.searched();
    let unreached: Vec<_> = search.unreached.iter().map(ToString::to_string).collect();
    let mut leads: Vec<_> = search
        .leads
        .iter()
        .map(|&(workload, loss)| (workload, loss, search.trials().pace.load(workload)))
        .collect();
    leads.sort_by(|a, b| b.1.size.total_cmp(&a.1.size));
    drop(servers);
    match searched {
        Err(error) if error.is::<Interrupted>() => hunt.interrupted = true,
        searched => searched?,
    }
    if leads.len() == MAX_LEADS {
        hunt.warnings
            .push(format!("The search ended at {MAX_LEADS} leads. Hunt again once they are mended."));
    } else if !unreached.is_empty() {
        hunt.warnings.push(format!(
            "The search had no time for {}. Raise --budget to try them.",
            unreached.join(", ")
        ));
    }

    let confirmer = Confirmer { sides, pairs, spec, options, explains, ends: began + budget };
    for (place, &(workload, loss, load)) in leads.iter().enumerate() {
        confirmer.add(&mut hunt, workload, loss, load, leads.len() - place)?;
    }
    hunt.findings.sort_by(|a, b| b.change_percent.abs().total_cmp(&a.change_percent.abs()));
    print(&format.hunt(&hunt)?)?;
    if hunt.interrupted {
        bail!(Interrupted);
    }
    Ok(Exit::new(!hunt.findings.is_empty(), false))
}

fn check(pairs: &PairSettings, spec: &BenchSpec, options: &Options, format: Format) -> Result<()> {
    ensure!(format != Format::Csv, "a hunt is more than one table; use --format json");
    ensure!(
        options.gate_on.is_empty(),
        "a hunt watches TTFT, TPOT, latency, throughput and failures; remove --gate-on"
    );
    ensure!(
        spec.server.port.is_none(),
        "a hunt runs two servers at once; put {{port}} in their commands, and leave out --port"
    );
    let is_of_workload = |word: &String| {
        word.starts_with("--") && !["--seed", "--busy-poll", "--client-threads"].contains(&word.as_str())
    };
    if let Some(flag) = spec.data.to_flags().into_iter().chain(spec.load.to_flags()).find(is_of_workload) {
        bail!("a hunt chooses its own workloads; remove {flag}");
    }
    spec.check_featureless("a hunt tries every feature, and")?;
    spec.check_features(&spec.dataset()?)?;
    AbRunner::new(spec.clone(), pairs).map(drop)
}
