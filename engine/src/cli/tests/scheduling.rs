use std::sync::Mutex;

use serde_json::json;

use super::*;

#[test]
fn a_client_that_disconnects_frees_its_place_and_its_blocks() {
    let server = Server::start("--device sim --max-num-seqs 1");
    for stream in [true, false] {
        let endless = json!({"prompt": "a", "max_tokens": 200_000, "stream": stream});
        let running = server.open(endless.clone());
        server.wait_for("num_requests_running", 1.0);
        let waiting = server.open(endless);
        server.wait_for("num_requests_waiting", 1.0);
        assert!(server.metric("kv_cache_usage_perc") > 0.0);

        drop(waiting);
        server.wait_for("num_requests_waiting", 0.0);
        assert_eq!(server.metric("num_requests_running"), 1.0);
        drop(running);
        server.wait_for("num_requests_running", 0.0);
        assert_eq!(server.metric("kv_cache_usage_perc"), 0.0);
    }
}

#[test]
fn requests_that_outgrow_the_cache_are_preempted_and_counted_once() {
    let server = Server::start("--device sim --sim-step-ms 2 --num-gpu-blocks-override 16");
    let body = json!({"prompt": vec![1; 6], "max_tokens": 250});
    let _clients = [body.clone(), body.clone(), body].map(|body| server.open(body));
    server.wait_for("generation_tokens_total", 750.0);
    assert!(server.metric("num_preemptions_total") > 0.0);
    assert_eq!(server.metric("prompt_tokens_total"), 18.0);
}

#[test]
fn each_simulated_cost_is_paid() {
    for cost in ["--sim-step-ms 50", "--sim-token-us 20000", "--sim-request-ms 100", "--sim-output-us 50000"]
    {
        let server = Server::start(&format!("{INSTANT_SIM} {cost}"));
        let start = Instant::now();
        // Two steps, five tokens in them, one request and two outputs.
        server.reply(COMPLETIONS, json!({"prompt": "a b c d", "max_tokens": 2}));
        assert!(start.elapsed() >= Duration::from_millis(100), "{cost} took {:?}", start.elapsed());
    }
}

/// The prompt lengths of requests in the order of their replies. All wait until all have arrived.
fn order_of_replies(flags: &str) -> Vec<usize> {
    let server = &Server::start(&format!("--device sim --sim-step-ms 100 --max-num-seqs 1 {flags}"));
    let blocker = server.occupy();
    let order = &Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for (waiting, length) in (1..).zip([30, 10, 20]) {
            scope.spawn(move || {
                server.reply(COMPLETIONS, json!({"prompt": vec![1; length], "max_tokens": 3}));
                order.lock().unwrap().push(length);
            });
            server.wait_for("num_requests_waiting", waiting.into());
        }
        drop(blocker);
    });
    order.lock().unwrap().clone()
}

#[test]
fn the_reorder_policy_lets_short_prompts_pass_within_its_window() {
    assert_eq!(order_of_replies("--scheduler-policy reorder --scheduler-reorder-window 600"), [10, 20, 30]);
    assert_eq!(order_of_replies("--scheduler-policy reorder --scheduler-reorder-window 0"), [30, 10, 20]);
    assert_eq!(order_of_replies("--scheduler-reorder-window 600"), [30, 10, 20]);
}

/// How many tokens a running request gets while a prompt of 2000 tokens waits and is computed.
fn decodes_beside_a_prompt(flags: &str) -> f64 {
    let server = Server::start(&format!("--device sim --sim-step-ms 20 --sim-token-us 0 {flags}"));
    let _decoding = server.occupy();
    server.wait_for("prompt_tokens_total", 2.0);
    let before = server.metric("generation_tokens_total");
    server.reply(COMPLETIONS, json!({"prompt": vec![1; 2000], "max_tokens": 1}));
    server.metric("generation_tokens_total") - before - 1.0
}

#[test]
fn the_token_budget_spreads_a_prompt_over_steps() {
    assert!(decodes_beside_a_prompt("--max-num-batched-tokens 21") >= 100.0);
    assert!(decodes_beside_a_prompt("--max-num-batched-tokens 2001") < 100.0);
}

#[test]
fn the_delay_factor_holds_a_prompt_while_another_request_decodes() {
    let is_held = |factor: u32| {
        let server =
            Server::start(&format!("--device sim --sim-token-us 1000 --scheduler-delay-factor {factor}"));
        let _decoding = server.open(json!({"prompt": vec![1; 500], "max_tokens": 200_000}));
        server.wait_for("prompt_tokens_total", 500.0);
        let _held = server.open(json!({"prompt": "a"}));
        let start = server.metric("generation_tokens_total");
        server.wait_until("generation_tokens_total", |tokens| tokens > start + 150.0);
        server.metric("prompt_tokens_total") == 500.0
    };
    assert_eq!([1000, 0].map(is_held), [true, false]);
}

