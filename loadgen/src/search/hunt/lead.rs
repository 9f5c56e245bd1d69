//! A lead as the search left it: its size, the command that shows it, and the lines that guard it in a suite.

use reports::compare::Options;
use reports::compare::hunt::Lead;
use runs::Spec;
use runs::metrics::Better;

use super::pace::Load;
use super::trials::{Slowdown, metrics};
use super::workload::{Axis, BURSTINESS, Workload};

/// `repeat` is the spec of the comparison that would show it.
pub fn describe(workload: Workload, slowdown: Slowdown, load: Load, repeat: Spec, options: &Options) -> Lead {
    let metric = &metrics()[slowdown.metric];
    let log_ratio = if metric.better == Some(Better::Higher) { -slowdown.size } else { slowdown.size };
    let mut change_percent = 100.0 * log_ratio.exp_m1();
    let mut seen = format!("{} changed by {change_percent:+.0}%", metric.title);
    if metric.is_counted() {
        change_percent = 100.0;
        seen = "The candidate failed or gave other replies".into();
    }
    Lead {
        trigger: workload.trigger(),
        words: workload.to_string(),
        metric: metric.name.clone(),
        change_percent,
        interval_percent: None,
        headline: format!("{seen} in short trials, and there was no time to confirm that"),
        command: command(repeat, options),
        suite: suite_table(workload, load),
        causes: Vec::new(),
    }
}

fn command(mut spec: Spec, options: &Options) -> String {
    spec.remove(&["label", "base_label", "budget"]);
    let thresholds = options.thresholds.to_string();
    if !thresholds.is_empty() {
        spec.set("threshold", thresholds);
    }
    if let Some(ms) = options.min_change_ms {
        spec.set("min_change_ms", ms);
    }
    if options.no_reply_check {
        spec.set("no_reply_check", true);
    }
    spec.command_line("ab")
}

fn suite_table(workload: Workload, load: Load) -> String {
    let mut name = vec!["hunted".to_owned()];
    name.extend(workload.features.leaves().map(|feature| feature.name().to_owned()));
    for (axis, level) in workload.raised() {
        name.push(match axis {
            Axis::InputLen => format!("in{level}"),
            Axis::OutputLen => format!("out{level}"),
            Axis::Concurrency => format!("users{level}"),
        });
    }
    if load.rate.is_some() {
        name.push("bursts".into());
    }
    let mut lines = vec![
        format!("[scenarios.{}]", name.join("-")),
        "dataset_name = \"random\"".into(),
        format!("random_input_len = {}", workload.level(Axis::InputLen)),
        format!("random_output_len = {}", workload.level(Axis::OutputLen)),
        format!("max_concurrency = {}", workload.level(Axis::Concurrency)),
        format!("num_prompts = {}", load.requests),
    ];
    if let Some(rate) = load.rate {
        lines.push(format!("request_rate = {rate}"));
        lines.push(format!("burstiness = {BURSTINESS}"));
    }
    if !workload.features.is_plain() {
        lines.push(format!("features = [\"{}\"]", workload.features));
    }
    lines.join("\n")
}
