//! `report import` on each tool's format, and on what pasting and saving do to it.

mod support;

use runs::{Amount, Kind, Length, Run, StoredRun};
use serde_json::json;
use support::{Folder, summary};

fn stored(content: impl AsRef<[u8]>) -> Vec<StoredRun> {
    let folder = Folder::new();
    folder.write("result", content);
    folder.report(&["import", "result", "--label", "v1"]).exits(0);
    folder.runs()
}

fn imported(content: impl AsRef<[u8]>) -> Vec<Run> {
    let mut runs: Vec<_> = stored(content).into_iter().map(|stored| stored.run).collect();
    runs.sort_by_key(|run| (run.scenario.kind, run.scenario.to_string()));
    runs
}

#[track_caller]
fn assert_has(run: &Run, expected: &[(&str, f64)]) {
    for &(name, value) in expected {
        assert!(
            run.metric(name).is_some_and(|found| (found - value).abs() < 1e-6),
            "{name}: {:?}",
            run.metrics
        );
    }
}

#[test]
fn a_summary_reads_the_same_however_it_was_pasted() {
    let plain = summary(1234.5, 20.25);
    let each_line = |before: &str, after: &str| {
        plain.lines().map(|line| format!("{before}{line}{after}\n")).collect::<String>()
    };
    let utf16 = [0xfeff].into_iter().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let pastes = [
        plain.clone(),
        format!("Here are my results:\n```text\n{plain}```\nThanks!"),
        each_line("2024-09-25T10:00:01.5Z (Bench pid=7) INFO [serve.py:12] ", ""),
        each_line("\x1b[1;36m", "\x1b[0m\r"),
        each_line("> ", ""),
        plain.replace('\n', " "),
        plain.replace("1234.50", "1,234.50"),
        plain.replace(".50", ",50").replace(".25", ",25"),
        plain.replace("(ms):                        1234.50", "(s): 1.2345"),
        plain.replace(" (ms):                        1234.50", ": 1.2345 s"),
        plain.lines().filter(|line| line.contains(':')).collect::<Vec<_>>().join("\n"),
        format!("{plain}=== Steady-State Metrics ===\nMedian TTFT (ms): 1.00\n======\n"),
    ];
    for paste in pastes.into_iter().map(String::into_bytes).chain([utf16]) {
        let [run] = &imported(&paste)[..] else {
            panic!("not one run in {}", String::from_utf8_lossy(&paste))
        };
        assert_has(
            run,
            &[("median_ttft_ms", 1234.5), ("median_tpot_ms", 20.25), ("output_throughput", 250.0)],
        );
    }
}

#[test]
fn a_log_gives_each_benchmark_its_own_arguments() {
    let log = format!(
        "Namespace(model='m', input_len=32, output_len=128, batch_size=8)\nAvg latency: 1.5 seconds\n\
         99% percentile latency: 1.75 seconds\n\
         Throughput: 9.50 requests/s, 1900.00 total tokens/s, 950.00 output tokens/s\n\
         Namespace(model='m', dataset_name='sharegpt', dataset_path='/d/s.json', random_input_len=1024, num_prompts=50)\n\
         Traffic request rate: 2.0\n{}",
        summary(30.0, 10.0)
    );
    let [serving, latency, throughput] = &imported(log)[..] else { panic!("not three runs") };
    assert_eq!(serving.scenario.to_string(), "serving, m, sharegpt:s.json, 2 req/s");
    assert_has(serving, &[("failed", 10.0), ("failure_rate", 20.0)]);
    assert_eq!(latency.scenario.to_string(), "latency, m, 32 in, 128 out, batch 8");
    assert_has(latency, &[("avg_latency", 1.5), ("p99_batch_ms", 1750.0)]);
    assert_has(throughput, &[("total_token_throughput", 1900.0), ("output_throughput", 950.0)]);
}

