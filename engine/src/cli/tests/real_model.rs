use serde_json::json;

use super::*;
use crate::fixture::{EOS, TinyLlama};

fn serve(model: &TinyLlama, flags: &str) -> Server {
    Server::start(format!("--model {} {flags}", model.path()).trim())
}

#[test]
fn streamed_text_never_splits_a_character() {
    let model = TinyLlama::new();
    let server = serve(&model, "");
    // So hot a model emits random bytes, some of which make up characters.
    let body = json!({"prompt": "é", "max_tokens": 500, "temperature": 50, "seed": 1, "ignore_eos": true});
    let chunks = server.stream(COMPLETIONS, body);
    let pieces: Vec<_> = chunks.iter().map(text).collect();
    let completes_a_character =
        |pair: &[&str]| pair[0].is_empty() && !pair[1].ends_with(|c: char| c.is_ascii());
    assert_eq!(pieces.len(), 500);
    assert!(pieces.windows(2).any(completes_a_character));
    assert!(!pieces.iter().any(|piece| piece.ends_with(char::REPLACEMENT_CHARACTER)));
}

#[test]
fn a_seed_gives_the_same_text_however_the_request_is_scheduled() {
    let model = TinyLlama::new();
    let sample = |server: &Server, seed: u64| {
        let body = json!({"prompt": "a".repeat(150), "max_tokens": 200, "top_p": 0.95, "seed": seed, "ignore_eos": true});
        text(&server.reply(COMPLETIONS, body)).to_owned()
    };
    let calm = serve(&model, "--threads 1");
    let alone = [1, 2, 3, 4].map(|seed| sample(&calm, seed));
    assert_ne!(alone[0], alone[1]);

    let crowded = &serve(&model, "--max-num-batched-tokens 7 --num-gpu-blocks-override 32");
    let together = std::thread::scope(|scope| {
        [1, 2, 3, 4]
            .map(|seed| scope.spawn(move || sample(crowded, seed)))
            .map(|client| client.join().unwrap())
    });
    assert_eq!(together, alone);
}

#[test]
fn the_narrowest_top_k_and_top_p_are_greedy_and_the_default_is_not() {
    let model = TinyLlama::new();
    let server = serve(&model, "");
    let with = |key: &str, value: Value| {
        let body = json!({"prompt": "abc", "max_tokens": 60, "seed": 0, "ignore_eos": true, key: value});
        text(&server.reply(COMPLETIONS, body)).to_owned()
    };
    let greedy = with("temperature", json!(0));
    assert_eq!(with("top_k", json!(1)), greedy);
    assert_eq!(with("top_p", json!(1e-6)), greedy);
    assert_ne!(with("user", json!("")), greedy);
}

#[test]
fn an_end_token_stops_a_reply_unless_it_is_ignored() {
    let model = TinyLlama::new();
    let logits = model.logits(&[1, 2, 3]);
    let first = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
    let close = logits.iter().filter(|&&logit| logit > logits[first] - 0.1).count();
    assert_eq!(close, 1, "a near tie would make this test depend on the kernel");
    model.write("generation_config.json", json!({"eos_token_id": [EOS, first]}).to_string());
    let server = serve(&model, "");
    let reply = |ignore| {
        server.reply(COMPLETIONS, json!({"prompt": [1, 2, 3], "temperature": 0, "ignore_eos": ignore}))
    };
    let (stopped, ignored) = (reply(false), reply(true));
    assert_eq!((finish_reason(&stopped), text(&stopped)), (Some("stop"), ""));
    assert_eq!([&stopped, &ignored].map(|reply| &reply["usage"]["completion_tokens"]), [1, 16]);
}

#[test]
fn the_simulator_uses_a_models_tokenizer_and_template_without_its_weights() {
    let model = TinyLlama::new();
    model.write("model.safetensors", "");
    let server = serve(&model, INSTANT_SIM);
    let reply = server.reply(CHAT, json!({"messages": [{"role": "user", "content": "é"}]}));
    assert_eq!(reply["usage"]["prompt_tokens"], "user:é".len() + 2, "its bytes, the end token and the cue");
    assert_eq!(reply["usage"]["total_tokens"], 4096, "a chat may fill the context");
    let root = std::fs::canonicalize(model.path()).unwrap();
    assert_eq!(server.get("/v1/models").json::<Value>().unwrap()["data"][0]["root"], root.to_str().unwrap());
}
