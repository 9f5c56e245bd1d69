//! The later turns of a conversation, each of which is built when the replies that it waits for have come.

use std::mem::take;

use datasets::{Message, Turn};
use serde_json::Value;

use super::request::{History, Request, TurnBuilder, work};

/// What later turns need of a reply.
pub struct Answer {
    pub text: String,
    /// In the form of the chat API.
    pub tool_calls: Vec<Value>,
    /// The length of the history, with this reply.
    pub total_tokens: u32,
}

pub struct FollowUps {
    builder: TurnBuilder,
    calls: Vec<Call>,
}

#[derive(Default)]
struct Call {
    /// This is `None` once its request has been built.
    turn: Option<Turn>,
    continues: Option<usize>,
    /// How many of the turns that it waits for have not ended.
    unmet: usize,
    /// The turns that wait for it.
    followers: Vec<usize>,
    /// How many turns have yet to continue its history, which is kept only for them.
    heirs: usize,
    history: History,
}

impl FollowUps {
    /// The first of `turns` has been built, and has left this `history`.
    pub(super) fn new(builder: TurnBuilder, turns: Vec<Turn>, history: History) -> Self {
        let mut calls = vec![Call { history, ..Call::default() }];
        for (index, turn) in turns.into_iter().enumerate().skip(1) {
            let links = turn.links_at(index);
            links.waits_for.iter().for_each(|&earlier| calls[earlier].followers.push(index));
            links.continues.inspect(|&earlier| calls[earlier].heirs += 1);
            calls.push(Call {
                turn: Some(turn),
                continues: links.continues,
                unmet: links.waits_for.len(),
                ..Call::default()
            });
        }
        Self { builder, calls }
    }

    /// The later turns that wait for nothing, with their indices.
    pub fn at_start(&mut self) -> Vec<(usize, Request)> {
        (1..self.calls.len()).filter_map(|index| self.build_if_ready(index)).collect()
    }

    /// The turns that were waiting only for the `answer` to the turn at `index`.
    pub fn after(&mut self, index: usize, answer: Answer) -> Vec<(usize, Request)> {
        let call = &mut self.calls[index];
        if call.heirs > 0 {
            let mut reply = Message::new("assistant", answer.text);
            if !answer.tool_calls.is_empty() {
                reply.other.insert("tool_calls".into(), answer.tool_calls.into());
            }
            call.history.messages.push(reply);
            call.history.tokens = answer.total_tokens;
        }
        let followers = take(&mut call.followers);
        followers.iter().for_each(|&follower| self.calls[follower].unmet -= 1);
        followers.into_iter().filter_map(|follower| self.build_if_ready(follower)).collect()
    }

    /// Whether a later turn has the reply to the one at `index` in its history.
    pub fn is_continued(&self, index: usize) -> bool {
        self.calls[index].heirs > 0
    }

    /// The work of the turns that have not been built.
    pub fn work_left(&self) -> u64 {
        self.unbuilt().map(|turn| work(turn.input_len, turn.output_len)).sum()
    }

    /// The rough size of what is held.
    pub(super) fn bytes(&self) -> usize {
        let messages =
            self.calls[0].history.messages.iter().chain(self.unbuilt().flat_map(|turn| &turn.messages));
        let deferred = self.unbuilt().flat_map(|turn| &turn.deferred).map(|own| size_of_val(&own.text[..]));
        size_of_val(&self.calls[..])
            + messages.map(|message| message.text().len()).chain(deferred).sum::<usize>()
    }

    fn unbuilt(&self) -> impl Iterator<Item = &Turn> {
        self.calls.iter().filter_map(|call| call.turn.as_ref())
    }

    fn build_if_ready(&mut self, index: usize) -> Option<(usize, Request)> {
        let call = &mut self.calls[index];
        let mut turn = call.turn.take_if(|_| call.unmet == 0)?;
        let continues = call.continues;
        let mut history = continues.map_or_else(History::default, |earlier| {
            let earlier = &mut self.calls[earlier];
            earlier.heirs -= 1;
            if earlier.heirs == 0 { take(&mut earlier.history) } else { earlier.history.clone() }
        });
        answer_tool_calls(&history, &mut turn);
        let request = self.builder.request(turn, &mut history);
        if self.is_continued(index) {
            self.calls[index].history = history;
        }
        Some((index, request))
    }
}

/// Servers want a result for each tool call that `history` ends with. The results that `turn` opens with get the ids of
/// those calls, and an empty one is added for each call that is left.
fn answer_tool_calls(history: &History, turn: &mut Turn) {
    let calls = history.messages.last().and_then(|reply| reply.other.get("tool_calls")?.as_array());
    for (place, call) in calls.into_iter().flatten().enumerate() {
        if turn.messages.get(place).is_none_or(|message| message.role != "tool") {
            turn.messages.insert(place, Message::new("tool", ""));
        }
        turn.messages[place].other.insert("tool_call_id".into(), call["id"].clone());
    }
}
