//! Two or more [`Side`]s go in, and a [`Diff`] comes out. Only `read` and `explained` do I/O.
//!
//! Runs are matched by scenario (`matching`, `pairs`), and the way they were made decides what they can
//! prove (`evidence`). Each metric is measured (`change`, `counts`), `comparability` finds what is not like
//! for like, and all get their verdicts together (`verdicts`). The [`Judge`] turns that into an exit code.
//! `docs/verdicts.md` explains the method.

mod advice;
mod agreement;
mod capacity;
mod cautions;
mod change;
mod comparability;
mod counts;
mod curves;
mod doubt;
mod error_rate;
mod evidence;
mod explained;
mod gap;
mod headline;
pub mod hunt;
mod judge;
mod load;
mod matching;
mod pairs;
mod read;
pub(crate) mod repeat;
mod sequential;
mod side;
pub(crate) mod side_by_side;
mod soundness;
mod verdicts;
mod why;
mod within_run;
mod work;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use runs::metrics::{
    self, E2EL, FAILURE_RATE, ITL, PREFIX_CACHE_HIT_RATE, REPLY_AGREEMENT, SESSION, Statistic, TTFT,
};
use runs::{Run, RunData, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use cautions::Caution;
pub(crate) use change::Change;
use change::Test;
pub(crate) use curves::Curves;
use evidence::Evidence;
pub use gap::{Gap, Rule};
pub use judge::{Decision, Exit, Judge};
pub use sequential::Schedule;
pub use side::{Side, SideId};
pub(crate) use soundness::BROKEN_REPLIES;
pub use why::Difference;

use crate::causes::Explanation;
use crate::gate::Gate;
use crate::gate::Thresholds;
pub use crate::gate::{DEFAULT_THRESHOLD, parse_gated_metric};
use crate::history::{History, Track};
use crate::profiles::ProfileDiff;
use crate::text::{distinct, in_mid_sentence};

/// A regression with a p-value up to this is near to being an alarm.
const NEAR_ALARM: f64 = 0.1;

/// How to judge.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The smallest regression that matters. With none, it is the suite's, or else [`DEFAULT_THRESHOLD`].
    pub thresholds: Thresholds,
    /// A latency that changes by less than this is no regression.
    pub min_change_ms: Option<f64>,
    /// Whether to judge sides that differ in scenario, tool or workload as if they did not.
    pub force: bool,
    /// If not empty, the only speeds to gate on. They take the place of the suite's.
    pub gate_on: Vec<String>,
    /// Whether to leave bad replies and reply agreement ungated, for a change that is meant to alter replies.
    pub no_reply_check: bool,
    /// How many other comparisons could raise the same alarm, and so share its chance of error.
    pub other_tries: usize,
    /// Earlier nights, which tell how much a scenario varies by itself.
    pub history: History,
}

impl Options {
    /// The same, with one threshold for every metric.
    pub fn with_threshold(self, percent: f64) -> Self {
        Self { thresholds: Thresholds { default: Some(percent), ..Thresholds::default() }, ..self }
    }

    /// A value that changes with anything that could change a verdict, apart from the history.
    pub fn fingerprint(&self) -> serde_json::Value {
        let Self { thresholds, min_change_ms, gate_on, force, no_reply_check, .. } = self;
        serde_json::json!([thresholds.to_string(), min_change_ms, gate_on, force, no_reply_check])
    }

    pub(crate) fn gate(&self) -> Gate<'_> {
        Gate {
            thresholds: &self.thresholds,
            min_change_ms: self.min_change_ms,
            gate_on: &self.gate_on,
            no_reply_check: self.no_reply_check,
        }
    }
}

/// What the evidence says, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A regression as large as the threshold is ruled out.
    Unchanged,
    /// Better by more than the threshold.
    Improved,
    /// The runs cannot tell.
    Inconclusive,
    /// Clearly worse, but the noise between runs is not known.
    Suspected,
    /// Worse by more than the threshold, and not by chance.
    Regression,
}

impl Verdict {
    /// Whether it is a regression, or a suspected one.
    pub fn is_alarm(self) -> bool {
        self >= Self::Suspected
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One or more candidates, each judged against one base.
#[derive(Clone, Debug)]
pub struct Diff {
    pub(crate) comparisons: Vec<Comparison>,
}

/// One candidate against the base.
#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    /// The base's name, then the candidate's.
    pub names: [String; 2],
    /// The widest of its scenarios'.
    pub threshold_percent: f64,
    /// How many comparisons share one error rate, with this one.
    tries: usize,
    pub sections: Vec<Section>,
    pub differences: Vec<Difference>,
    cautions: Vec<Caution>,
    /// The gaps that the sides and the cautions leave, the gravest first.
    gaps: Vec<Gap>,
    pub warnings: Vec<String>,
}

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
    pub simulated: bool,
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
    /// The gaps in this scenario's own evidence, apart from a large regression that is in sight.
    pub gaps: Vec<Gap>,
    /// The spec of an interleaved comparison that would measure it again.
    comparison_spec: Spec,
}

