//! Finds out what a server accepts, with a few tiny requests before the clock starts.
//!
//! Old versions matter most, since they are the baseline, and they reject fields that they do not know.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, bail};
use datasets::{Filler, Outline};
use runs::{Cause, Record};
use serde_json::{Map, Value, json};

use super::Target;
use crate::plan::{Plan, Template};
use crate::send::{Gate, Sender};

const MAX_TIMEOUT: Duration = Duration::from_secs(600);
/// Two lengths, to tell what the server adds to a prompt from how it counts our words.
const PROMPT_LENS: [u32; 2] = [5, 12];
const OUTPUT_LEN: u32 = 2;

/// What we would like every request to say.
pub struct Asked {
    pub model: String,
    pub chat: bool,
    /// The temperature and the like. A server may refuse the ones in [`OPTIONAL`].
    pub sampling: Map<String, Value>,
    /// The user's own fields, which are sent whatever the server thinks of them.
    pub extra: Map<String, Value>,
}

/// What this server takes.
pub struct Dialect {
    pub template: Template,
    /// The tokens that it adds to a prompt, if it counted our two prompts alike.
    pub overhead: Option<u32>,
    /// The fields that it refused.
    pub refused: Vec<&'static str>,
}

/// Fields that a request can do without, each with the word that an error about it would hold.
/// `max_tokens` is replaced by its newer name.
const OPTIONAL: [(&str, &str); 4] = [
    ("stream_options", "stream_options"),
    ("ignore_eos", "ignore_eos"),
    ("max_tokens", "max_completion_tokens"),
    ("temperature", "temperature"),
];

pub fn probe(target: &Target, sender: &Sender, asked: &Asked, filler: &Filler) -> Result<Dialect> {
    let sender = Sender { timeout: sender.timeout.min(MAX_TIMEOUT), busy_poll: false, ..sender.clone() };
    let attempt = |refused: &[&str], prompt_len| {
        let outline = Outline::filler(&[(crate::bench::new_seed(), prompt_len)], OUTPUT_LEN);
        let plan = Plan::at_once(vec![outline], Gate::Open, filler, asked.template(refused));
        let (ended, exchanges) = mpsc::channel();
        sender.send(plan, None, Arc::default(), ended)?;
        anyhow::Ok(exchanges.try_recv().map(|exchanged| exchanged.record).unwrap_or_default())
    };
    let first = attempt(&[], PROMPT_LENS[0])?;
    let (mut refused, mut record) = (Vec::new(), first.clone());
    while let Some(complaint) = complaint(&record) {
        let mut left = OPTIONAL.iter().filter(|(field, _)| asked.can_drop(field) && !refused.contains(field));
        let named = left.clone().find(|(_, word)| complaint.contains(word));
        // A server may ignore a length field that it does not know, so that one is never a guess.
        let Some((field, _)) = named.or(left.find(|(field, _)| *field != "max_tokens")) else { break };
        refused.push(*field);
        record = attempt(&refused, PROMPT_LENS[0])?;
    }
    explain_refusal(if complaint(&record).is_some() { &first } else { &record }, target, asked)?;
    // All but the last were given up on suspicion.
    for field in refused.clone().iter().rev().skip(1) {
        let fewer: Vec<_> = refused.iter().copied().filter(|other| other != field).collect();
        let again = attempt(&fewer, PROMPT_LENS[0])?;
        if again.completed() {
            (refused, record) = (fewer, again);
        }
    }
    let added = |record: &Record, len| {
        record.tokens.input.checked_sub(len).filter(|_| record.completed() && !record.tokens.estimated)
    };
    let overhead = match added(&record, PROMPT_LENS[0]) {
        Some(short) => {
            added(&attempt(&refused, PROMPT_LENS[1])?, PROMPT_LENS[1]).filter(|&long| long == short)
        }
        None => None,
    };
    Ok(Dialect { template: asked.template(&refused), overhead, refused })
}

impl Asked {
    fn can_drop(&self, field: &str) -> bool {
        !self.extra.contains_key(field)
            && (field == "max_tokens" || self.template(&[]).fields.contains_key(field))
    }

    fn template(&self, refused: &[&str]) -> Template {
        let mut fields = Map::new();
        fields.insert("model".into(), self.model.clone().into());
        fields.insert("stream".into(), true.into());
        fields.insert("stream_options".into(), json!({"include_usage": true}));
        fields.extend(self.sampling.clone());
        fields.retain(|field, _| !refused.contains(&field.as_str()));
        fields.extend(self.extra.clone());
        let length_field =
            if refused.contains(&"max_tokens") { "max_completion_tokens" } else { "max_tokens" };
        Template { chat: self.chat, length_field, fields }
    }
}

/// What the server said, if it objected to the body.
fn complaint(record: &Record) -> Option<&str> {
    let (_, message) = record.failure()?;
    (message.starts_with("HTTP 400") || message.starts_with("HTTP 422")).then_some(message)
}

/// Fails if every request would fail for a reason that the user can put right. A busy or broken
/// server is no such reason: its failures are what the run should count.
fn explain_refusal(record: &Record, target: &Target, asked: &Asked) -> Result<()> {
    let Some((cause @ (Cause::Rejected | Cause::Connect), message)) = record.failure() else { return Ok(()) };
    let served: Vec<_> = target.models.iter().map(|model| model.id.as_str()).collect();
    let has_status = |codes: &[&str]| codes.iter().any(|code| message.starts_with(&format!("HTTP {code}")));
    let fix = if cause == Cause::Connect {
        "check --base-url".into()
    } else if has_status(&["401", "403"]) {
        "set OPENAI_API_KEY to its key, or send one with --header".into()
    } else if !served.is_empty() && !served.contains(&asked.model.as_str()) {
        format!("give --model one that it serves: {}", served[..served.len().min(8)].join(", "))
    } else if has_status(&["3", "404", "405"]) {
        format!(
            "check --base-url and --endpoint, or try --backend {}",
            if asked.chat { "openai" } else { "openai-chat" }
        )
    } else {
        "check --backend, --extra-body and the sampling flags".into()
    };
    let path = target.http.address.endpoint(asked.chat).path().to_owned();
    bail!("{} refused a test request to {path} ({message}); {fix}", target.http.address.public())
}
