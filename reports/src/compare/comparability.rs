//! Finds what keeps the two sides of a scenario from being like for like. [`Caution::doubt`] says what
//! each finding does to the verdict.

use std::collections::BTreeSet;

use runs::metrics::{
    self, BAD_REPLY_RATE, COMPLETED, FAILED, INPUT_TOKENS, ITL, LOOPING_REPLIES, Metric, OUTPUT_TOKENS,
    Statistic, TPOT, Total,
};
use runs::sample::{Sample, median};
use runs::{Cut, Kind, Run, RunData};

use super::SideId::{self, Base, Candidate};
use super::cautions::Caution;
use super::{Change, Sides, all_runs, counts, pairs, repeat, why};
use crate::gate;
use crate::stats::Share;
use crate::text::distinct;

/// Sides whose requests differ by more than this share did different work.
const SAME_WORK_WITHIN: f64 = 0.1;

/// Sides whose chunks differ in size by more than this factor stream differently.
const SAME_CHUNKS_WITHIN: f64 = 1.25;

type Size = fn(&Run) -> Option<f64>;

/// How much work a run was. They tell workloads apart where the scenario is not known.
const SIZES: [(&str, Size); 3] = [
    // Until a deadline, a faster server takes more requests.
    ("requests", |run| {
        Some(
            run.metric(COMPLETED).filter(|_| run.workload.deadline_s.is_none())?
                + run.metric(FAILED).unwrap_or(0.0),
        )
    }),
    ("input tokens a request", |run| per_request(run, INPUT_TOKENS)),
    ("output tokens a request", |run| per_request(run, OUTPUT_TOKENS)),
];

/// `changes` are what could be measured, and `named` the metrics of `--gate-on`.
pub fn cautions(sides: &Sides, names: &[String; 2], changes: &[Change], named: &[String]) -> Vec<Caution> {
    let of_each = SideId::BOTH.into_iter().flat_map(|id| of_one_side(&sides[id], &names[id]));
    let found = of_both_sides(sides, names).chain(of_each).chain(missing_metrics(sides, changes, named));
    let checks_replies =
        changes.iter().any(|change| change.gated && change.metric == BAD_REPLY_RATE.metric());
    found.chain(same_server(sides)).chain(bad_on_both_sides(sides).filter(|_| checks_replies)).collect()
}

/// A caution if one side packs more tokens into a chunk and is the quicker for it. Its ITL is then no loss.
pub fn chunk_sizes(sides: &Sides, threshold_percent: f64) -> Option<Caution> {
    let of_sides = |metric: Metric| {
        let [base, candidate] =
            sides.each_ref().map(|side| median(side.iter().filter_map(|data| data.run.metric(&metric))));
        base.zip(candidate).map(<[f64; 2]>::from)
    };
    let (itl, tpot) = [Statistic::Mean, Statistic::Median]
        .into_iter()
        .find_map(|average| of_sides(ITL.metric(average)).zip(of_sides(TPOT.metric(average))))?;
    let tokens = SideId::BOTH.map(|side| itl[side] / tpot[side]);
    let gains = |(larger, other): (SideId, SideId)| {
        tokens[larger] > SAME_CHUNKS_WITHIN * tokens[other]
            && tpot[larger] * (1.0 + threshold_percent / 100.0) < tpot[other]
    };
    (gains((Base, Candidate)) || gains((Candidate, Base))).then_some(Caution::ChunkSizes { tokens })
}

/// Whether any run of either side has the metric.
pub fn is_measured(name: &str, sides: &Sides) -> bool {
    all_runs(sides).any(|run| run.metric(name).is_some())
}

/// A loss in what only one side measured would go unseen.
fn missing_metrics(sides: &Sides, changes: &[Change], named: &[String]) -> Vec<Caution> {
    let is_gated = |name: &str| changes.iter().any(|change| change.gated && change.metric.name == name);
    let unmeasured = |name: &String| Caution::Unmeasured { metric: name.clone() };
    if !named.is_empty() || sides[Base][0].run.scenario.kind != Kind::Serving {
        return named
            .iter()
            .filter(|name| !is_gated(name) && is_measured(name, sides))
            .map(unmeasured)
            .collect();
    }
    let groups = metrics::deciding();
    let has_ttft = groups[0].iter().any(|metric| is_measured(&metric.name, sides));
    let is_streamed = sides[Base][0].run.scenario.streaming != Some(false);
    let lacking = groups.iter().filter(|group| !group.iter().any(|metric| is_gated(&metric.name)));
    let one_sided = lacking.filter_map(|group| group.iter().find(|metric| is_measured(&metric.name, sides)));
    one_sided
        .map(|metric| unmeasured(&metric.name))
        .chain((is_streamed && !has_ttft).then_some(Caution::NoTtft))
        .collect()
}

fn same_server(sides: &Sides) -> Option<Caution> {
    let address = |run: &Run| {
        let url = run.server.url.as_ref().filter(|_| run.server.start_id.is_none())?;
        Some(url.trim_end_matches('/').replace("//localhost", "//127.0.0.1"))
    };
    match &distinct(all_runs(sides).map(address))[..] {
        [Some(url)] if pairs::are_paired(sides) => Some(Caution::SameServer { url: url.clone() }),
        _ => None,
    }
}

