//! What a comparison says of fixed goals: the limits of `--require`, and the SLOs.

use runs::metrics::SLO_ATTAINMENT;
use runs::sample::median;
use runs::{RunData, Slos};
use schemars::JsonSchema;
use serde::Serialize;

use super::SideId::{Base, Candidate};
use super::gap::{Gap, Rule};
use super::{Sides, all_runs};
use crate::gate::Limit;

/// The SLOs that both sides ran with, and how well each met them.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct SloShares {
    /// The limits on each request.
    pub limits: Slos,
    /// The percentage of the base's requests that met every limit, in its median run.
    pub base_percent: f64,
    /// The same for the candidate.
    pub candidate_percent: f64,
}

impl SloShares {
    /// `None` unless all runs had the same SLOs.
    pub(super) fn of(sides: &Sides) -> Option<Self> {
        let limits = sides[Base][0].run.workload.slos?;
        if all_runs(sides).any(|run| run.workload.slos != Some(limits)) {
            return None;
        }
        let share =
            |side: &[&RunData]| median(side.iter().filter_map(|data| data.run.metric(SLO_ATTAINMENT)));
        Some(Self {
            limits,
            base_percent: share(&sides[Base])?,
            candidate_percent: share(&sides[Candidate])?,
        })
    }
}

/// Holds the candidate to each of `limits`, in each scenario that measured its metric. Returns a sentence for each miss,
/// and a gap for each limit that no scenario measured.
pub(super) fn check(limits: &[Limit], scenarios: &[(String, Sides)]) -> (Vec<String>, Vec<Gap>) {
    let mut misses = Vec::new();
    let mut gaps = Vec::new();
    for limit in limits {
        let measured_in = |side: &[&RunData]| limit.measured_in(side.iter().map(|data| &data.run));
        if scenarios.iter().all(|(_, sides)| measured_in(&sides[Candidate]).is_none()) {
            let reason = format!("the candidate has no {}, so {limit} cannot be checked", limit.metric.name);
            gaps.push(Gap::new(Rule::Coverage, reason));
        }
        for (title, sides) in scenarios {
            let miss_of = |side: &[&RunData]| limit.missed_by(measured_in(side)?);
            let Some(mut miss) = miss_of(&sides[Candidate]) else { continue };
            if scenarios.len() > 1 {
                miss += &format!(" in [{title}]");
            }
            if miss_of(&sides[Base]).is_some() {
                miss += ", as the base does";
            }
            misses.push(miss);
        }
    }
    (misses, gaps)
}
