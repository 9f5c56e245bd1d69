//! What makes a comparison less than like for like. Each finding is a warning, and some limit the verdict.

use std::collections::BTreeSet;

use runs::metrics::{COMPLETED, FAILED, INPUT_TOKENS, OUTPUT_TOKENS, Total};
use runs::sample::{Sample, median};
use runs::{Cut, Run, RunData};

use super::evidence::Trust;
use super::{Sides, all_runs, repeat, why};
use crate::gate;
use crate::text::{count, distinct, some_of};

/// Sides whose requests differ by more than this share did different work.
const SAME_WORK_WITHIN: f64 = 0.1;

type Size = fn(&Run) -> Option<f64>;

/// How much work a run was. They tell workloads apart where the scenario is not known.
const SIZES: [(&str, Size); 3] = [
    ("requests", |run| Some(run.metric(COMPLETED)? + run.metric(FAILED).unwrap_or(0.0))),
    ("input tokens a request", |run| per_request(run, INPUT_TOKENS)),
    ("output tokens a request", |run| per_request(run, OUTPUT_TOKENS)),
];

pub struct Caution {
    pub warning: String,
    /// The trust that is left, and the reason in a few words.
    pub limit: Option<(Trust, &'static str)>,
}

impl From<String> for Caution {
    fn from(warning: String) -> Self {
        Self { warning, limit: None }
    }
}

/// With `force` the warnings stay and the limits go.
pub fn about(sides: &Sides, names: &[String; 2], force: bool) -> Vec<Caution> {
    let of_one_side = sides
        .iter()
        .zip(names)
        .flat_map(|(side, name)| [bottleneck(side, name), nothing_completed(side, name), mixed(side, name)]);
    let of_both = [tools(sides), workloads(sides), one_sided(sides), crashes(sides, names)]
        .into_iter()
        .chain(remarks(sides).map(|r| r.map(Into::into)));
    let found = of_both.chain(of_one_side).flatten();
    found.map(|caution| Caution { limit: caution.limit.filter(|_| !force), ..caution }).collect()
}

fn tools(sides: &Sides) -> Option<Caution> {
    let tools = distinct(all_runs(sides).map(|run| run.tool.name.as_str()));
    (tools.len() > 1).then(|| Caution {
        warning: format!(
            "The runs were measured by different tools ({}), which sample and define metrics differently. \
             Measure the base again {}, or add --force.",
            tools.join(" and "),
            repeat::how(&sides[1][0].run)
        ),
        limit: Some((Trust::None, "the sides were measured by different tools")),
    })
}

fn per_request(run: &Run, total: Total) -> Option<f64> {
    Some(run.metric(total)? / run.metric(COMPLETED).filter(|&completed| completed > 0.0)?)
}

fn workloads(sides: &Sides) -> Option<Caution> {
    let unequal = SIZES.into_iter().filter_map(|(what, size)| {
        let [base, candidate] =
            sides.each_ref().map(|side| median(side.iter().filter_map(|data| size(&data.run))));
        let (base, candidate) = base.zip(candidate)?;
        ((candidate - base).abs() > SAME_WORK_WITHIN * base)
            .then(|| format!("{base:.0} and {candidate:.0} {what}"))
    });
    let unequal = unequal.collect::<Vec<_>>().join(", ");
    (!unequal.is_empty()).then(|| Caution {
        warning: format!(
            "The sides ran different workloads: {unequal}. Send both the same prompts with --ignore-eos, \
             or add --force."
        ),
        limit: Some((Trust::AlarmsOnly, "the sides did different amounts of work")),
    })
}

/// A candidate's crash is evidence, but a base's makes it no yardstick.
fn crashes(sides: &Sides, names: &[String; 2]) -> Option<Caution> {
    let [base, candidate] = sides
        .each_ref()
        .map(|side| side.iter().filter(|data| data.run.cut_short == Some(Cut::ServerLost)).count());
    (base + candidate > 0).then(|| Caution {
        warning: format!(
            "The server went down in {} of {} and {candidate} of {}. Those runs are stored as partial; \
             `report exclude` any for which the version is not to blame.",
            count(base, "run"),
            names[0],
            names[1]
        ),
        limit: (base > 0).then_some((Trust::AlarmsOnly, "the base's server went down")),
    })
}

/// A loss in a metric that one side lacks would go unseen.
fn one_sided(sides: &Sides) -> Option<Caution> {
    let has = |side: &Vec<&RunData>, name: &str| side.iter().any(|data| data.run.metric(name).is_some());
    let listed = gate::default_metrics(&all_runs(sides).collect::<Vec<_>>())
        .into_iter()
        .map(|(metric, _)| metric.name);
    let lacking: Vec<_> = listed.filter(|name| has(&sides[0], name) != has(&sides[1], name)).collect();
    (!lacking.is_empty())
        .then(|| format!("Not compared, since only one side has it: {}.", lacking.join(", ")).into())
}

/// What is worth knowing and limits nothing.
fn remarks(sides: &Sides) -> [Option<String>; 5] {
    let [base, candidate] = sides;
    let differ = |field: fn(&Run) -> Option<&String>| {
        let [a, b] = sides
            .each_ref()
            .map(|side| side.iter().filter_map(|data| field(&data.run)).collect::<BTreeSet<_>>());
        a != b && !a.is_empty() && !b.is_empty()
    };
    let remarks = [
        (
            differ(|run| run.workload.plan_hash.as_ref()),
            "The sides sent different prompts or arrival times; give both one --seed.",
        ),
        (differ(|run| run.machine.hostname.as_ref()), "The sides were measured from different machines."),
        (
            distinct(all_runs(sides).map(|run| run.workload.slos)).len() > 1,
            "Goodput is not compared, since the runs had different SLOs.",
        ),
        (
            base.iter().any(|a| candidate.iter().any(|b| a.run.id == b.run.id)),
            "The same run is on both sides.",
        ),
        (
            all_runs(sides).all(|run| run.pair.is_some() && run.server.start_id.is_none()),
            "Each server was started once, so the verdict is on these two processes: two starts of one \
             version can differ too. Give `loadgen ab` commands to have it start a server for each run.",
        ),
    ];
    remarks.map(|(applies, remark)| applies.then(|| remark.into()))
}

fn bottleneck(side: &[&RunData], name: &str) -> Option<Caution> {
    let reasons: Vec<_> = side.iter().filter_map(|data| data.run.client_bottleneck()).collect();
    Some(Caution {
        warning: format!(
            "The client was the bottleneck in {} of {} of {name}: {}. Give it a core of its own, or lower the load.",
            reasons.len(),
            count(side.len(), "run"),
            reasons.first()?
        ),
        // A stray run only adds noise, which the test sees. Most of a side's runs add a bias, which it cannot.
        limit: (2 * reasons.len() >= side.len())
            .then_some((Trust::AlarmsOnly, "the client was the bottleneck")),
    })
}

fn nothing_completed(side: &[&RunData], name: &str) -> Option<Caution> {
    let empty = side.iter().filter(|data| data.run.all_failed()).count();
    (empty > 0).then(|| Caution {
        warning: format!(
            "No request succeeded in {} of {name}, so it has no latencies.",
            count(empty, "run")
        ),
        limit: (empty == side.len()).then_some((Trust::AlarmsOnly, "no request succeeded on one side")),
    })
}

fn mixed(side: &[&RunData], name: &str) -> Option<Caution> {
    let uneven = SIZES.into_iter().filter_map(|(what, size)| {
        let sizes = Sample::new(side.iter().filter_map(|data| size(&data.run)))?;
        let (least, most) = (sizes.percentile(0.0), sizes.percentile(100.0));
        (most > least * (1.0 + SAME_WORK_WITHIN)).then(|| format!("{what} ({least:.0} to {most:.0})"))
    });
    let mixed: Vec<_> = why::mixed(side).into_iter().chain(uneven).collect();
    let warning = format!(
        "{name} mixes runs that differ in {}. `report relabel` and `report exclude` put a stray run right.",
        some_of(&mixed, 3)
    );
    (!mixed.is_empty()).then(|| warning.into())
}
