//! Durations, ramps, adapters, vLLM's generated datasets, and sending from several threads.

use std::collections::BTreeSet;

use crate::mock::{Mock, bench};
use crate::{Folder, assert_metric};

fn timed(mock: &Mock, flags: &str) -> String {
    format!("loadgen serve-bench --base-url {} --input-len 20 --output-len 3 {flags}", mock.url)
}

#[test]
fn a_duration_sets_the_count_at_a_rate_and_ends_a_closed_loop() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    folder.ok(&timed(&mock, "--request-rate 40 --duration 0.5"));
    assert_metric(&folder.last_run(), "completed", 20.0..=20.0);

    let mock = Mock::start(|_| None);
    folder.write("one.txt", "the only prompt");
    folder
        .ok(&timed(&mock, "--max-concurrency 2 --duration 1s --dataset-name custom --dataset-path one.txt"));
    let records = folder.runs().pop().unwrap().records().unwrap();
    assert!(
        records.len() > 4 && records.iter().all(|record| record.completed() && record.released.as_secs() < 1)
    );
    assert_metric(&folder.last_run(), "duration", 0.99..=10.0);
    let prompts: BTreeSet<_> = mock.load().iter().map(|request| request.prompt()).collect();
    assert!(prompts.len() * 10 > records.len() * 9, "each lap needs a salt of its own");
    folder.run(&timed(&mock, "--duration 1s")).exits(2).says("--duration needs a pace");
}

#[test]
fn a_ramp_gives_each_request_the_gap_of_its_rate() {
    for (strategy, expected) in [("linear", [0, 40, 65]), ("exponential", [0, 50, 75])] {
        let (folder, mock) = (Folder::new(), Mock::start(|_| None));
        let ramp = format!("--ramp-up-strategy {strategy} --ramp-up-start-rps 10 --ramp-up-end-rps 40");
        folder.ok(&timed(&mock, &format!("{ramp} --burstiness inf --num-prompts 3")));
        let due: Vec<_> =
            folder.runs()[0].records().unwrap().iter().map(|record| record.intended.as_millis()).collect();
        assert_eq!(due, expected);
    }
}

#[test]
fn adapters_take_turns_and_must_be_served() {
    let models = serde_json::json!({"data": [{"id": "base"}, {"id": "a"}, {"id": "b"}]});
    let mock = Mock::start(move |request| {
        (request.path == "/v1/models").then(|| crate::mock::json(200, models.clone()))
    });
    let folder = Folder::new();
    folder.ok(&format!(
        "{} --lora-modules a b --lora-assignment round-robin --max-concurrency 1",
        bench(&mock)
    ));
    assert_eq!(
        mock.load().iter().map(|request| request.body["model"].clone()).collect::<Vec<_>>(),
        ["a", "b", "a", "b"]
    );
    folder.run(&format!("{} --lora-modules c", bench(&mock))).exits(2).says("lists no adapter \"c\"");
}

#[test]
fn prompts_share_their_prefixes_under_a_salt() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let lengths = "--prefix-repetition-prefix-len 12 --prefix-repetition-suffix-len 8 --prefix-repetition-num-prefixes 3";
    let command = format!("loadgen serve-bench --base-url {} {lengths} --num-prompts 9", mock.url);
    folder.run(&command).exits(2).says("applies to --dataset-name prefix_repetition only");
    folder.ok(&format!("{command} --dataset-name prefix_repetition"));
    let distinct = |words| {
        BTreeSet::from_iter(
            mock.load().iter().map(|one| one.prompt().split(' ').take(words).collect::<String>()),
        )
        .len()
    };
    assert_eq!([distinct(12), distinct(19)], [3, 9]);
    assert_metric(&folder.last_run(), "total_input_tokens", 180.0..=180.0);
}

