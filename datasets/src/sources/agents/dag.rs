//! AIPerf's `dag_jsonl`. A row is a conversation, whose turns may fork or spawn other rows.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Call, Form, MAX_CALLS, Prompt, Session, check_session_len, millis, tokens};
use crate::accounts::{Accounts, LeftOut, Reading, SeenRows};
use crate::files::Fields;
use crate::sources::custom::message;
use crate::{Links, classes};

const MAX_DEPTH: usize = 64;
/// The benchmark decides these fields of a body.
const RESERVED_FIELDS: [&str; 2] = ["stream", "stream_options"];

#[derive(Default)]
pub struct Conversations {
    all: Vec<Conversation>,
    by_id: HashMap<String, usize>,
    seen: SeenRows,
}

struct Conversation {
    class: Option<std::sync::Arc<str>>,
    source_row: Option<u32>,
    keeps_history: bool,
    steps: Vec<Step>,
}

/// A turn, or a round of an orchestrator, which has no call of its own.
#[derive(Default)]
struct Step {
    call: Option<Call>,
    delay: Duration,
    children: Vec<Child>,
}

struct Child {
    id: String,
    /// Whether it continues the history of the turn that started it.
    is_fork: bool,
    /// The step that waits for it, if one does.
    joins_at: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Branch {
    Id(String),
    Fork { child: String },
    Spawn { children: Vec<String>, join_at: Option<usize> },
}

impl Form for Conversations {
    fn add(&mut self, row: &Fields, accounts: &mut Accounts) -> Result<Reading<()>> {
        let id = row.text(&["sessionid"]).context("the row has no session_id; give it one")?;
        if self.seen.is_duplicate(id.clone(), row) {
            return Ok(Reading::LeftOut(LeftOut::Duplicate));
        }
        ensure!(
            self.by_id.insert(id.clone(), self.all.len()).is_none(),
            "two rows have the session_id {id:?}; give each its own"
        );
        let background = children(row, "presessionspawns", None)?;
        let mut steps = vec![Step { children: background, ..Step::default() }];
        for turn in row.list(&["turns"]).unwrap_or_default() {
            steps.push(turn_step(&turn.into(), steps.len(), accounts)?);
        }
        if row.get(&["orchestrator"]) == Some(&true.into()) {
            steps.extend(rounds(row)?);
        }
        let keeps_history = row.text(&["contextmode"]).is_none_or(|mode| !mode.starts_with("message_array"));
        self.all.push(Conversation {
            class: classes::of_row(row),
            source_row: row.source_row,
            keeps_history,
            steps,
        });
        Ok(Reading::Used(()))
    }

    fn sessions(self: Box<Self>, _: &mut Accounts) -> Result<Vec<Session>> {
        let steps = self.all.iter().flat_map(|conversation| &conversation.steps);
        let named = steps.flat_map(|step| &step.children).map(|child| self.index_of(child));
        let (children, mut sessions): (HashSet<_>, _) = (named.collect::<Result<_>>()?, Vec::new());
        let mut expansion =
            Expansion { conversations: &self, calls: Vec::new(), reached: HashSet::new(), steps: 0 };
        for root in (0..self.all.len()).filter(|index| !children.contains(index)) {
            // A row that several sessions start counts with the first of them.
            let reached_before = expansion.reached.len();
            expansion.add(root, Links::default(), Duration::ZERO, 0)?;
            let calls = std::mem::take(&mut expansion.calls);
            let rows = expansion.reached.len() - reached_before;
            let Conversation { class, source_row, .. } = &self.all[root];
            sessions.push(Session {
                start: None,
                class: class.clone(),
                source_row: *source_row,
                calls,
                rows,
            });
        }
        ensure!(
            expansion.reached.len() == self.all.len(),
            "some rows start each other in a circle; correct their forks and spawns"
        );
        Ok(sessions)
    }
}

impl Conversations {
    fn index_of(&self, Child { id, .. }: &Child) -> Result<usize> {
        self.by_id
            .get(id)
            .copied()
            .with_context(|| format!("no row has the session_id {id:?}, which another row starts"))
    }
}

/// Turns a conversation and all that it starts into the calls of one session.
struct Expansion<'a> {
    conversations: &'a Conversations,
    calls: Vec<Call>,
    reached: HashSet<usize>,
    steps: usize,
}