#[test]
fn a_servers_log_and_environment_describe_the_run_and_give_away_no_key() {
    let folder = Folder::new();
    folder.write("result.json", json!({"median_ttft_ms": 5.0, "hf_token": "hunter2"}).to_string());
    folder.write(
        "server.log",
        "INFO non-default args: {'api_key': ['hunter2'], 'max_num_seqs': 8}\n\
         INFO Initializing a V1 LLM engine (v0.9.1) with config: model='a, b', pool=Pool(size=[1, 2], key='hunter2')\n\
         INFO # GPU blocks: 7406, # CPU blocks: 512\n",
    );
    folder.write(
        "env.txt",
        "GPU models and configuration:\nGPU 0: NVIDIA L4\nGPU 1: NVIDIA L4\nNvidia driver version  : 550.1\n\
         CPU(s):  64\nNUMA node0 CPU(s):  0-31\nVLLM_API_KEY=hunter2\n",
    );
    folder
        .report(&["import", "result.json", "server.log", "env.txt", "--label", "v1", "--date", "2024-09-25"])
        .exits(0);
    let run = &folder.runs()[0].run;
    let settings =
        ["model", "pool.size", "max_num_seqs", "num_gpu_blocks"].map(|key| &run.server.settings[key]);
    assert_eq!(settings, ["a, b", "[1, 2]", "8", "7406"]);
    assert_eq!(
        ["gpu", "driver", "cpu_count"].map(|key| &run.server.environment[key]),
        ["2 x NVIDIA L4", "550.1", "64"]
    );
    assert_eq!(
        (run.server.version.as_deref(), &*run.started_at.to_string()),
        (Some("0.9.1"), "2024-09-25T00:00:00Z")
    );
    assert!(!format!("{run:?}").contains("hunter2"));
}

#[test]
fn json_lines_with_bare_infinity_are_one_run_each() {
    let line = |rate| {
        format!(
            r#"{{"dataset_name": "random", "request_rate": {rate}, "max_concurrency": null, "random_input_len": 100,
            "random_range_ratio": 0.5, "median_e2e_latency_ms": 900.0, "std_ttft_ms": NaN, "note": "NaN, }}"}}"#
        )
    };
    let runs = imported([line("4.0"), line("Infinity")].join("\n"));
    let rates: Vec<_> = runs.iter().map(|run| run.scenario.request_rate).collect();
    assert_eq!(rates, [Some(Amount(4.0)), Some(Amount::INFINITE)]);
    assert_eq!(runs[0].scenario.input_len, Some(Length::Varied("50-100".into())));
    assert_eq!((&*runs[0].tool.name, &*runs[0].metadata["note"]), ("sglang", "NaN, }"));
    assert_has(&runs[0], &[("median_e2el_ms", 900.0)]);
}

#[test]
fn a_run_in_which_all_failed_has_no_latency_and_fails_the_comparison() {
    let folder = Folder::new();
    let result = |completed: u32, ttft: f64| {
        json!({"num_prompts": 8, "completed": completed, "request_rate": "inf", "median_ttft_ms": ttft})
            .to_string()
    };
    folder.write("good.json", result(8, 30.0));
    folder.write("bad.json", result(0, 0.0));
    assert_eq!(imported(result(0, 0.0))[0].metric("median_ttft_ms"), None);
    folder.report(&["diff", "good.json", "bad.json"]).exits(1).says("Failure rate is 100.0 points worse");
    folder.report(&["diff", "bad.json", "bad.json"]).exits(2).says("no metric in common");
}

#[test]
fn per_request_lists_in_seconds_become_records() {
    let folder = Folder::new();
    let result = json!({"completed": 2, "request_goodput:": 1.5, "mean_ttft_ms": 30.0, "input_lens": [5, 6, 7],
        "output_lens": [3, 0, 2], "ttfts": [0.02, 0.0, 0.04], "itls": [[0.01, 0.03], [], [0.01]],
        "start_times": [500.0, 0.0, 500.25], "errors": ["", "Traceback\nTimeoutError", ""]});
    folder.write("result.json", result.to_string());
    folder.report(&["import", "result.json", "--label", "v1"]).exits(0);
    folder.report(&["import", "result.json", "--label", "v1"]).exits(0).says("already in v1");
    let [stored] = &folder.runs()[..] else { panic!("not one run") };
    assert_has(
        &stored.run,
        &[("failed", 1.0), ("request_goodput", 1.5), ("mean_e2el_ms", 55.0), ("mean_tpot_ms", 15.0)],
    );
    let records = stored.records().unwrap();
    assert_eq!((records[2].sent.as_millis(), records[1].failure().unwrap().1), (250, "TimeoutError"));
}

