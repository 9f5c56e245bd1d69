//! Log-probabilities, in the two forms that OpenAI has for them.

use serde::Serialize;
use serde_json::{Map, Value};

use super::api::Api;
use crate::output::Delta;
use crate::sampling::{Candidate, Sample};
use crate::text::Tokenizer;

/// OpenAI's stand-in for minus infinity, which JSON lacks.
const IMPOSSIBLE: f32 = -9999.0;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Logprobs {
    Chat {
        content: Vec<ChatToken>,
    },
    Completions {
        tokens: Vec<String>,
        token_logprobs: Vec<f64>,
        top_logprobs: Vec<Map<String, Value>>,
        text_offset: Vec<usize>,
    },
}

#[derive(Serialize)]
pub struct ChatToken {
    token: String,
    logprob: f64,
    /// These are the token's own, also where it is only part of a character.
    bytes: Vec<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_logprobs: Option<Vec<ChatToken>>,
}

impl Logprobs {
    /// `None` unless they were asked for. `offset` is how many characters of the choice came before `deltas`.
    pub fn new(api: Api, deltas: &[Delta], mut offset: usize, tokenizer: &Tokenizer) -> Option<Self> {
        let samples: Vec<&Sample> =
            deltas.iter().map(|delta| delta.logprobs.as_deref()).collect::<Option<_>>()?;
        let text_and_logprob = |candidate: &Candidate| {
            (tokenizer.token_text(candidate.token), f64::from(candidate.logprob.max(IMPOSSIBLE)))
        };
        if api == Api::Chat {
            let entry = |candidate: &Candidate| {
                let (token, logprob) = text_and_logprob(candidate);
                ChatToken {
                    bytes: tokenizer.token_bytes(candidate.token, &token),
                    token,
                    logprob,
                    top_logprobs: None,
                }
            };
            let with_top = |sample: &&Sample| ChatToken {
                top_logprobs: Some(sample.top().iter().map(entry).collect()),
                ..entry(&sample.chosen)
            };
            return Some(Self::Chat { content: samples.iter().map(with_top).collect() });
        }
        let (tokens, token_logprobs) = samples.iter().map(|sample| text_and_logprob(&sample.chosen)).unzip();
        let top = samples.iter().map(|sample| {
            // The chosen token is always listed. Of tokens with the same text, only the likeliest is.
            let mut top = Map::new();
            for (token, logprob) in sample.top().iter().chain([&sample.chosen]).map(text_and_logprob) {
                top.entry(token).or_insert(logprob.into());
            }
            top
        });
        let offsets = deltas.iter().map(|delta| {
            let start = offset;
            offset += delta.text.chars().count();
            start
        });
        Some(Self::Completions {
            tokens,
            token_logprobs,
            top_logprobs: top.collect(),
            text_offset: offsets.collect(),
        })
    }
}
