//! Everything that runs record about their circumstances, and where it differs.

use std::collections::{BTreeMap, BTreeSet};

use runs::metrics::{INPUT_TOKENS, OUTPUT_TOKENS, Total};
use runs::sample::median;
use runs::{Run, RunData};
use serde::Serialize;

use crate::compare::{SideId, Sides};
use crate::server_config;
use crate::text::{distinct, some_of};

/// One thing that is not the same on both sides. `None` is a side that does not have it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    pub key: String,
    pub base: Option<String>,
    pub candidate: Option<String>,
}

/// The groups of facts, in the order of how likely they are to explain a change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Version,
    Settings,
    Environment,
    Metadata,
    Client,
    Requests,
}

/// The values that a side's runs have for each fact.
type Facts = BTreeMap<(Topic, String), Vec<String>>;

/// What differs between the sides, over all scenarios.
pub fn differences(matches: &[(String, Sides)]) -> Vec<Difference> {
    let [base, candidate] =
        SideId::BOTH.map(|side| facts(matches.iter().flat_map(|(_, sides)| &sides[side])));
    // A side that reports no settings at all does not differ in each of them.
    let told = |facts: &Facts, topic| topic == Topic::Metadata || facts.keys().any(|key| key.0 == topic);
    let mut keys: BTreeSet<_> = base.keys().chain(candidate.keys()).collect();
    // An imported file holds other facts than a stored run, so what only one of them has is just unknown.
    let is_imported = |side: SideId| {
        matches.iter().flat_map(|(_, sides)| &sides[side]).any(|data| data.run.imported_from.is_some())
    };
    if is_imported(SideId::Base) != is_imported(SideId::Candidate) {
        keys.retain(|key| base.contains_key(key) && candidate.contains_key(key));
    }
    let circumstances =
        keys.into_iter().filter(|key| told(&base, key.0) && told(&candidate, key.0)).map(|key| {
            let [base, candidate] =
                [&base, &candidate].map(|facts| facts.get(key).map(|values| some_of(values, 3)));
            Difference { key: key.1.clone(), base, candidate }
        });
    let totals = [INPUT_TOKENS, OUTPUT_TOKENS].map(|name| total(name, matches));
    distinct(circumstances.chain(totals).filter(|difference| difference.base != difference.candidate))
}

/// What differs among runs that should be repeats, as "key (a, b)".
pub fn mixed(side: &[&RunData]) -> Vec<String> {
    let varying = facts(side).into_iter().filter_map(|((topic, key), mut values)| {
        if topic == Topic::Metadata && side.iter().any(|data| !data.run.metadata.contains_key(&key)) {
            values.push("unset".into());
        }
        (values.len() > 1).then(|| format!("{key} ({})", some_of(&values, 2)))
    });
    varying.collect()
}

/// A typical run's figure, summed over the scenarios that have it on both sides.
fn total(name: Total, matches: &[(String, Sides)]) -> Difference {
    let typical = |side: &[&RunData]| median(side.iter().filter_map(|data| data.run.metric(name)));
    let both = matches.iter().filter_map(|(_, [base, candidate])| typical(base).zip(typical(candidate)));
    let sums = both.fold([0.0, 0.0], |sums, (base, candidate)| [sums[0] + base, sums[1] + candidate]);
    let [base, candidate] = sums.map(|sum| Some(format!("{sum:.0}")));
    Difference { key: name.metric().name, base, candidate }
}

fn facts<'a, 'b: 'a>(runs: impl IntoIterator<Item = &'a &'b RunData>) -> Facts {
    let mut facts = Facts::new();
    for (topic, key, value) in runs.into_iter().flat_map(|data| of_run(&data.run)).flat_map(unpacked) {
        let values = facts.entry((topic, key)).or_default();
        if let Err(place) = values.binary_search(&value) {
            values.insert(place, value);
        }
    }
    facts
}

fn unpacked((topic, key, value): (Topic, &str, String)) -> impl Iterator<Item = (Topic, String, String)> {
    server_config::unpack(key, value).into_iter().map(move |(key, value)| (topic, key, value))
}

fn of_run(run: &Run) -> impl Iterator<Item = (Topic, &str, String)> {
    let (server, machine, workload) = (&run.server, &run.machine, &run.workload);
    let named = [
        (Topic::Version, "server", server.name.clone()),
        (Topic::Version, "server_version", server.version.clone()),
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
    let maps = [
        (Topic::Settings, &server.settings),
        (Topic::Environment, &server.environment),
        (Topic::Metadata, &run.metadata),
    ];
    let listed = maps
        .into_iter()
        .flat_map(|(topic, map)| map.iter().map(move |(k, v)| (topic, k.as_str(), v.clone())));
    let parameters = workload.parameters.iter().map(|(k, v)| (Topic::Requests, k.as_str(), v.to_string()));
    named
        .into_iter()
        .filter_map(|(topic, key, value)| Some((topic, key, value?)))
        .chain(listed)
        .chain(parameters)
}
