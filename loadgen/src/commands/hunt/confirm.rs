//! Turns a lead into a finding, or drops it, by a comparison on fresh starts.

use std::time::{Duration, Instant};

use anyhow::Result;
use formats::tell;
use reports::causes::hunt::{Hunt, Lead};
use reports::compare::{Diff, Options, Verdict};
use reports::text::in_mid_sentence;
use runs::metrics::Better;
use runs::redact;

use super::pace::Load;
use super::search::MAX_LEADS;
use super::servers::spec_for;
use super::trials::{Loss, metrics};
use super::workload::{Axis, BURSTINESS, Workload};
use crate::commands::ab::{AbRunner, AbSettings, PairSettings};
use crate::commands::explain::Explainer;
use crate::interrupt::Interrupted;
use crate::spec::BenchSpec;
use crate::spec::setting::Settings;

/// A confirmation's runs have at least this many requests.
const MIN_REQUESTS: usize = 6;

pub struct Confirmer<'a> {
    pub sides: &'a AbSettings,
    pub pairs: &'a PairSettings,
    pub spec: &'a BenchSpec,
    pub options: &'a Options,
    pub explains: bool,
    pub ends: Instant,
}

/// The gate for one lead. It tests only the metric that the search saw, and shares its chance of error with the other leads.
pub fn gate_for(loss: Loss, options: &Options) -> Options {
    let gate_on = vec![metrics()[loss.metric].name.clone()];
    Options { gate_on, no_reply_check: true, other_tries: MAX_LEADS - 1, ..options.clone() }
}

impl Confirmer<'_> {
    /// Adds a lead to the findings of `hunt`, to its open leads or to its warnings. So many leads are `left` to share the time.
    pub fn add(
        &self,
        hunt: &mut Hunt,
        workload: Workload,
        loss: Loss,
        load: Load,
        left: usize,
    ) -> Result<()> {
        let load = Load { requests: load.requests.max(MIN_REQUESTS), ..load };
        let (spec, time) = (
            spec_for(self.spec, workload, load),
            self.ends.saturating_duration_since(Instant::now()) / left as u32,
        );
        let mut lead = self.lead(workload, loss, load, &spec);
        let diff =
            match (!hunt.interrupted && !time.is_zero()).then(|| self.compare(workload, loss, spec, time)) {
                Some(Err(error)) if error.is::<Interrupted>() => {
                    hunt.interrupted = true;
                    None
                }
                compared => compared.transpose()?,
            };
        let Some(diff) = diff else {
            hunt.unconfirmed.push(lead);
            return Ok(());
        };
        (lead.change_percent, lead.interval_percent) =
            diff.size_of_loss().unwrap_or((lead.change_percent, None));
        lead.headline = diff.headline();
        lead.causes = diff.explanation().map_or_else(Vec::new, |found| found.causes.clone());
        match diff.verdict() {
            Verdict::Regression => hunt.findings.push(lead),
            Verdict::Suspected | Verdict::Inconclusive => hunt.unconfirmed.push(lead),
            Verdict::Unchanged | Verdict::Improved => {
                hunt.warnings.push(format!(
                    "A lead for {workload} was ruled out: {}.",
                    in_mid_sentence(&lead.headline)
                ));
            }
        }
        Ok(())
    }

    fn compare(&self, workload: Workload, loss: Loss, spec: BenchSpec, time: Duration) -> Result<Diff> {
        tell!("Confirming a lead: {workload}");
        let (pairs, options) =
            (PairSettings { budget: Some(time), ..self.pairs.clone() }, gate_for(loss, self.options));
        let (named, sources) = self.sides.sides(&pairs, &spec)?;
        let (mut runner, source) = (AbRunner::new(spec, &pairs)?, |side: usize| Ok(sources[side].clone()));
        let result = runner.compare(&named, &options, source)?;
        if !self.explains || result.diff.verdict() != Verdict::Regression {
            return Ok(result.diff);
        }
        // The explanation has a budget of its own.
        runner.runner.budget_ends = None;
        let subject = serde_json::json!([named[1].label]);
        Ok(Explainer::new(&mut runner, &subject, &options, true)?.explain(result, source)?.diff)
    }

    /// The lead as the search left it.
    fn lead(&self, workload: Workload, loss: Loss, load: Load, spec: &BenchSpec) -> Lead {
        let metric = &metrics()[loss.metric];
        let change =
            100.0 * if metric.better == Some(Better::Higher) { -loss.size } else { loss.size }.exp_m1();
        let seen = match metric.is_counted() {
            true => "The candidate failed".into(),
            false => format!("{} changed by {change:+.0}%", metric.title),
        };
        Lead {
            trigger: workload.trigger(),
            words: workload.to_string(),
            metric: metric.name.clone(),
            change_percent: if metric.is_counted() { 100.0 } else { change },
            interval_percent: None,
            headline: format!("{seen} in short trials, and there was no time to confirm that"),
            command: self.command(spec),
            suite: suite_table(workload, load),
            causes: Vec::new(),
        }
    }

    fn command(&self, spec: &BenchSpec) -> String {
        let (sides, pairs) = (
            AbSettings { base_label: None, ..self.sides.clone() },
            PairSettings { budget: None, ..self.pairs.clone() },
        );
        let thresholds = Some(self.options.thresholds.to_string()).filter(|text| !text.is_empty());
        let gate = [
            ("--threshold", thresholds),
            ("--min-change-ms", self.options.min_change_ms.map(|ms| ms.to_string())),
        ];
        let gate = gate.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
        let flags = sides.to_flags().into_iter().chain(pairs.to_flags()).chain(gate);
        let mut spec = spec.clone();
        spec.output.label = None;
        spec.command_line_as("ab", flags.map(|word| redact::text(&word)).collect())
    }
}

fn suite_table(workload: Workload, Load { requests, rate }: Load) -> String {
    let features = workload.features;
    let name = features.leaves().map(|feature| feature.name().to_owned());
    let levels =
        workload.raised().map(|(axis, level)| format!("{}{level}", ["in", "out", "users"][axis as usize]));
    let name: Vec<_> = ["hunted".into()]
        .into_iter()
        .chain(name)
        .chain(levels)
        .chain(rate.map(|_| "bursts".into()))
        .collect();
    let mut lines = vec![format!("[scenarios.{}]", name.join("-")), "dataset_name = \"random\"".into()];
    let keys = ["random_input_len", "random_output_len", "max_concurrency"];
    lines.extend(
        keys.into_iter().zip(Axis::ALL).map(|(key, axis)| format!("{key} = {}", workload.level(axis))),
    );
    lines.push(format!("num_prompts = {requests}"));
    lines.extend(rate.map(|rate| format!("request_rate = {rate}\nburstiness = {BURSTINESS}")));
    lines.extend((!features.is_plain()).then(|| format!("features = [\"{features}\"]")));
    lines.join("\n")
}
