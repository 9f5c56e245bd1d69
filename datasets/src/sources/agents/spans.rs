//! OpenTelemetry's GenAI spans, as OTLP's JSON, as an SDK's console exporter prints them, or grouped by trace.
//! A trace is a session, and its spans that call a model are the calls.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::timeline::{self, Span, TimedCall};
use super::{Call, Form, Prompt, Session, check_session_len, span_call};
use crate::accounts::{Accounts, LeftOut, Reading, SeenRows};
use crate::classes;
use crate::files::{Fields, unpacked};
use crate::sources::timestamps::TimeUnit;

const MAX_DEPTH: usize = 256;

#[derive(Default)]
pub struct Spans {
    by_trace: BTreeMap<String, Vec<Recorded>>,
    seen: SeenRows,
}

struct Recorded {
    id: Option<String>,
    parent: Option<String>,
    start: Duration,
    end: Duration,
    class: Option<std::sync::Arc<str>>,
    source_row: Option<u32>,
    call: Option<Call>,
}

impl Form for Spans {
    fn add(&mut self, row: &Fields, accounts: &mut Accounts) -> Result<Reading<()>> {
        accounts.row_name = Some("spans");
        self.add_within(row, None, accounts).map(Reading::Used)
    }

    fn sessions(self: Box<Self>, accounts: &mut Accounts) -> Result<Vec<Session>> {
        self.by_trace.into_values().map(|spans| session(&spans, accounts)).collect()
    }
}

impl Spans {
    /// Adds a span, or all that an envelope holds.
    fn add_within(&mut self, fields: &Fields, trace: Option<String>, accounts: &mut Accounts) -> Result<()> {
        let context = Fields::from_cell(fields.get(&["context"]).cloned().unwrap_or_default());
        let id = |name| fields.text(&[name]).or_else(|| context.text(&[name]));
        let trace = id("traceid").or(trace);
        fields.ignore(&["resource", "scope", "name", "kind", "flags", "schemaurl"]);
        let inner =
            ["resourcespans", "scopespans", "spans"].into_iter().find_map(|name| fields.list(&[name]));
        let is_empty_envelope =
            fields.has(&["resource", "scope"]) && !fields.has(&["name"]) && trace.is_none();
        if inner.is_some() || is_empty_envelope {
            let inner = inner.unwrap_or_default();
            accounts.split_row(inner.len());
            for part in inner {
                let mut part = Fields::from_cell(part);
                part.source_row = fields.source_row;
                self.add_within(&part, trace.clone(), accounts)?;
            }
            return Ok(());
        }
        let trace = trace.context("a span has no trace id")?;
        let written = fields.get(&["attributes"]).cloned().map(unpacked);
        let attributes = Fields::from(written.map_or_else(|| json!({}), attributes));
        let mut recorded = Recorded {
            id: id("spanid"),
            parent: fields.text(&["parentspanid", "parentid"]),
            start: time(fields, "starttime")?,
            end: time(fields, "endtime")?,
            class: classes::of_row(&attributes),
            source_row: fields.source_row,
            call: None,
        };
        let reading = span_call::read(fields, &attributes, accounts)?;
        // An exporter that retries writes a span twice.
        if recorded.id.as_ref().is_some_and(|id| self.seen.is_duplicate(format!("{trace} {id}"), fields)) {
            accounts.leave_out(LeftOut::Duplicate, 1);
            return Ok(());
        }
        match reading {
            Reading::Used(call) => {
                accounts.add_unread(fields);
                accounts.add_unread(&attributes);
                recorded.call = Some(call);
            }
            Reading::LeftOut(reason) => accounts.leave_out(reason, 1),
        }
        self.by_trace.entry(trace).or_default().push(recorded);
        Ok(())
    }
}

