//! What makes a comparison less than like for like. Each finding is a warning, and some limit the verdict.

use runs::analysis::Load;
use runs::sample::median;
use runs::{Amount, Kind, Length, Run, Scenario};

use super::evidence::Trust;
use super::{Observation, Sides, all_runs, why};
use crate::text::{count, distinct, some_of};

/// Sides whose requests differ by more than this share did different work.
const SAME_WORK_WITHIN: f64 = 0.1;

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
    let of_both =
        [tools(sides), workloads(sides)].into_iter().chain(remarks(sides).map(|r| r.map(Into::into)));
    let found = of_both.chain(of_one_side).flatten();
    found.map(|caution| Caution { limit: caution.limit.filter(|_| !force), ..caution }).collect()
}

/// Whether the server kept up, which decides what throughput and TTFT mean.
pub fn load(scenario: &Scenario, sides: &Sides) -> Option<String> {
    if scenario.kind == Kind::Latency {
        return None;
    }
    let mostly = |side: &Vec<&Observation>, state| {
        2 * side.iter().filter(|seen| overloaded(&seen.run) == Some(state)).count() > side.len()
    };
    let [above, below] = [true, false].map(|state| sides.each_ref().map(|side| mostly(side, state)));
    let capped = scenario.max_concurrency.and_then(Amount::finite).is_some();
    let all_at_once = scenario.kind == Kind::Throughput || scenario.request_rate == Some(Amount::INFINITE);
    let sentence = match (above, below) {
        _ if all_at_once && capped => {
            "At a fixed concurrency, throughput and latency are two views of one speed."
        }
        _ if all_at_once => {
            "All requests were sent at once: throughput is capacity, and TTFT mostly the backlog."
        }
        ([true, true], _) => {
            "Both sides were above capacity: throughput is capacity, and TTFT mostly the backlog."
        }
        ([true, _], _) => "The base was above capacity, so its TTFT mostly measures the backlog.",
        ([_, true], _) => "The candidate was above capacity, so its TTFT mostly measures the backlog.",
        (_, [true, true]) => "Both sides were below capacity, so throughput only echoes the offered rate.",
        _ => {
            "It is not known whether the server kept up. If it did, throughput only echoes the offered rate; \
              if not, TTFT mostly measures the backlog."
        }
    };
    Some(sentence.into())
}

fn overloaded(run: &Run) -> Option<bool> {
    match run.analysis.as_ref().map(|analysis| &analysis.load) {
        Some(Load::Overloaded { .. }) => Some(true),
        Some(Load::Sustained) => Some(false),
        // The drain lowers even a healthy run's rate, so a summary can only show that it kept up.
        _ => (run.metric("request_throughput")? >= 0.9 * run.scenario.request_rate?.0).then_some(false),
    }
}

fn tools(sides: &Sides) -> Option<Caution> {
    let tools = distinct(all_runs(sides).map(|run| run.tool.name.as_str()));
    (tools.len() > 1).then(|| Caution {
        warning: format!(
            "The runs were measured by different tools ({}), which sample and define metrics differently. \
             Measure the base again {}, or add --force.",
            tools.join(" and "),
            how_to_repeat(&sides[1][0].run)
        ),
        limit: Some((Trust::None, "the sides were measured by different tools")),
    })
}

