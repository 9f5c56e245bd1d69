//! The user's own prompts, OpenAI messages or sessions, with or without reply lengths.

mod request;

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rand::seq::SliceRandom;

use super::shuffle::visit_rows;
use crate::accounts::{Accounts, LeftOut};
use crate::draw::Collector;
use crate::files::{CountColumn, DataFile, DecimalMark};
use crate::{Conversation, Origin, Tokenizer, Turn};
pub use request::message;
use request::{COLUMNS, Request};

/// The same default as vLLM's.
pub const DEFAULT_OUTPUT_LEN: u32 = 256;
pub const NO_OUTPUT_LEN: &str = "some rows have no output length, and asked for the default of 256 tokens.";
/// The columns that may hold a prompt.
pub const PROMPT_NAMES: &[&str] = COLUMNS.names;

/// What one pass over all of a file's rows has found.
pub struct Custom {
    pub needs_chat: bool,
    /// Whether any row is written as chat messages.
    pub has_messages: bool,
    /// The decimal mark of the output lengths.
    decimal_mark: Option<DecimalMark>,
    /// If any rows share a session: all the sessions, in the order of their first rows.
    sessions: Option<Vec<Session>>,
    /// How many rows hold a request.
    requests: usize,
    accounts: Accounts,
    /// Whether any row has more than one turn.
    has_later_turns: bool,
    /// Whether to send only the first of a row's turns.
    first_turn_only: bool,
}

/// A row with no session's id is a session of its own, known by its place among the requests.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Session {
    Named(String),
    Lone(usize),
}

/// The rows of one session, on their way to the collector.
#[derive(Default)]
struct DrawnSession {
    turns: Vec<Turn>,
    /// The index of each row's first turn.
    row_starts: Vec<usize>,
    class: Option<Arc<str>>,
    source_row: Option<u32>,
}

impl Custom {
    /// Checks every row.
    pub fn survey(file: &DataFile) -> Result<Self> {
        let mut accounts = Accounts::default();
        let mut lengths = CountColumn::default();
        let (mut requests, mut with_length, mut needs_chat) = (0, 0, false);
        let (mut names, mut shares_sessions) = (HashSet::new(), false);
        let mut has_later_turns = false;
        let mut has_messages = false;
        for_each_request(file, &mut accounts, |request, _| {
            has_later_turns |= request.turns.len() > 1;
            requests += 1;
            with_length += usize::from(request.output_len.is_some() || request.reference_answer.is_some());
            request.output_len.inspect(|&count| lengths.add(count));
            needs_chat |= request.needs_chat;
            has_messages |= request.has_messages;
            shares_sessions |= request.session.is_some_and(|name| !names.insert(name));
        })?;
        let path = file.path.display();
        ensure!(requests > 0, "{path} holds no prompts; {}", COLUMNS.advice);
        if (1..requests).contains(&with_length) {
            accounts.note(NO_OUTPUT_LEN);
        }
        let decimal_mark =
            lengths.decimal_mark("output lengths", file.decimal_mark).context(path.to_string())?;
        let sessions = shares_sessions.then(|| sessions(file)).transpose()?;
        Ok(Self {
            needs_chat: needs_chat || shares_sessions,
            has_messages,
            decimal_mark,
            sessions,
            requests,
            accounts,
            has_later_turns,
            first_turn_only: false,
        })
    }

    /// The rows as vLLM sends those of the hub's datasets: the first turn only, in the chat template.
    pub fn like_hub_dataset(mut self) -> Self {
        if self.has_later_turns {
            self.accounts
                .note("only the first of a row's `turns` was sent. --dataset-name custom sends them all.");
        }
        Self { needs_chat: true, first_turn_only: true, ..self }
    }

    pub fn draw(&self, file: &DataFile, collector: &mut Collector) -> Result<()> {
        let accounts = match &self.sessions {
            Some(sessions) => self.draw_sessions(file, sessions.clone(), collector)?,
            None => self.draw_rows(file, collector)?,
        };
        collector.close(accounts);
        collector.note_sample();
        Ok(())
    }

