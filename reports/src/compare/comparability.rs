//! Finds what keeps the two sides of a scenario from being like for like. Each finding is a [`Caution`], which says
//! what it does to the verdict.

use std::collections::BTreeSet;

use runs::metrics::{self, BAD_REPLY_RATE, COMPLETED, ITL, LOOPING_REPLIES, Metric, Statistic, TPOT};
use runs::sample::median;
use runs::{Cut, Kind, Run, RunData};

use super::SideId::{self, Base, Candidate};
use super::cautions::Caution;
use super::{Change, Sides, agreement, all_runs, counts, pairs, repeat, soundness, why, work};
use crate::gate;
use crate::stats::Share;
use crate::text::distinct;

/// Sides whose chunks differ in size by more than this factor stream differently.
const SAME_CHUNKS_WITHIN: f64 = 1.25;

/// `changes` are what could be measured, and `named` the metrics of `--gate-on`.
pub fn cautions(sides: &Sides, names: &[String; 2], changes: &[Change], named: &[String]) -> Vec<Caution> {
    let mut found = unlike_work(sides, names);
    found.extend(unlike_circumstances(sides));
    for side in SideId::BOTH {
        found.extend(of_one_side(&sides[side], &names[side]));
    }
    found.extend(missing_metrics(sides, changes, named));
    found.extend(same_server(sides));
    if changes.iter().any(|change| change.gated && change.metric == BAD_REPLY_RATE.metric()) {
        found.extend(unsound_replies(sides, names));
    }
    found
}

/// A caution if one side packs more tokens into a chunk and is the quicker for it. Its ITL is then no regression.
pub fn chunk_sizes(sides: &Sides, threshold_percent: f64) -> Option<Caution> {
    let of_sides = |metric: Metric| {
        let [base, candidate] =
            sides.each_ref().map(|side| median(side.iter().filter_map(|data| data.run.metric(&metric))));
        Some([base?, candidate?])
    };
    let (itl, tpot) = [Statistic::Mean, Statistic::Median]
        .into_iter()
        .find_map(|average| of_sides(ITL.metric(average)).zip(of_sides(TPOT.metric(average))))?;
    let tokens = SideId::BOTH.map(|side| itl[side] / tpot[side]);
    let gains = |side: SideId| {
        tokens[side] > SAME_CHUNKS_WITHIN * tokens[side.other()]
            && tpot[side] * (1.0 + threshold_percent / 100.0) < tpot[side.other()]
    };
    if gains(Base) || gains(Candidate) { Some(Caution::ChunkSizes { tokens }) } else { None }
}

/// Whether any run of either side has the metric.
pub fn is_measured(name: &str, sides: &Sides) -> bool {
    all_runs(sides).any(|run| run.metric(name).is_some())
}

/// A regression in what only one side measured would go unseen.
fn missing_metrics(sides: &Sides, changes: &[Change], named: &[String]) -> Vec<Caution> {
    let is_gated = |name: &str| changes.iter().any(|change| change.gated && change.metric.name == name);
    let scenario = &sides[Base][0].run.scenario;
    let mut found = Vec::new();
    if !named.is_empty() || scenario.kind != Kind::Serving {
        for name in named.iter().filter(|name| !is_gated(name) && is_measured(name, sides)) {
            found.push(Caution::Unmeasured { metric: name.clone() });
        }
        return found;
    }
    let groups = metrics::deciding();
    for group in groups.iter().filter(|group| !group.iter().any(|metric| is_gated(&metric.name))) {
        if let Some(metric) = group.iter().find(|metric| is_measured(&metric.name, sides)) {
            found.push(Caution::Unmeasured { metric: metric.name.clone() });
        }
    }
    let has_ttft = groups[0].iter().any(|metric| is_measured(&metric.name, sides));
    if scenario.streaming != Some(false) && !has_ttft {
        found.push(Caution::NoTtft);
    }
    found
}

fn same_server(sides: &Sides) -> Option<Caution> {
    let address = |run: &Run| {
        if run.server.start_id.is_some() {
            return None;
        }
        Some(run.server.url.as_ref()?.trim_end_matches('/').replace("//localhost", "//127.0.0.1"))
    };
    match &distinct(all_runs(sides).map(address))[..] {
        [Some(url)] if pairs::are_paired(sides) => Some(Caution::SameServer { url: url.clone() }),
        _ => None,
    }
}

