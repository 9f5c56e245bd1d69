use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::*;
use crate::Cause;

const ALPHABETS: [&str; 6] = [
    "abcdefghijklmnopqrstuvwxyz",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
    "0123456789abcdef",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
];

fn random_key(rng: &mut ChaCha8Rng) -> String {
    let alphabet = ALPHABETS.choose(rng).unwrap().as_bytes();
    (0..rng.random_range(12..48)).map(|_| char::from(*alphabet.choose(rng).unwrap())).collect()
}

#[test]
fn a_random_key_survives_in_no_form_and_two_keys_stay_different() {
    let forms = [
        "password = KEY",
        "curl -u admin:KEY",
        "A=1;Account=KEY==;",
        "--db KEY",
        "-KEY",
        "https://h/KEY/v1",
        "{'KEY': 1}",
    ];
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..500 {
        let key = random_key(&mut rng);
        for form in forms {
            let said = form.replace("KEY", &key);
            for stored in [text(&said), setting("extra", &said), log_line(&said), name(&key)] {
                assert!(!stored.contains(&key), "{said} was stored as {stored}");
            }
            assert_eq!(text(&text(&said)), text(&said));
        }
        assert_ne!(setting("--db", &key), setting("--db", &random_key(&mut rng)));
    }
}

#[test]
fn what_explains_a_regression_is_kept() {
    for kept in [
        "VLLM_ATTENTION_BACKEND=FLASH_ATTN vllm serve acme/Tiny-3B --port {port} --brand-new-flag 0.85 --dtype bfloat16",
        "taskset -c 0-3 llama-server -m zephyrine.gguf -np 4 -ctk q8_0 --kv-cache-dtype fp8_e4m3 --bytes 8589934592",
        "PYTHONHASHSEED=0 PYTHONDONTWRITEBYTECODE=1",
        "GPU KV cache size: 93,184 tokens, 22.50 MiB",
        "compilation_config=CompilationConfig(cudagraph_mode=<CUDAGraphMode.PIECEWISE: 1>), seed=4294967295",
        "Connection refused (os error 111)",
    ] {
        assert_eq!(text(kept), kept);
    }
    let folder = tempfile::tempdir().unwrap();
    let existing = folder.path().display();
    assert_eq!(command(&format!("{existing}/zq9xk2vb")), format!("{existing}/{}", digest("zq9xk2vb")));
}

#[test]
fn a_sentence_is_hidden_even_if_all_its_words_are_known() {
    let prompt = "stop the server now";
    assert_eq!(setting("--system", prompt), digest(prompt));
    assert_eq!(command(&format!("run --system '{prompt}'")), format!("run --system '{}'", digest(prompt)));
    assert_eq!(json("stop", &json!(["server", 3, "auto"])), json!([digest("server"), 3, "auto"]));
}

#[test]
fn a_failure_keeps_its_status_and_known_phrases_only() {
    for (cause, message, kept) in [
        (Cause::ServerError, "HTTP 503 the queue is full: delete the cache", "HTTP 503 queue is full "),
        (Cause::StreamError, "delete the cache", ""),
        (Cause::Malformed, "not an event stream: delete the cache", "not an event stream "),
    ] {
        let stored = failure(cause, message);
        assert_eq!(stored, format!("{kept}{}", digest(message)));
        assert_eq!(failure(cause, &stored), stored);
    }
    assert_eq!(failure(Cause::RateLimited, "HTTP 429 busy"), "HTTP 429 busy");
}
