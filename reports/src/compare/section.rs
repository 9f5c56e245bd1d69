//! One scenario of a comparison: the change in each metric, and what its runs can prove.

use std::collections::BTreeMap;
use std::sync::Arc;

use runs::metrics::{ITL, PREFIX_CACHE_HIT_RATE, Statistic, TTFT};
use runs::{Fleet, Growth, Simulated, Spec};

use super::cautions::Caution;
use super::change::Change;
use super::curves::Curves;
use super::evidence::Evidence;
use super::limits::SloShares;
use super::options::Options;
use super::{Sides, Verdict, all_runs, capacity, comparability, deciding, duet, leaks, load, newest, repeat};
use crate::causes::Explanation;
use crate::history::Track;
use crate::profiles::ProfileDiff;

/// One scenario that both sides ran.
#[derive(Clone, Debug)]
pub(crate) struct Section {
    /// The scenario in words, with its server if the sides have several.
    pub title: String,
    /// The name that a suite gave it.
    pub name: Option<String>,
    /// The threshold of the metrics that have none of their own.
    pub threshold_percent: f64,
    /// The ids of the base's runs, then of the candidate's.
    pub runs: [Vec<String>; 2],
    pub simulated: Simulated,
    pub evidence: Evidence,
    pub changes: Vec<Change>,
    /// What the offered load lets the figures mean.
    pub load: Option<String>,
    /// The shape of the regression, and what the server's own metrics add.
    pub why: Vec<String>,
    /// What `loadgen explain` found, if it has explained these runs.
    pub explanation: Option<Explanation>,
    /// How the profiles of these runs differ.
    pub profiles: Vec<ProfileDiff>,
    /// What charts show of the base, then of the candidate.
    pub curves: [Curves; 2],
    /// The scenario's history, if it has one.
    pub track: Option<Arc<Track>>,
    pub slos: Option<SloShares>,
    /// The replicas that each side needs for one target rate, if the scenario is a capacity.
    pub fleets: Option<[Fleet; 2]>,
    /// Whether a command line can start both servers again.
    pub(super) can_be_repeated: bool,
    /// What became of the base's memory, and of the candidate's.
    pub growth: [Option<Growth>; 2],
    /// Whether a duet would decide with less noise than these runs have.
    pub(super) duet_would_help: bool,
    /// The spec of an interleaved comparison that would measure it again.
    pub(super) comparison_spec: Spec,
}

impl Section {
    /// Its title, after its name if it has one.
    pub fn heading(&self) -> String {
        self.name.as_ref().map_or_else(|| self.title.clone(), |name| format!("{name}: {}", self.title))
    }

    pub(super) fn with_each_change(&self) -> impl Iterator<Item = (&Self, &Change)> {
        self.changes.iter().map(move |change| (self, change))
    }

    /// The verdict on each class of traffic, which is the worst on any of its gated metrics.
    pub fn class_verdicts(&self) -> BTreeMap<&str, Verdict> {
        let mut verdicts = BTreeMap::new();
        for change in self.changes.iter().filter(|change| change.gated) {
            if let Some(class) = change.metric.class.as_deref() {
                let worst = verdicts.entry(class).or_insert(change.effect);
                *worst = change.effect.max(*worst);
            }
        }
        verdicts
    }

    /// Measures each metric, and finds what is not like for like. The verdicts come later, for all scenarios at once.
    pub(super) fn measure(
        title: &str,
        runs: &Sides,
        names: &[String; 2],
        options: &Options,
    ) -> (Self, Vec<Caution>) {
        let [base, candidate] = runs.each_ref().map(|side| newest(side));
        let track = options.history.track_of(base).or_else(|| options.history.track_of(candidate));
        let mut evidence = Evidence::new(runs, track.map(Arc::as_ref));
        let gate = options.gate();
        let named = gate.named(candidate);
        let tolerance = gate.tolerance(candidate);
        let measure = |metric, gated| {
            let change = Change::measure(metric, gated, runs, &evidence)?;
            Some(Change { threshold: tolerance.percent_for(&change.metric, change.base), ..change })
        };

        let mut changes = Vec::new();
        for (metric, gated) in gate.metrics(&all_runs(runs).collect::<Vec<_>>(), candidate) {
            changes.extend(measure(metric, gated).filter(|change| !is_unused_cache(change)));
        }
        let mut cautions = Vec::new();
        if named.is_empty() {
            if let Some(caution) = comparability::chunk_sizes(runs, tolerance.percent) {
                cautions.push(caution);
                ungate_itl(&mut changes);
            }
            for latency in [TTFT, ITL] {
                let longest_wait = measure(latency.metric(Statistic::MAX), true);
                changes.extend(longest_wait.filter(|change| change.stalled_runs() > Some(0)));
            }
        }
        deciding::choose(&mut changes, named, candidate.scenario.streaming != Some(false));
        if evidence.duet_cores.is_some() {
            duet::choose_deciding(&mut changes, runs, named);
            cautions.extend(duet::cautions(runs, names));
        }
        if named.is_empty() && leaks::has_no_base(runs) {
            cautions.push(Caution::LeakWithoutBase);
        }
        cautions.extend(comparability::cautions(runs, names, &changes, named));
        evidence.limit(cautions.iter().filter_map(|caution| caution.doubt(options.force)));

        let section = Self {
            title: title.into(),
            name: candidate.suite.as_ref().map(|suite| suite.scenario.clone()),
            threshold_percent: tolerance.percent,
            runs: runs.each_ref().map(|side| side.iter().map(|data| data.run.id.clone()).collect()),
            simulated: Simulated::of(all_runs(runs)),
            changes,
            load: load::meaning(&base.scenario, runs),
            curves: runs.each_ref().map(|side| Curves::of(side)),
            track: track.cloned(),
            slos: SloShares::of(runs),
            fleets: capacity::fleets(runs),
            can_be_repeated: repeat::has_commands([base, candidate]),
            growth: runs.each_ref().map(|side| leaks::growth_of(side)),
            duet_would_help: duet::would_help(runs),
            comparison_spec: repeat::comparison([base, candidate]),
            why: Vec::new(),
            explanation: None,
            profiles: Vec::new(),
            evidence,
        };
        (section, cautions)
    }
}

/// A server that never finds a prefix in its cache would add an empty row to every table.
fn is_unused_cache(change: &Change) -> bool {
    change.metric == PREFIX_CACHE_HIT_RATE.metric() && !change.gated && change.base + change.candidate == 0.0
}

fn ungate_itl(changes: &mut [Change]) {
    for change in changes {
        if change.metric.of_latency.is_some_and(|(latency, _)| latency == ITL) {
            change.gated = false;
        }
    }
}
