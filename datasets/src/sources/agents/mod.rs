//! Agents' sessions, whose calls fork and join. Each form of trace has a module that turns it into [`Session`]s.

mod dag;
mod mooncake;
mod span_call;
mod spans;
mod timeline;
mod weka;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rand::Rng;
use serde_json::{Map, Value};

use super::custom::DEFAULT_OUTPUT_LEN;
use super::timestamps::TimeUnit;
use super::trace::{self, MAX_TOKENS};
use crate::accounts::{Accounts, LeftOut, Reading};
use crate::draw::Collector;
use crate::files::{Columns, DataFile, Fields};
use crate::{Conversation, Deferred, Links, Message, Origin, Turn};

/// A Weka trace keeps its calls under `requests`. `plain_text` stops the reader from taking those for the rows.
pub const COLUMNS: Columns = Columns {
    names: &["sessionid", "requestid", "traceid", "resourcespans", "blocksize"],
    plain_text: true,
    advice: "give OpenTelemetry spans, AIPerf's dag_jsonl, a Weka trace, or Mooncake rows with a session_id or wait_for",
};
/// The trace is held in memory.
const MAX_BYTES: usize = 1 << 30;
const MAX_CALLS_IN_A_SESSION: usize = 10_000;
const MAX_CALLS: usize = 5_000_000;

pub struct AgentTrace {
    /// In order of their start, if they have one.
    sessions: Vec<Session>,
    accounts: Accounts,
}

/// Each call comes after those that it waits for, and the first waits for nothing.
#[derive(Default)]
struct Session {
    start: Option<Duration>,
    class: Option<Arc<str>>,
    /// The number of its first row in the file.
    source_row: Option<u32>,
    calls: Vec<Call>,
    /// How many of the file's rows it is made of.
    rows: usize,
}

#[derive(Clone)]
struct Call {
    prompt: Prompt,
    output_len: Option<u32>,
    /// The reply that was recorded, whose length stands in for a missing `output_len`.
    reply: Option<String>,
    fields: Map<String, Value>,
    links: Links,
    delay: Duration,
}

#[derive(Clone)]
enum Prompt {
    Messages(Vec<Message>),
    /// Only the length is known. Equal hashes are equal blocks, and the rest is text that the calls of one `thread` share.
    Generated {
        tokens: u32,
        hashes: Vec<u64>,
        block_tokens: u32,
        thread: u64,
    },
}

/// Takes a trace's rows, and then makes its sessions.
trait Form {
    fn add(&mut self, row: &Fields, accounts: &mut Accounts) -> Result<Reading<()>>;
    fn sessions(self: Box<Self>, accounts: &mut Accounts) -> Result<Vec<Session>>;
}

impl AgentTrace {
    pub fn read(file: &DataFile, time_unit: Option<TimeUnit>) -> Result<Self> {
        let mut form = None;
        let mut accounts = Accounts::default();
        let mut bytes = 0;
        file.read_whole(&COLUMNS, &mut |row| {
            bytes += row.size();
            ensure!(bytes <= MAX_BYTES, "an agent trace may be {} GiB; take a part of it", MAX_BYTES >> 30);
            accounts.read_row(row, |fields, accounts| {
                let form = match &mut form {
                    Some(form) => form,
                    None => form.insert(form_of(fields, time_unit)?),
                };
                form.add(fields, accounts)
            })?;
            Ok(ControlFlow::Continue(()))
        })?;
        let path = file.path.display();
        let mut sessions = match form {
            Some(form) => form.sessions(&mut accounts).context(path.to_string())?,
            None => Vec::new(),
        };
        for empty in sessions.extract_if(.., |session| session.calls.is_empty()) {
            accounts.leave_out(LeftOut::NoCall, empty.rows);
        }
        if sessions.is_empty() {
            let left_out: String = accounts.sentences().iter().map(|note| format!(" Note: {note}")).collect();
            bail!("{path} holds no call to a model; {}.{left_out}", COLUMNS.advice);
        }
        let with_times = sessions.iter().filter(|session| session.start.is_some()).count();
        if (1..sessions.len()).contains(&with_times) {
            accounts.note("only some sessions have a timestamp, so none starts at its recorded time.");
            sessions.iter_mut().for_each(|session| session.start = None);
        }
        sessions.sort_by_key(|session| session.start);
        let mut calls = sessions.iter().flat_map(|session| &session.calls);
        if calls.any(|call| call.output_len.is_none() && call.reply.is_none()) {
            accounts.note("some calls have no output length, and asked for the default of 256 tokens.");
        }
        Ok(Self { sessions, accounts })
    }

