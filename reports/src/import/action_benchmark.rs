//! The `data.js` of github-action-benchmark: a history of named figures, each entry with its commit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use formats::pattern;
use runs::metrics::{AVG_LATENCY, Metric, OUTPUT_THROUGHPUT, REQUEST_THROUGHPUT, TOTAL_THROUGHPUT, Total};
use runs::{Kind, Scenario};
use serde_json::Value;

use super::plain;
use super::{Draft, MAX_NAME_BYTES, json};
use crate::accounts::Accounts;

const TOOL: &str = "github-action-benchmark";
const SHORT_COMMIT: usize = 7;

/// What a figure measures, as far as its name and unit say.
struct Figure {
    metric: Metric,
    /// Turns its value into the metric's unit.
    factor: f64,
    subject: Subject,
}

/// What figures share that were measured by one run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    /// The name without the metric.
    description: String,
    testbed: Option<String>,
    is_latency: bool,
}

/// One run for each entry and subject, labelled with its commit. `None` for any other file.
pub fn read(text: &str, accounts: &mut Accounts) -> Result<Option<Vec<Draft>>> {
    // With `external-data-json-path`, the action writes the same object without the assignment.
    let opening =
        pattern!(r#"(?m)^\s*window\.BENCHMARK_DATA\s*=|\A\s*\{\s*"(?:lastUpdate|repoUrl|entries)"\s*:"#);
    let Some(found) = opening.find(text) else { return Ok(None) };
    let values = json::values(if found.as_str().ends_with('=') { &text[found.end()..] } else { text })?;
    let suites = values.first().and_then(|data| data["entries"].as_object());
    let suites =
        suites.context("it has no `entries`; give the data.js that github-action-benchmark wrote")?;
    let (mut runs, mut unread) = (Vec::new(), Vec::new());
    for (suite, entries) in suites {
        ensure!(suite.len() <= MAX_NAME_BYTES, "the name of the suite {suite:.40}… is too long; shorten it");
        for (number, entry) in (1..).zip(json::items(entries)) {
            let found = read_entry(suite, entry, &mut unread, accounts);
            runs.extend(found.with_context(|| format!("entry {number} of {suite:?}"))?);
        }
    }
    ensure!(!runs.is_empty(), "none of its figures is a time or a rate");
    runs[0].1.unread = unread;
    describe(&mut runs);
    Ok(Some(runs.into_iter().map(|(_, draft)| draft).collect()))
}

fn read_entry(
    suite: &str,
    entry: &Value,
    unread: &mut Vec<String>,
    accounts: &mut Accounts,
) -> Result<BTreeMap<Subject, Draft>> {
    let commit =
        entry["commit"]["id"].as_str().filter(|id| !id.trim().is_empty() && id.len() <= MAX_NAME_BYTES);
    let commit = commit.context("it has no commit id; mend or remove it")?;
    // The action writes milliseconds, and scripts that imitate it often write seconds.
    let date = json::number(&entry["date"]).and_then(plain::epoch);
    let date = date.context("it has no date from 2000 to 2099; give `date` in milliseconds since 1970")?;
    let mut drafts = BTreeMap::new();
    let mut uses_of_name = BTreeMap::new();
    let benches = json::items(&entry["benches"]);
    accounts.expect(benches.len(), "figures");
    for bench in benches {
        let name = bench["name"].as_str().unwrap_or("");
        let Some(mut figure) = Figure::of(name, bench["unit"].as_str().unwrap_or(""), suite) else {
            unread.push(name.chars().take(60).collect());
            accounts.leave_out(1, "those that are neither a time nor a rate");
            continue;
        };
        // Figures that share a name are told apart by their order, so that none hides another.
        let uses = uses_of_name.entry((figure.subject.clone(), figure.metric.name.clone())).or_insert(0);
        *uses += 1;
        if *uses > 1 {
            figure.subject.description += &format!("\n#{uses}");
        }
        let draft = drafts.entry(figure.subject).or_insert_with(|| Draft::new(TOOL, Kind::Serving));
        draft.set(&figure.metric.name, json::number(&bench["value"]).map(|value| value * figure.factor));
        if draft.run.metric(&figure.metric.name).is_some() {
            accounts.count_used(1);
        } else {
            accounts.leave_out(1, "those whose value is no number, or is a time of 0");
        }
        draft.run.label = commit.chars().take(SHORT_COMMIT).collect();
        draft.run.metadata.insert("commit".into(), commit.into());
        draft.date = Some(date);
    }
    drafts.retain(|_, draft| !draft.run.metrics.is_empty());
    Ok(drafts)
}

/// Gives each run its scenario. Where two subjects would share one, their whole descriptions part them.
fn describe(runs: &mut [(Subject, Draft)]) {
    let subjects: BTreeSet<_> = runs.iter().map(|(subject, _)| subject.clone()).collect();
    let read: BTreeMap<_, _> =
        subjects.iter().map(|subject| (subject, (subject.scenario(), &subject.testbed))).collect();
    let mut sharers = BTreeMap::<String, usize>::new();
    read.values().for_each(|own| *sharers.entry(format!("{own:?}")).or_default() += 1);
    let parted = |(&subject, own): (_, &(Scenario, _))| {
        let is_shared = sharers[&format!("{own:?}")] > 1;
        let dataset = is_shared.then(|| Subject::in_one_line(subject)).or_else(|| own.0.dataset.clone());
        (subject, Scenario { dataset, ..own.0.clone() })
    };
    let scenarios: BTreeMap<_, _> = read.iter().map(parted).collect();
    for (subject, draft) in runs {
        draft.run.scenario = scenarios[&*subject].clone();
        draft.run.server.testbed.clone_from(&subject.testbed);
    }
}

impl Figure {
    fn of(name: &str, unit: &str, suite: &str) -> Option<Self> {
        // Neural Magic's vLLM benchmarks, and those that copied them, pack an object into the name.
        let packed: Value = serde_json::from_str(name).unwrap_or_default();
        let name = packed["name"].as_str().unwrap_or(name);
        let (statistic, unit) = split_statistic(unit);
        let unit = unit.as_str();
        let (metric, rest) = match named_metric(name, unit) {
            Some(named) => named,
            None => {
                let latency = percentile(name, unit).or_else(|| statistic_of_latency(&statistic, unit));
                (latency.or_else(|| by_unit(unit))?, name.into())
            }
        };
        let factor = match metric.unit {
            "ms" => milliseconds(unit).or(unit.is_empty().then_some(1.0))?,
            "s" => milliseconds(unit).map_or(1.0, |ms| ms / 1e3),
            _ => per_second(unit).unwrap_or(1.0),
        };
        // The action's own names for a suite say nothing of where it ran.
        let is_generic = pattern!(r"(?i)^benchmark$|is_?better$").is_match(suite);
        let testbed = packed["gpu_description"].as_str().or((!is_generic).then_some(suite));
        let description = [rest.as_str(), packed["description"].as_str().unwrap_or("")].join("\n");
        let subject = Subject {
            description: description.trim_matches(|c: char| c.is_whitespace() || "-_/:,|".contains(c)).into(),
            testbed: testbed.map(Into::into),
            is_latency: metric == AVG_LATENCY.metric(),
        };
        Some(Self { metric, factor, subject })
    }
}

/// The metric that `name` mentions, by its key or its title, and the rest of the name.
fn named_metric(name: &str, unit: &str) -> Option<(Metric, String)> {
    let mention = pattern!(concat!(
        r"(?i)(?:(?P<statistic>mean|median|p\d+(?:\.\d+)?)[ _-](?P<latency>ttft|tpot|itl|e2el)(?:_ms)?",
        r"|(?P<total>avg[ _]latency|request[ _](?:throughput|goodput)|(?:output|total)(?:[ _]token)?[ _]throughput))",
        r"(?:\s*\((?:m?s|\w+/s)\))?"
    ));
    let found = mention.captures(name)?;
    let key = match found.name("total").map(|total| total.as_str().to_lowercase().replace(' ', "_")) {
        Some(total) if total.starts_with("output") => OUTPUT_THROUGHPUT.metric().name,
        Some(total) if total.starts_with("total") => TOTAL_THROUGHPUT.metric().name,
        Some(total) => total,
        None => format!("{}_{}_ms", &found["statistic"], &found["latency"]).to_lowercase(),
    };
    // A share or a count that is derived from the metric is not the metric.
    Some((Metric::named(&key).filter(|_| unit != "%")?, mention.replace(name, "").into()))
}

/// Takes the statistic out of a unit such as `median ms` or `ms (p95)`. It is empty if the unit names none.
fn split_statistic(unit: &str) -> (String, String) {
    // After a slash, `min` is a minute.
    let statistic =
        pattern!(r"(?i)(?:^|[ ,(]+)(median|mean|average|avg|min|max|p\d\d(?:\.\d+)?)(?:$|[ ,)]+)");
    match statistic.captures(unit) {
        Some(found) => (found[1].to_lowercase(), statistic.replace(unit, "").trim().into()),
        None => (String::new(), unit.into()),
    }
}

/// A time whose unit names a median or a percentile is that statistic of an end-to-end latency.
fn statistic_of_latency(statistic: &str, unit: &str) -> Option<Metric> {
    let is_quantile = statistic == "median" || statistic.starts_with('p');
    if is_quantile && milliseconds(unit).is_some() {
        Metric::named(&format!("{statistic}_e2el_ms"))
    } else {
        None
    }
}

/// A time whose name holds a percentile is that percentile of an end-to-end latency.
fn percentile(name: &str, unit: &str) -> Option<Metric> {
    let found = pattern!(r"(?i)(?:^|[^a-z0-9])p(\d\d(?:\.\d+)?)(?:$|[^a-z0-9])").captures(name)?;
    milliseconds(unit).and_then(|_| Metric::named(&format!("p{}_e2el_ms", &found[1])))
}

/// What turns a rate such as `ops/ms` into one for a second.
fn per_second(unit: &str) -> Option<f64> {
    let (_, time) = unit.rsplit_once('/').or(unit.rsplit_once("per "))?;
    milliseconds(time).map(|ms| 1e3 / ms)
}

/// Any other time is a latency, and any other rate a throughput.
fn by_unit(unit: &str) -> Option<Metric> {
    let is_rate = per_second(unit).is_some() || pattern!(r"(?i)^(?:ops|qps|rps|tps)$").is_match(unit.trim());
    let rate = if unit.to_lowercase().starts_with('t') { OUTPUT_THROUGHPUT } else { REQUEST_THROUGHPUT };
    milliseconds(unit).map(|_| AVG_LATENCY).or(is_rate.then_some(rate)).map(Total::metric)
}

/// The length of a unit of time such as `us` or `ns/iter`.
fn milliseconds(unit: &str) -> Option<f64> {
    match unit.split('/').next()?.trim().to_lowercase().as_str() {
        "ns" | "nanoseconds" => Some(1e-6),
        "us" | "µs" | "μs" | "microseconds" => Some(1e-3),
        "ms" | "msec" | "milliseconds" => Some(1.0),
        "s" | "sec" | "second" | "seconds" => Some(1e3),
        _ => None,
    }
}

impl Subject {
    fn in_one_line(&self) -> String {
        self.description.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn scenario(&self) -> Scenario {
        let field = |pattern: &regex::Regex| Some(pattern.captures(&self.description)?[1].to_owned());
        let model = field(pattern!(r"(?m)^model - (.+)$"));
        let dataset = match model {
            Some(_) => field(pattern!(r#""dataset": "([^"]+)""#)),
            None => Some(self.in_one_line()).filter(|description| !description.is_empty()),
        };
        Scenario {
            kind: if self.is_latency { Kind::Latency } else { Kind::Serving },
            request_rate: field(pattern!(r#""nr-qps-pair_?": "\d+,([^"]+)""#))
                .and_then(|rate| rate.parse().ok()),
            model,
            dataset,
            ..Scenario::default()
        }
    }
}
