//! OpenTelemetry's GenAI spans, as OTLP's JSON, as an SDK's console exporter prints them, or grouped by trace.
//! A trace is a session, and its spans that call a model are the calls.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};

use super::timeline::{self, Span, TimedCall};
use super::{Call, Form, Prompt, Session, tokens};
use crate::files::{Fields, unpacked};
use crate::sources::custom::message;
use crate::sources::left_out::LeftOut;
use crate::{Message, classes};

const CALLS: [&str; 3] = ["chat", "text_completion", "generate_content"];
const MAX_DEPTH: usize = 256;

#[derive(Default)]
pub struct Spans {
    by_trace: BTreeMap<String, Vec<Recorded>>,
}

struct Recorded {
    id: Option<String>,
    parent: Option<String>,
    times: [Duration; 2],
    class: Option<std::sync::Arc<str>>,
    call: Option<Call>,
}

impl Form for Spans {
    fn add(&mut self, row: &Fields, left_out: &mut LeftOut) -> Result<()> {
        self.add_within(row, None, left_out)
    }

    fn sessions(self: Box<Self>) -> Result<Vec<Session>> {
        self.by_trace.into_values().map(session).collect()
    }
}

impl Spans {
    /// Adds a span, or all that an envelope holds.
    fn add_within(&mut self, fields: &Fields, trace: Option<String>, left_out: &mut LeftOut) -> Result<()> {
        let context = Fields::from_cell(fields.get(&["context"]).cloned().unwrap_or_default());
        let id = |name| fields.text(&[name]).or_else(|| context.text(&[name]));
        let trace = id("traceid").or(trace);
        if let Some(inner) =
            ["resourcespans", "scopespans", "spans"].into_iter().find_map(|name| fields.list(&[name]))
        {
            return inner
                .into_iter()
                .try_for_each(|one| self.add_within(&Fields::from_cell(one), trace.clone(), left_out));
        }
        if fields.has(&["resource", "scope"]) && !fields.has(&["name"]) && trace.is_none() {
            return Ok(());
        }
        let attributes = Fields::from(
            fields.get(&["attributes"]).cloned().map(unpacked).map_or_else(|| json!({}), attributes),
        );
        let recorded = Recorded {
            id: id("spanid"),
            parent: fields.text(&["parentspanid", "parentid"]),
            times: [
                time(fields, &["starttimeunixnano", "starttime"])?,
                time(fields, &["endtimeunixnano", "endtime"])?,
            ],
            class: classes::of_row(&attributes),
            call: call(&attributes, left_out)?,
        };
        self.by_trace.entry(trace.context("a span has no trace id")?).or_default().push(recorded);
        Ok(())
    }
}

fn session(spans: Vec<Recorded>) -> Result<Session> {
    let by_id: HashMap<_, _> =
        spans.iter().zip(0_usize..).filter_map(|(span, index)| Some((span.id.as_ref()?, index))).collect();
    let mut calls = Vec::new();
    for (index, call) in
        spans.iter().enumerate().filter_map(|(index, span)| Some((index, span.call.as_ref()?)))
    {
        let parent = |&child: &usize| by_id.get(spans[child].parent.as_ref()?).copied();
        let lineage: Vec<_> = std::iter::successors(Some(index), parent).take(MAX_DEPTH).collect();
        ensure!(lineage.len() < MAX_DEPTH, "some spans are their own ancestors; correct their parents' ids");
        // A framework and the client below it may both record one call.
        if lineage[1..].iter().any(|&outer| spans[outer].call.is_some()) {
            continue;
        }
        let mut call = call.clone();
        if let Prompt::Generated { thread, .. } = &mut call.prompt {
            *thread = lineage.get(1).map_or(u64::MAX, |&parent| parent as u64);
        }
        let span = |&id: &usize| Span { id, start: spans[id].times[0], end: spans[id].times[1] };
        calls.push(TimedCall { call, spans: lineage.iter().rev().map(span).collect(), pause: None });
    }
    let start = calls.iter().map(|call| call.own().start).min();
    Ok(Session {
        start,
        class: spans.iter().find_map(|span| span.class.clone()),
        calls: timeline::link(calls)?,
    })
}

