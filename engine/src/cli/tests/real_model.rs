use safetensors::Dtype;
use serde_json::json;

use super::*;
use crate::fixture::{EOS, Family};

#[test]
fn streamed_text_never_splits_a_character() {
    let model = TinyModel::new();
    let server = Server::with_model(&model, "");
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
    let model = TinyModel::new();
    let sample = |server: &Server, seed: u64| {
        let body = json!({"prompt": "a".repeat(150), "max_tokens": 200, "top_p": 0.95, "seed": seed, "ignore_eos": true});
        text(&server.reply(COMPLETIONS, body)).to_owned()
    };
    let calm = Server::with_model(&model, "--threads 1");
    let alone = [1, 2, 3, 4].map(|seed| sample(&calm, seed));
    assert_ne!(alone[0], alone[1]);

    let policies = [
        "--max-num-batched-tokens 7",
        "--no-enable-chunked-prefill --preemption-mode swap --no-async-output-proc",
        "--enable-prefix-caching --scheduler-policy reorder --scheduler-delay-factor 0.5",
    ];
    for policy in policies {
        let crowded = &Server::with_model(&model, &format!("--num-gpu-blocks-override 32 {policy}"));
        let together = std::thread::scope(|scope| {
            [1, 2, 3, 4]
                .map(|seed| scope.spawn(move || sample(crowded, seed)))
                .map(|client| client.join().unwrap())
        });
        assert_eq!(together, alone, "{policy}");
    }
}

#[test]
fn the_narrowest_top_k_and_top_p_are_greedy_and_the_default_is_not() {
    let model = TinyModel::new();
    let server = Server::with_model(&model, "");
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
    let model = TinyModel::new();
    let logits = model.logits(&[1, 2, 3]);
    let first = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
    let close = logits.iter().filter(|&&logit| logit > logits[first] - 0.1).count();
    assert_eq!(close, 1, "a near tie would make this test depend on the kernel");
    model.write("generation_config.json", json!({"eos_token_id": [EOS, first]}).to_string());
    let server = Server::with_model(&model, "");
    let reply = |ignore| {
        server.reply(COMPLETIONS, json!({"prompt": [1, 2, 3], "temperature": 0, "ignore_eos": ignore}))
    };
    let (stopped, ignored) = (reply(false), reply(true));
    assert_eq!((finish_reason(&stopped), text(&stopped)), (Some("stop"), ""));
    assert_eq!([&stopped, &ignored].map(|reply| &reply["usage"]["completion_tokens"]), [1, 16]);
}

#[test]
fn the_simulator_uses_a_models_tokenizer_and_template_without_its_weights() {
    let model = TinyModel::new();
    model.write("model.safetensors", "");
    let server = Server::with_model(&model, INSTANT_SIM);
    let reply = server.reply(CHAT, json!({"messages": [{"role": "user", "content": "é"}]}));
    assert_eq!(reply["usage"]["prompt_tokens"], "user:é".len() + 2, "its bytes, the end token and the cue");
    assert_eq!(reply["usage"]["total_tokens"], 4096, "a chat may fill the context");
    let root = std::fs::canonicalize(model.path()).unwrap();
    assert_eq!(server.get("/v1/models").json::<Value>().unwrap()["data"][0]["root"], root.to_str().unwrap());
}

#[test]
fn dummy_weights_need_only_a_config() {
    for family in Family::ALL {
        let model = TinyModel::with(family, false, &[Dtype::BF16]);
        for file in ["model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
            model.remove(file);
        }
        let server = Server::with_model(&model, "--load-format dummy");
        let reply = server.reply(COMPLETIONS, json!({"prompt": "a b c", "logprobs": 0, "ignore_eos": true}));
        assert_eq!(reply["usage"]["total_tokens"], 19, "{family:?}");
        let logprob = reply["choices"][0]["logprobs"]["token_logprobs"][15].as_f64().unwrap();
        assert!((-7.0..-4.0).contains(&logprob), "{family:?} should be about evenly unsure, not {logprob}");
    }
}

#[test]
fn a_prompt_of_32k_tokens_gives_the_same_reply_whole_or_in_chunks() {
    let model = TinyModel::new();
    for (key, value) in [
        ("max_position_embeddings", 40_000),
        ("num_attention_heads", 1),
        ("num_key_value_heads", 1),
        ("num_hidden_layers", 1),
    ] {
        model.configure(key, json!(value));
    }
    let prompt: Vec<_> = (0..32_768).map(|i| i * 31 % 251).collect();
    let [chunked, whole] = ["", "--no-enable-chunked-prefill"].map(|flags| {
        let body = json!({"prompt": prompt, "max_tokens": 2, "temperature": 0, "logprobs": 1});
        Server::with_model(&model, &format!("--load-format dummy {flags}")).reply(COMPLETIONS, body)
    });
    assert_eq!(
        (&chunked["choices"], &chunked["usage"]["prompt_tokens"]),
        (&whole["choices"], &json!(32_768))
    );
}