/// The session of one trace's `spans`.
///
/// A framework and the client below it may both record one call, and then the outer span is sent. A span that holds
/// several calls only sums them up, and then they are sent.
fn session(spans: &[Recorded], accounts: &mut Accounts) -> Result<Session> {
    let lineages = lineages(spans)?;
    let outer_call =
        |lineage: &[usize]| lineage[1..].iter().copied().find(|&outer| spans[outer].call.is_some());
    let mut calls_within = vec![0; spans.len()];
    for outer in lineages.iter().filter_map(|(_, lineage)| outer_call(lineage)) {
        calls_within[outer] += 1;
    }
    let mut calls = Vec::new();
    for (call, lineage) in lineages {
        let sums_up = calls_within[lineage[0]] > 1;
        if sums_up || outer_call(&lineage).is_some_and(|outer| calls_within[outer] == 1) {
            accounts.leave_out(LeftOut::Duplicate, 1);
            continue;
        }
        let mut call = call.clone();
        if let Prompt::Generated { thread, .. } = &mut call.prompt {
            *thread = lineage.get(1).map_or(u64::MAX, |&parent| parent as u64);
        }
        let span = |&id: &usize| Span { id, start: spans[id].start, end: spans[id].end };
        calls.push(TimedCall { call, spans: lineage.iter().rev().map(span).collect(), pause: None });
    }
    Ok(Session {
        start: calls.iter().map(|call| call.own().start).min(),
        class: spans.iter().find_map(|span| span.class.clone()),
        source_row: spans.iter().filter_map(|span| span.source_row).min(),
        rows: calls.len(),
        calls: timeline::link(calls)?,
    })
}

/// Each call, with the indices of its own span and then of the spans that hold it.
fn lineages(spans: &[Recorded]) -> Result<Vec<(&Call, Vec<usize>)>> {
    let by_id: HashMap<_, _> =
        spans.iter().zip(0_usize..).filter_map(|(span, index)| Some((span.id.as_ref()?, index))).collect();
    let parent = |&child: &usize| by_id.get(spans[child].parent.as_ref()?).copied();
    let mut lineages = Vec::new();
    for (index, span) in spans.iter().enumerate() {
        let Some(call) = &span.call else { continue };
        let mut lineage = vec![index];
        for (steps, outer) in std::iter::successors(parent(&index), parent).enumerate() {
            let is_sound = steps < spans.len() && lineage.len() < MAX_DEPTH;
            ensure!(is_sound, "some spans are their own ancestors; correct their parents' ids");
            // Some tools name the call before as a call's parent, which then does not hold it.
            let came_before = spans[outer].call.is_some() && spans[outer].end <= span.start;
            if !came_before {
                lineage.push(outer);
            }
        }
        lineages.push((call, lineage));
        // Each call may have been recorded twice.
        check_session_len(lineages.len() / 2)?;
    }
    Ok(lineages)
}

/// Attributes as one object. OTLP lists them, each value wrapped in the name of its type.
fn attributes(written: Value) -> Value {
    fn plain(value: &Value) -> Value {
        match value.as_object().and_then(|wrapper| wrapper.iter().next()) {
            Some((kind, list)) if kind == "arrayValue" => {
                list["values"].as_array().into_iter().flatten().map(plain).collect()
            }
            Some((kind, list)) if kind == "kvlistValue" => attributes(list["values"].clone()),
            Some((_, inner)) => inner.clone(),
            None => Value::Null,
        }
    }
    let Value::Array(pairs) = written else { return written };
    pairs.iter().filter_map(|pair| Some((pair["key"].as_str()?, plain(&pair["value"])))).collect()
}

/// A time since 1970, which is written as a number or as a date.
fn time(span: &Fields, name: &str) -> Result<Duration> {
    let in_nanoseconds = span.text(&[&format!("{name}unixnano")]);
    let is_in_nanoseconds = in_nanoseconds.is_some();
    let text = in_nanoseconds.or_else(|| span.text(&[name])).context("a span lacks its start or its end")?;
    let as_number = || match TimeUnit::since_1970(text.parse().ok()?) {
        Some(unit) if !is_in_nanoseconds && unit != TimeUnit::Nanoseconds => {
            Duration::try_from_secs_f64(text.parse::<f64>().ok()? / 1e3).ok().map(|time| unit.correct(time))
        }
        _ => text.parse().ok().map(Duration::from_nanos),
    };
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let as_date = || Duration::try_from(text.parse::<Timestamp>().ok().or_else(in_utc)?.as_duration()).ok();
    let time = as_number().or_else(as_date);
    time.with_context(|| {
        format!("cannot read the time {text:?}; write nanoseconds since 1970, or 2024-01-31T18:15:46.680Z")
    })
}
