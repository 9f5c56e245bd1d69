//! Log-probabilities as JSON, in the two forms that OpenAI has for them.

use serde_json::{Map, Value, json};

use super::request::Api;
use crate::output::Delta;
use crate::sampling::Candidate;
use crate::text::Tokenizer;

/// OpenAI's stand-in for minus infinity, which JSON lacks.
const IMPOSSIBLE: f32 = -9999.0;

/// Null unless they were asked for. `offset` is how many characters of the choice came before `deltas`.
pub fn render(api: Api, deltas: &[Delta], mut offset: usize, tokenizer: &Tokenizer) -> Value {
    let Some(samples) = deltas.iter().map(|delta| delta.logprobs.as_deref()).collect::<Option<Vec<_>>>()
    else {
        return Value::Null;
    };
    let text_and_logprob =
        |candidate: &Candidate| (tokenizer.token_text(candidate.token), candidate.logprob.max(IMPOSSIBLE));
    if api == Api::Chat {
        let entry = |candidate: &Candidate| {
            let (token, logprob) = text_and_logprob(candidate);
            json!({"token": token, "logprob": logprob, "bytes": token.as_bytes()})
        };
        let content = samples.iter().map(|sample| {
            let mut chosen = entry(&sample.chosen);
            chosen["top_logprobs"] = sample.top().iter().map(entry).collect();
            chosen
        });
        return json!({"content": content.collect::<Value>()});
    }
    let (tokens, logprobs): (Vec<_>, Vec<_>) =
        samples.iter().map(|sample| text_and_logprob(&sample.chosen)).unzip();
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
    json!({
        "tokens": tokens,
        "token_logprobs": logprobs,
        "top_logprobs": top.collect::<Value>(),
        "text_offset": offsets.collect::<Value>(),
    })
}
