use safetensors::Dtype;
use serde_json::json;

use super::*;
use crate::fixture::Family;

fn refusal(response: Response) -> (u16, Value) {
    (response.status().as_u16(), response.json::<Value>().unwrap()["error"].take())
}

#[test]
fn a_bad_field_gets_a_400_that_names_it() {
    let server = Server::start(INSTANT_SIM);
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    let cases = [
        ("prompt", json!([null, "", 5, [], [-1], [1 << 20], ["a", "b"], {}])),
        ("messages", json!([null, [], "a", [{"content": "a"}], [{"role": "user"}], image])),
        ("max_tokens", json!([0, -1, 1.5, "9"])),
        ("temperature", json!([-0.1, 1e300, "hot"])),
        ("top_p", json!([0, 1.1])),
        ("top_k", json!([-2])),
        ("seed", json!([0.5])),
        ("stop", json!([5, vec!["a"; 65], "a".repeat(1025), ["a", "a".repeat(1025)]])),
        ("stream", json!(["yes"])),
        ("n", json!([0, 129])),
        ("best_of", json!([0, 129])),
        ("cache_salt", json!([5])),
        ("logprobs", json!([-1, 21, true])),
        ("min_tokens", json!([17])),
        ("repetition_penalty", json!([1.1])),
        ("response_format", json!([{"type": "json_object"}])),
    ];
    for (field, values) in cases {
        for value in values.as_array().unwrap() {
            let mut body = json!({"prompt": "a"});
            body[field] = value.clone();
            let (status, error) =
                refusal(server.post(if field == "messages" { CHAT } else { COMPLETIONS }, body));
            assert_eq!((status, &error["param"]), (400, &json!(field)), "{field} = {value}");
        }
    }
}