/// Bad replies of the candidate alone are an alarm too. Those of the base leave nothing to hold the candidate against.
fn unsound_replies(sides: &Sides, names: &[String; 2]) -> Vec<Caution> {
    let mut found = Vec::new();
    for side in SideId::BOTH {
        if let Some(gap) = soundness::unsound_replies(&runs_of(&sides[side])) {
            found.push(Caution::UnsoundReplies { side: names[side].clone(), gap });
        }
    }
    if let Some(api) = agreement::unanswered_probe(sides) {
        found.push(Caution::UnansweredProbe { api });
    }
    let was_checked = sides[Candidate].iter().any(|data| data.run.reply_check.is_some());
    let looping = counts::shares(sides, &[LOOPING_REPLIES], &[COMPLETED]);
    let mostly_loop =
        looping.is_some_and(|both| both.iter().all(|side| Share::pooled(side).percent() > 50.0));
    if found.is_empty() && mostly_loop && !was_checked {
        found.push(Caution::MostlyLooping);
    }
    found
}

fn unlike_work(sides: &Sides, names: &[String; 2]) -> Vec<Caution> {
    let mut found = Vec::new();
    let tools = distinct(all_runs(sides).map(|run| run.tool.name.clone()));
    if tools.len() > 1 {
        let how_to_repeat = repeat::measure_again(&sides[Candidate][0].run);
        found.push(Caution::Tools { names: tools, how_to_repeat });
    }
    let unequal = work::unequal(sides);
    if !unequal.is_empty() {
        found.push(Caution::Workloads(unequal));
    }
    let classes = work::one_sided_classes(sides);
    if !classes.is_empty() {
        found.push(Caution::OneSidedClasses(classes));
    }
    let crashes = sides.each_ref().map(|side| count_runs(side, |run| run.cut_short == Some(Cut::ServerLost)));
    if crashes != [0, 0] {
        found.push(Caution::Crashes { sides: names.clone(), runs: crashes });
    }
    let metrics = one_sided_metrics(sides);
    if !metrics.is_empty() {
        found.push(Caution::OneSidedMetrics(metrics));
    }
    found
}

fn one_sided_metrics(sides: &Sides) -> Vec<String> {
    let has = |side: SideId, name: &str| sides[side].iter().any(|data| data.run.metric(name).is_some());
    let listed = gate::default_metrics(&all_runs(sides).collect::<Vec<_>>());
    let metrics =
        listed.into_iter().map(|(metric, _)| metric).filter(|metric| *metric != BAD_REPLY_RATE.metric());
    metrics.map(|metric| metric.name).filter(|name| has(Base, name) != has(Candidate, name)).collect()
}

fn unlike_circumstances(sides: &Sides) -> Vec<Caution> {
    let differ = |field: fn(&Run) -> Option<&String>| {
        let [base, candidate] =
            sides.each_ref().map(|side| BTreeSet::from_iter(side.iter().filter_map(|data| field(&data.run))));
        base != candidate && !base.is_empty() && !candidate.is_empty()
    };
    let mut found = Vec::new();
    if differ(|run| run.workload.plan_hash.as_ref()) {
        found.push(Caution::Plans);
    }
    if differ(|run| run.machine.hostname.as_ref()) {
        found.push(Caution::Machines);
    }
    if all_runs(sides).any(|run| run.workload.slos != sides[Base][0].run.workload.slos) {
        found.push(Caution::Slos);
    }
    let is_in_base = |data: &&RunData| sides[Base].iter().any(|base| base.run.id == data.run.id);
    if sides[Candidate].iter().any(is_in_base) {
        found.push(Caution::SameRun { is_all: sides[Candidate].iter().all(is_in_base) });
    }
    if all_runs(sides).all(|run| run.pair.is_some() && run.server.start_id.is_none()) {
        found.push(Caution::StartedOnce);
    }
    found
}

fn of_one_side(side: &[&RunData], name: &str) -> Vec<Caution> {
    let of = side.len();
    let mut found = Vec::new();
    if let Some(reason) = side.iter().find_map(|data| data.run.client_bottleneck()) {
        let runs = count_runs(side, |run| run.client_bottleneck().is_some());
        found.push(Caution::ClientBottleneck { side: name.into(), runs, of, reason: reason.into() });
    }
    let on_busy_host = count_runs(side, |run| run.contended_host().is_some());
    if on_busy_host > 0 {
        found.push(Caution::BusyHost { side: name.into(), runs: on_busy_host, of });
    }
    let without_success = count_runs(side, Run::all_failed);
    if without_success > 0 {
        found.push(Caution::NoSuccess { side: name.into(), runs: without_success, of });
    }
    if without_success < of
        && let Some(gap) = soundness::failed_requests(&runs_of(side))
    {
        found.push(Caution::MostlyFailed { side: name.into(), gap });
    }
    let differences = [why::mixed(side), work::uneven(side)].concat();
    if !differences.is_empty() {
        found.push(Caution::Mixed { side: name.into(), differences });
    }
    found
}

fn count_runs(side: &[&RunData], test: impl Fn(&Run) -> bool) -> usize {
    side.iter().filter(|data| test(&data.run)).count()
}

fn runs_of<'a>(side: &[&'a RunData]) -> Vec<&'a Run> {
    side.iter().map(|data| &data.run).collect()
}
