//! Judges whether a reply that ended properly is a sound one. It needs no answer key.

use datasets::Tokenizer;
use runs::{Record, ReplyFault};
use serde_json::Value;

use crate::protocol::{Fields, PROMPT_FIELDS};
use crate::send::EndedRequest;

/// A loop repeats at most this many bytes, at least this often, over the whole latter half of a reply.
const MAX_LOOP_BYTES: usize = 24;
const MIN_REPEATS: usize = 8;
/// A healthy reply may be cut off within a character, which leaves up to three bytes of it.
const MIN_GARBAGE: usize = 4;
/// Two counts of one reply are at odds if one is over twice the other and this many tokens more.
const COUNT_MARGIN: u32 = 8;
/// A server's count of a prompt may differ from ours by this factor, or from our estimate by the second.
const PROMPT_TOLERANCE: f64 = 1.1;
const ESTIMATE_TOLERANCE: f64 = 2.0;
/// Servers differ by a token or two in what they count towards the cap.
const CAP_MARGIN: u32 = 2;

/// Returns the request's record, with its fault if it has one, and with our own count of its output if the server
/// gave none.
pub fn inspect(
    EndedRequest { mut record, input_len, text, .. }: EndedRequest,
    tokenizer: &Tokenizer,
) -> Record {
    if record.pooling {
        (record.tokens.output, record.tokens.estimated) = (0, false);
    } else if record.tokens.estimated {
        let (tokens, chunks) = (tokenizer.count(&text), record.chunks.len() as u32);
        // With no tokenizer, one token a chunk is the better guess, unless the text is far too long for that.
        let is_better = tokenizer.name().is_some() || record.not_streamed || tokens > chunks + chunks / 2;
        record.tokens.output = if is_better { tokens } else { chunks };
    }
    // A later turn's history is the server's own text, which we do not count.
    let (counted, tolerance) =
        (record.tokens.input, if tokenizer.name().is_some() { PROMPT_TOLERANCE } else { ESTIMATE_TOLERANCE });
    let is_off = |ours: u32| {
        f64::from(counted.max(ours)) > f64::from(counted.min(ours)) * tolerance + f64::from(COUNT_MARGIN)
    };
    record.tokens.expected_input =
        input_len.filter(|&ours| is_off(ours) && record.turn == 0 && record.completed());
    let has_text = record.completed() && !record.pooling;
    record.reply_fault = has_text.then(|| fault(&record, &text, tokenizer)).flatten();
    record
}

/// Our count of the text in a logged request's prompt, for a server that gave none.
pub fn count_logged(body: &Fields, tokenizer: &Tokenizer) -> u32 {
    fn count(value: &Value, tokenizer: &Tokenizer) -> u32 {
        match value {
            Value::String(text) if !text.starts_with("data:") => tokenizer.count(text),
            Value::Number(_) => 1,
            Value::Array(items) => items.iter().map(|item| count(item, tokenizer)).sum(),
            Value::Object(fields) => fields.values().map(|item| count(item, tokenizer)).sum(),
            _ => 0,
        }
    }
    PROMPT_FIELDS.iter().filter_map(|&name| body.get(name)).map(|value| count(value, tokenizer)).sum()
}

/// Counts the replies that stopped short of the length that they were asked for.
#[derive(Default)]
pub struct EarlyStops {
    short: usize,
    completed: usize,
}

impl EarlyStops {
    pub fn count(&mut self, record: &Record) {
        self.completed += usize::from(record.completed());
        self.short += usize::from(record.completed() && is_short(record));
    }

    /// Whether some stopped early under `ignore_eos`. If most did, the server does not know that field, and they are
    /// merely short.
    pub fn are_faults(&self) -> bool {
        self.short > 0 && 2 * self.short < self.completed
    }

    pub fn mark(record: &mut Record) {
        if record.completed() && is_short(record) {
            record.reply_fault.get_or_insert(ReplyFault::Cut);
        }
    }
}

fn fault(record: &Record, text: &str, tokenizer: &Tokenizer) -> Option<ReplyFault> {
    if text.is_empty() {
        // A token or two may be special ones, or parts of a character.
        (record.max_tokens.is_none_or(|cap| cap > CAP_MARGIN) || record.chunks.is_empty())
            .then_some(ReplyFault::Empty)
    } else if is_garbled(text) {
        Some(ReplyFault::Garbled)
    } else if contradicts_usage(record, text, tokenizer) {
        Some(ReplyFault::UsageMismatch)
    } else if record.finish_reason() == Some("length") && is_short(record) {
        Some(ReplyFault::Cut)
    } else {
        loops(text.as_bytes()).then_some(ReplyFault::Looping)
    }
}

/// Whether `text` could be what a healthy model answers to a real prompt.
pub fn is_sound_text(text: &str) -> bool {
    !text.trim().is_empty() && !is_garbled(text) && !loops(text.as_bytes())
}