#[test]
fn a_tokenizer_may_be_a_vocabulary_and_its_merges() {
    let model = TinyModel::new();
    model.remove("tokenizer.json");
    model.write("vocab.json", json!({"a": 0, "b": 1, "Ġ": 2, "ab": 3, "</s>": 4}).to_string());
    model.write("merges.txt", "#version: 0.2\na b\n");
    model.write(
        "tokenizer_config.json",
        json!({"add_bos_token": true, "bos_token": {"content": "</s>"}}).to_string(),
    );
    let server = Server::with_model(&model, "");
    let reply =
        |prompt: Value| server.reply(COMPLETIONS, json!({"prompt": prompt, "temperature": 0, "logprobs": 0}));
    assert_eq!(reply(json!("ab ba</s>"))["choices"], reply(json!([4, 3, 2, 1, 0, 4]))["choices"]);
}

#[test]
fn a_positional_model_takes_another_tokenizer_and_the_servers_seed_repeats_its_replies() {
    let (model, tokenizer) = (TinyModel::new(), TinyModel::new());
    model.remove("tokenizer.json");
    let replies = |flags: &str| {
        let server =
            Server::start(&format!("{} --tokenizer {} --device cpu {flags}", model.path(), tokenizer.path()));
        let body =
            json!({"model": model.path(), "prompt": "abc", "ignore_eos": true, "return_token_ids": true});
        [(); 2].map(|()| server.reply(COMPLETIONS, body.clone())["choices"][0]["token_ids"].take())
    };
    let first = replies("--seed 1");
    assert!(first[0] != first[1] && first == replies("--seed 1") && first != replies("--seed 2"));
}

/// A model whose token 0 has a NaN in its embedding.
pub fn model_with_nan() -> TinyModel {
    let model = TinyModel::with(Family::Llama, false, &[Dtype::BF16]);
    let mut file = model.read("model.safetensors");
    let (header, metadata) = safetensors::SafeTensors::read_metadata(&file).unwrap();
    let first_weight = 8 + header + metadata.info("model.embed_tokens.weight").unwrap().data_offsets.0;
    file[first_weight..][..2].copy_from_slice(&half::bf16::NAN.to_le_bytes());
    model.write("model.safetensors", file);
    model
}

/// The NaN is in the last token, in an earlier one, and in an earlier chunk.
pub fn assert_only_a_nan_fails(server: &Server) {
    for prompt in [vec![0], vec![0, 1], [vec![0], vec![1; 40]].concat()] {
        for search in [false, true] {
            let refusal =
                server.post(COMPLETIONS, json!({"prompt": prompt, "n": 2, "use_beam_search": search}));
            assert!(refusal.status() == 500 && refusal.text().unwrap().contains("NaN"), "{prompt:?}");
        }
    }
    let reply = server.reply(COMPLETIONS, json!({"prompt": [1], "max_tokens": 1}));
    assert_eq!(reply["usage"]["completion_tokens"], 1);
}

#[test]
fn a_nan_fails_its_own_request_and_no_later_one() {
    let model = model_with_nan();
    for flags in ["--enable-prefix-caching", "--tensor-parallel-size 2"] {
        assert_only_a_nan_fails(&Server::with_model(
            &model,
            &format!("--device cpu --max-num-batched-tokens 32 {flags}"),
        ));
    }
    let refusal =
        Server::try_start(&format!("{} --device cpu --quantization int8", model.path())).err().unwrap();
    assert!(refusal.to_string().contains("a weight is NaN"));
}

pub const NGRAM: &str = r#"--speculative-config {"method":"ngram","num_speculative_tokens":4,"prompt_lookup_min":1,"prompt_lookup_max":3}"#;

#[test]
fn speculation_changes_no_greedy_or_seeded_reply_and_is_counted() {
    let model = TinyModel::new();
    let plain = Server::with_model(&model, "--device cpu");
    let speculating = Server::with_model(&model, &format!("--device cpu {NGRAM}"));
    for (temperature, n) in [(0.0, 1), (0.3, 1), (1.0, 2)] {
        let request = json!({"prompt": [5, 6, 7, 5, 6], "max_tokens": 100, "ignore_eos": true, "logprobs": 2,
            "temperature": temperature, "n": n, "seed": 1});
        assert_eq!(
            speculating.reply(COMPLETIONS, request.clone())["choices"],
            plain.reply(COMPLETIONS, request)["choices"]
        );
    }
    let drafted = speculating.metric("spec_decode_num_draft_tokens_total");
    let accepted = speculating.metric("spec_decode_num_accepted_tokens_total");
    assert!(0.0 < accepted && accepted < drafted, "{accepted} of {drafted}");
    let at = |position| {
        speculating.metric(&format!("spec_decode_num_accepted_tokens_per_pos_total position=\"{position}\""))
    };
    assert_eq!((0..4).map(at).sum::<f64>(), accepted);
}

#[test]
fn a_wrong_speculative_config_is_refused_with_an_example() {
    for (config, cause) in [
        (r#"{"method":"eagle","num_speculative_tokens":3}"#, "the only method is ngram"),
        (r#"{"method":"ngram"}"#, "missing field `num_speculative_tokens`"),
        (r#"{"method":"ngram","num_speculative_tokens":0}"#, "num_speculative_tokens must be from 1 to 64"),
        (
            r#"{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_min":3,"prompt_lookup_max":2}"#,
            "must not exceed",
        ),
    ] {
        let error = Server::try_start(&format!("--device sim --speculative-config {config}"))
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(cause) && error.contains("for example"), "{error}");
    }
}