/// The base's runs of one scenario, then the candidate's. Neither is empty.
type Sides<'a> = [Vec<&'a RunData>; 2];

/// The runs of both sides.
fn all_runs<'a>(sides: &Sides<'a>) -> impl Iterator<Item = &'a Run> {
    sides.iter().flatten().map(|data| &data.run)
}

impl Diff {
    /// Compares each candidate with `base`. It fails if one of them has nothing comparable.
    pub fn of(base: &Side, candidates: &[Side], options: &Options) -> Result<Self> {
        let compare = |candidate| Comparison::of([base, candidate], options, candidates.len());
        Ok(Self { comparisons: candidates.iter().map(compare).collect::<Result<_>>()? })
    }

    /// Compares the second of `sides` with the first.
    pub fn between(sides: &[Side; 2], options: &Options) -> Result<Self> {
        Ok(Self { comparisons: vec![Comparison::of(sides.each_ref(), options, 1)?] })
    }

    /// Compares each of `sides` with the one before it.
    pub(crate) fn consecutive(sides: &[Side], options: &Options) -> Result<Self> {
        let compare = |pair: &[Side]| Comparison::of([&pair[0], &pair[1]], options, sides.len() - 1);
        Ok(Self { comparisons: sides.windows(2).map(compare).collect::<Result<_>>()? })
    }

    /// The worst verdict on any gated metric.
    pub fn verdict(&self) -> Verdict {
        self.worst().map_or(Verdict::Inconclusive, Comparison::verdict)
    }

    /// The answer in plain words, for the candidate that fared worst.
    pub fn headline(&self) -> String {
        self.worst().map(Comparison::headline).unwrap_or_default()
    }

    /// The metric that speaks for an alarm, if there is one, and by how many percent it is worse.
    pub fn loss(&self) -> Option<(String, f64)> {
        let (_, change) = self.worst()?.culprit().filter(|(_, change)| change.verdict.is_alarm())?;
        Some((change.metric.name.clone(), change.loss()))
    }

    /// The ids of both sides' runs in the scenario of that metric.
    pub fn runs_of_loss(&self) -> Vec<String> {
        self.worst().and_then(Comparison::culprit).map_or_else(Vec::new, |(section, _)| section.runs.concat())
    }

    /// The change in that metric, in percent or for a share in points, with its interval if it has one.
    pub fn size_of_loss(&self) -> Option<(f64, Option<[f64; 2]>)> {
        let (_, change) = self.worst()?.culprit()?;
        Some((change.worse_sign() * change.loss(), change.interval_percent))
    }

    /// What differs between the base and the candidate that fared worst, the most suspicious first.
    pub fn differences(&self) -> &[Difference] {
        self.worst().map_or(&[], |one| &one.differences)
    }

    /// Whether everything that was asked for could be read and compared. If not, the comparison never passes.
    pub fn is_comparable(&self) -> bool {
        self.comparisons.iter().all(Comparison::is_comparable)
    }

    /// Everything that keeps it from passing, apart from an alarm. The gravest comes first.
    pub fn gaps(&self) -> Vec<Gap> {
        distinct(self.comparisons.iter().flat_map(Comparison::all_gaps))
    }

    /// The same, without the large changes that could be noise.
    pub(crate) fn gaps_in_evidence(&self) -> Vec<Gap> {
        distinct(self.comparisons.iter().flat_map(|comparison| comparison.gaps.clone()))
    }

    fn gated(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.comparisons.iter().flat_map(Comparison::gated)
    }

    /// Whether it has a regression that more pairs could not undo.
    fn is_decisive(&self) -> bool {
        self.gated().any(|(_, change)| {
            let by_counts =
                matches!(change.test, Test::Counts(counts) if counts.alarm == Some(Verdict::Regression));
            change.verdict.is_alarm() && (by_counts || change.is_huge())
        })
    }

    /// Whether a gated metric is past the threshold, and more pairs may well show that to be real.
    fn has_open_loss(&self) -> bool {
        self.gated().any(|(_, change)| {
            change.loss() > change.threshold && change.p_value().is_some_and(|p| p <= NEAR_ALARM)
        })
    }

    /// The same comparison, judged with only the share `spent` of its error rate.
    fn at_early_look(&self, spent: f64) -> Self {
        let mut early = self.clone();
        early.comparisons.iter_mut().for_each(|one| verdicts::all(&mut one.sections, one.tries, spent));
        early
    }