#[test]
fn every_image_is_a_new_jpeg_of_its_size() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let images = "--dataset-name random-mm --random-mm-base-items-per-request 2 --random-mm-bucket-config '{(40, 300, 1): 1, (8, 8, 16): 0}'";
    for _ in 0..2 {
        folder.ok(&format!("{} {images}", bench(&mock)));
    }
    let parts = mock
        .load()
        .into_iter()
        .flat_map(|request| request.body["messages"][0]["content"].as_array().unwrap().clone());
    let urls: BTreeSet<_> =
        parts.filter_map(|part| Some(part["image_url"]["url"].as_str()?.to_owned())).collect();
    assert_eq!(urls.len(), 16);
    for url in urls {
        let jpeg = BASE64_STANDARD.decode(url.strip_prefix("data:image/jpeg;base64,").unwrap()).unwrap();
        let mut decoder = jpeg_decoder::Decoder::new(&jpeg[..]);
        assert_eq!((decoder.decode().unwrap().len(), decoder.info().unwrap().width), (3 * 40 * 300, 300));
    }
}

#[test]
fn threads_send_the_same_plan_and_keep_one_cap() {
    let (folder, mock) =
        (Folder::new(), Mock::start(|request| request.is_load().then(|| request.stream(10))));
    for threads in [1, 3] {
        folder.ok(&timed(
            &mock,
            &format!("--request-rate 400 --num-prompts 40 --max-concurrency 2 --client-threads {threads}"),
        ));
        assert_metric(&folder.last_run(), "max_concurrent_requests", 2.0..=2.0);
    }
    let plans: Vec<_> = folder
        .runs()
        .iter()
        .map(|stored| {
            let records = stored
                .records()
                .unwrap()
                .into_iter()
                .map(|one| (one.index, one.intended, one.tokens, one.outcome));
            (stored.run.workload.plan_hash.clone(), records.collect::<Vec<_>>())
        })
        .collect();
    assert_eq!((&plans[0], plans[1].1.len()), (&plans[1], 40));
    assert_eq!(folder.last_run().client.unwrap().threads, Some(3));
}

#[test]
fn an_exported_request_names_the_row_that_it_came_from() {
    // Each row asks for ten tokens more than its number. The JSON list is on one line.
    let files = [
        (
            "prompts.json",
            r#"[{"prompt":"a","output_tokens":11},{"prompt":" "},{"prompt":"b","output_tokens":13}]"#,
        ),
        ("trace.csv", "arrived_at,num_prefill_tokens,num_decode_tokens\n0.2,20,11\n0.1,0,12\n0.0,20,13\n"),
        (
            "log.jsonl",
            r#"{"timestamp":0.2,"url":"/v1/completions","body":{"prompt":"a","max_tokens":11,"stream":true}}
               {"timestamp":0.1,"url":"/health","body":{}}
               {"timestamp":0.0,"url":"/v1/completions","body":{"prompt":"b","max_tokens":13,"stream":true}}"#,
        ),
        (
            "agents.jsonl",
            r#"{"session_id":"a","input_length":20,"output_length":11}
               {"session_id":"b","input_length":20,"output_length":0}
               {"session_id":"c","input_length":20,"output_length":13}"#,
        ),
    ];
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    for (name, rows) in files {
        folder.write(name, rows);
        folder
            .ok(&format!("loadgen serve-bench --base-url {} --dataset-path {name} --label {name}", mock.url));
        let stored = folder.runs().into_iter().find(|stored| stored.run.label == name).unwrap();
        let records = stored.records().unwrap();
        let found: BTreeSet<_> =
            records.iter().map(|record| (record.source_row, record.max_tokens)).collect();
        assert_eq!(found, BTreeSet::from([(Some(1), Some(11)), (Some(3), Some(13))]), "{name}");

        let export = folder.ok(&format!("report export {} --requests", stored.run.id)).stdout;
        let last_cells: BTreeSet<_> = export.lines().filter_map(|line| line.rsplit(',').next()).collect();
        assert_eq!(last_cells, BTreeSet::from(["source_row", "1", "3"]), "{name}");
    }
}

#[test]
fn rows_of_one_message_go_to_the_chat_api_unless_another_is_named() {
    let folder = Folder::new();
    folder.write("chats.jsonl", r#"{"messages": [{"role": "user", "content": "Hello"}]}"#);
    for (flags, field) in [("", "messages"), ("--backend openai", "prompt")] {
        let mock = Mock::start(|_| None);
        folder.ok(&format!(
            "loadgen serve-bench --base-url {} --dataset-path chats.jsonl --output-len 3 {flags}",
            mock.url
        ));
        assert!(mock.load()[0].body.get(field).is_some(), "{flags}");
    }
}
