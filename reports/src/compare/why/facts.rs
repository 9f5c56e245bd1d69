//! Everything that runs record about their circumstances, and where it differs.

use std::collections::{BTreeMap, BTreeSet};

use formats::pattern;
use runs::metrics::{INPUT_TOKENS, OUTPUT_TOKENS, Total};
use runs::sample::median;
use runs::{Purpose, Run, RunData, Snapshot};

use super::{Difference, numbers};
use crate::causes::{CauseKind, Suspicion, suspicion};
use crate::compare::SideId::{self, Base, Candidate};
use crate::compare::Sides;
use crate::server_config;
use crate::text::{distinct, some_of};

/// The groups of facts. Among equally suspicious ones, an earlier group comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Version,
    Flags,
    Variables,
    Settings,
    Cpus,
    Packages,
    Libraries,
    Environment,
    Log,
    Metadata,
    Client,
    Requests,
}

/// For each fact, the value that each run of a side has, if it has one.
type Facts = BTreeMap<(Topic, String), Vec<String>>;

/// What differs between the sides in any scenario, the most suspicious first.
pub fn differences(matches: &[(String, Sides)]) -> Vec<Difference> {
    let of_scenarios =
        matches.iter().flat_map(|(_, sides)| of_scenario(sides).into_iter().chain(numbers::counters(sides)));
    let totals = [INPUT_TOKENS, OUTPUT_TOKENS].map(|name| total(name, matches));
    let mut all = distinct(of_scenarios.chain(totals).filter(Difference::is_real));
    // A value that changed tells more than a setting that only one version has.
    all.sort_by_key(|found| (found.suspicion, found.base.is_none() || found.candidate.is_none()));
    all
}

fn of_scenario(sides: &Sides) -> Vec<Difference> {
    let facts = sides.each_ref().map(|side| facts(side));
    let is_imported = |side: SideId| sides[side].iter().any(|data| data.run.purpose == Purpose::Import);
    let is_half_imported = is_imported(Base) != is_imported(Candidate);
    let keys: BTreeSet<_> = facts.iter().flat_map(Facts::keys).collect();
    let mut unknown = distinct(keys.iter().map(|(topic, _)| *topic));
    unknown.retain(|&topic| is_unknown(topic, &facts));
    let knows_flags = !unknown.contains(&Topic::Flags);

    let mut differences = Vec::new();
    for key @ (topic, name) in keys {
        let values = facts.each_ref().map(|side| side.get(key));
        let is_one_sided = values.contains(&None);
        // An imported file holds other facts than a stored run, so what only one of them has is just unknown.
        if unknown.contains(topic) || (is_half_imported && is_one_sided) || is_noise(*topic, values, sides) {
            continue;
        }
        let [base, candidate] = values.map(|side| Some(some_of(&distinct(side?.iter().cloned()), 3)));
        differences.push(Difference {
            key: if *topic == Topic::Log { "log".into() } else { name.clone() },
            base,
            candidate,
            kind: topic.kind(),
            suspicion: topic.suspicion(name, is_one_sided, knows_flags),
        });
    }
    differences
}

/// A side that reports no settings at all does not differ in each of them.
fn is_unknown(topic: Topic, facts: &[Facts; 2]) -> bool {
    let a_side_lacks =
        |wanted: Topic| facts.iter().any(|side| side.keys().all(|(topic, _)| *topic != wanted));
    match topic {
        Topic::Metadata => false,
        // A process may well have no flags or variables, but it always has CPUs.
        Topic::Flags | Topic::Variables => a_side_lacks(Topic::Cpus),
        _ => a_side_lacks(topic),
    }
}

/// Whether a fact about the server changes from start to start, as a process id does.
fn is_noise(topic: Topic, values: [Option<&Vec<String>>; 2], sides: &Sides) -> bool {
    let varies = |side: SideId| {
        let Some(values) = values[side] else { return false };
        let is_in_some_logs_only = topic == Topic::Log && values.len() != sides[side].len();
        is_in_some_logs_only || distinct(values).len() > 1
    };
    if topic.kind().is_none() || !(varies(Base) || varies(Candidate)) {
        return false;
    }
    match values {
        [Some(base), Some(candidate)] => !numbers::are_sizes_apart([base, candidate]),
        _ => true,
    }
}

/// What differs among runs that should be repeats, as "key (a, b)".
pub fn mixed(side: &[&RunData]) -> Vec<String> {
    let varying = facts(side).into_iter().filter_map(|((topic, key), mut values)| {
        if topic == Topic::Metadata && values.len() < side.len() {
            values.push("unset".into());
        }
        values.sort();
        values.dedup();
        let may_vary = matches!(topic, Topic::Flags | Topic::Variables | Topic::Cpus | Topic::Log);
        (values.len() > 1 && !may_vary).then(|| format!("{key} ({})", some_of(&values, 2)))
    });
    varying.collect()
}