#[test]
fn latency_and_throughput_json_keep_their_units() {
    let both = json!([{"avg_latency": 0.5, "latencies": [0.25, 0.75], "percentiles": {"99": 0.745}},
        {"elapsed_time": 4.0, "num_requests": 10, "requests_per_second": 2.5, "tokens_per_second": 800.0}]);
    let runs = imported(both.to_string());
    assert_eq!([runs[0].scenario.kind, runs[1].scenario.kind], [Kind::Latency, Kind::Throughput]);
    assert_has(&runs[0], &[("avg_latency", 0.5), ("p99_batch_ms", 745.0), ("median_batch_ms", 500.0)]);
    assert_has(&runs[1], &[("request_throughput", 2.5), ("total_token_throughput", 800.0)]);
}

#[test]
fn what_guidellm_and_aiperf_call_itl_is_tpot() {
    let of = |median: f64| json!({"successful": {"median": median}});
    let guidellm = json!({"benchmarks": [{"config": {"strategy": {"type_": "concurrent", "streams": 4}},
        "metrics": {"request_totals": {"successful": 9, "errored": 1, "incomplete": 3}, "request_latency": of(1.5),
        "inter_token_latency_ms": of(12.0), "time_per_output_token_ms": of(19.0)}}]});
    let aiperf = json!({"request_count": {"unit": "requests", "avg": 9}, "error_request_count": {"unit": "requests", "avg": 1},
        "request_latency": {"unit": "sec", "p50": 1.5}, "inter_token_latency": {"unit": "ms", "p50": 12.0},
        "input_config": {"phases": [{"type": "concurrency", "concurrency": 4}]}});
    for export in [guidellm, aiperf] {
        let run = &imported(export.to_string())[0];
        assert_has(run, &[("median_e2el_ms", 1500.0), ("median_tpot_ms", 12.0), ("failure_rate", 10.0)]);
        assert_eq!((run.metric("median_itl_ms"), run.scenario.max_concurrency), (None, Some(Amount(4.0))));
    }
}

#[test]
fn a_sweep_table_is_read_either_way_round() {
    for table in [
        "request_rate\t2\t8\nMedian TTFT(ms):\t1500.5\t90\nRequest throughput(requests/s):\t1.9\t7\n",
        "Sweep of Monday\n\nrequest_rate;median_ttft_ms;request_throughput\n2;1.500,5;1,9\n8;90;7\n",
        "| Request rate | 2 | 8 |\n|---|---|---|\n| Median TTFT (ms) | 1,500.5 | 90 |\n| Request throughput | 1.9 | 7 |\n",
    ] {
        let runs = imported(table);
        assert_eq!(
            runs.iter().map(|run| run.scenario.request_rate.unwrap().0).collect::<Vec<_>>(),
            [2.0, 8.0]
        );
        assert_has(&runs[0], &[("median_ttft_ms", 1500.5), ("request_throughput", 1.9)]);
    }
}

