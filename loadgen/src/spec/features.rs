//! Features of requests, such as stop strings, that take a server down another path than a plain request does.

use std::fmt;

use serde_json::{Value, json};

use self::Feature::*;
use super::BenchSpec;
use super::parse::{FlagValue, Parsed};
use super::refusal::{Refusal, require};
use crate::protocol::Fields;

pub const PREFIX_TOKENS: u32 = 256;
pub const SYSTEM_PROMPT_TOKENS: u32 = 256;
/// Several scripts, and emoji that are several code points each.
pub const UNICODE_TEXT: &str =
    "Ответь кратко. 请简短回答。 संक्षेप में उत्तर दें। أجب باختصار. Þýðing, naïve café 👩‍🔬🇧🇷 ";
/// No tokenizer needs more for that text, since a token is a byte at the least.
const UNICODE_TOKENS: u32 = UNICODE_TEXT.len() as u32;
/// One client in so many hangs up.
pub const HANG_UP_EVERY: usize = 3;

/// One change to a request. Each comes after those that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Sampling,
    TopP,
    TopK,
    Seed,
    N,
    Penalties,
    LogitBias,
    Logprobs,
    Stop,
    Prefix,
    Unicode,
    Chat,
    SystemPrompt,
    JsonSchema,
    Tools,
    NoStreaming,
    HangUp,
}

struct Entry {
    feature: Feature,
    name: &'static str,
    /// How it follows "requests with".
    words: &'static str,
    needs: &'static [Feature],
    /// The fields that it adds to a body for the chat API, or else for completions.
    fields: fn(bool) -> Value,
}

const fn entry(
    feature: Feature,
    name: &'static str,
    words: &'static str,
    needs: &'static [Feature],
    fields: fn(bool) -> Value,
) -> Entry {
    Entry { feature, name, words, needs, fields }
}

/// Stored runs are known by these names and fields, so a change to one parts new runs from their history.
#[rustfmt::skip]
const TABLE: [Entry; 17] = [
    entry(Sampling, "sampling", "a temperature above 0", &[], |_| json!({"temperature": 0.8})),
    entry(TopP, "top_p", "top-p sampling", &[Sampling], |_| json!({"top_p": 0.9})),
    entry(TopK, "top_k", "top-k sampling", &[Sampling], |_| json!({"top_k": 20})),
    entry(Seed, "seed", "a seed", &[Sampling], |_| json!({"seed": 1234})),
    entry(N, "n", "two choices", &[Sampling], |_| json!({"n": 2})),
    entry(Penalties, "penalties", "penalties", &[], |_| json!({"frequency_penalty": 0.5, "presence_penalty": 0.5})),
    entry(LogitBias, "logit_bias", "a logit bias", &[], |_| json!({"logit_bias": logit_bias()})),
    entry(Logprobs, "logprobs", "log-probabilities", &[], logprobs),
    entry(Stop, "stop", "stop strings", &[], |_| json!({"stop": ["<END_OF_REPLY>", "\nObservation 9:", "</final>"]})),
    entry(Prefix, "prefix", "a repeated prefix", &[], |_| Value::Null),
    entry(Unicode, "unicode", "text beyond ASCII", &[], |_| Value::Null),
    entry(Chat, "chat", "the chat API", &[], |_| Value::Null),
    entry(SystemPrompt, "system_prompt", "a long system prompt", &[Prefix, Chat], |_| Value::Null),
    entry(JsonSchema, "json_schema", "a JSON schema", &[Chat], |_| json!({"response_format": response_format()})),
    entry(Tools, "tools", "tools", &[Chat], |_| json!({"tools": tools()})),
    entry(NoStreaming, "no_streaming", "no streaming", &[], |_| Value::Null),
    entry(HangUp, "hang_up", "clients that hang up", &[], |_| Value::Null),
];

fn logit_bias() -> Value {
    (1000..1032).map(|token| (token.to_string(), -1)).collect()
}

fn logprobs(is_chat: bool) -> Value {
    if is_chat { json!({"logprobs": true, "top_logprobs": 5}) } else { json!({"logprobs": 5}) }
}

/// The list is too long to finish, so the grammar is at work for the whole reply.
fn response_format() -> Value {
    let readings = json!({"type": "array", "items": {"type": "integer"}, "minItems": 600});
    let schema = json!({"type": "object", "properties": {"readings": readings}, "required": ["readings"]});
    json!({"type": "json_schema", "json_schema": {"name": "readings", "schema": schema}})
}

fn tools() -> Value {
    let tool = |name: &str| {
        let parameters = json!({"type": "object", "properties": {"query": {"type": "string"}}});
        json!({"type": "function", "function": {"name": name, "parameters": parameters}})
    };
    json!(["search_orders", "read_manual"].map(tool))
}