#[test]
fn a_wrong_type_is_named_as_json_names_it() {
    let (_, error) = refusal(Server::start(INSTANT_SIM).post(COMPLETIONS, json!({"prompt": "a", "n": "2"})));
    assert_eq!(error["message"], r#"n: invalid type: string "2", expected a whole number, 0 or more"#);
}

#[test]
fn a_search_that_could_never_run_is_refused() {
    let server = Server::start(&format!("{INSTANT_SIM} --max-num-seqs 40 --num-gpu-blocks-override 50"));
    let cases = [
        ("best_of", json!({"prompt": "a", "n": 3, "best_of": 2})),
        ("n", json!({"prompt": "a", "n": 41, "max_tokens": 1})),
        ("n", json!({"prompt": "a", "n": 26, "max_tokens": 16})),
        ("use_beam_search", json!({"prompt": "a", "best_of": 33, "max_tokens": 1, "use_beam_search": true})),
        ("length_penalty", json!({"prompt": "a", "length_penalty": 1e9, "use_beam_search": true})),
        ("use_beam_search", json!({"prompt": "a", "stop": "b", "use_beam_search": true})),
    ];
    for (field, body) in cases {
        let (status, error) = refusal(server.post(COMPLETIONS, body));
        assert_eq!((status, &error["param"]), (400, &json!(field)));
    }
    assert_eq!(server.reply(COMPLETIONS, json!({"prompt": "a", "n": 25}))["usage"]["completion_tokens"], 400);
}

#[test]
fn other_mistakes_get_openai_errors_too() {
    let server = Server::start(&format!("{INSTANT_SIM} --max-model-len 10"));
    let responses = [
        (400, server.post(COMPLETIONS, "{\"prompt\":")),
        (400, server.post(COMPLETIONS, "[]")),
        (400, server.post(COMPLETIONS, "[".repeat(100_000))),
        (404, server.post(COMPLETIONS, json!({"prompt": "a", "model": "other"}))),
        (404, server.post("/generate", "")),
        (405, server.get(COMPLETIONS)),
        (413, server.post(COMPLETIONS, " ".repeat((4 << 20) + 321))),
    ];
    for (expected, response) in responses {
        let (status, error) = refusal(response);
        assert_eq!((status, &error["type"]), (expected, &json!("invalid_request_error")));
    }
}

#[test]
fn a_request_may_fill_the_context_but_not_pass_it() {
    let server = Server::start(&format!("{INSTANT_SIM} --max-model-len 10"));
    let ask =
        |prompt: usize, max_tokens: Option<u64>| json!({"prompt": vec![1; prompt], "max_tokens": max_tokens});
    for fits in [ask(6, Some(4)), ask(6, None)] {
        assert_eq!(server.reply(COMPLETIONS, fits)["usage"]["total_tokens"], 10);
    }
    for too_long in [ask(6, Some(5)), ask(10, None), ask(99, None), ask(1, Some(u64::MAX))] {
        let (status, error) = refusal(server.post(COMPLETIONS, too_long));
        assert_eq!((status, &error["code"]), (400, &json!("context_length_exceeded")));
    }
}

#[track_caller]
fn assert_refuses_to_start(flags: &str, cause: &str) {
    let error = format!("{:#}", Server::try_start(flags).err().expect("it started"));
    assert!(error.contains(cause), "{error}");
}

#[test]
fn impossible_flags_say_what_to_change() {
    let model = TinyModel::new();
    assert_refuses_to_start(&format!("--model {} --sim-step-ms 5", model.path()), "--device");
    for device in ["cpu", "sim"] {
        assert_refuses_to_start(
            &format!("{} --device {device} --tensor-parallel-size 3", model.path()),
            "one of 1, 2, 6",
        );
    }
    assert_refuses_to_start("--device sim --quantization int8", "use --device cpu");
    assert_refuses_to_start("--device sim --kv-cache-dtype fp8", "possible values");
    let whole_prompts = "--device sim --no-enable-chunked-prefill --max-num-batched-tokens 64";
    assert_refuses_to_start(&format!("{whole_prompts} --max-model-len 65"), "must fit in one step");
    assert_refuses_to_start("--device sim --sim-step-ms nan", "expected a number");
    assert_refuses_to_start("--device sim --num-gpu-blocks-override 2 --max-model-len 33", "holds only 32");
    assert_refuses_to_start(&format!("--model {} --max-model-len 4097", model.path()), "at most 4096");
    assert_refuses_to_start(&format!("--model {} --block-size 8", model.path()), "multiple of 16");
    let first = Server::start(INSTANT_SIM);
    let taken = first.url.rsplit(':').next().unwrap();
    assert_refuses_to_start(&format!("--device sim --port {taken}"), "another --host or --port");
}

#[test]
fn a_config_that_would_give_wrong_text_is_refused() {
    let cases = [
        ("model_type", json!("mamba"), "the mamba architecture is not supported"),
        ("model_type", json!(null), "no model_type"),
        ("quantization_config", json!({"bits": 4}), "quantization_config"),
        ("rope_scaling", json!({"rope_type": "llama3"}), "needs a positive low_freq_factor"),
        ("rope_parameters", json!({"rope_type": "longrope"}), "longrope RoPE scaling"),
        ("attention_bias", json!(true), "no model.layers.0.self_attn.q_proj.bias"),
        ("hidden_act", json!("gelu"), "hidden_act"),
        ("num_attention_heads", json!(0), "out of range"),
        ("num_key_value_heads", json!(4), "inconsistent"),
        ("hidden_size", json!(null), "no hidden_size"),
        ("intermediate_size", json!(71), "has the shape [70, 48], not [71, 48]"),
        ("num_hidden_layers", json!(3), "no model.layers.2"),
        ("tie_word_embeddings", json!(false), "no lm_head.weight"),
    ];
    for (key, value, cause) in cases {
        let model = TinyModel::new();
        model.configure(key, value);
        assert_refuses_to_start(&format!("--model {}", model.path()), cause);
    }
}

#[test]
fn a_damaged_or_missing_file_is_named() {
    for file in ["config.json", "tokenizer.json", "1.safetensors", "model.safetensors.index.json"] {
        let model = TinyModel::with(Family::Llama, true, &[Dtype::BF16; 2]);
        let (flags, content) = (format!("--model {}", model.path()), model.read(file));
        for length in [content.len() - 1, 0] {
            model.write(file, &content[..length]);
            assert_refuses_to_start(&flags, file);
        }
        model.remove(file);
        assert_refuses_to_start(&flags, file.trim_end_matches(".index.json"));
    }
    let model = TinyModel::with(Family::Llama, true, &[Dtype::F64]);
    assert_refuses_to_start(&format!("--model {}", model.path()), "is F64");
}