fn bad_on_both_sides(sides: &Sides) -> Option<Caution> {
    let mostly = |runs: Option<[Vec<Share>; 2]>| {
        runs.is_some_and(|both| both.iter().all(|side| Share::pooled(side).percent() > 50.0))
    };
    // The reply check has real text, so it shows replies to be sound even where those of the load loop.
    let was_checked = sides[Candidate].iter().any(|data| data.run.reply_check.is_some());
    let looping = !was_checked && mostly(counts::shares(sides, &[LOOPING_REPLIES], &[COMPLETED]));
    mostly(counts::broken_replies(sides))
        .then_some(Caution::MostlyBroken)
        .or(looping.then_some(Caution::MostlyLooping))
}

fn of_both_sides(sides: &Sides, names: &[String; 2]) -> impl Iterator<Item = Caution> {
    let (base, candidate) = (&sides[Base], &sides[Candidate]);
    let runs: Vec<_> = all_runs(sides).collect();
    let tools = distinct(runs.iter().map(|run| run.tool.name.clone()));
    let unequal = SIZES.into_iter().filter_map(|(what, size)| {
        let typical = |side: &[&RunData]| median(side.iter().filter_map(|data| size(&data.run)));
        let (base, candidate) = typical(base).zip(typical(candidate))?;
        ((candidate - base).abs() > SAME_WORK_WITHIN * base).then_some((what, [base, candidate]))
    });
    let unequal: Vec<_> = unequal.collect();
    let has = |side: &[&RunData], name: &str| side.iter().any(|data| data.run.metric(name).is_some());
    let listed =
        gate::default_metrics(&runs).into_iter().filter(|(metric, _)| *metric != BAD_REPLY_RATE.metric());
    let listed = listed.map(|(metric, _)| metric.name);
    let one_sided: Vec<_> = listed.filter(|name| has(base, name) != has(candidate, name)).collect();
    let differ = |field: fn(&Run) -> Option<&String>| {
        let [a, b] = [base, candidate]
            .map(|side| BTreeSet::from_iter(side.iter().filter_map(|data| field(&data.run))));
        a != b && !a.is_empty() && !b.is_empty()
    };
    let crashes = [base, candidate]
        .map(|side| side.iter().filter(|data| data.run.cut_short == Some(Cut::ServerLost)).count());
    let found = [
        (tools.len() > 1, Caution::Tools { names: tools, how_to_repeat: repeat::how(&candidate[0].run) }),
        (!unequal.is_empty(), Caution::Workloads(unequal)),
        (crashes != [0, 0], Caution::Crashes { sides: names.clone(), runs: crashes }),
        (!one_sided.is_empty(), Caution::OneSidedMetrics(one_sided)),
        (differ(|run| run.workload.plan_hash.as_ref()), Caution::Plans),
        (differ(|run| run.machine.hostname.as_ref()), Caution::Machines),
        (runs.iter().any(|run| run.workload.slos != runs[0].workload.slos), Caution::Slos),
        (base.iter().any(|a| candidate.iter().any(|b| a.run.id == b.run.id)), Caution::SameRun),
        (runs.iter().all(|run| run.pair.is_some() && run.server.start_id.is_none()), Caution::StartedOnce),
    ];
    found.into_iter().filter_map(|(applies, caution)| applies.then_some(caution))
}

fn of_one_side(runs: &[&RunData], name: &str) -> impl Iterator<Item = Caution> {
    let (side, of) = (|| name.to_owned(), runs.len());
    let how_many =
        |test: fn(&Run) -> bool| Some(runs.iter().filter(|data| test(&data.run)).count()).filter(|&n| n > 0);
    let reason = runs.iter().find_map(|data| data.run.client_bottleneck()).unwrap_or_default().into();
    let uneven = SIZES.into_iter().filter_map(|(what, size)| {
        let sizes = Sample::new(runs.iter().filter_map(|data| size(&data.run)))?;
        let (least, most) = (sizes.percentile(0.0), sizes.percentile(100.0));
        (most > least * (1.0 + SAME_WORK_WITHIN)).then(|| format!("{what} ({least:.0} to {most:.0})"))
    });
    let differences: Vec<_> = why::mixed(runs).into_iter().chain(uneven).collect();
    let found = [
        how_many(|run| run.client_bottleneck().is_some()).map(|runs| Caution::ClientBottleneck {
            side: side(),
            runs,
            of,
            reason,
        }),
        how_many(|run| run.contended_host().is_some()).map(|runs| Caution::BusyHost {
            side: side(),
            runs,
            of,
        }),
        how_many(Run::all_failed).map(|runs| Caution::NoSuccess { side: side(), runs, of }),
        (!differences.is_empty()).then(|| Caution::Mixed { side: side(), differences }),
    ];
    found.into_iter().flatten()
}

fn per_request(run: &Run, total: Total) -> Option<f64> {
    Some(run.metric(total)? / run.metric(COMPLETED).filter(|&completed| completed > 0.0)?)
}
