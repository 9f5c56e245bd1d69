use serde_json::json;

use super::*;

#[test]
fn after_a_mixed_load_the_metrics_equal_the_clients_own_totals() {
    let crowded = "--max-num-batched-tokens 40 --num-gpu-blocks-override 24 --max-model-len 200";
    let modes = [
        "--no-async-output-proc",
        "--async-output-proc --preemption-mode swap",
        "--enable-prefix-caching --no-enable-chunked-prefill --max-num-batched-tokens 200",
    ];
    for mode in modes {
        let server =
            &Server::start(&format!("--device sim --sim-step-ms 0.5 --sim-token-us 0 {crowded} {mode}"));
        let word = text(&server.reply(COMPLETIONS, json!({"prompt": [1], "max_tokens": 1}))).to_owned();
        let body = |i: usize| {
            let (n, best_of) = [(1, 1), (3, 3), (1, 2), (2, 3)][i % 4];
            let (stop, beams) = (i.is_multiple_of(5).then_some(&word), i == 3 || i == 11);
            json!({"prompt": vec![1; 10 + 3 * i], "max_tokens": 60, "n": n, "best_of": best_of, "stop": stop,
                   "use_beam_search": beams})
        };
        let replies: Vec<Value> = std::thread::scope(|scope| {
            let clients: Vec<_> =
                (0..24).map(body).map(|body| scope.spawn(|| server.reply(COMPLETIONS, body))).collect();
            clients.into_iter().map(|client| client.join().unwrap()).collect()
        });

        // The first request, which found the word, had one token in and one out.
        let sum = |pointer| replies.iter().filter_map(|reply| reply.pointer(pointer)?.as_f64()).sum::<f64>();
        let (prompt, generated) = (sum("/usage/prompt_tokens") + 1.0, sum("/usage/completion_tokens") + 1.0);
        let stopped = replies.iter().filter(|reply| finish_reason(reply) == Some("stop")).count() as f64;
        assert!(stopped > 0.0 && server.metric("num_preemptions_total") > 0.0, "{mode}");
        let expected = [
            ("prompt_tokens_total", prompt),
            ("request_prompt_tokens_sum", prompt),
            ("generation_tokens_total", generated),
            ("request_generation_tokens_sum", generated),
            ("prefix_cache_hits_total", sum("/usage/prompt_tokens_details/cached_tokens")),
            ("request_params_n_sum", 43.0),
            ("request_params_best_of_sum", 55.0),
            ("time_to_first_token_seconds_count", 25.0),
            ("e2e_request_latency_seconds_count", 25.0),
            ("time_per_output_token_seconds_count", generated - 43.0),
            ("request_success_total stop", stopped),
            ("request_success_total length", 25.0 - stopped),
            ("request_aborts_total", 0.0),
        ];
        for (name, total) in expected {
            assert_eq!(server.metric(name), total, "{name} with {mode}");
        }
        server.wait_for("kv_cache_usage_perc", 0.0);
    }
}

#[test]
fn every_series_is_declared_under_its_own_name() {
    let page = Server::start(INSTANT_SIM).get("/metrics").text().unwrap();
    let mut declared = ("", "");
    for line in page.lines().filter(|line| !line.starts_with("# HELP vllm:")) {
        match line.strip_prefix("# TYPE ") {
            Some(declaration) => declared = declaration.split_once(' ').unwrap(),
            None => {
                let suffix = line.strip_prefix(declared.0).unwrap().split('{').next().unwrap();
                assert_eq!(suffix.is_empty(), declared.1 != "histogram", "{line}");
            }
        }
    }
    assert!(page.contains("# TYPE vllm:generation_tokens_total counter"));
}
