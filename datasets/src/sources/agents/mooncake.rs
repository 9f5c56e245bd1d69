//! Mooncake's rows with a `session_id`, as AIPerf reads them, or with Dynamo's `request_id` and `wait_for`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Call, Form, Prompt, Session, check_session_len, millis, tokens};
use crate::accounts::{Accounts, LeftOut, Reading, SeenRows, has_failed};
use crate::files::{Fields, unpacked};
use crate::sources::custom::message;
use crate::sources::timestamps::{self, Stamp, TimeUnit};
use crate::sources::trace::{self, INPUT, OUTPUT, TIME};
use crate::{Message, classes};

pub struct Rows {
    rows: Vec<Row>,
    seen: SeenRows,
    given_unit: Option<TimeUnit>,
    /// Mooncake counts milliseconds, and the traces that have other names for their lengths count seconds.
    usual_unit: TimeUnit,
}

struct Row {
    id: Option<String>,
    session: Option<String>,
    stamp: Option<Stamp>,
    class: Option<Arc<str>>,
    source_row: Option<u32>,
    /// The ids that it waits for. A row that does not say follows the one before it in its session.
    wait_for: Option<Vec<String>>,
    /// Whether its prompt is a new message only, to follow the history.
    needs_history: bool,
    has_failed: bool,
    call: Call,
}

impl Form for Rows {
    fn add(&mut self, row: &Fields, _: &mut Accounts) -> Result<Reading<()>> {
        let request_id = row.text(&["requestid"]);
        let session = row.text(&["sessionid"]);
        if request_id.is_some() && self.seen.is_duplicate(format!("{session:?} {request_id:?}"), row) {
            return Ok(Reading::LeftOut(LeftOut::Duplicate));
        }
        if row.has(INPUT) && !row.has(&["inputlength"]) {
            self.usual_unit = TimeUnit::Seconds;
        }
        let (messages, text) = (row.list(&["messages"]), row.text(&["textinput", "prompt"]));
        let needs_history = messages.is_none() && text.is_some();
        let prompt = match (messages, text) {
            (Some(all), _) if !all.is_empty() => {
                Prompt::Messages(all.into_iter().map(message).collect::<Result<_>>()?)
            }
            (_, Some(text)) => Prompt::Messages(vec![Message::new("user", text)]),
            _ => Prompt::Generated {
                tokens: tokens(row, INPUT)?
                    .context("the row has no input_length, text_input or messages; give it one")?,
                hashes: trace::block_hashes(row, &["hashids"])?,
                block_tokens: 0,
                thread: self.rows.len() as u64,
            },
        };
        let input_len = if let Prompt::Generated { tokens, .. } = prompt { Some(tokens) } else { None };
        let output_len = tokens(row, OUTPUT)?;
        let mut call = Call::new(prompt, output_len.or(tokens(row, &["maxtokens"])?));
        call.delay = millis(row, "delay")? + millis(row, "tool_wait_ms")?;
        call.fields.extend(row.get(&["tools"]).map(|tools| ("tools".into(), unpacked(tools.clone()))));
        let id = |id: Value| id.as_str().map_or_else(|| id.to_string(), String::from);
        let listed = row.list(&["waitfor"]).map(|ids| ids.into_iter().map(id).collect());
        let mut wait_for = listed.or_else(|| Some(vec![row.text(&["waitfor"])?]));
        let stamp = row.get(TIME).map(Stamp::parse).transpose()?;
        // A row that says only when it was sent, and needs no reply, is sent at that time.
        let has_delay = row.get(&["delay", "toolwaitms"]).is_some();
        if wait_for.is_none() && stamp.is_some() && !has_delay && !needs_history {
            wait_for = Some(Vec::new());
        }
        self.rows.push(Row {
            id: request_id,
            session,
            stamp,
            class: classes::of_row(row),
            source_row: row.source_row,
            wait_for,
            needs_history,
            has_failed: has_failed(input_len, output_len),
            call,
        });
        row.ignore(&["branches", "toolevents"]);
        Ok(Reading::Used(()))
    }

    fn sessions(mut self: Box<Self>, accounts: &mut Accounts) -> Result<Vec<Session>> {
        self.set_block_tokens()?;
        let times = self.times()?;
        let waits = self.waits()?;
        accounts.leave_out(LeftOut::Failed, self.rows.iter().filter(|row| row.has_failed).count());
        if times.iter().zip(&waits).any(|(time, waits)| time.is_some() && !waits.is_empty()) {
            accounts.note(
                "a call that waits for another left when that had ended, and not at its own timestamp.",
            );
        }
        let mut sessions = Vec::new();
        for members in self.groups(&waits) {
            check_session_len(members.len())?;
            sessions.push(self.session(&in_order(&members, &waits, &times)?, &waits, &times));
        }
        Ok(sessions)
    }
}

impl Rows {
    pub fn new(time_unit: Option<TimeUnit>) -> Self {
        Self {
            rows: Vec::new(),
            seen: SeenRows::default(),
            given_unit: time_unit,
            usual_unit: TimeUnit::Milliseconds,
        }
    }