#[test]
fn without_chunked_prefill_decodes_stand_still_while_prompts_wait() {
    // Each of these prompts fills a step. Only with chunking does the running request get a token in it.
    let decodes = |flags: &str| {
        let server =
            Server::start(&format!("--device sim --sim-token-us 100 --max-num-batched-tokens 1000 {flags}"));
        let _decoding = server.open(json!({"prompt": "a", "max_tokens": 999}));
        server.wait_for("prompt_tokens_total", 1.0);
        let _prompts = [(); 30].map(|()| server.open(json!({"prompt": vec![1; 999], "max_tokens": 1})));
        server.wait_until("prompt_tokens_total", |tokens| tokens > 3000.0);
        let own = || server.metric("inter_token_latency_seconds_count");
        let before = own();
        server.wait_until("prompt_tokens_total", |tokens| tokens > 13_000.0);
        own() - before
    };
    assert_eq!(decodes("--no-enable-chunked-prefill"), 0.0);
    assert!(decodes("--no-enable-chunked-prefill --enable-chunked-prefill") > 0.0);
}

#[test]
fn swapping_needs_its_mode_and_its_space() {
    let swaps = |flags: &str| {
        let server =
            Server::start(&format!("--device sim --sim-step-ms 10 --num-gpu-blocks-override 64 {flags}"));
        let body = json!({"prompt": vec![1; 300], "max_tokens": 700});
        let _clients = [body.clone(), body].map(|body| server.open(body));
        server.wait_for("num_preemptions_total", 1.0);
        server.wait_for("num_requests_running", 1.0);
        server.metric("num_requests_swapped") == 1.0 && server.metric("cpu_cache_usage_perc") > 0.0
    };
    assert!(swaps("--preemption-mode swap"));
    assert!(!swaps("--preemption-mode swap --swap-space 0.01"));
    assert!(!swaps("--swap-space 4"));
}

#[test]
fn prefix_caching_shows_in_the_usage_until_the_cache_is_reset() {
    let server = Server::start(&format!("{INSTANT_SIM} --enable-prefix-caching --block-size 8"));
    let cached = |server: &Server| {
        server.reply(COMPLETIONS, json!({"prompt": vec![1; 30]}))["usage"]["prompt_tokens_details"].take()
    };
    assert_eq!([cached(&server), cached(&server)], [0, 24].map(|count| json!({"cached_tokens": count})));
    assert!(server.post("/reset_prefix_cache", "").status().is_success());
    assert_eq!(cached(&server)["cached_tokens"], 0);
    let off = Server::start(&format!("{INSTANT_SIM} --enable-prefix-caching --no-enable-prefix-caching"));
    assert_eq!([cached(&off), cached(&off)], [Value::Null, Value::Null]);
}

#[test]
fn asynchronous_output_lets_the_next_step_run_before_a_token_is_handed_out() {
    // Handing out the first token takes ten seconds, and the second step is the request's last.
    let finishes = |flag: &str| {
        let server =
            Server::start(&format!("--device sim --sim-step-ms 700 --sim-output-us 10000000 {flag}"));
        let _client = server.open(json!({"prompt": "a", "max_tokens": 2}));
        server.wait_for("num_requests_running", 1.0);
        let start = Instant::now();
        while server.metric("num_requests_running") > 0.0 && start.elapsed() < Duration::from_secs(5) {
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(server.metric("generation_tokens_total"), 0.0);
        server.metric("num_requests_running") == 0.0
    };
    assert!(finishes("--async-output-proc"));
    assert!(!finishes("--no-async-output-proc"));
}

#[test]
fn past_the_queues_limit_a_request_is_refused_until_a_place_is_free() {
    let server = Server::start("--device sim --max-num-queued-reqs 1");
    let blocker = server.occupy();
    let refused = server.post(COMPLETIONS, json!({"prompt": "a"}));
    assert_eq!(refused.status(), 503);
    assert_eq!(refused.json::<Value>().unwrap()["error"]["code"], "queue_full");
    drop(blocker);
    server.wait_for("request_aborts_total", 1.0);
    for body in [
        json!({"prompt": ""}),
        json!({"prompt": "a", "max_tokens": 1}),
        json!({"prompt": "a", "max_tokens": 1}),
    ] {
        assert_ne!(server.post(COMPLETIONS, body).status(), 503);
    }
    assert_eq!(server.metric("admission_rejections_total"), 1.0);
}
