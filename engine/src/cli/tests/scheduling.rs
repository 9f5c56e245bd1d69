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
