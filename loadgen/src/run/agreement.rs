//! The reply check: whether a server answers real text as the base did.
//!
//! Two healthy builds can choose different tokens when the top two are almost equally likely, and so can two batches
//! on one build. So a reply is compared only up to its first difference,
//! and the base is held against its own text too, in other batches.

use std::time::{Duration, Instant};

use anyhow::Result;
use datasets::{Conversation, Message, Outline, Turn};
use runs::ReplyCheck;

use super::active::ActiveRun;
use super::replies::is_sound_text;
use super::session::ask_with_progress;
use super::setup::Setup;
use crate::interrupt;
use crate::plan::{BodyTemplate, Concurrency, Plan};
use crate::protocol::{self, Protocol};

/// One passage on each line. Generated filler would not do, since it has no right continuation.
const PASSAGES: &str = include_str!("passages.txt");
/// Healthy builds differ in the system prompt that they add where a request has none.
const SYSTEM_PROMPT: &str = "Answer briefly.\n";
const TASKS: [&str; 4] = [
    "Summarise this in one sentence.",
    "Explain this to a child.",
    "Ask a question about this.",
    "What happens next?",
];
const REPLY_TOKENS: u32 = 16;
/// The reference is written with all the passages open at once, and checked with this many.
const CHECK_CONCURRENCY: usize = 3;

/// The base's greedy replies to the probes.
#[derive(Default)]
pub struct Reference {
    protocol: &'static Protocol,
    replies: Vec<(Outline, String)>,
}

impl Reference {
    /// Holds the run's server to this reference. While the reference is empty, that server first writes it, within
    /// about `time`.
    pub fn check_or_write(&mut self, active: &mut ActiveRun, time: Duration) -> Result<()> {
        if self.replies.is_empty() && active.cut.is_none() {
            *self = Self::write(&active.setup, time)?;
        }
        self.check(active)
    }

    /// Holds the run's server to this reference, and notes the result in the run.
    pub fn check(&self, active: &mut ActiveRun) -> Result<()> {
        if !self.replies.is_empty() && active.cut.is_none() {
            active.setup.run.reply_check = self.count_agreement(&active.setup)?;
        }
        Ok(())
    }

    /// Has the server do one task on every passage, and then more tasks for as long as they fit in `time`. It uses
    /// a chat API where the server has one, so that the chat template is checked too. A pooling API has no text to check.
    fn write(setup: &Setup, time: Duration) -> Result<Self> {
        let own = setup.planner.builder.template.protocol;
        if own.generation.is_none() {
            return Ok(Self { protocol: own, replies: Vec::new() });
        }
        let chat = [own].iter().chain(protocol::ALL).copied().find(|protocol| protocol.takes_messages);
        let reference = Self::write_with(chat.expect("one API takes messages"), setup, time)?;
        if reference.replies.is_empty() && reference.protocol != own {
            return Self::write_with(own, setup, time);
        }
        Ok(reference)
    }

    fn write_with(protocol: &'static Protocol, setup: &Setup, time: Duration) -> Result<Self> {
        let start = Instant::now();
        let mut replies = Vec::new();
        for (done, task) in (1..).zip(TASKS) {
            let probes: Vec<_> = PASSAGES.lines().map(|passage| probe(passage, task)).collect();
            let texts = ask(setup, protocol, probes.clone(), Concurrency::Unlimited)?;
            replies.extend(probes.into_iter().zip(texts).filter(|(_, text)| is_sound_text(text)));
            if replies.is_empty() || start.elapsed() / done * (done + 1) > time {
                break;
            }
        }
        Ok(Self { protocol, replies })
    }

    /// Counts how far the server's replies follow these. A probe that fails differs at its first word.
    fn count_agreement(&self, setup: &Setup) -> Result<Option<ReplyCheck>> {
        let probes = self.replies.iter().map(|(probe, _)| probe.clone()).collect();
        let texts = ask(setup, self.protocol, probes, Concurrency::Cap(CHECK_CONCURRENCY))?;
        let mut check = ReplyCheck { positions: 0, agreed: 0 };
        for ((_, reference), text) in self.replies.iter().zip(&texts) {
            let (agreed, differs) = common_start(reference, text);
            check.agreed += agreed;
            check.positions += agreed + u32::from(differs);
        }
        Ok(Some(check).filter(|check| check.positions > 0 && !interrupt::requested()))
    }
}

fn probe(passage: &str, task: &str) -> Outline {
    let messages =
        vec![Message::new("system", SYSTEM_PROMPT), Message::new("user", format!("{passage}\n\n{task}"))];
    Conversation::single(Turn { messages, output_len: REPLY_TOKENS, ..Turn::default() }).into()
}

/// The server's greedy reply to each probe, which is empty if the request failed.
fn ask(
    setup: &Setup,
    protocol: &'static Protocol,
    probes: Vec<Outline>,
    concurrency: Concurrency,
) -> Result<Vec<String>> {
    let Setup { sender, planner, .. } = setup;
    let mut template = BodyTemplate { protocol, ..planner.builder.template.clone() };
    template.fields.retain(|field, _| !["ignore_eos", "n"].contains(&field.as_str()));
    template.fields.entry("temperature").and_modify(|temperature| *temperature = 0.0.into());
    let count = probes.len();
    let ended =
        ask_with_progress(sender, Plan::at_once(probes, concurrency, &planner.builder.filler, template))?;
    let mut texts = vec![String::new(); count];
    for request in ended.into_iter().filter(|request| request.record.completed()) {
        texts[request.record.index] = request.text;
    }
    Ok(texts)
}

/// How many words two texts begin with in common, and whether they differ after those.
fn common_start(reference: &str, text: &str) -> (u32, bool) {
    let [reference, text] = [reference, text].map(|text| text.split_whitespace().collect::<Vec<_>>());
    let agreed = reference.iter().zip(&text).take_while(|(a, b)| a == b).count();
    (agreed as u32, reference != text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_after_the_first_difference_counts() {
        assert_eq!(common_start("the tide is out", " the tide is out"), (4, false));
        assert_eq!(common_start("the tide is out", "the sea is out"), (1, true));
        assert_eq!(common_start("the tide is out", "the tide"), (2, true));
        assert_eq!(common_start("the tide is out", ""), (0, true));
    }
}