    fn worst(&self) -> Option<&Comparison> {
        self.comparisons.iter().max_by_key(|comparison| (comparison.verdict(), comparison.all_gaps().len()))
    }
}

impl Comparison {
    fn of(sides: [&Side; 2], options: &Options, candidates: usize) -> Result<Self> {
        let names = sides.map(|side| side.name.clone());
        let unreadable = sides.iter().flat_map(|side| side.unreadable.iter().cloned());
        let mut cautions: Vec<_> = unreadable.map(Caution::Unreadable).collect();
        let mut matches = matching::by_scenario(sides, options.force, &mut cautions)?;
        let of_all: Vec<_> = cautions.iter().filter_map(|caution| caution.doubt(options.force)).collect();
        let mut sections = Vec::new();
        for (title, runs) in &mut matches {
            cautions.extend(pairs::keep_newest(runs));
            let (mut section, found) = Section::measure(title, runs, &names, options);
            let doubts = found.iter().filter_map(|caution| caution.doubt(options.force));
            section.evidence.limit(doubts.chain(of_all.iter().copied()));
            section.gaps = found.iter().filter_map(|caution| caution.gap(options.force)).collect();
            sections.push(section);
            cautions.extend(found);
        }
        let changes = || sections.iter().flat_map(|section| &section.changes);
        let all_failed = |change: &Change| {
            change.metric == FAILURE_RATE.metric() && change.base.min(change.candidate) == 100.0
        };
        let is_measured = |name: &String| {
            changes().any(|change| change.metric.name == *name)
                || matches.iter().any(|(_, runs)| comparability::is_measured(name, runs))
        };
        // A suite may gate on a metric that only its other scenarios have, so one of its list is enough.
        let of_suites =
            matches.iter().flat_map(|(_, runs)| options.gate().named(newest(&runs[SideId::Candidate])));
        let of_suites: Vec<_> = of_suites.collect();
        let missing = options.gate_on.iter().find(|name| !is_measured(name));
        if let Some(name) =
            missing.or(of_suites.first().copied().filter(|_| !of_suites.iter().any(|name| is_measured(name))))
        {
            bail!(
                "{name} is to be gated, but neither {} measured it; gate on other metrics",
                names.join(" nor ")
            );
        }
        ensure!(
            changes().any(|change| change.gated && !all_failed(change)),
            "{} have no metric in common to judge; check that their requests succeeded",
            names.join(" and ")
        );
        let tries = candidates + options.other_tries;
        verdicts::all(&mut sections, tries, 1.0);
        for (section, (_, runs)) in sections.iter_mut().zip(&matches) {
            section.why = why::explain(runs, &section.changes, section.threshold_percent);
        }
        let warnings = sides.iter().flat_map(|side| side.warnings.clone());
        let mut gaps: Vec<_> = sides.iter().flat_map(|side| side.gaps.clone()).collect();
        gaps.extend(cautions.iter().filter_map(|caution| caution.gap(options.force)));
        gaps.sort_by_key(|gap| gap.rule);
        Ok(Self {
            names,
            gaps,
            tries,
            threshold_percent: sections.iter().map(|section| section.threshold_percent).fold(0.0, f64::max),
            sections,
            differences: why::differences(&matches),
            warnings: distinct(warnings.chain(cautions.iter().map(ToString::to_string))),
            cautions,
        })
    }

    pub fn verdict(&self) -> Verdict {
        let worst = self.gated().map(|(_, change)| change.effect).max().unwrap_or(Verdict::Inconclusive);
        if self.gaps.is_empty() && self.large_and_unsettled().next().is_none() {
            worst
        } else {
            worst.max(Verdict::Inconclusive)
        }
    }

    pub fn is_comparable(&self) -> bool {
        self.gaps.iter().all(|gap| gap.rule == Rule::NoLargeRegression)
    }

    fn all_gaps(&self) -> Vec<Gap> {
        let mut gaps = self.gaps.clone();
        for found in self.large_and_unsettled() {
            let reason = format!("{}, which could be noise", in_mid_sentence(&self.moved(found, "looks")));
            gaps.push(Gap::new(Rule::NoLargeRegression, reason));
        }
        gaps
    }

    fn large_and_unsettled(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.gated().filter(|(_, change)| change.is_large_and_unsettled())
    }

    pub fn is_simulated(&self) -> bool {
        self.sections.iter().any(|section| section.simulated)
    }

    pub fn changes(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.sections.iter().flat_map(|section| section.changes.iter().map(move |change| (section, change)))
    }

    fn gated(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.changes().filter(|(_, change)| change.gated)
    }
}

