//! Ways in which a load generator can falsify its own figures.

use std::collections::HashSet;
use std::sync::Barrier;

use serde_json::json;

use crate::mock::{Mock, Request, bench, json};
use crate::{Folder, assert_metric, assert_says};

fn slow(ttft_ms: u64) -> Mock {
    Mock::start(move |request| request.is_load().then(|| request.stream(ttft_ms)))
}

fn openings(requests: &[Request], words: usize) -> usize {
    let opening = |request: &Request| request.prompt().split(' ').take(words).collect::<String>();
    requests.iter().map(opening).collect::<HashSet<_>>().len()
}

#[test]
fn the_wait_for_a_cap_is_reported_beside_the_latency() {
    let (mock, folder) = (slow(200), Folder::new());
    let load = "--num-prompts 5 --max-concurrency 1 --request-rate 1000 --burstiness inf";
    let ran = folder.ok(&format!("{} {load}", bench(&mock)));
    let run = folder.last_run();
    assert_metric(&run, "median_ttft_ms", 200.0..=590.0);
    // The third request is due 2 ms after the first, and three waits of 200 ms come before its first token.
    assert_metric(&run, "median_intended_ttft_ms", 598.0..=5000.0);
    assert_metric(&run, "max_concurrent_requests", 1.0..=1.0);
    assert_says(&ran.stdout, "from the Intended Time");
    assert_says(&ran.stdout, "4 requests waited for the concurrency cap");
}

#[test]
fn a_low_soft_limit_on_files_does_not_cap_the_load() {
    let all_open = Barrier::new(100);
    let mock = Mock::start(move |request| request.is_load().then(|| all_open.wait()).and(None));
    let folder = Folder::new();
    folder.ok(&format!("ulimit -Sn 40; {} --num-prompts 100 --timeout 60", bench(&mock)));
    assert_metric(&folder.last_run(), "completed", 100.0..=100.0);
}

#[test]
fn a_low_hard_limit_on_files_marks_the_client_as_the_bottleneck() {
    let (mock, folder) = (slow(1000), Folder::new());
    let ran = folder.ok(&format!("ulimit -n 40; {} --num-prompts 100", bench(&mock)));
    assert_says(&ran.stdout, "CLIENT BOTTLENECK: the client ran out of open files");
    assert!(folder.last_run().client_bottleneck().is_some());
}

#[test]
fn a_client_that_was_frozen_says_so() {
    let (mock, folder) = (slow(10), Folder::new());
    let ran = folder.ok(&format!(
        "{} --num-prompts 60 --request-rate 20 2> log & until grep -q Sending log; do sleep 0.05; done
         sleep 0.5; kill -STOP $!; sleep 1.5; kill -CONT $!; wait $!",
        bench(&mock)
    ));
    assert_says(&ran.stdout, "CLIENT BOTTLENECK: 10% of the requests were sent");
}

#[test]
fn connections_are_reused_but_not_after_idling_or_closing() {
    let connections = |flags| {
        let (mock, folder) = (slow(0), Folder::new());
        folder.ok(&format!("{} --burstiness inf {flags}", bench(&mock)));
        assert_metric(&folder.last_run(), "failed", 0.0..=0.0);
        mock.load().iter().map(|request| request.connection).collect::<HashSet<_>>().len()
    };
    assert!(connections("--request-rate 5") < 4);
    assert_eq!(connections("--request-rate 0.3 --num-prompts 2"), 2);
    assert_eq!(connections("--request-rate 2 --num-prompts 3 --header x-close-silently=1"), 3);
}

#[test]
fn a_kept_connection_that_the_server_closes_fails_no_request_and_is_the_last_to_be_reused() {
    let (mock, folder) = (slow(0), Folder::new());
    let load = "--num-prompts 8 --request-rate 10 --burstiness inf --max-concurrency 1";
    folder.ok(&format!("{} {load} --header x-close-late=1", bench(&mock))).says("sent 1 request again");
    assert_metric(&folder.last_run(), "completed", 8.0..=8.0);
    assert_eq!(mock.load().len(), 8);
}

