//! A mistake gets one line with the fix, and exit code 2, before any load is sent.

use serde_json::json;

use crate::mock::{Mock, json};
use crate::{Folder, assert_says};

#[test]
fn each_mistake_names_its_fix() {
    let mock = Mock::start(|request| match request.body["model"].as_str() {
        Some("other") => Some(json(404, json!({"message": "no such model"}))),
        _ => request.headers.contains("bearer wrong").then(|| json(401, json!({}))),
    });
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let folder = Folder::new();
    folder.write("p.csv", "title,body\na,b\n");
    for (flags, fix) in [
        ("--dataset-path nowhere.json", "check --dataset-path"),
        ("--dataset-path p.csv --dataset-name custom", "name the prompts' column `prompt`"),
        ("--dataset-path p.csv --dataset-name trace", "TIMESTAMP, ContextTokens and GeneratedTokens"),
        ("--dataset-name custom", "name it with --dataset-path"),
        ("--dataset-name sharegpt", "HF_HUB_OFFLINE"),
        ("--multi-turn", "add --dataset-name sharegpt"),
        ("--model other", "give --model one that it serves: mock"),
        ("--endpoint /v2/nothing", "check --base-url and --endpoint"),
        ("--backend openai --endpoint /v1/chat/completions", "use --backend openai-chat"),
        ("--header 'Authorization: Bearer wrong'", "set OPENAI_API_KEY"),
        ("--header keyonly", "NAME=VALUE"),
        ("--tokenizer ./nowhere", "give an existing folder"),
        ("--extra-body '{\"stream\": false}'", "cannot set \"stream\""),
        ("--store p.csv", "choose another with --store"),
        ("--save-result --result-dir p.csv", "--result-dir"),
        ("--label ''", "name the version"),
        ("--base-url ftp://x", "write it like http://"),
        (&format!("--base-url {closed}"), "start the server, or correct --base-url"),
        ("--ramp-up-strategy linear --ramp-up-start-rps 1", "give all three"),
        ("--insecure", "--ca-cert"),
        ("--use-chat-template", "--backend openai-chat"),
        ("--request-rate 1e9", "at most 1000000"),
        ("--dataset-name burstgpt", "use --dataset-name trace"),
        ("--dataset-name sonnet", "--dataset-name custom"),
        ("--request-id-prefix 'a b'", "no spaces"),
        ("--request-rate 0", "give a number above 0, or inf"),
        ("--num-prompts -2", "give a whole number from 1"),
        ("--num-prompts -1", "generated prompts have no end"),
        ("--goodput itl:5", "write ttft:MS"),
        ("--random-range-ratio 1", "0 makes all lengths equal"),
    ] {
        let ran = folder.run(&format!("loadgen serve-bench --base-url {} {flags}", mock.url));
        assert_eq!(ran.code, 2, "{flags}");
        assert_says(ran.stderr.lines().next().unwrap(), fix);
    }
    assert!(mock.load().is_empty() && folder.runs().is_empty());
}

#[test]
fn an_engine_that_cannot_start_is_an_error_with_its_own_message() {
    let ran = Folder::new().run("loadgen serve-bench --engine-args '--model ./nowhere'");
    assert_eq!(ran.code, 2);
    assert_says(&ran.stderr, "neither a folder nor a hub name");
}

#[test]
fn a_download_that_fails_says_what_to_do() {
    let refusing = |status| Mock::start(move |_| Some(crate::mock::json(status, "no".into())));
    let (proxy, gate, (signed, _)) = (refusing(407), refusing(403), Mock::secure());
    let online = |hub: &Mock| format!("HF_HUB_OFFLINE=0 HF_ENDPOINT={}", hub.url);
    for (variables, advice) in [
        (String::new(), "unset HF_HUB_OFFLINE to download it, or name a local copy"),
        (online(&gate), "accept its terms and set HF_TOKEN"),
        (online(&signed), "set SSL_CERT_FILE"),
        (format!("{} HTTP_PROXY={}", online(&gate), proxy.url), "the proxy wants a password"),
        (format!("{} HTTPS_PROXY={}", online(&signed), proxy.url), "HTTPS_PROXY"),
    ] {
        let ran = Folder::new().run(&format!("{variables} loadgen serve-bench --engine-args '--device cpu'"));
        assert_eq!(ran.code, 2);
        assert_says(&ran.stderr, advice);
    }
}