impl Section {
    /// Its title, after its name if it has one.
    pub fn heading(&self) -> String {
        self.name.as_ref().map_or_else(|| self.title.clone(), |name| format!("{name}: {}", self.title))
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

    fn measure(title: &str, runs: &Sides, names: &[String; 2], options: &Options) -> (Self, Vec<Caution>) {
        let [base, candidate] = runs.each_ref().map(|side| newest(side));
        let track = options.history.track_of(base).or_else(|| options.history.track_of(candidate));
        let (gate, evidence) = (options.gate(), Evidence::new(runs, track.map(Arc::as_ref)));
        let (named, tolerance) = (gate.named(candidate), gate.tolerance(candidate));
        let measure = |(metric, gated)| {
            let change = Change::measure(metric, gated, runs, &evidence)?;
            Some(Change { threshold: tolerance.of(&change.metric, change.base), ..change })
        };
        let listed = gate.metrics(&all_runs(runs).collect::<Vec<_>>(), candidate);
        let mut changes: Vec<_> = listed.into_iter().filter_map(measure).collect();
        // A server that never finds a prefix in its cache would add an empty row to every table.
        changes.retain(|change| {
            change.metric != PREFIX_CACHE_HIT_RATE.metric()
                || change.gated
                || change.base + change.candidate > 0.0
        });
        let mut cautions = Vec::new();
        if named.is_empty() {
            cautions.extend(comparability::chunk_sizes(runs, tolerance.percent));
            let is_itl =
                |change: &Change| change.metric.of_latency.is_some_and(|(latency, _)| latency == ITL);
            changes.iter_mut().for_each(|change| change.gated &= cautions.is_empty() || !is_itl(change));
            let longest =
                [TTFT, ITL].into_iter().filter_map(|latency| measure((latency.metric(Statistic::MAX), true)));
            changes.extend(longest.filter(|change| change.stalled_runs() > Some(0)));
        }
        choose_deciding(&mut changes, named, candidate.scenario.streaming != Some(false));
        cautions.extend(comparability::cautions(runs, names, &changes, named));
        let section = Self {
            title: title.into(),
            name: candidate.suite.as_ref().map(|suite| suite.scenario.clone()),
            threshold_percent: tolerance.percent,
            runs: runs.each_ref().map(|side| side.iter().map(|data| data.run.id.clone()).collect()),
            simulated: all_runs(runs).any(|run| run.server.is_simulated()),
            changes,
            load: load::meaning(&base.scenario, runs),
            curves: runs.each_ref().map(|side| Curves::of(side)),
            track: track.cloned(),
            gaps: Vec::new(),
            comparison_spec: repeat::comparison([base, candidate]),
            why: Vec::new(),
            explanation: None,
            profiles: Vec::new(),
            evidence,
        };
        (section, cautions)
    }
}

fn newest<'a>(side: &[&'a RunData]) -> &'a Run {
    &side[side.len() - 1].run
}

/// The named metrics decide, or else one from each list of [`metrics::deciding`], or else all. Failures and
/// bad replies always do. Agreement does not, since more runs would tell no more about it.
fn choose_deciding(changes: &mut [Change], named: &[String], is_streamed: bool) {
    let is_gated = |name: &String| changes.iter().any(|change| change.gated && change.metric.name == *name);
    let first_gated =
        |group: Vec<metrics::Metric>| group.into_iter().map(|metric| metric.name).find(is_gated);
    let chosen: Vec<_> = if named.is_empty() {
        // At a fixed rate, throughput says nothing of how long a whole reply takes.
        let whole = (!is_streamed).then(|| vec![E2EL.median()]);
        metrics::deciding()
            .into_iter()
            .chain(whole)
            .chain([vec![SESSION.median()]])
            .filter_map(first_gated)
            .collect()
    } else {
        named.into()
    };
    // Each class must clear the same latencies. One that has no stream clears the time of its whole replies.
    let streams = |class: &str| is_gated(&TTFT.median().of_class(class).name);
    let whole_replies = changes.iter().map(|change| &change.metric).filter(|metric| {
        metric.class.as_deref().is_some_and(|class| !streams(class))
            && metric.base_name() == E2EL.median().name
    });
    let whole_replies: Vec<_> = whole_replies.cloned().collect();
    for change in changes.iter_mut().filter(|change| change.gated) {
        let by_default = if change.metric.is_counted() {
            change.metric != REPLY_AGREEMENT.metric()
        } else {
            chosen.is_empty()
        };
        let is_chosen = chosen
            .iter()
            .any(|name| [&*change.metric.name, change.metric.base_name()].contains(&name.as_str()));
        change.decides = by_default || is_chosen || whole_replies.contains(&change.metric);
    }
}