    /// Whether any call has messages, and not only a length.
    pub fn has_messages(&self) -> bool {
        let mut calls = self.sessions.iter().flat_map(|session| &session.calls);
        calls.any(|call| matches!(call.prompt, Prompt::Messages(_)))
    }

    pub fn draw(&self, collector: &mut Collector) {
        let mut accounts = self.accounts.clone();
        let (mut rng, mut first_start) = (collector.rng(), None);
        let (hash_seed, count) = (rng.random(), collector.wanted().min(self.sessions.len()));
        for session in &self.sessions[..count] {
            let seeds = [hash_seed, rng.random()];
            let turns = session.calls.iter().map(|call| call.turn(seeds, collector)).collect();
            let offered = collector.offer_whole(Conversation::of(turns));
            accounts.count_offer(session.rows, offered.is_some());
            if let Some(outline) = offered {
                *outline.origin_mut() = Origin {
                    recorded_at: session.start.map(|start| start - *first_start.get_or_insert(start)),
                    class: session.class.clone(),
                    source_row: session.source_row,
                };
            }
        }
        accounts
            .leave_out(LeftOut::NotDrawn, self.sessions[count..].iter().map(|session| session.rows).sum());
        collector.close(accounts);
        if self.sessions[0].start.is_none() {
            collector.repeat_to_count();
        }
        collector.note_share(count.max(collector.taken().len()), self.sessions.len(), "sessions");
    }
}

fn form_of(first_row: &Fields, time_unit: Option<TimeUnit>) -> Result<Box<dyn Form>> {
    Ok(match () {
        () if first_row.has(&["resourcespans", "spans", "attributes"]) => Box::<spans::Spans>::default(),
        () if first_row.has(&["turns", "orchestrator"]) => Box::<dag::Conversations>::default(),
        () if first_row.has(&["requests"]) => Box::<weka::Traces>::default(),
        () if first_row.has(&["sessionid", "requestid"]) => Box::new(mooncake::Rows::new(time_unit)),
        () => bail!("no known form of trace has the fields {}; {}", first_row.names(), COLUMNS.advice),
    })
}

impl Call {
    fn new(prompt: Prompt, output_len: Option<u32>) -> Self {
        // Servers refuse a cap of 0.
        let output_len = output_len.map(|tokens| tokens.max(1));
        Self {
            prompt,
            output_len,
            reply: None,
            fields: Map::new(),
            links: Links::default(),
            delay: Duration::ZERO,
        }
    }

    fn turn(&self, [hash_seed, session_seed]: [u64; 2], collector: &mut Collector) -> Turn {
        let as_recorded = self.reply.as_ref().map(|reply| collector.draw.tokenizer.count(reply).max(1));
        let output_len = self.output_len.or(as_recorded).unwrap_or(DEFAULT_OUTPUT_LEN);
        let turn = match &self.prompt {
            Prompt::Messages(messages) => Turn {
                input_len: messages.iter().map(|one| collector.draw.tokenizer.count(&one.text())).sum(),
                messages: messages.clone(),
                output_len,
                ..Turn::default()
            },
            Prompt::Generated { tokens, hashes, block_tokens, thread } => {
                let seeds = [hash_seed, session_seed.wrapping_add(*thread)];
                let text = trace::blocks(collector.without_overhead(*tokens), hashes, *block_tokens, seeds);
                Turn::generated(Deferred { text, ..Deferred::default() }, output_len)
            }
        };
        Turn { fields: self.fields.clone(), delay: self.delay, links: Some(self.links.clone()), ..turn }
    }
}

/// A number of tokens under one of `names`.
fn tokens(fields: &Fields, names: &[&str]) -> Result<Option<u32>> {
    let tokens = fields.count(names)?.map(|count| count.get(None));
    ensure!(tokens <= Some(MAX_TOKENS), "a length is over the limit of {MAX_TOKENS} tokens");
    Ok(tokens)
}

/// A time under `name`, as a number of `unit`.
fn time(fields: &Fields, name: &str, unit: Duration) -> Result<Option<Duration>> {
    let parse = |text: String| {
        let number = formats::numbers::parse_alone(&text).filter(|number| (0.0..1e10).contains(number));
        number
            .map(|number| unit.mul_f64(number))
            .with_context(|| format!("the {name} {text:?} is no time; give a number, 0 or more"))
    };
    fields.text(&[&Fields::plain_name(name)]).map(parse).transpose()
}

fn millis(fields: &Fields, name: &str) -> Result<Duration> {
    time(fields, name, Duration::from_millis(1)).map(Option::unwrap_or_default)
}

fn check_session_len(calls: usize) -> Result<()> {
    ensure!(calls <= MAX_CALLS_IN_A_SESSION, "a session has over {MAX_CALLS_IN_A_SESSION} calls; split it");
    Ok(())
}