#[test]
fn a_sweep_log_takes_its_load_from_the_file_names_in_it() {
    let log = "x_qps_3_numprompts_100_range_64_2023-01-02_03:04:05.log:\nbackend vLLM dur_s 50.00 tokens_per_s 60.00 \
               qps 1.80 successful_responses 90 prompt_token_count 2000 response_token_count 1000, \
               median_token_latency=0.5, median_e2e_latency=2.25\n";
    let run = &imported(log)[0];
    assert_eq!(
        (run.scenario.request_rate, &*run.started_at.to_string()),
        (Some(Amount(3.0)), "2023-01-02T03:04:05Z")
    );
    assert_has(
        run,
        &[
            ("median_e2el_ms", 2250.0),
            ("failed", 10.0),
            ("output_throughput", 20.0),
            ("request_throughput", 1.8),
        ],
    );
    assert_eq!(run.metric("median_tpot_ms"), None);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause_and_stores_nothing() {
    for (content, cause) in [
        ("", "found no benchmark result"),
        (r#"{"name": "left-pad"}"#, "found no benchmark result"),
        ("{\"median_ttft_ms\": 1}\n{\"median_ttft_ms\": 2", "cut short"),
        (r#"{"median_ttft_ms": "fast"}"#, "median_ttft_ms is not a number"),
        ("Median TTFT (ms):  27.0  31.5\n", "has several values"),
        ("request_rate,2,4\nMedian TTFT (ms),30,oops\n", "\"oops\" under"),
    ] {
        assert_refused(content, cause);
    }
}

fn history(suite: &str, commit: &str, date: serde_json::Value) -> String {
    let bench = json!({"name": "median_ttft_ms", "value": 5, "unit": "ms"});
    json!({"entries": {suite: [{"commit": {"id": commit}, "date": date, "benches": [bench]}]}}).to_string()
}

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, cause: &str) {
    let folder = Folder::new();
    folder.write("result", content);
    folder.report(&["import", "result", "--label", "v1"]).exits(2).says(cause);
    assert!(folder.runs().is_empty());
}

#[test]
fn a_historys_dates_are_read_in_any_unit_or_refused() {
    let seconds = 1_727_259_300_u64;
    for date in [json!(seconds), json!("1727259300"), json!(seconds * 1000), json!(seconds * 1_000_000_000)] {
        assert_eq!(imported(history("L4", "abc", date))[0].started_at.to_string(), "2024-09-25T10:15:00Z");
    }
    for date in [json!(0), json!(-1), json!(20_240_925), json!(seconds * 100), json!("NaN"), json!(null)] {
        assert_refused(history("L4", "abc", date), "entry 1 of \"L4\": it has no date from 2000 to 2099");
    }
}

#[test]
fn impossible_per_request_data_is_left_out_and_the_tools_figures_stay() {
    let sound = json!({"mean_ttft_ms": 30.0, "ttfts": [0.02, 0.04], "itls": [[0.01], [0.01]],
        "start_times": [1.0, 2.0], "output_lens": [2, 2]});
    assert_has(&imported(sound.to_string())[0], &[("mean_e2el_ms", 40.0)]);
    for place in ["/ttfts/1", "/itls/1/0", "/start_times/1", "/output_lens/1"] {
        for number in [json!("nan"), json!("inf"), json!(1e300), json!(-1e9)] {
            let mut result = sound.clone();
            *result.pointer_mut(place).unwrap() = number;
            let folder = Folder::new();
            folder.write("result", result.to_string());
            folder.report(&["import", "result", "--label", "v1"]).exits(0);
            let stored = &folder.runs()[0];
            let figures = ["mean_ttft_ms", "mean_e2el_ms"].map(|name| stored.run.metric(name));
            assert_eq!((figures, stored.records().unwrap().len()), ([Some(30.0), None], 0), "{result}");
            assert!(stored.run.workload.notes[0].contains("impossible time or length"));
        }
    }
}

#[test]
fn an_argument_out_of_range_is_unknown_and_not_the_nearest_that_fits() {
    let arguments = "Namespace(input_len=-5, output_len=nan, num_prompts=1e20, seed=5000000000)";
    let run = &imported(format!("{arguments}\n{}", summary(30.0, 10.0)))[0];
    assert_eq!((&run.scenario.input_len, &run.scenario.output_len), (&None, &None));
    assert_eq!((run.metric("failed"), run.workload.seed), (None, Some(5_000_000_000)));
}

#[test]
fn a_small_file_cannot_take_much_memory() {
    let settings: String = (0..5000).map(|number| format!("s{number}=1, ")).collect();
    let (log, results) = (format!("args: Namespace({settings})\n"), "Avg latency: 1\n".repeat(5000));
    assert_refused(format!("{log}{results}"), "import fewer results at once");
    assert_refused(format!("{results}{log}"), "import fewer results at once");
    let ragged = format!("qps{}\nmean_ttft_ms\n{}", ",".repeat(30_000), "x\n".repeat(15_000));
    assert_refused(ragged, "30001 columns and 15002 rows");
    assert_refused(history(&"x".repeat(257), "abc", json!(1_727_259_300)), "is too long");

    let long_key = "key_".repeat(75) + "config";
    let run = &imported(format!("args: Namespace({long_key}=C(a=1, b=2))\nAvg latency: 1"))[0];
    assert_eq!(run.server.settings[&long_key], "C(a=1, b=2)");
}

#[test]
fn a_string_that_never_closes_is_searched_once() {
    assert_refused(format!("{{\"a\": \"{}", "\\\" NaN ".repeat(200_000)), "cut short");
}

/// Imports `files` from a new folder, and returns the runs and what was printed.
fn import_folder(files: &[(&str, String)]) -> (Vec<runs::Run>, support::Ran) {
    let folder = Folder::new();
    files.iter().for_each(|(name, content)| folder.write(&format!("in/{name}"), content));
    let ran = folder.report(&["import", "in", "--label", "v1"]).exits(0);
    (folder.runs().into_iter().map(|stored| stored.run).collect(), ran)
}

#[test]
fn a_sweep_tables_notes_change_no_number_and_lose_no_row() {
    let ttfts = |table: &str| {
        let (runs, ran) = import_folder(&[("t.csv", table.into())]);
        let mut ttfts: Vec<_> = runs.iter().map(|run| run.metric("median_ttft_ms").unwrap()).collect();
        ttfts.sort_by(f64::total_cmp);
        (ttfts, ran)
    };
    assert_eq!(ttfts("request_rate;median_ttft_ms\n1;27,125\n").0, [27.125]);
    let noted = "request_rate,median_ttft_ms,note\n1,27.125,\"1,2\"\n2,30,mean of 3 runs\nMean,28.5,\n";
    assert_eq!(ttfts(noted).0, [27.125, 30.0]);
    ttfts("version,request_rate,median_ttft_ms\na,1,20\nb,1,30\n").1.says("also differ in \"version\"");
}

#[test]
fn a_tools_folder_gives_each_run_once() {
    let aiperf = |ttft: f64| {
        let figure = json!({"unit": "ms", "avg": ttft});
        json!({"request_count": {"unit": "requests", "avg": 4}, "time_to_first_token": figure}).to_string()
    };
    let phases = [
        ("profile_export_aiperf.json", aiperf(9.0)),
        ("phases/warmup/profile_export_aiperf.json", aiperf(90.0)),
    ];
    assert_eq!(import_folder(&phases).0.len(), 1);
    let ramp = json!({"median_ttft_ms": 9, "request_rate": "inf", "ramp_up_strategy": "linear",
                      "ramp_up_start_rps": 1, "ramp_up_end_rps": 8});
    let (runs, _) = import_folder(&[
        ("a/run=0.json", ramp.to_string()),
        ("summary.csv", "request_rate,median_ttft_ms\n1,9\n".into()),
    ]);
    let [run] = &runs[..] else { panic!("{runs:?}") };
    assert!(
        run.scenario.request_rate.is_none() && run.scenario.to_string().contains("linear ramp from 1 to 8")
    );
}

#[test]
fn sglangs_arguments_and_guidellms_cap_and_lengths_are_read() {
    let printed = "TrafficArgs(model='m', dataset_name='random', num_prompts=50, random_input_len=64, random_range_ratio=1.0)";
    let run = import_folder(&[("log", format!("{printed}\n{}", support::summary(20.0, 10.0)))]).0.remove(0);
    assert_eq!(
        json!([run.tool.name, run.scenario.model, run.scenario.input_len, run.metric("failed")]),
        json!(["sglang", "m", 64, 10.0])
    );

    let benchmark = json!({"metrics": {"request_latency": {"successful": {"mean": 1.0}}},
                           "config": {"strategy": {"type_": "poisson", "rate": 2, "max_concurrency": 8}}});
    let report = json!({"args": {"data": ["{'prompt_tokens': 512, 'output_tokens': 128}"]}, "benchmarks": [benchmark]});
    let scenario = import_folder(&[("b.json", report.to_string())]).0.remove(0).scenario;
    assert_eq!(
        json!([scenario.max_concurrency, scenario.input_len, scenario.output_len]),
        json!([8.0, 512, 128])
    );
}

#[test]
fn a_historys_small_times_other_rates_and_percentiles_keep_their_meaning() {
    let bench = |name, value: f64, unit| json!({"name": name, "value": value, "unit": unit});
    let benches = [
        bench("tokenize", 296.0, "ns/op"),
        bench("schedule", 5.0, "ops/ms"),
        bench("p99_latency", 20.0, "ms"),
    ];
    let entry = json!({"commit": {"id": "c00abcd"}, "date": 1_750_000_000_000_u64, "benches": benches});
    let folder = Folder::new();
    folder.write("data.js", json!({"entries": {"Benchmark": [entry]}}).to_string());
    folder.report(&["history", "data.js"]).exits(0).says("0.000000296").says("5000.00").says("P99 E2EL");
}

#[test]
fn a_sweep_tables_cells_may_repeat_their_unit_and_no_other() {
    let folder = Folder::new();
    folder.write("same.csv", "request_rate,Median TTFT（ms）\n1,27.5 ms\n");
    folder.ok("report import same.csv --label v1");
    assert_eq!(folder.last_run().metric("median_ttft_ms"), Some(27.5));
    folder.write("other.csv", "request_rate,Median TTFT (s)\n1,27.5 ms\n");
    folder.run("report import other.csv --label v1").exits(2).says("is not a number");
}

#[test]
fn sglangs_log_describes_the_server_of_its_result() {
    let result = r#"{"completed": 9, "median_e2e_latency_ms": 660.0, "server_info": {"version": "1.0.1", "tp_size": 2}}"#;
    for arguments in [
        "ServerArgs(attention_backend='flashinfer', port=1)",
        "{'attention_backend': 'flashinfer', 'port': 1}",
    ] {
        let folder = Folder::new();
        folder.write("result.jsonl", result);
        let sizes = "max_total_num_tokens=90000, chunked_prefill_size=-1, context_len=32768, available_gpu_mem=9.10 GB";
        folder.write("server.log", format!("[10:00:00] server_args={arguments}\n[10:00:40 TP0] {sizes}\n"));
        folder.ok("report import result.jsonl server.log --label a");
        let expected = serde_json::json!({"attention_backend": "flashinfer", "chunked_prefill_size": "-1", "context_len": "32768", "max_total_num_tokens": "90000", "tp_size": "2"});
        assert_eq!(serde_json::json!(folder.last_run().server.settings), expected);
    }
}

#[test]
fn a_unit_in_data_js_may_name_its_statistic() {
    for (unit, metric, value) in [
        ("median ms", "median_e2el_ms", 50.0),
        ("ms (p95)", "p95_e2el_ms", 50.0),
        ("mean ops/s", "request_throughput", 50.0),
    ] {
        let folder = Folder::new();
        let entry = serde_json::json!({"commit": {"id": "abc"}, "date": 1_772_323_200_000_u64, "benches": [{"name": "scan", "unit": unit, "value": 50}]});
        folder.write("data.js", format!("window.BENCHMARK_DATA = {{\"entries\": {{\"B\": [{entry}]}}}}"));
        folder.ok("report import data.js");
        assert_eq!(folder.last_run().metric(metric), Some(value), "{unit}");
    }
}

#[test]
fn a_strategy_of_guidellm_that_is_not_known_is_named() {
    let benchmark = json!({"metrics": {"request_latency": {"successful": {"mean": 1}}}, "config": {"strategy": {"type_": "ramp"}}});
    import_folder(&[("b.json", json!({"benchmarks": [benchmark]}).to_string())])
        .1
        .says("strategy \"ramp\" was not read");
}
