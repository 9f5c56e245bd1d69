//! Log-probabilities as JSON, in the two forms that OpenAI has for them.

use serde_json::{Map, Value, json};

use super::request::Api;
use crate::output::Piece;
use crate::sampling::Candidate;
use crate::text::Tokenizer;

/// OpenAI's stand-in for minus infinity, which JSON lacks.
const IMPOSSIBLE: f32 = -9999.0;

/// Null unless they were asked for. `offset` is how many characters of the choice came before `pieces`.
pub fn render(api: Api, pieces: &[Piece], mut offset: usize, tokenizer: &Tokenizer) -> Value {
    let Some(samples) = pieces.iter().map(|piece| piece.logprobs.as_deref()).collect::<Option<Vec<_>>>()
    else {
        return Value::Null;
    };
    let spell = |candidate: &Candidate| (tokenizer.spell(candidate.token), candidate.logprob.max(IMPOSSIBLE));
    if api == Api::Chat {
        let entry = |candidate: &Candidate| {
            let (token, logprob) = spell(candidate);
            json!({"token": token, "logprob": logprob, "bytes": token.as_bytes()})
        };
        let content = samples.iter().map(|sample| {
            let mut chosen = entry(&sample.chosen);
            chosen["top_logprobs"] = sample.top().iter().map(entry).collect();
            chosen
        });
        return json!({"content": content.collect::<Value>()});
    }
    let (tokens, logprobs): (Vec<_>, Vec<_>) = samples.iter().map(|sample| spell(&sample.chosen)).unzip();
    let top = samples.iter().map(|sample| {
        // The chosen token is always listed. Of tokens that are spelt alike, the likeliest is.
        let mut top = Map::new();
        for (token, logprob) in sample.top().iter().chain([&sample.chosen]).map(spell) {
            top.entry(token).or_insert(logprob.into());
        }
        top
    });
    let offsets = pieces.iter().map(|piece| {
        let start = offset;
        offset += piece.text.chars().count();
        start
    });
    json!({
        "tokens": tokens,
        "token_logprobs": logprobs,
        "top_logprobs": top.collect::<Value>(),
        "text_offset": offsets.collect::<Value>(),
    })
}
