//! The id, the title and the short name of each track.

use std::collections::BTreeMap;

use runs::{Amount, Run, Scenario, legacy, with_testbed};

use super::table::RunTable;
use super::track::TrackKey;

/// The three names of a track, as its fields of the same names describe them.
pub struct TrackNames {
    pub id: String,
    pub title: String,
    pub name: String,
}

/// Returns the names of the table's tracks, in their order.
pub fn of_tracks(table: &RunTable) -> Vec<TrackNames> {
    let runs_by_track = table.runs_by_track();
    let oldest: Vec<_> = runs_by_track.iter().map(|runs| runs[0]).collect();
    let newest: Vec<_> = runs_by_track.iter().map(|runs| runs[runs.len() - 1]).collect();
    let suite_names: Vec<_> = newest.iter().map(|run| name_in_suite(run, &newest)).collect();

    let mut uses_of_id = BTreeMap::new();
    let mut names = Vec::new();
    for (index, title) in titles(table, &oldest).into_iter().enumerate() {
        // Published pages are named by the id, so a later track that shares it gets a number.
        let mut id = legacy::track_id(oldest[index]);
        let uses = uses_of_id.entry(id.clone()).or_insert(0);
        *uses += 1;
        if *uses > 1 {
            id = format!("{id}-{uses}");
        }
        // A scenario that was edited keeps its name, and the history from before the edit gives it up.
        let was_edited = (0..newest.len()).any(|other| {
            suite_names[other] == suite_names[index] && newest[other].started_at > newest[index].started_at
        });
        let name = match &suite_names[index] {
            Some(name) if !was_edited => name.clone(),
            _ => title.clone(),
        };
        names.push(TrackNames { id, title, name });
    }
    names
}

/// Each track's title, which names the tool only where two titles would otherwise be equal.
fn titles(table: &RunTable, oldest: &[&Run]) -> Vec<String> {
    let mut keyed = Vec::new();
    for (group, run) in table.tracks.iter().zip(oldest) {
        keyed.push((group.scenario, TrackKey::new(run)));
    }
    let mut plain = Vec::new();
    for (title, run) in Scenario::titles(&keyed).iter().zip(oldest) {
        plain.push(with_testbed(title, run.server.testbed.as_deref()));
    }
    let mut titles = Vec::new();
    for (title, run) in plain.iter().zip(oldest) {
        let is_shared = plain.iter().filter(|&other| other == title).count() > 1;
        titles.push(if is_shared { format!("{title}, by {}", run.tool.name) } else { title.clone() });
    }
    titles
}

/// The run's scenario name, with its server and its load where other tracks share the name.
fn name_in_suite(run: &Run, newest_of_all_tracks: &[&Run]) -> Option<String> {
    let mut name = scenario_name(run)?.to_owned();
    let namesakes: Vec<_> =
        newest_of_all_tracks.iter().filter(|other| scenario_name(other) == scenario_name(run)).collect();
    if namesakes.iter().any(|other| other.server.testbed != run.server.testbed) {
        name += &format!(" on {}", run.server.testbed.as_deref()?);
    }
    if namesakes.iter().any(|other| load(other) != load(run))
        && let Some(load) = load(run)
    {
        name += &format!(" at {load}");
    }
    Some(name)
}

fn scenario_name(run: &Run) -> Option<&str> {
    let name = run.suite.as_ref()?.scenario.as_str();
    if name.is_empty() { None } else { Some(name) }
}

fn load(run: &Run) -> Option<String> {
    if let Some(rate) = run.scenario.request_rate.and_then(Amount::finite) {
        return Some(format!("{rate} req/s"));
    }
    let cap = run.scenario.max_concurrency.and_then(Amount::finite)?;
    Some(format!("concurrency {cap}"))
}
