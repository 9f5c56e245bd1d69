use serde_json::json;

use super::*;

#[test]
fn a_stream_has_one_chunk_a_token_then_usage_and_the_same_text_as_a_whole_reply() {
    let server = Server::start(INSTANT_SIM);
    let body =
        json!({"prompt": " one two,\nthree ", "max_tokens": 4, "stream_options": {"include_usage": true}});
    let usage = json!({"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7});
    let whole = server.reply(COMPLETIONS, body.clone());
    assert_eq!((&whole["usage"], finish_reason(&whole)), (&usage, Some("length")));
    assert_eq!(text(&whole).split_whitespace().count(), 4);

    let mut chunks = server.stream(COMPLETIONS, body);
    let last = chunks.pop().unwrap();
    assert_eq!((&last["usage"], &last["choices"]), (&usage, &json!([])));
    assert_eq!(chunks.iter().map(finish_reason).collect::<Vec<_>>(), [None, None, None, Some("length")]);
    assert_eq!(chunks.iter().map(text).collect::<String>(), text(&whole));
    assert_eq!((server.metric("prompt_tokens_total"), server.metric("generation_tokens_total")), (6.0, 8.0));
}

#[test]
fn a_chat_takes_text_parts_and_names_its_role_once() {
    let server = Server::start(INSTANT_SIM);
    let parts = json!([{"type": "text", "text": "b"}, {"type": "text", "text": "c"}]);
    let messages = json!([{"role": "system", "content": "a"}, {"role": "user", "content": parts}]);
    let body = json!({"model": "sim", "messages": messages, "max_tokens": 9, "max_completion_tokens": 2});
    let whole = server.reply(CHAT, body.clone());
    assert_eq!(whole["object"], "chat.completion");
    assert_eq!(whole["usage"]["prompt_tokens"], 6, "three words, two roles and the assistant's cue");

    let chunks = server.stream(CHAT, body);
    let [first, second] = [0, 1].map(|index| &chunks[index]["choices"][0]["delta"]);
    assert_eq!((chunks.len(), &first["role"], second.get("role")), (2, &json!("assistant"), None));
    let content = format!("{}{}", first["content"].as_str().unwrap(), second["content"].as_str().unwrap());
    assert_eq!(whole["choices"][0]["message"], json!({"role": "assistant", "content": content}));
}

#[test]
fn a_stop_string_ends_the_reply_before_itself() {
    let server = Server::start(INSTANT_SIM);
    let full = server.reply(COMPLETIONS, json!({"prompt": "a"}));
    let words: Vec<_> = text(&full).split_whitespace().collect();
    let stop = format!("{} {}", words[1], &words[2][..2]);
    let chunks = server.stream(COMPLETIONS, json!({"prompt": "a", "max_tokens": 100_000, "stop": stop}));
    assert_eq!(chunks.iter().map(text).collect::<Vec<_>>(), [&format!(" {}", words[0]), " ", ""]);
    assert_eq!(finish_reason(&chunks[2]), Some("stop"));
    server.wait_for("kv_cache_usage_perc", 0.0);
}

#[test]
fn prompts_may_be_token_ids_or_very_long() {
    let server = Server::start(INSTANT_SIM);
    let prompts = [
        (json!([5, 6, 7]), 3),
        (json!([[5, 6]]), 2),
        (json!(["a b"]), 2),
        (json!("extraordinarily ".repeat(131_072)), 131_072),
    ];
    for (prompt, tokens) in prompts {
        let reply = server.reply(COMPLETIONS, json!({"prompt": prompt}));
        assert_eq!(
            reply["usage"],
            json!({"prompt_tokens": tokens, "completion_tokens": 16, "total_tokens": tokens + 16})
        );
    }
}

#[test]
fn options_that_are_off_are_accepted_and_fields_with_no_effect_are_named() {
    let body = json!({"prompt": "a", "max_tokens": 3, "min_tokens": 3, "ignore_eos": true, "logprobs": null,
        "repetition_penalty": 1.0, "best_of": 1, "n": 1, "top_k": -1, "seed": u64::MAX, "cache_prompt": false,
        "length_penalty": 2, "stream_options": {"é\n": 1}, "user": null});
    let response = Server::start(INSTANT_SIM).post(COMPLETIONS, body);
    let mut ignored: Vec<_> = response.headers()["x-ignored-fields"].to_str().unwrap().split(", ").collect();
    ignored.sort_unstable();
    assert_eq!(ignored, ["cache_prompt", "length_penalty", r"stream_options.\u{e9}\n"]);
    assert_eq!(response.json::<Value>().unwrap()["usage"]["completion_tokens"], 3);
}

#[test]
fn continuous_usage_counts_in_every_chunk() {
    let options = json!({"include_usage": true, "continuous_usage_stats": true});
    let chunks = Server::start(INSTANT_SIM)
        .stream(COMPLETIONS, json!({"prompt": "a b", "max_tokens": 3, "stream_options": options}));
    assert_eq!(chunks.iter().map(|chunk| &chunk["usage"]["total_tokens"]).collect::<Vec<_>>(), [3, 4, 5, 5]);
}

#[test]
fn only_requests_with_one_cache_salt_share_a_prefix() {
    let server = Server::start(&format!("{INSTANT_SIM} --enable-prefix-caching"));
    let cached = [None, Some("a"), Some("b"), Some("a"), None].map(|salt| {
        let mut reply =
            server.reply(COMPLETIONS, json!({"prompt": vec![7; 40], "max_tokens": 1, "cache_salt": salt}));
        reply["usage"]["prompt_tokens_details"]["cached_tokens"].take()
    });
    assert_eq!(cached, [0, 0, 0, 32, 32]);
}

#[test]
fn a_page_of_another_site_is_refused() {
    let server = Server::start(INSTANT_SIM);
    let from = |origin: &str| {
        let request = server.client.post(server.url.clone() + COMPLETIONS).header("origin", origin);
        request.body(r#"{"prompt": "a"}"#).send().unwrap().status().as_u16()
    };
    assert_eq!(["https://example.com", "null", &server.url].map(from), [403, 403, 200]);
}

#[test]
fn the_server_describes_itself_and_the_last_of_a_repeated_flag_wins() {
    let server = Server::start("--device sim --served-model-name a\"b --max-num-seqs 9 --max-num-seqs 3");
    let model = &server.get("/v1/models").json::<Value>().unwrap()["data"][0];
    assert_eq!(
        [&model["id"], &model["root"], &model["max_model_len"]],
        [&json!("a\"b"), &json!("sim"), &json!(262_144)]
    );
    assert_eq!(
        server.get("/version").json::<Value>().unwrap(),
        json!({"version": env!("CARGO_PKG_VERSION")})
    );
    let info: Value = server.get("/server_info").json().unwrap();
    assert_eq!(
        [&info["device"], &info["max_num_seqs"], &info["sim_step_ms"]],
        [&json!("sim"), &json!(3), &json!(10.0)]
    );
    assert!(server.get("/metrics").text().unwrap().contains(r#"{model_name="a\"b"}"#));
}

#[test]
fn an_api_key_guards_the_v1_routes_and_is_never_shown() {
    let server = Server::start("--device sim --api-key sesame");
    let with_key =
        |key| server.client.get(server.url.clone() + "/v1/models").bearer_auth(key).send().unwrap();
    assert_eq!(["sesame", "sesam", "Sesame"].map(|key| with_key(key).status().as_u16()), [200, 401, 401]);
    let lower_case =
        server.client.get(server.url.clone() + "/v1/models").header("authorization", "bearer sesame");
    assert_eq!(lower_case.send().unwrap().status(), 200);
    assert_eq!(server.post(COMPLETIONS, json!({"prompt": "a"})).status(), 401);
    assert_eq!(server.get("/health").status(), 200);
    assert!(!server.get("/server_info").text().unwrap().contains("sesame"));
}
