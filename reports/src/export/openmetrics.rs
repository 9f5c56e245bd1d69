//! The history as OpenMetrics text with timestamps, which `promtool` turns into blocks for Prometheus and Grafana.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use formats::tell;
use runs::{Run, StoredRun};

use crate::text::{count, printable};

/// The samples of each series of each family. The format keeps a family together, and each series within it.
type Families = BTreeMap<String, BTreeMap<String, Vec<String>>>;

/// Writes the history among `runs`, which are oldest first. If they hold none, it writes the runs of experiments.
pub fn write(runs: &[&StoredRun], titles: &[String], mut out: impl Write) -> Result<()> {
    let mut chosen: Vec<_> = runs.iter().zip(titles).filter(|(stored, _)| stored.flaw().is_none()).collect();
    ensure!(!chosen.is_empty(), "these runs are partial, excluded or shards; export them as csv or parquet");
    // Runs of older versions among the nights would look like steps in the history.
    let has_history = chosen.iter().any(|(stored, _)| stored.run.purpose.is_for_history());
    if has_history {
        chosen.retain(|(stored, _)| stored.run.purpose.is_for_history());
    }
    if chosen.len() < runs.len() {
        tell!(
            "warning: left out {} outside the history; name only an experiment's labels to export its runs",
            count(runs.len() - chosen.len(), "run")
        );
    }

    let mut families = Families::new();
    for (stored, title) in chosen {
        add_samples(&mut families, &stored.run, title);
    }
    for (family, series) in families {
        writeln!(out, "# TYPE {family} gauge")?;
        for (labels, samples) in series {
            for sample in samples {
                writeln!(out, "{family}{{{labels}}} {sample}")?;
            }
        }
    }
    writeln!(out, "# EOF")?;
    Ok(out.flush()?)
}

fn add_samples(families: &mut Families, run: &Run, title: &str) {
    let scenario = [
        label("name", run.suite.as_ref().map_or("", |suite| &suite.scenario)),
        label("scenario", title),
        label("server", run.server.testbed.as_deref().unwrap_or("")),
        label("simulated", if run.server.is_simulated() { "true" } else { "false" }),
        label("tool", &run.tool.name),
    ]
    .join(",");
    let with_version = format!("{scenario},{}", label("version", &run.label));
    // A scenario's history is one series across its versions. Each side of an experiment is a series of its own.
    let labels = if run.purpose.is_for_history() { &scenario } else { &with_version };

    let mut add = |family: &str, labels: String, value: f64| {
        let family = format!("servemark_{}", family.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let sample = format!("{value} {:.3}", run.started_at.as_millisecond() as f64 / 1e3);
        families.entry(family).or_default().entry(labels).or_default().push(sample);
    };
    add("version", with_version.clone(), 1.0);
    for (name, value) in &run.metrics {
        let Some(value) = *value else { continue };
        match name.split_once('@') {
            Some((name, class)) => {
                add(&format!("class_{name}"), format!("{labels},{}", label("class", class)), value)
            }
            None => add(name, labels.clone(), value),
        }
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", printable(value).replace('\\', "\\\\").replace('"', "\\\""))
}