/// The command that asks another server what `run` asked.
fn how_to_repeat(run: &Run) -> String {
    let scenario = &run.scenario;
    let flag = |name: &str, value: Option<String>| value.map(|value| format!(" --{name} {value}"));
    let fixed = |length: &Option<Length>| {
        length.as_ref().filter(|l| matches!(l, Length::Fixed(_))).map(Length::to_string)
    };
    let finite = |amount: Option<Amount>| amount.and_then(Amount::finite).map(|amount| amount.to_string());
    let dataset = scenario.dataset.as_deref().map(|dataset| dataset.split_once(':').unwrap_or((dataset, "")));
    let (command, lengths, cap) = match scenario.kind {
        Kind::Serving => ("serve-bench", "random-", "max-concurrency"),
        Kind::Latency => ("latency", "", "batch-size"),
        Kind::Throughput => ("throughput", "", "max-concurrency"),
    };
    let serving = |flag: Option<String>| flag.filter(|_| scenario.kind == Kind::Serving);
    let is_sharegpt = dataset.is_some_and(|(name, _)| name.starts_with("sharegpt"));
    let output_len = if is_sharegpt { "sharegpt-output-len".into() } else { format!("{lengths}output-len") };
    let flags = [
        flag("model", scenario.model.clone()),
        serving(flag("dataset-name", dataset.map(|(name, _)| name.trim_end_matches("-lengths").into()))),
        flag("dataset-path", dataset.map(|(_, file)| file.to_owned()).filter(|file| !file.is_empty())),
        flag(&format!("{lengths}input-len"), fixed(&scenario.input_len)),
        flag(&output_len, fixed(&scenario.output_len)),
        serving(flag("request-rate", finite(scenario.request_rate))),
        serving(flag("burstiness", finite(scenario.burstiness).filter(|shape| shape != "1"))),
        flag(cap, finite(scenario.max_concurrency)),
        flag("num-prompts", run.workload.num_prompts.filter(|_| command != "latency").map(|n| n.to_string())),
        flag("seed", run.workload.seed.map(|seed| seed.to_string())),
    ];
    let line =
        format!("`loadgen {command} --base-url URL{}`", flags.into_iter().flatten().collect::<String>());
    match run.tool.name.as_str() {
        "servemark" => format!("with {line}"),
        tool => format!("with {tool}, or both sides with {line}"),
    }
}

fn workloads(sides: &Sides) -> Option<Caution> {
    type Size = fn(&Run) -> Option<f64>;
    let sizes: [(&str, Size); 3] = [
        ("requests", |run| Some(run.metric("completed")? + run.metric("failed").unwrap_or(0.0))),
        ("input tokens a request", |run| Some(run.metric("total_input_tokens")? / run.metric("completed")?)),
        ("output tokens a request", |run| {
            Some(run.metric("total_output_tokens")? / run.metric("completed")?)
        }),
    ];
    let unequal = sizes.into_iter().filter_map(|(what, size)| {
        let [base, candidate] = sides.each_ref().map(|side| {
            median(side.iter().filter_map(|seen| size(&seen.run)).filter(|size| size.is_finite()))
        });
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

/// What is worth knowing and limits nothing.
fn remarks(sides: &Sides) -> [Option<String>; 5] {
    fn of<'a, T: Ord>(
        side: &[&'a Observation],
        field: fn(&'a Run) -> Option<T>,
    ) -> std::collections::BTreeSet<T> {
        side.iter().filter_map(|seen| field(&seen.run)).collect()
    }
    let [base, candidate] = sides;
    let plans = [base, candidate].map(|side| of(side, |run| run.workload.plan_hash.as_ref()));
    let machines = [base, candidate].map(|side| of(side, |run| run.machine.hostname.as_ref()));
    let differ = |[a, b]: &[std::collections::BTreeSet<&String>; 2]| a != b && !a.is_empty() && !b.is_empty();
    let remarks = [
        (differ(&plans), "The sides sent different prompts or arrival times; give both one --seed."),
        (differ(&machines), "The sides were measured from different machines."),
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

fn bottleneck(side: &[&Observation], name: &str) -> Option<Caution> {
    let reasons: Vec<_> = side.iter().filter_map(|seen| seen.run.client_bottleneck()).collect();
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

fn nothing_completed(side: &[&Observation], name: &str) -> Option<Caution> {
    let empty = side.iter().filter(|seen| seen.run.metric("completed") == Some(0.0)).count();
    (empty > 0).then(|| Caution {
        warning: format!(
            "No request succeeded in {} of {name}, so it has no latencies.",
            count(empty, "run")
        ),
        limit: (empty == side.len()).then_some((Trust::AlarmsOnly, "no request succeeded on one side")),
    })
}

fn mixed(side: &[&Observation], name: &str) -> Option<Caution> {
    let mixed = why::mixed(side);
    let warning = format!(
        "{name} mixes runs that differ in {}. `report relabel` and `report exclude` put a stray run right.",
        some_of(&mixed, 3)
    );
    (!mixed.is_empty()).then(|| warning.into())
}
