//! The JSON of a comparison.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::causes::{Cause, Explanation};
use crate::compare::SideId::{Base, Candidate};
use crate::compare::{Change, Comparison, Diff, Difference, Gap, Section, SloShares, Verdict};
use crate::text::distinct;

/// One or more candidates, each judged against one base.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Diff")]
pub struct DiffJson<'a> {
    /// The worst verdict on any gated metric of any candidate.
    verdict: Verdict,
    /// The answer in a sentence.
    headline: String,
    /// Whether everything that was asked for could be read and compared.
    comparable: bool,
    /// What keeps the comparison from passing, apart from an alarm.
    gaps: Vec<Gap>,
    /// A sentence for each limit of `--require` that a candidate misses.
    missed_limits: Vec<&'a str>,
    /// Whether any server was our simulated engine.
    simulated: bool,
    /// Each metric of each scenario.
    metrics: Vec<MetricJson<'a>>,
    /// What `loadgen explain` found, the likeliest first.
    causes: Vec<CauseJson<'a>>,
    /// What else differs between the sides, the most suspicious first.
    differences: Vec<DifferenceJson<'a>>,
    /// What makes the comparison less than like for like.
    warnings: Vec<&'a str>,
    /// Each scenario that both sides ran.
    scenarios: Vec<ScenarioJson<'a>>,
    /// One entry for each candidate.
    comparisons: Vec<ComparisonJson<'a>>,
}

/// Which scenario and candidate an entry is about, where there is more than one.
#[derive(Clone, Copy, Serialize, JsonSchema)]
struct Place<'a> {
    /// The title of its scenario, if the comparison has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    scenario: Option<&'a str>,
    /// The name of its candidate, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
}

/// One metric of one scenario on both sides.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Metric")]
struct MetricJson<'a> {
    /// The metric's name.
    name: &'a str,
    /// Its value in the base.
    base: f64,
    /// Its value in the candidate.
    candidate: f64,
    /// The signed change, which a base of zero does not have.
    change_percent: Option<f64>,
    /// The interval of that change, if the runs give one.
    interval_percent: Option<[f64; 2]>,
    /// The one-sided p-value for "it got worse", before any correction.
    p_value: Option<f64>,
    /// Whether it can raise an alarm.
    gated: bool,
    /// The smallest regression that matters. Failures and bad replies have none.
    threshold_percent: Option<f64>,
    /// The verdict on this metric.
    verdict: Verdict,
    #[serde(flatten)]
    place: Place<'a>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PlacedCause")]
struct CauseJson<'a> {
    #[serde(flatten)]
    cause: &'a Cause,
    #[serde(flatten)]
    place: Place<'a>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Difference")]
struct DifferenceJson<'a> {
    /// Its name, which is `log` for a line of the log.
    key: &'a str,
    /// Its value in the base, if the base has it.
    base: Option<&'a str>,
    /// Its value in the candidate, if the candidate has it.
    candidate: Option<&'a str>,
    /// The name of its candidate, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
}

/// One scenario that both sides ran.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Scenario")]
struct ScenarioJson<'a> {
    /// The scenario in words.
    scenario: &'a str,
    /// The name that a suite gave it.
    name: Option<&'a str>,
    /// The threshold of the metrics that have none of their own.
    threshold_percent: f64,
    /// Where the measure of noise comes from: `paired`, `history`, `welch`, `bootstrap` or `none`.
    method: &'static str,
    /// Its SLOs, and the share of each side's requests that met them.
    slos: Option<SloShares>,
    /// Whether its CPU times come from duets.
    duet: bool,
    /// The confidence of its intervals.
    confidence_percent: f64,
    /// What the runs can prove, in words.
    evidence: String,
    /// What the offered load lets the figures mean.
    load: Option<&'a str>,
    /// The shape of a regression, and what the server's own metrics add.
    why: &'a [String],
    /// How `loadgen explain` sought the causes, if it did.
    explanation: Option<ExplanationJson<'a>>,
    /// The metrics in which a regression must be ruled out for the verdict `unchanged`.
    deciding: Vec<&'a str>,
    /// The verdict on each class of traffic.
    classes: BTreeMap<&'a str, Verdict>,
    /// The regressions that the runs leave possible.
    not_ruled_out: Vec<String>,
    /// The ids of the base's runs.
    base_runs: &'a [String],
    /// The ids of the candidate's runs.
    candidate_runs: &'a [String],
    /// The name of its candidate, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Explanation")]