impl Expansion<'_> {
    /// Adds the conversation at `index`, to begin `delay` after `next`. Returns the calls that end it.
    fn add(
        &mut self,
        index: usize,
        mut next: Links,
        mut delay: Duration,
        depth: usize,
    ) -> Result<Vec<usize>> {
        ensure!(
            depth <= MAX_DEPTH,
            "rows start each other in a circle, or over {MAX_DEPTH} deep; correct their forks and spawns"
        );
        self.reached.insert(index);
        let conversation = &self.conversations.all[index];
        let mut joins = HashMap::<usize, Vec<usize>>::new();
        for (place, step) in conversation.steps.iter().enumerate() {
            self.steps += 1;
            ensure!(self.steps <= MAX_CALLS, "the trace has over {MAX_CALLS} turns; take a part of it");
            if let Some(ends) = joins.remove(&place) {
                (next.waits_for, delay) = (merged(next.waits_for, ends), Duration::ZERO);
            }
            delay += step.delay;
            if let Some(call) = &step.call {
                let own = self.calls.len();
                next.continues = next.continues.filter(|_| conversation.keeps_history);
                let links =
                    std::mem::replace(&mut next, Links { waits_for: vec![own], continues: Some(own) });
                self.calls.push(Call { links, delay: std::mem::take(&mut delay), ..call.clone() });
                check_session_len(self.calls.len())?;
            }
            for child in &step.children {
                let links = Links { continues: next.continues.filter(|_| child.is_fork), ..next.clone() };
                let ends = self.add(self.conversations.index_of(child)?, links, delay, depth + 1)?;
                // A fork that ends its parent takes the parent's place in a join.
                let last = (child.is_fork && place + 1 == conversation.steps.len()).then_some(usize::MAX);
                child
                    .joins_at
                    .or(last)
                    .into_iter()
                    .for_each(|step| joins.entry(step).or_default().extend(&ends));
            }
        }
        Ok(joins.into_values().fold(next.waits_for, merged))
    }
}

fn merged(mut calls: Vec<usize>, more: Vec<usize>) -> Vec<usize> {
    calls.extend(more);
    calls.sort_unstable();
    calls.dedup();
    calls
}

fn turn_step(turn: &Fields, place: usize, accounts: &mut Accounts) -> Result<Step> {
    let messages = turn
        .list(&["messages"])
        .filter(|all| !all.is_empty())
        .context("a turn has no messages; give it some")?;
    let prompt = Prompt::Messages(messages.into_iter().map(message).collect::<Result<_>>()?);
    let mut call = Call::new(prompt, tokens(turn, &["maxtokens"])?);
    call.fields = turn.get(&["extra"]).and_then(Value::as_object).map_or_else(Map::new, Map::clone);
    call.fields.retain(|name, _| !RESERVED_FIELDS.contains(&name.as_str()));
    call.fields.extend(
        ["tools", "model"].into_iter().filter_map(|name| Some((name.into(), turn.get(&[name])?.clone()))),
    );
    let mut all = children(turn, "spawns", Some(place + 1))?;
    all.extend(children(turn, "forks", None)?);
    let step = Step { call: Some(call), delay: millis(turn, "delay")?, children: all };
    accounts.add_unread(turn);
    Ok(step)
}

/// The steps of an orchestrator, each of which waits for all that the one before it spawned.
fn rounds(row: &Fields) -> Result<Vec<Step>> {
    let round = |fields: &Fields, place: usize, delay| {
        Ok(Step { call: None, delay, children: children(fields, "spawns", Some(place + 1))? })
    };
    let usual = millis(row, "think_time_ms")?;
    let Some(listed) = row.list(&["rounds"]) else {
        let count = tokens(row, &["rounds"])?.unwrap_or(1) as usize;
        check_session_len(count)?;
        return (1..=count)
            .map(|place| round(row, place, if place > 1 { usual } else { Duration::ZERO }))
            .collect();
    };
    let mut delay = Duration::ZERO;
    let own = |(place, fields): (usize, Fields)| {
        let after = if fields.has(&["thinktimems"]) { millis(&fields, "think_time_ms")? } else { usual };
        round(&fields, place, std::mem::replace(&mut delay, after))
    };
    (1..).zip(listed.into_iter().map(Fields::from)).map(own).collect()
}

fn children(fields: &Fields, name: &str, joins_at: Option<usize>) -> Result<Vec<Child>> {
    let mut all = Vec::new();
    for branch in fields.list(&[name]).unwrap_or_default() {
        let branch = Branch::deserialize(&branch)
            .ok()
            .with_context(|| format!("cannot read {branch:.80} among the {name}; give a session's id"))?;
        let (ids, joins_at) = match branch {
            Branch::Id(id) | Branch::Fork { child: id } => (vec![id], joins_at),
            // The first step is not a turn, so a turn's index is one less than its step's.
            Branch::Spawn { children, join_at } => {
                (children, join_at.map(|turn| turn.saturating_add(1)).max(joins_at))
            }
        };
        all.extend(ids.into_iter().map(|id| Child { id, is_fork: name == "forks", joins_at }));
    }
    Ok(all)
}
