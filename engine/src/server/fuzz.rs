//! The harness for `fuzz/`. It parses any bytes as a request's body, and panics if an invariant fails.

use std::sync::{Arc, LazyLock};

use axum::response::IntoResponse;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::Served;
use super::api::Api;
use super::request::Job;
use crate::model::{ModelInfo, Vocabulary};
use crate::sampling::{MAX_TOP, Sampling};
use crate::scheduler::{Limits, Search};
use crate::text::{ChatTemplate, Detokenizer, StopStrings, Tokenizer};

const CONTEXT: usize = 256;
const LIMITS: Limits = Limits {
    max_num_seqs: 64,
    max_num_batched_tokens: CONTEXT,
    block_size: 16,
    num_blocks: 128,
    swap_blocks: 0,
    max_speculative_tokens: 0,
};

/// This template uses what real ones do: slices, Python's methods, exceptions and tool calls.
const TEMPLATE: &str = "\
    {% if messages[0].role == 'system' %}{{ messages[0].content.strip() }}\
    {% set messages = messages[1:] %}{% endif %}\
    {% for m in messages %}\
    {% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('roles must alternate') }}{% endif %}\
    {{ m.role + ':' + m.content.split('</think>')[-1] | trim }}\
    {% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}<end>\
    {% endfor %}>";

static SERVERS: LazyLock<[Served; 2]> = LazyLock::new(|| {
    [ModelInfo::built_in(), byte_level()].map(|model| Served {
        name: "m".into(),
        model,
        max_model_len: CONTEXT,
        limits: LIMITS,
        prefix_caching: false,
        seeds: ChaCha8Rng::seed_from_u64(0).into(),
        info: Map::new(),
    })
});

/// Offers `body` to both routes of two models, and tells whether any took it.
pub fn requests(body: &[u8]) -> bool {
    let mut taken = false;
    for served in &*SERVERS {
        for api in [Api::Completions, Api::Chat] {
            match Job::parse(api, body, served) {
                Ok(job) => {
                    check_job(&job, &served.model);
                    check_echo(job, &served.model.tokenizer);
                    taken = true;
                }
                Err(error) => assert!(error.into_response().status().is_client_error()),
            }
        }
    }
    taken
}

/// A model with a token for each byte, and one that ends a reply.
fn byte_level() -> ModelInfo {
    let mut bytes = Vec::from_iter(ByteLevel::alphabet());
    bytes.sort_unstable();
    let vocab: Map<_, _> = bytes.iter().zip(0..).map(|(byte, id)| (byte.to_string(), id.into())).collect();
    let stage =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let file = json!({
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
        "added_tokens": [{"id": 256, "content": "<end>", "special": true, "single_word": false,
                          "lstrip": false, "rstrip": false, "normalized": false}],
        "pre_tokenizer": stage,
        "decoder": stage,
    });
    ModelInfo {
        tokenizer: Arc::new(Tokenizer::Trained(Box::new(file.to_string().parse().unwrap()))),
        template: ChatTemplate::new(Some(TEMPLATE), &Map::new()),
        vocabulary: Vocabulary { size: 257, eos: vec![256] },
        ..ModelInfo::built_in()
    }
}

/// Checks the invariants that the scheduler and the back ends rely on.
fn check_job(Job { request, options, format, .. }: &Job, model: &ModelInfo) {
    assert!(request.prompt.iter().max().is_some_and(|&token| (token as usize) < model.vocabulary.size));
    assert!(request.max_tokens > 0 && request.prompt.len() + request.max_tokens <= CONTEXT);
    assert!(
        request.fits(&LIMITS) && options.n == format.n && (1..=request.search.width()).contains(&options.n)
    );
    if let Search::Beams { width, length_penalty, .. } = request.search {
        assert!(width + request.stop_tokens.len() <= MAX_TOP && length_penalty.is_finite());
    }
    let draw = request.sampler.draws().next().expect("draws never end");
    let Sampling { temperature, top_k, top_p } = draw.sampling;
    assert!(temperature.is_finite() && temperature >= 0.0 && top_p > 0.0 && top_p <= 1.0 && top_k != Some(0));
    assert!(draw.logprobs <= Some(MAX_TOP));
}

/// If the model repeats the prompt, the reply is that text up to a stop string, and holds none.
fn check_echo(Job { request, options, .. }: Job, tokenizer: &Tokenizer) {
    let mut detokenizer = Detokenizer::new(tokenizer, &request.prompt).unwrap();
    let mut stops = StopStrings::new(options.stop_strings.clone());
    let (mut text, mut reply, mut stopped) = (String::new(), String::new(), false);
    for (number, &token) in (1..).zip(&request.prompt) {
        let delta = detokenizer.push(tokenizer, token).unwrap();
        text += &delta;
        if !stopped {
            let given;
            (given, stopped) = stops.push(&delta, number == request.prompt.len());
            reply += &given;
        }
    }
    let strings = || options.stop_strings.iter().filter(|stop| !stop.is_empty());
    let rest = text.strip_prefix(&reply).unwrap();
    assert!(if stopped { strings().any(|stop| rest.starts_with(stop)) } else { rest.is_empty() });
    assert!(!strings().any(|stop| reply.contains(stop)), "a stop string came out");
}
