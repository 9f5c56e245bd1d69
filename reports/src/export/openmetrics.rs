//! The history as OpenMetrics text with timestamps, which `promtool` turns into blocks for Prometheus and Grafana.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use runs::StoredRun;

use crate::text::printable;

/// `runs` are oldest first. A scenario is one series, so the version is a series of its own.
pub fn write(runs: &[&StoredRun], titles: &[String], mut out: impl Write) -> Result<()> {
    // The format keeps each family together, and each series within it.
    let mut families = BTreeMap::<String, BTreeMap<String, Vec<String>>>::new();
    let is_history = |one: &StoredRun| one.flaw().is_none() && one.run.purpose.is_for_history();
    for (StoredRun { run, .. }, title) in runs.iter().copied().zip(titles).filter(|(one, _)| is_history(one))
    {
        let labels = [
            ("name", run.suite.as_ref().map_or("", |suite| &suite.scenario)),
            ("scenario", title),
            ("server", run.server.testbed.as_deref().unwrap_or("")),
            ("simulated", if run.server.is_simulated() { "true" } else { "false" }),
            ("tool", &run.tool.name),
        ];
        let labels = labels.map(|(name, value)| label(name, value)).join(",");
        let mut add = |family: &str, labels: String, value: f64| {
            let family = format!("servemark_{}", family.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
            let sample = format!("{value} {:.3}", run.started_at.as_millisecond() as f64 / 1e3);
            families.entry(family).or_default().entry(labels).or_default().push(sample);
        };
        add("version", format!("{labels},{}", label("version", &run.label)), 1.0);
        for (name, value) in run.metrics.iter().filter_map(|(name, value)| Some((name, (*value)?))) {
            match name.split_once('@') {
                Some((name, class)) => {
                    add(&format!("class_{name}"), format!("{labels},{}", label("class", class)), value)
                }
                None => add(name, labels.clone(), value),
            }
        }
    }
    for (family, series) in families {
        writeln!(out, "# TYPE {family} gauge")?;
        for (labels, samples) in series {
            samples.iter().try_for_each(|sample| writeln!(out, "{family}{{{labels}}} {sample}"))?;
        }
    }
    writeln!(out, "# EOF")?;
    Ok(out.flush()?)
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", printable(value).replace('\\', "\\\\").replace('"', "\\\""))
}