/// Features that one request has together, with all that they need. The empty set is a plain request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Features(u32);

impl Feature {
    pub fn all() -> impl DoubleEndedIterator<Item = Self> + Clone {
        TABLE.iter().map(|entry| entry.feature)
    }

    pub fn name(self) -> &'static str {
        TABLE[self as usize].name
    }

    /// The most tokens that it adds to a prompt.
    pub fn added_tokens(self) -> u32 {
        match self {
            Prefix => PREFIX_TOKENS,
            SystemPrompt => SYSTEM_PROMPT_TOKENS,
            Unicode | Tools => UNICODE_TOKENS,
            _ => 0,
        }
    }
}

impl Features {
    /// Reads `stop`, or `stop+seed` for both in one request.
    pub fn parse(text: &str) -> Parsed<Self> {
        text.split('+').try_fold(Self::default(), |set, name| {
            let name = name.trim().to_lowercase().replace('-', "_");
            let advice = || {
                format!(
                    "give all, or any of {}",
                    Vec::from_iter(Feature::all().map(Feature::name)).join(", ")
                )
            };
            let set = set.with(Feature::all().find(|feature| feature.name() == name).ok_or_else(advice)?);
            set.is_possible()
                .then_some(set)
                .ok_or_else(|| "only a client that gets a stream can hang up in it".into())
        })
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u32 != 0
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn is_plain(self) -> bool {
        self.0 == 0
    }

    pub fn is_possible(self) -> bool {
        !(self.has(NoStreaming) && self.has(HangUp))
    }

    pub fn with(self, feature: Feature) -> Self {
        TABLE[feature as usize]
            .needs
            .iter()
            .fold(Self(self.0 | 1 << feature as u32), |set, &need| set.with(need))
    }

    /// `feature` must be one of the [`Self::leaves`].
    pub fn without(self, feature: Feature) -> Self {
        Self(self.0 & !(1 << feature as u32))
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Feature> + Clone {
        Feature::all().filter(move |&feature| self.has(feature))
    }

    /// Its features that no other of them needs.
    pub fn leaves(self) -> impl DoubleEndedIterator<Item = Feature> {
        self.iter().filter(move |own| !self.iter().any(|other| TABLE[other as usize].needs.contains(own)))
    }

    pub fn words(self) -> impl Iterator<Item = &'static str> {
        self.leaves().map(|feature| TABLE[feature as usize].words)
    }

    pub fn added_tokens(self) -> u32 {
        self.iter().map(Feature::added_tokens).sum()
    }

    pub fn fields(self, is_chat: bool) -> Fields {
        let each = self.iter().map(|feature| (TABLE[feature as usize].fields)(is_chat));
        each.filter_map(|fields| fields.as_object().cloned()).flatten().collect()
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.leaves().map(Feature::name).collect::<Vec<_>>().join("+"))
    }
}

/// One word of `--features`.
#[derive(Clone, Copy)]
pub enum Asked {
    All,
    One(Features),
}

impl Asked {
    pub fn parse(text: &str) -> Parsed<Self> {
        if text.trim().eq_ignore_ascii_case("all") {
            Ok(Self::All)
        } else {
            Features::parse(text).map(Self::One)
        }
    }
}

impl FlagValue for Asked {
    fn to_text(&self) -> String {
        if let Self::One(features) = self { features.to_string() } else { "all".into() }
    }
}

impl BenchSpec {
    /// The features of each scenario that the spec stands for. `--features` adds to the plain one, which comes first.
    pub fn variants(&self) -> Vec<Features> {
        let asked = self.sampling.features.iter().flat_map(|asked| match asked {
            Asked::All => Feature::all().map(|feature| Features::default().with(feature)).collect(),
            Asked::One(features) => vec![*features],
        });
        let first =
            if self.sampling.features.is_empty() { self.active_features } else { Features::default() };
        reports::text::distinct([first].into_iter().chain(asked))
    }

    /// The spec of only the scenario with these `features`.
    pub fn variant(&self, features: Features) -> Self {
        let mut spec = Self { active_features: features, ..self.clone() };
        spec.sampling.features.clear();
        spec
    }

    /// Refuses `--features` for a `command` that has one scenario for each of its steps.
    pub fn check_featureless(&self, command: &str) -> Result<(), Refusal> {
        let message = format!("{command} takes no --features; put a feature's fields in --extra-body");
        require(self.sampling.features.is_empty(), "features", message)
    }
}

#[test]
fn each_feature_is_at_its_own_place_and_after_those_that_it_needs() {
    for (place, entry) in TABLE.iter().enumerate() {
        assert!(entry.feature as usize == place && entry.needs.iter().all(|&need| need < entry.feature));
    }
    assert_eq!(Features::parse("Top-P+sampling+stop").unwrap().to_string(), "top_p+stop");
}