struct ExplanationJson<'a> {
    /// The metric whose regression is explained.
    metric: &'a str,
    /// Whether the search ended within its budget.
    finished: bool,
    /// What was ruled out, and what could not be tried.
    notes: &'a [String],
}

/// One candidate against the base.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Comparison")]
struct ComparisonJson<'a> {
    /// The base's name.
    base: &'a str,
    /// The candidate's name.
    candidate: &'a str,
    /// The widest threshold of its scenarios.
    threshold_percent: f64,
    /// The worst verdict on any of its gated metrics.
    verdict: Verdict,
    /// The answer in a sentence.
    headline: String,
    /// What would settle or confirm the verdict.
    advice: Option<String>,
    /// How many more runs a side should settle it.
    more_runs: Option<usize>,
}

impl<'a> DiffJson<'a> {
    pub fn new(diff: &'a Diff) -> Self {
        let all = &diff.comparisons;
        let mut json = Self {
            verdict: diff.verdict(),
            headline: diff.headline(),
            missed_limits: diff
                .comparisons
                .iter()
                .flat_map(|one| &one.missed_limits)
                .map(String::as_str)
                .collect(),
            comparable: diff.is_comparable(),
            gaps: diff.gaps(),
            simulated: all.iter().any(Comparison::is_simulated),
            metrics: Vec::new(),
            causes: Vec::new(),
            differences: Vec::new(),
            warnings: distinct(all.iter().flat_map(|comparison| &comparison.warnings).map(String::as_str)),
            scenarios: Vec::new(),
            comparisons: all.iter().map(ComparisonJson::new).collect(),
        };
        for comparison in all {
            let version = if all.len() > 1 { Some(comparison.names[Candidate].as_str()) } else { None };
            json.add_entries(comparison, version);
        }
        json
    }

    fn add_entries(&mut self, comparison: &'a Comparison, version: Option<&'a str>) {
        for section in &comparison.sections {
            let scenario = if comparison.sections.len() > 1 { Some(section.title.as_str()) } else { None };
            let place = Place { scenario, version };
            self.metrics.extend(section.changes.iter().map(|change| MetricJson::new(change, place)));
            if let Some(explanation) = &section.explanation {
                self.causes.extend(explanation.causes.iter().map(|cause| CauseJson { cause, place }));
            }
            self.scenarios.push(ScenarioJson::new(section, version));
        }
        for Difference { key, base, candidate, .. } in &comparison.differences {
            self.differences.push(DifferenceJson {
                key,
                base: base.as_deref(),
                candidate: candidate.as_deref(),
                version,
            });
        }
    }
}

impl<'a> MetricJson<'a> {
    fn new(change: &'a Change, place: Place<'a>) -> Self {
        Self {
            name: &change.metric.name,
            base: change.base,
            candidate: change.candidate,
            change_percent: change.percent(),
            interval_percent: change.interval_percent,
            p_value: change.p_value(),
            gated: change.gated,
            threshold_percent: if change.metric.is_counted() { None } else { Some(change.threshold) },
            verdict: change.verdict,
            place,
        }
    }
}

impl<'a> ScenarioJson<'a> {
    fn new(section: &'a Section, version: Option<&'a str>) -> Self {
        let deciding = section.changes.iter().filter(|change| change.decides);
        let explanation = |found: &'a Explanation| ExplanationJson {
            metric: &found.metric,
            finished: found.finished,
            notes: &found.notes,
        };
        Self {
            scenario: &section.title,
            name: section.name.as_deref(),
            threshold_percent: section.threshold_percent,
            method: section.evidence.method.key(),
            slos: section.slos,
            duet: section.evidence.duet_cores.is_some(),
            confidence_percent: section.evidence.confidence_percent(),
            evidence: section.evidence.to_string(),
            load: section.load.as_deref(),
            why: &section.why,
            explanation: section.explanation.as_ref().map(explanation),
            deciding: deciding.map(|change| change.metric.name.as_str()).collect(),
            classes: section.class_verdicts(),
            not_ruled_out: section.not_ruled_out(),
            base_runs: &section.runs[Base],
            candidate_runs: &section.runs[Candidate],
            version,
        }
    }
}

impl<'a> ComparisonJson<'a> {
    fn new(comparison: &'a Comparison) -> Self {
        Self {
            base: &comparison.names[Base],
            candidate: &comparison.names[Candidate],
            threshold_percent: comparison.threshold_percent,
            verdict: comparison.verdict(),
            headline: comparison.headline(),
            advice: comparison.advice(),
            more_runs: comparison.more_runs(),
        }
    }
}