/// A typical run's figure, summed over the scenarios that have it on both sides.
fn total(name: Total, matches: &[(String, Sides)]) -> Difference {
    let typical = |side: &[&RunData]| median(side.iter().filter_map(|data| data.run.metric(name)));
    let mut sums = [0.0, 0.0];
    for (_, [base, candidate]) in matches {
        if let Some((base, candidate)) = typical(base).zip(typical(candidate)) {
            sums[Base] += base;
            sums[Candidate] += candidate;
        }
    }
    let [base, candidate] = sums.map(|sum| Some(format!("{sum:.0}")));
    Difference { key: name.metric().name, base, candidate, kind: None, suspicion: Suspicion::Raised }
}

fn facts(side: &[&RunData]) -> Facts {
    let mut facts = Facts::new();
    for RunData { run, .. } in side {
        let all = of_run(run).chain(run.server.snapshot.iter().flat_map(|snapshot| of_snapshot(snapshot)));
        let unpacked = all.flat_map(|(topic, key, value)| {
            server_config::unpack(&key, value).into_iter().map(move |(key, value)| ((topic, key), value))
        });
        for (key, value) in unpacked.collect::<BTreeMap<_, _>>() {
            facts.entry(key).or_default().push(value);
        }
    }
    facts
}

fn of_run(run: &Run) -> impl Iterator<Item = (Topic, String, String)> {
    let Run { server, machine, workload, .. } = run;
    let named = [
        (Topic::Version, "server", server.name.clone()),
        (Topic::Version, "server_version", server.version.clone()),
        (Topic::Version, "image", server.image.as_ref().map(|image| image.name.clone())),
        (Topic::Version, "image_digest", server.image.as_ref().map(|image| format!("{:.19}", image.digest))),
        (Topic::Client, "client", Some(run.tool.name.clone())),
        (Topic::Client, "client_version", run.tool.version.clone()),
        (Topic::Client, "client_host", machine.hostname.clone()),
        (Topic::Client, "client_cpu", machine.cpu.clone()),
        (Topic::Client, "client_cores", machine.cores.map(|cores| cores.to_string())),
        (Topic::Client, "client_os", machine.os.clone()),
        (Topic::Requests, "endpoint", workload.endpoint.clone()),
        (Topic::Requests, "num_prompts", workload.num_prompts.map(|count| count.to_string())),
        (Topic::Requests, "num_warmups", workload.num_warmups.map(|count| count.to_string())),
    ];
    let named = named.into_iter().filter_map(|(topic, key, value)| Some((topic, key.into(), value?)));
    let parameters = workload.parameters.iter().map(|(k, v)| (Topic::Requests, k.clone(), v.to_string()));
    let maps = [
        (Topic::Settings, &server.settings),
        (Topic::Environment, &server.environment),
        (Topic::Metadata, &run.metadata),
    ];
    named.chain(entries(maps)).chain(parameters)
}

fn of_snapshot(snapshot: &Snapshot) -> impl Iterator<Item = (Topic, String, String)> {
    let Snapshot { flags, variables, cpus, packages, libraries, log, .. } = snapshot;
    let maps = [
        (Topic::Flags, flags),
        (Topic::Variables, variables),
        (Topic::Packages, packages),
        (Topic::Libraries, libraries),
    ];
    // Two lines that differ only in their numbers are one fact with two values.
    let line =
        |line: &String| (Topic::Log, pattern!(r"\d[\d.,]*").replace_all(line, "0").into(), line.clone());
    let cpus = cpus.iter().map(|cpus| (Topic::Cpus, "cpus".into(), cpus.clone()));
    entries(maps).chain(cpus).chain(log.iter().map(line))
}

fn entries<const N: usize>(
    maps: [(Topic, &BTreeMap<String, String>); N],
) -> impl Iterator<Item = (Topic, String, String)> {
    maps.into_iter().flat_map(|(topic, map)| map.iter().map(move |(k, v)| (topic, k.clone(), v.clone())))
}

impl Topic {
    /// How likely a difference in the fact `name` is to change the speed.
    fn suspicion(self, name: &str, is_one_sided: bool, knows_flags: bool) -> Suspicion {
        match (self.kind(), name) {
            // Versions add and rename settings all the time.
            (Some(kind @ CauseKind::Setting), _) if is_one_sided => {
                suspicion(kind, name).max(Suspicion::Plain)
            }
            (Some(kind), _) => suspicion(kind, name),
            // The flags and variables in a command are listed one by one.
            (None, "command") if knows_flags => Suspicion::Low,
            (None, "gpu" | "cpu" | "driver" | "cuda" | "client_cpu" | "client_cores") => Suspicion::High,
            (None, _) if matches!(self, Self::Version | Self::Environment | Self::Requests) => {
                Suspicion::Raised
            }
            (None, _) => Suspicion::Plain,
        }
    }

    fn kind(self) -> Option<CauseKind> {
        match self {
            Self::Flags => Some(CauseKind::Flag),
            Self::Variables => Some(CauseKind::Variable),
            Self::Settings | Self::Cpus => Some(CauseKind::Setting),
            Self::Packages | Self::Libraries => Some(CauseKind::Package),
            Self::Log => Some(CauseKind::Log),
            _ => None,
        }
    }
}
