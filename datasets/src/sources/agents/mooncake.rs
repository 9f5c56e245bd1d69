//! Mooncake's rows with a `session_id`, as AIPerf reads them, or with Dynamo's `request_id` and `wait_for`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Call, Form, Prompt, Session, check_session_len, millis, tokens};
use crate::files::{Fields, unpacked};
use crate::sources::custom::message;
use crate::sources::left_out::LeftOut;
use crate::sources::timestamps::{self, Stamp, TimeUnit};
use crate::sources::trace::{self, INPUT, OUTPUT};
use crate::{Message, classes};

pub struct Rows {
    rows: Vec<Row>,
    time_unit: TimeUnit,
}

struct Row {
    id: Option<String>,
    session: Option<String>,
    stamp: Option<Stamp>,
    class: Option<Arc<str>>,
    /// The ids that it waits for. A row that does not say follows the one before it in its session.
    wait_for: Option<Vec<String>>,
    /// Whether its prompt is a new message only, to follow the history.
    needs_history: bool,
    call: Call,
}

impl Form for Rows {
    fn add(&mut self, row: &Fields, left_out: &mut LeftOut) -> Result<()> {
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
        let mut call = Call::new(prompt, tokens(row, OUTPUT)?.or(tokens(row, &["maxtokens"])?));
        call.delay = millis(row, "delay")? + millis(row, "tool_wait_ms")?;
        call.fields.extend(row.get(&["tools"]).map(|tools| ("tools".into(), unpacked(tools.clone()))));
        let id = |id: Value| id.as_str().map_or_else(|| id.to_string(), String::from);
        let listed = row.list(&["waitfor"]).map(|ids| ids.into_iter().map(id).collect());
        self.rows.push(Row {
            id: row.text(&["requestid"]),
            session: row.text(&["sessionid"]),
            stamp: row.get(&["timestamp"]).map(Stamp::parse).transpose()?,
            class: classes::of_row(row),
            wait_for: listed.or_else(|| Some(vec![row.text(&["waitfor"])?])),
            needs_history,
            call,
        });
        // These only repeat what `wait_for` and `tool_wait_ms` say.
        _ = (row.get(&["branches"]), row.get(&["toolevents"]));
        left_out.add_unread(row);
        Ok(())
    }

    fn sessions(mut self: Box<Self>) -> Result<Vec<Session>> {
        self.set_block_tokens()?;
        let (times, waits) = (self.times()?, self.waits()?);
        let session = |members: Vec<usize>| {
            check_session_len(members.len())?;
            let order = in_order(&members, &waits, &times)?;
            let places: HashMap<_, _> = order.iter().zip(0..).collect();
            let start = times[order[0]];
            let call = |&index: &usize| {
                let (row, mut call) = (&self.rows[index], self.rows[index].call.clone());
                call.links.waits_for = waits[index].iter().map(|earlier| places[earlier]).collect();
                call.links.waits_for.sort_unstable();
                let is_own = |&earlier: &usize| self.rows[order[earlier]].session == row.session;
                call.links.continues =
                    call.links.waits_for.iter().copied().rfind(is_own).filter(|_| row.needs_history);
                if waits[index].is_empty() {
                    call.delay =
                        times[index].zip(start).map_or(call.delay, |(own, start)| own.saturating_sub(start));
                }
                call
            };
            let class = order.iter().find_map(|&index| self.rows[index].class.clone());
            Ok(Session { start, class, calls: order.iter().map(call).collect() })
        };
        self.groups(&waits).into_iter().map(session).collect()
    }
}

impl Rows {
    pub fn new(time_unit: Option<TimeUnit>) -> Self {
        Self { rows: Vec::new(), time_unit: time_unit.unwrap_or(TimeUnit::Milliseconds) }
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
        let unit = || Ok(timestamps::unit_since_1970(&stamps).unwrap_or(self.time_unit));
        let mut times = timestamps::offsets(&stamps, unit)?.into_iter();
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
