//! The workloads and commands beside the plain `serve-bench`.

use std::sync::Mutex;

use serde_json::json;

use crate::mock::Mock;
use crate::{Folder, assert_metric, assert_says};

#[test]
fn multi_turn_sends_the_servers_own_replies_back_as_history() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    let turn = |from, value| json!({"from": from, "value": value});
    let turns = [
        turn("human", "a b \"c\" d"),
        turn("gpt", "w x y z"),
        turn("human", "e f g h"),
        turn("gpt", "v w x y z"),
        turn("human", "i j k l"),
        turn("gpt", "w x y z"),
    ];
    folder.write("s.json", json!([{"conversations": turns}]).to_string());
    folder
        .ok(&format!("loadgen serve-bench --base-url {} --dataset s.json --multi_turn --no-salt", mock.url));
    let message = |role, content: &str| json!({"role": role, "content": content});
    let history = [
        message("user", "a b \"c\" d"),
        message("assistant", &" word".repeat(4)),
        message("user", "e f g h"),
        message("assistant", &" word".repeat(5)),
        message("user", "i j k l"),
    ];
    let sent: Vec<_> = mock.load().iter().map(|request| request.body["messages"].clone()).collect();
    assert_eq!(sent, [json!(history[..1]), json!(history[..3]), json!(history)]);
}

#[test]
fn a_trace_is_replayed_at_its_own_times_or_scaled() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    folder.write("t.csv", "Timestamp,Request tokens,Response tokens\n10,30,3\n10.1,40,4\n10.4,50,5\n");
    for (flags, expected_ms) in
        [("", [0, 100, 400]), ("--time-scale 0.5", [0, 50, 200]), ("--request-rate 20", [0, 25, 100])]
    {
        folder.ok(&format!(
            "loadgen serve-bench --base-url {} --dataset-name trace --dataset-path t.csv {flags}",
            mock.url
        ));
        let records = folder.runs().pop().unwrap().records().unwrap();
        assert_eq!(records.iter().map(|record| record.intended.as_millis()).collect::<Vec<_>>(), expected_ms);
        assert!(
            records
                .iter()
                .all(|record| record.sent >= record.intended
                    && record.tokens.input == 10 * record.tokens.output)
        );
    }
}

#[test]
fn latency_sends_whole_batches_and_throughput_sends_all_at_once() {
    let mock = Mock::start(|request| request.is_load().then(|| request.stream(200)));
    let folder = Folder::new();
    folder.ok(&format!("loadgen latency --base-url {} --batch-size 3 --num-iters-warmup 1 --num-iters 2 --output-json l.json", mock.url));
    assert_eq!(mock.load().len(), 9);
    assert_metric(&folder.last_run(), "total_input_tokens", 3072.0..=3072.0);
    assert_metric(&folder.last_run(), "max_concurrent_requests", 3.0..=3.0);
    assert!((0.2..2.0).contains(&folder.json("l.json")["avg_latency"].as_f64().unwrap()));

    folder.ok(&format!("loadgen throughput --base-url {} --num-prompts 5 --output-json t.json", mock.url));
    assert_eq!(folder.json("t.json")["total_num_tokens"], 5500);
    assert!(mock.load().iter().all(|request| request.body["ignore_eos"] == true));
}

/// Serves one request at a time, in 200 ms: five a second.
fn one_at_a_time() -> Mock {
    let turn = Mutex::new(());
    Mock::start(move |request| {
        let _turn = turn.lock().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(if request.is_load() { 200 } else { 0 }));
        None
    })
}

#[test]
fn a_sweep_stops_past_saturation_and_writes_a_row_for_each_run() {
    let (mock, folder) = (one_at_a_time(), Folder::new());
    let sweep = format!(
        "loadgen sweep --base-url {} --input-len 8 --output-len 3 --num-prompts 20 --csv s.csv",
        mock.url
    );
    let ran = folder.ok(&format!("{sweep} --request-rates 15,2,30 --burstiness inf; cut -d, -f1 s.csv"));
    assert_says(
        &ran.stdout,
        "the server was overloaded; --keep-going runs the other 1 point.\nrequest_rate\n2\n15\n",
    );
    assert_says(
        &folder.ok(&format!("{sweep} --concurrencies 2,4,8,16,32")).stdout,
        "throughput had stopped rising",
    );
}

#[test]
fn the_capacity_found_is_the_servers_though_a_cap_hides_its_queue() {
    let (mock, folder) = (one_at_a_time(), Folder::new());
    let load = "--input-len 8 --output-len 3 --num-prompts 12 --burstiness inf --request-rate 3.5 --max-concurrency 1";
    let slos = "--goodput ttft:800 --slo-attainment 80";
    let ran = folder
        .ok(&format!("loadgen sweep --base-url {} {load} --find-capacity {slos} --target-rate 90", mock.url));
    // Twelve requests pass at 7 req/s, since their queue has no time to grow.
    let capacity: f64 =
        ran.stdout.split("Capacity: ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!((3.0..=5.0).contains(&capacity), "{}", ran.stdout);
    let mut runs = folder.runs();
    let answer = runs.pop().unwrap().run;
    assert_eq!(answer.metric("capacity"), Some(capacity));
    // With 10% of headroom, the replicas must have a capacity of 100 req/s.
    assert_eq!(answer.metric("replicas"), Some((100.0 / capacity - 1e-9).ceil()));
    assert!(runs.iter().all(|one| one.run.capacity_trial));
    assert_eq!(runs.pop().unwrap().run.workload.num_prompts, Some(50));
}

#[test]
fn a_sweep_finds_the_most_users_within_the_slo_prints_each_format_and_keeps_a_budget() {
    let folder = Folder::new();
    // Three users are served at once, and a fourth waits two steps for a place.
    let sweep = "loadgen sweep --engine-args '--device sim --sim-step-ms 200 --sim-token-us 0 --max-num-seqs 3' \
        --input-len 8 --output-len 4 --num-prompts 5 --goodput ttft:700";
    let found = folder.ok(&format!("{sweep} --find-concurrency --max-concurrency 2 --format json")).json();
    assert_eq!(found["capacity"]["concurrency_capacity"], 3.0, "{found:#}");
    folder.ok(&format!("{sweep} --concurrencies 3,5 --format html")).says("SLO 700 ms").says("<svg");
    let cut = folder.ok(&format!("{sweep} --concurrencies 5,6,7 --budget 0.001 --format json")).json();
    assert_eq!(
        (cut["points"].as_array().unwrap().len(), &cut["conclusion"]),
        (1, &"The budget ended before the sweep did.".into())
    );
}

#[test]
fn slos_that_an_idle_server_misses_end_the_search_with_exit_1() {
    let (mock, folder) = (one_at_a_time(), Folder::new());
    let load = "--input-len 8 --output-len 3 --num-prompts 4 --request-rate 3";
    let search = format!("loadgen sweep --base-url {} {load} --find-capacity --goodput ttft:100", mock.url);
    folder.run(&search).exits(1).says("even with one request at a time");
    assert_eq!((folder.runs().len(), folder.code_with_stdout_closed(&search)), (2, 1));
}
