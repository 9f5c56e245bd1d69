//! Finds what keeps the two sides of a scenario from being like for like.

use std::collections::BTreeSet;

use runs::metrics::{COMPLETED, FAILED, INPUT_TOKENS, OUTPUT_TOKENS, Total};
use runs::sample::{Sample, median};
use runs::{Cut, Run, RunData};

use super::SideId::{self, Base, Candidate};
use super::cautions::Caution;
use super::{Sides, all_runs, repeat, why};
use crate::gate;
use crate::text::distinct;

/// Sides whose requests differ by more than this share did different work.
const SAME_WORK_WITHIN: f64 = 0.1;

type Size = fn(&Run) -> Option<f64>;

/// How much work a run was. They tell workloads apart where the scenario is not known.
const SIZES: [(&str, Size); 3] = [
    ("requests", |run| Some(run.metric(COMPLETED)? + run.metric(FAILED).unwrap_or(0.0))),
    ("input tokens a request", |run| per_request(run, INPUT_TOKENS)),
    ("output tokens a request", |run| per_request(run, OUTPUT_TOKENS)),
];

pub fn cautions(sides: &Sides, names: &[String; 2]) -> Vec<Caution> {
    let of_each = SideId::BOTH.into_iter().flat_map(|id| of_one_side(&sides[id], &names[id]));
    of_both_sides(sides, names).chain(of_each).collect()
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
    let listed = gate::default_metrics(&runs).into_iter().map(|(metric, _)| metric.name);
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
        how_many(Run::all_failed).map(|runs| Caution::NoSuccess { side: side(), runs, of }),
        (!differences.is_empty()).then(|| Caution::Mixed { side: side(), differences }),
    ];
    found.into_iter().flatten()
}

fn per_request(run: &Run, total: Total) -> Option<f64> {
    Some(run.metric(total)? / run.metric(COMPLETED).filter(|&completed| completed > 0.0)?)
}