    fn draw_rows(&self, file: &DataFile, collector: &mut Collector) -> Result<Accounts> {
        let mut accounts = self.accounts.for_another_pass();
        visit_rows(file, &COLUMNS, collector, &mut accounts, |row, collector, accounts| {
            if let Some(request) = accounts.read_row(row, Request::read)? {
                let mut drawn = DrawnSession::default();
                self.add_row(&mut drawn, request, collector.draw.tokenizer);
                drawn.offer(collector, accounts);
            }
            Ok(())
        })?;
        Ok(accounts)
    }

    /// Each pass over the file keeps only the rows of the next few sessions.
    fn draw_sessions(
        &self,
        file: &DataFile,
        mut sessions: Vec<Session>,
        collector: &mut Collector,
    ) -> Result<Accounts> {
        let mut accounts = self.accounts.clone();
        let mut undrawn_rows = self.requests;
        if collector.draw.shuffle {
            sessions.shuffle(&mut collector.rng());
        }
        let (mut rest, mut batch_len) = (&sessions[..], collector.wanted());
        while collector.wanted() > 0 && !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(batch_len.min(rest.len()));
            batch_len = batch_len.saturating_mul(2);
            let mut drawn: BTreeMap<_, _> =
                batch.iter().map(|session| (session.clone(), DrawnSession::default())).collect();
            for_each_request(file, &mut Accounts::default(), |request, session| {
                if let Some(drawn) = drawn.get_mut(&session) {
                    self.add_row(drawn, request, collector.draw.tokenizer);
                }
            })?;
            for session in batch.iter().filter_map(|session| drawn.remove(session)) {
                if collector.wanted() > 0 {
                    undrawn_rows = undrawn_rows.saturating_sub(session.row_starts.len());
                    session.offer(collector, &mut accounts);
                }
            }
        }
        accounts.leave_out(LeftOut::NotDrawn, undrawn_rows);
        collector.repeat_to_count();
        Ok(accounts)
    }

    fn add_row(&self, session: &mut DrawnSession, request: Request, tokenizer: &Tokenizer) {
        if session.class.is_none() {
            session.class.clone_from(&request.class);
        }
        session.source_row = session.source_row.or(request.source_row);
        session.row_starts.push(session.turns.len());
        session.turns.extend(self.turns(request, tokenizer));
    }

    fn turns(&self, request: Request, tokenizer: &Tokenizer) -> Vec<Turn> {
        let Request { turns, output_len, reference_answer, fields, delay, .. } = request;
        let as_answered = reference_answer.map(|text| tokenizer.count(&text)).filter(|&tokens| tokens > 0);
        let output_len = output_len.map(|count| count.get(self.decimal_mark)).or(as_answered);
        let turn = |messages: Vec<crate::Message>| Turn {
            input_len: messages.iter().map(|message| tokenizer.count(&message.text())).sum(),
            messages,
            output_len: output_len.unwrap_or(DEFAULT_OUTPUT_LEN),
            fields: fields.clone(),
            delay,
            ..Turn::default()
        };
        turns.into_iter().take(if self.first_turn_only { 1 } else { usize::MAX }).map(turn).collect()
    }
}

impl DrawnSession {
    /// A session is cut to the turns that fit the context, so its later rows may be left out.
    fn offer(self, collector: &mut Collector, accounts: &mut Accounts) {
        let mut fitting_turns = 0;
        if let Some(outline) = collector.offer(Conversation::of(self.turns)) {
            *outline.origin_mut() =
                Origin { recorded_at: None, class: self.class, source_row: self.source_row };
            fitting_turns = outline.lengths().len();
        }
        for start in self.row_starts {
            accounts.count_offer(1, start < fitting_turns);
        }
    }
}

fn sessions(file: &DataFile) -> Result<Vec<Session>> {
    let (mut sessions, mut seen) = (Vec::new(), HashSet::new());
    for_each_request(file, &mut Accounts::default(), |_, session| {
        sessions.extend(seen.insert(session.clone()).then_some(session));
    })?;
    Ok(sessions)
}

fn for_each_request(
    file: &DataFile,
    accounts: &mut Accounts,
    mut visit: impl FnMut(Request, Session),
) -> Result<()> {
    let mut place = 0;
    file.read_whole(&COLUMNS, &mut |row| {
        if let Some(request) = accounts.read_row(row, Request::read)? {
            let session = request.session.clone().map_or(Session::Lone(place), Session::Named);
            visit(request, session);
            place += 1;
        }
        Ok(ControlFlow::Continue(()))
    })
}