#[test]
fn a_server_that_closes_kept_connections_still_gives_its_version_and_settings() {
    let mock = Mock::start(|request| match request.path.as_str() {
        "/version" => Some(json(200, json!({"version": "1.2.3"}))),
        "/server_info" => Some(json(200, json!({"max_num_seqs": 7}))),
        _ => None,
    });
    let folder = Folder::new();
    folder.ok(&format!("{} --header x-close-late=1", bench(&mock)));
    let server = folder.last_run().server;
    assert_eq!(server.version.as_deref(), Some("1.2.3"));
    assert_eq!(server.settings["max_num_seqs"], "7");
}

#[test]
fn repeats_and_warm_ups_share_no_prefix_but_repeats_share_a_plan() {
    let (mock, folder) = (slow(0), Folder::new());
    folder.ok(&format!("{} --repeats 2 --num-warmups 3", bench(&mock)));
    let load = mock.load();
    assert_eq!((load.len(), openings(&load, 4), openings(&load, 8)), (14, 8, 14));
    let [first, second] = [0, 1].map(|n| folder.runs()[n].run.clone());
    assert_eq!(first.workload.plan_hash, second.workload.plan_hash);
    assert_ne!(first.workload.salt, second.workload.salt);
    assert_metric(&second, "total_input_tokens", 80.0..=80.0);
}

#[test]
fn a_cache_is_reset_only_when_asked_and_then_prompts_are_not_salted() {
    let mock = Mock::start(|request| (request.path == "/flush_cache").then(|| json(200, json!("ok"))));
    let (folder, resets) =
        (Folder::new(), || mock.all().iter().filter(|request| request.path == "/flush_cache").count());
    folder.ok(&bench(&mock));
    assert_eq!(resets(), 0);
    folder.ok(&format!("{} --repeats 2 --reset-prefix-cache", bench(&mock)));
    assert_eq!((resets(), openings(&mock.load()[4..], 20)), (2, 4));
}

#[test]
fn one_seed_gives_one_plan_on_any_thread_count_and_any_machine() {
    let (mock, folder) = (slow(0), Folder::new());
    let hash = |threads, seed, ratio| {
        let variables = format!("RAYON_NUM_THREADS={threads} TOKIO_WORKER_THREADS={threads}");
        folder.ok(&format!(
            "{variables} {} --request-rate 500 --random-range-ratio {ratio} --no-ignore-eos --seed {seed}",
            bench(&mock)
        ));
        folder.last_run().workload.plan_hash.unwrap()
    };
    // Stored runs are paired by this hash, so a release must not change it. The first is that of format version 1.
    assert_eq!([hash(1, 7, 0.0), hash(8, 7, 0.0)], ["d0106e56a5cd9137"; 2]);
    assert_eq!([hash(1, 7, 0.3), hash(8, 7, 0.3)], ["e6627de4ffcaf5f9"; 2]);
    assert_ne!(hash(1, 8, 0.3), hash(1, 7, 0.3));
}

#[test]
fn the_temperature_is_always_sent_and_generated_text_ignores_the_end() {
    let (mock, folder) = (slow(0), Folder::new());
    folder.ok(&bench(&mock));
    assert!(
        mock.load()
            .iter()
            .all(|request| request.body["temperature"] == 0.0 && request.body["ignore_eos"] == true)
    );
    assert_eq!(folder.last_run().workload.parameters["temperature"], 0.0);
}

#[test]
fn keys_reach_the_server_and_nothing_else() {
    let mock = Mock::start(|request| match request.path.split('?').next() {
        Some("/get_server_info") => {
            Some(json(200, json!({"api_key": "hunter2-server", "tp_size": 2, "version": "0.4.1"})))
        }
        _ => (request.max_tokens() == Some(3))
            .then(|| json(500, json!({"error": "no: hunter2-env, hunter2-header"}))),
    });
    let folder = Folder::new();
    let secrets = "--header X-Api-Key=hunter2-header --metadata hf_token=hunter2-meta --extra-body '{\"api_key\": \"hunter2-body\"}'";
    let ran = folder.run(&format!(
        "OPENAI_API_KEY=hunter2-env {} {secrets} --save-detailed; cat runs/*/*/* *.json",
        bench(&mock)
    ));
    assert!(mock.all().iter().all(|request| request.headers.contains("bearer hunter2-env")));
    assert!(mock.load()[0].headers.contains("x-api-key: hunter2-header"));
    assert_says(&ran.stdout, "\"tp_size\": \"2\"");
    assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
    assert_eq!(folder.last_run().label, "0.4.1");
}