    /// The session of the rows in `order`. A call that waited for a failed one waits for what that one waited for.
    fn session(&self, order: &[usize], waits: &[Vec<usize>], times: &[Option<Duration>]) -> Session {
        let sent: Vec<_> = order.iter().copied().filter(|&index| !self.rows[index].has_failed).collect();
        let start = sent.first().and_then(|&first| times[first]).or(times[order[0]]);
        // For each row, the calls that must have ended before those that wait for it may leave.
        let mut ends_with = HashMap::<usize, BTreeSet<usize>>::new();
        let mut calls = Vec::new();
        for &index in order {
            let row = &self.rows[index];
            let waits_for: BTreeSet<_> =
                waits[index].iter().flat_map(|earlier| &ends_with[earlier]).copied().collect();
            if row.has_failed {
                ends_with.insert(index, waits_for);
                continue;
            }
            let mut call = row.call.clone();
            if row.needs_history {
                let is_of_its_session = |&earlier: &usize| self.rows[sent[earlier]].session == row.session;
                call.links.continues = waits_for.iter().copied().rfind(is_of_its_session);
            }
            if let Some((time, start)) = times[index].zip(start)
                && waits_for.is_empty()
            {
                call.delay = time.saturating_sub(start);
            }
            call.links.waits_for = waits_for.into_iter().collect();
            ends_with.insert(index, BTreeSet::from([calls.len()]));
            calls.push(call);
        }
        let class = order.iter().find_map(|&index| self.rows[index].class.clone());
        let source_row = order.iter().filter_map(|&index| self.rows[index].source_row).min();
        Session { start, class, source_row, rows: calls.len(), calls }
    }

    fn set_block_tokens(&mut self) -> Result<()> {
        let sizes = self.rows.iter().filter_map(|row| match &row.call.prompt {
            Prompt::Generated { tokens, hashes, .. } => Some((*tokens, hashes.len())),
            Prompt::Messages(_) => None,
        });
        let found = trace::block_tokens(sizes)?;
        for row in &mut self.rows {
            if let Prompt::Generated { block_tokens, .. } = &mut row.call.prompt {
                *block_tokens = found;
            }
        }
        Ok(())
    }

    fn times(&self) -> Result<Vec<Option<Duration>>> {
        let stamps: Vec<_> = self.rows.iter().filter_map(|row| row.stamp).collect();
        let mut times = timestamps::offsets(&stamps, self.given_unit, || Ok(self.usual_unit))?.into_iter();
        Ok(self.rows.iter().map(|row| row.stamp.and_then(|_| times.next())).collect())
    }

    /// For each row, the rows that it waits for. An id is looked up in the row's own session first.
    fn waits(&self) -> Result<Vec<Vec<usize>>> {
        let mut by_id = HashMap::<&String, Vec<usize>>::new();
        let mut in_session = HashMap::new();
        for (index, (id, session)) in self
            .rows
            .iter()
            .enumerate()
            .filter_map(|(index, row)| Some((index, (row.id.as_ref()?, &row.session))))
        {
            ensure!(
                in_session.insert((id, session), index).is_none(),
                "two rows have the request_id {id:?}; give each its own"
            );
            by_id.entry(id).or_default().push(index);
        }
        let find = |id: &String, row: &Row| match (
            in_session.get(&(id, &row.session)),
            by_id.get(id).map(Vec::as_slice),
        ) {
            (Some(&index), _) | (None, Some(&[index])) => Ok(index),
            _ => bail!("a row waits for {id:?}, which names no single row; correct its wait_for"),
        };
        let mut last_of_session = HashMap::new();
        let of_row = |(index, row): (usize, &Row)| {
            let previous = row.session.clone().and_then(|session| last_of_session.insert(session, index));
            match &row.wait_for {
                Some(ids) => {
                    ids.iter().map(|id| find(id, row)).collect::<Result<BTreeSet<_>>>().map(Vec::from_iter)
                }
                None => Ok(previous.into_iter().collect()),
            }
        };
        self.rows.iter().enumerate().map(of_row).collect()
    }

    /// The rows that share a session's id or wait for each other, since a subagent has an id of its own.
    fn groups(&self, waits: &[Vec<usize>]) -> Vec<Vec<usize>> {
        let (mut neighbours, mut firsts) = (vec![Vec::new(); waits.len()], HashMap::new());
        for (index, row) in self.rows.iter().enumerate() {
            let first = row.session.as_ref().map(|session| *firsts.entry(session).or_insert(index));
            for other in waits[index].iter().copied().chain(first) {
                neighbours[index].push(other);
                neighbours[other].push(index);
            }
        }
        let mut is_taken = vec![false; waits.len()];
        let group = |first: usize| {
            let (mut members, mut open) = (Vec::new(), vec![first]);
            while let Some(index) = open.pop() {
                if !std::mem::replace(&mut is_taken[index], true) {
                    members.push(index);
                    open.extend(&neighbours[index]);
                }
            }
            members
        };
        (0..waits.len()).map(group).filter(|members| !members.is_empty()).collect()
    }
}

/// `members` with each after those that it waits for, and otherwise in order of time.
fn in_order(members: &[usize], waits: &[Vec<usize>], times: &[Option<Duration>]) -> Result<Vec<usize>> {
    let (mut unmet, mut followers) = (HashMap::new(), HashMap::<usize, Vec<usize>>::new());
    for &index in members {
        unmet.insert(index, waits[index].len());
        waits[index].iter().for_each(|&earlier| followers.entry(earlier).or_default().push(index));
    }
    let keyed = |index: usize| (times[index].unwrap_or(Duration::MAX), index);
    let mut ready: BTreeSet<_> =
        members.iter().copied().filter(|&index| waits[index].is_empty()).map(keyed).collect();
    let mut order = Vec::new();
    while let Some((_, index)) = ready.pop_first() {
        order.push(index);
        for follower in followers.remove(&index).unwrap_or_default() {
            let left = unmet.entry(follower).or_default();
            *left -= 1;
            ready.extend((*left == 0).then(|| keyed(follower)));
        }
    }
    ensure!(
        order.len() == members.len(),
        "some rows wait for each other in a circle; correct their wait_for"
    );
    Ok(order)
}