/// Whether most of `text` is what a broken detokenizer or a NaN leaves: U+FFFD, control characters and `<unk>`.
fn is_garbled(text: &str) -> bool {
    let text = text.replace("<unk>", "\u{fffd}");
    let visible = || text.chars().filter(|c| !c.is_whitespace());
    let garbage = visible().filter(|&c| c == char::REPLACEMENT_CHARACTER || c.is_control()).count();
    garbage >= MIN_GARBAGE && 2 * garbage > visible().count()
}

fn is_short(record: &Record) -> bool {
    !record.tokens.estimated && Some(record.tokens.output.saturating_add(CAP_MARGIN)) < record.max_tokens
}

fn contradicts_usage(record: &Record, text: &str, tokenizer: &Tokenizer) -> bool {
    let is_far_above = |large: u32, small: u32| large > small.saturating_mul(2).saturating_add(COUNT_MARGIN);
    let counted = record.tokens.output.saturating_sub(record.tokens.hidden.unwrap_or(0));
    let (chunks, is_exact) = (record.chunks.len() as u32, tokenizer.name().is_some());
    // A chunk may hold several tokens or a part of one, so the text has the last word. It is tokenised only then,
    // since a local server needs the CPU.
    let most_in_text = || if is_exact { tokenizer.count(text) } else { text.len() as u32 };
    let too_many = is_far_above(counted, chunks) && is_far_above(counted, most_in_text());
    let too_few = is_far_above(chunks, counted) && is_far_above(tokenizer.count(text), counted);
    !record.tokens.estimated && (too_many || too_few)
}

fn loops(text: &[u8]) -> bool {
    (1..=MAX_LOOP_BYTES).any(|period| {
        let start = text.len().checked_sub((text.len() / 2).max(MIN_REPEATS * period));
        start.is_some_and(|start| text[start + period..] == text[start..text.len() - period])
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use runs::{Outcome, Tokens};

    use super::*;

    const PROSE: &str = "The ferry leaves at nine, and on a calm day it reaches the island well before noon.";

    /// A reply with a cap of 20 tokens.
    fn reply(text: &str, chunks: u64, counted: u32, finish_reason: &str) -> Record {
        let record = Record {
            chunks: (0..chunks).map(Duration::from_millis).collect(),
            max_tokens: Some(20),
            tokens: Tokens { output: counted, ..Tokens::default() },
            outcome: Outcome::Completed { finish_reason: finish_reason.into() },
            ..Record::default()
        };
        inspect(
            EndedRequest { record, text: text.into(), ..EndedRequest::default() },
            &Tokenizer::estimating(),
        )
    }

    #[test]
    fn sound_replies_may_stop_early_or_come_in_larger_or_smaller_chunks() {
        for (chunks, counted, finish_reason) in
            [(20, 20, "length"), (2, 20, "length"), (83, 19, "length"), (9, 9, "stop")]
        {
            assert_eq!(reply(PROSE, chunks, counted, finish_reason).reply_fault, None);
        }
        assert_eq!(reply(&format!("{PROSE} {}", "-".repeat(30)), 20, 20, "length").reply_fault, None);
    }

    #[test]
    fn each_fault_is_named() {
        let fault = |text: &str, chunks, counted| reply(text, chunks, counted, "length").reply_fault.unwrap();
        assert_eq!(fault("", 20, 20), ReplyFault::Empty);
        assert_eq!(fault("Yes, it", 3, 3), ReplyFault::Cut);
        assert_eq!(fault(&"!".repeat(20), 20, 20), ReplyFault::Looping);
        assert_eq!(fault(&format!("So{} é", " é und".repeat(9)), 20, 20), ReplyFault::Looping);
        assert_eq!(fault(&"\u{fffd}<unk>\0 a".repeat(4), 20, 20), ReplyFault::Garbled);
        assert_eq!(fault("Yes", 1, 20), ReplyFault::UsageMismatch);
        assert_eq!(fault(PROSE, 20, 1), ReplyFault::UsageMismatch);
    }

    #[test]
    fn an_early_stop_is_a_cut_only_on_a_server_that_mostly_ignores_the_end() {
        let cuts = |lengths: [u32; 3]| {
            let mut records = lengths.map(|tokens| reply(PROSE, tokens.into(), tokens, "stop"));
            let mut stops = EarlyStops::default();
            records.iter().for_each(|record| stops.count(record));
            if stops.are_faults() {
                records.iter_mut().for_each(EarlyStops::mark);
            }
            records.iter().filter(|record| record.reply_fault == Some(ReplyFault::Cut)).count()
        };
        assert_eq!([cuts([20, 20, 9]), cuts([20, 9, 9])], [1, 0]);
    }
}
