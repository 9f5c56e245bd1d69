//! Decides which chunks of a reply are output, and keeps their times. It knows no API.

use std::collections::BTreeSet;
use std::time::Duration;

use runs::Tokens;

use super::tool_calls::ToolCalls;
use crate::protocol::{Delta, Event, Usage};

const MAX_LEADING_BLANKS: usize = 4096;

/// What a reply's events have said so far. Times count from when the request was sent.
#[derive(Default)]
pub struct Timeline {
    /// The number of events. Keep-alive comments do not count.
    pub events: usize,
    /// When each chunk of output arrived.
    pub chunks: Vec<Duration>,
    /// When the answer began, if reasoning came first.
    pub first_answer: Option<Duration>,
    /// The finish reason of the choice that ended last, once all have ended.
    pub finish_reason: Option<String>,
    /// How many choices the request asked for, and which of them have ended.
    choices: u32,
    finished: BTreeSet<u32>,
    /// Whether the server has said that the stream is over.
    pub done: bool,
    /// The text of the first choice.
    pub answer: String,
    /// The tool calls of the first choice.
    pub tool_calls: ToolCalls,
    /// The text of reasoning, tool calls and other choices.
    pub other_output: String,
    /// The server's count of output tokens at each chunk, where it gives one.
    running_counts: Vec<u32>,
    /// When each empty chunk came before the first output. Only the final usage tells whether they were tokens.
    leading_blanks: Vec<Duration>,
    usage: Usage,
    has_reasoning: bool,
    in_think_tags: bool,
}

impl Timeline {
    pub(super) fn new(choices: u32) -> Self {
        Self { choices, ..Self::default() }
    }

    /// Says how far a stream that has ended fell short.
    pub(super) fn what_is_missing(&self) -> String {
        match self.finished.len() {
            0 => "the stream ended with no finish reason".into(),
            ended => format!("the stream ended when only {ended} of its {} choices had", self.choices),
        }
    }

    pub(super) fn add(&mut self, event: Event, at: Duration) {
        let Event::Chunk { deltas, usage } = event else {
            self.done = true;
            return;
        };
        // Some servers send all zeros until the last chunk.
        let usage = usage.filter(|usage| usage.input.max(usage.output) > Some(0));
        let could_be_token = |delta: &Delta| delta.answer.is_some() && !delta.has_role;
        let is_blank = self.chunks.is_empty() && deltas.iter().any(could_be_token);
        // A parser may hold a reply's first tokens back, while the running count shows that they were made.
        let mut is_output = deltas.iter().any(|delta| delta.finish_reason.is_none())
            && usage.and_then(|usage| usage.output).unwrap_or(0) > self.usage.output.unwrap_or(0);
        for delta in deltas {
            is_output |= self.add_delta(delta, at);
        }
        if is_blank && !is_output && self.leading_blanks.len() < MAX_LEADING_BLANKS {
            self.leading_blanks.push(at);
        }
        if is_output {
            self.chunks.push(at);
            self.running_counts.extend(usage.and_then(|usage| usage.output).filter(|&count| count > 0));
        }
        self.usage = usage.unwrap_or_default().or(self.usage);
    }

    /// Counts the empty chunks before the first text as output, if the server counted exactly that many more tokens.
    /// vLLM sends such a chunk for a special token or a part of a character, and other servers merely to open a reply.
    pub(super) fn settle_leading_blanks(&mut self) {
        let end_token = usize::from(self.finish_reason.as_deref() == Some("stop"));
        if self.usage.output == u32::try_from(self.leading_blanks.len() + self.chunks.len() + end_token).ok()
        {
            self.chunks.splice(0..0, self.leading_blanks.drain(..));
        }
    }

    /// The server's token counts. If it gave none, they are `input_len` and the number of chunks, marked
    /// as estimated.
    pub fn tokens(&self, input_len: u32) -> Tokens {
        let output = self.usage.output.filter(|&tokens| tokens > 0 || self.chunks.is_empty());
        Tokens {
            input: self.usage.input.filter(|&tokens| tokens > 0).unwrap_or(input_len),
            output: output.unwrap_or(self.chunks.len() as u32),
            cached: self.usage.cached,
            hidden: self.usage.reasoning.filter(|&tokens| tokens > 0 && !self.has_reasoning),
            estimated: output.is_none(),
            expected_input: None,
        }
    }

    /// The tokens in each chunk, if the server kept a running count on all of them.
    pub fn chunk_tokens(&self) -> Option<Vec<u32>> {
        let before = std::iter::once(&0).chain(&self.running_counts);
        (self.running_counts.len() == self.chunks.len() && !self.chunks.is_empty()).then(|| {
            self.running_counts.iter().zip(before).map(|(now, before)| now.saturating_sub(*before)).collect()
        })
    }

    /// Keeps the delta's text, and returns whether the delta is output.
    fn add_delta(&mut self, delta: Delta, at: Duration) -> bool {
        let Delta { choice, answer, reasoning, tool_calls, chat_tool_calls, finish_reason, .. } = delta;
        // Some servers number the chunks of a single choice.
        let choice = if self.choices > 1 { choice } else { 0 };
        if finish_reason.is_some() {
            self.finished.insert(choice);
            self.finish_reason = finish_reason.filter(|_| self.finished.len() >= self.choices as usize);
        }
        // Once output has begun, an empty text is a special token or part of a character.
        let is_silent_token = (answer.is_some() || reasoning.is_some())
            && !self.chunks.is_empty()
            && !self.finished.contains(&choice);
        let (answer, reasoning) = (answer.unwrap_or_default(), reasoning.unwrap_or_default());
        self.has_reasoning |= !reasoning.is_empty();
        self.other_output.extend([&reasoning, tool_calls.as_deref().unwrap_or("")]);
        if choice > 0 {
            self.other_output.push_str(&answer);
        } else if let Some(text) = &tool_calls {
            self.tool_calls.text.push_str(text);
            self.tool_calls.add_pieces(&chat_tool_calls);
        }
        let is_answer = (choice == 0 && self.add_answer_text(&answer)) || tool_calls.is_some();
        if is_answer && self.has_reasoning {
            self.first_answer.get_or_insert(at);
        }
        !answer.is_empty() || !reasoning.is_empty() || tool_calls.is_some() || is_silent_token
    }

    /// Keeps a piece of text, and returns whether it is part of the answer. A server with no reasoning
    /// parser sends the reasoning as text too, between think tags.
    fn add_answer_text(&mut self, text: &str) -> bool {
        const OPEN: &str = "<think>";
        const CLOSE: &str = "</think>";
        let searched = self.answer.len().saturating_sub(CLOSE.len());
        self.answer.push_str(text);
        if !self.has_reasoning && searched == 0 && self.answer.trim_start().starts_with(OPEN) {
            (self.has_reasoning, self.in_think_tags) = (true, true);
        }
        if !self.in_think_tags {
            return !text.trim_start().is_empty();
        }
        let Some(at) = memchr::memmem::find(&self.answer.as_bytes()[searched..], CLOSE.as_bytes()) else {
            return false;
        };
        self.other_output.extend(self.answer.drain(..searched + at + CLOSE.len()));
        self.in_think_tags = false;
        !self.answer.trim_start().is_empty()
    }
}