/// The call that a span records, if it records one.
fn call(attributes: &Fields, left_out: &mut LeftOut) -> Result<Option<Call>> {
    let operation = attributes.text(&["genaioperationname"]);
    if operation.as_deref() == Some("embeddings") {
        left_out.add_note("spans of embeddings were not sent, and count as a tool's time.");
    }
    if operation.as_ref().is_some_and(|name| !CALLS.contains(&name.as_str())) {
        return Ok(None);
    }
    let mut messages = Vec::new();
    let system =
        attributes.list(&["genaisysteminstructions"]).map(|parts| json!({"role": "system", "parts": parts}));
    for recorded in attributes
        .list(&["genaiinputmessages"])
        .into_iter()
        .flat_map(|all| system.clone().into_iter().chain(all))
    {
        messages.extend(chat_messages(recorded, left_out)?);
    }
    let prompt = match tokens(attributes, &["genaiusageinputtokens", "genaiusageprompttokens"])? {
        _ if !messages.is_empty() => Prompt::Messages(messages),
        Some(tokens) => Prompt::Generated { tokens, hashes: Vec::new(), block_tokens: 0, thread: 0 },
        None => {
            operation.inspect(|_| {
                left_out.add_note("calls with neither messages nor a token count were left out.")
            });
            return Ok(None);
        }
    };
    let output_len = tokens(
        attributes,
        &["genaiusageoutputtokens", "genaiusagecompletiontokens", "genairequestmaxtokens"],
    )?;
    let mut call = Call::new(prompt, output_len);
    // The recorded count of tokens has the tools in it, so they go with recorded messages only.
    if let Some(tools) = attributes
        .list(&["genaitooldefinitions"])
        .filter(|tools| !tools.is_empty() && matches!(call.prompt, Prompt::Messages(_)))
    {
        call.fields.insert("tools".into(), tools.into_iter().map(chat_tool).collect());
    }
    Ok(Some(call))
}

/// OpenAI's messages for one of OpenTelemetry's, which has `parts`. Each result of a tool is a message of its own.
fn chat_messages(recorded: Value, left_out: &mut LeftOut) -> Result<Vec<Message>> {
    let Some(parts) = recorded["parts"].as_array() else { return Ok(vec![message(recorded)?]) };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let (mut content, mut calls, mut messages) = (String::new(), Vec::new(), Vec::new());
    for part in parts {
        match part["type"].as_str().unwrap_or_default() {
            "text" => content += &text(&part["content"]),
            "tool_call" => {
                let function = json!({"name": part["name"], "arguments": text(&part["arguments"])});
                calls.push(json!({"id": part["id"], "type": "function", "function": function}));
            }
            "tool_call_response" => {
                let other = Map::from_iter([("tool_call_id".into(), part["id"].clone())]);
                messages.push(Message {
                    other,
                    ..Message::new("tool", text(part.get("response").unwrap_or(&part["result"])))
                });
            }
            _ => left_out.add_note("parts of messages other than text and tool calls were left out."),
        }
    }
    if messages.is_empty() || !content.is_empty() || !calls.is_empty() {
        let other = Map::from_iter((!calls.is_empty()).then(|| ("tool_calls".into(), calls.into())));
        messages
            .push(Message { other, ..Message::new(recorded["role"].as_str().unwrap_or("user"), content) });
    }
    Ok(messages)
}

/// OpenTelemetry has a function's name and parameters beside its `type`, and OpenAI has them one level down.
fn chat_tool(mut tool: Value) -> Value {
    if tool.get("function").is_some() {
        return tool;
    }
    tool.as_object_mut().map(|fields| fields.shift_remove("type"));
    json!({"type": "function", "function": tool})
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

/// A time since 1970, which is written in nanoseconds or as a date.
fn time(span: &Fields, names: &[&str]) -> Result<Duration> {
    let text = span.text(names).context("a span lacks its start or its end")?;
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let as_date = || Duration::try_from(text.parse::<Timestamp>().ok().or_else(in_utc)?.as_duration()).ok();
    let time = text.parse().ok().map(Duration::from_nanos).or_else(as_date);
    time.with_context(|| {
        format!("cannot read the time {text:?}; write nanoseconds since 1970, or 2024-01-31T18:15:46.680Z")
    })
}
