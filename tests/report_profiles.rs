//! `report profile-diff` on files whose true times are known.

mod support;

use serde_json::{Value, json};
use support::{Folder, assert_says};

fn functions(folder: &Folder, arguments: &str) -> Value {
    folder.ok(&format!("report profile-diff {arguments} --format json")).json()["profiles"][0]["functions"]
        .take()
}

/// Three repeats of folded stacks in the folder `side`, in which every count varies a little.
fn repeats(folder: &Folder, side: &str, stacks: &[(&str, u32)]) {
    for repeat in 0..3 {
        let lines = stacks.iter().map(|(stack, count)| format!("{stack} {}\n", count + repeat));
        folder.write(&format!("{side}/{repeat}.txt"), lines.collect::<String>());
    }
}

#[test]
fn a_new_function_is_named_in_place_of_what_it_calls_and_a_renamed_one_is_not() {
    let folder = Folder::new();
    repeats(
        &folder,
        "old",
        &[("main;run;gemm", 500), ("main;run;memcpy", 50), ("main;wait (threading.py:9)", 100)],
    );
    let audit = [("main;run_v2;audit;memcpy", 99), ("main;run_v2;audit;dumps", 99)];
    let rest = [("main;run_v2;gemm", 501), ("main;run_v2;memcpy", 50), ("main;wait (threading.py:12)", 900)];
    repeats(&folder, "new", &[&audit[..], &rest].concat());
    let found = functions(&folder, "old new --sample-rate 100 --requests 10");
    assert_eq!(
        [&found[0]["name"], &found[0]["caller"], &found[0]["verdict"], &found[0]["change"]],
        [&json!("audit"), &json!("run_v2"), &json!("slower"), &json!(200.0)]
    );
    let verdicts: Vec<_> = found.as_array().unwrap().iter().map(|one| &one["verdict"]).collect();
    assert_eq!(verdicts, ["slower", "inconclusive", "inconclusive", "waiting"]);
    folder.ok("report profile-diff old old").says("no function is slower");
    folder.ok("report profile-diff old/0.txt new/0.txt").says("UNTESTED: audit rose most");
}

#[test]
fn in_a_server_that_was_idle_the_new_function_is_named_and_not_its_callers() {
    let folder = Folder::new();
    let callers = "<module> (app.py);run (asyncio/events.py);handle (app.py)";
    repeats(&folder, "old", &[("<module> (app.py);accept (app.py)", 1)]);
    let busy = format!("{callers};check (app.py);dumps (json/__init__.py)");
    repeats(&folder, "new", &[(callers, 2), (&busy, 300)]);
    assert_eq!(functions(&folder, "old new")[0]["name"], "check (app.py)");
}

#[test]
fn a_trace_gives_each_kernel_and_each_host_function_its_own_time() {
    let trace = |gemm_us: u32, line: u32| {
        let event = |cat: &str, name: &str, tid: u32, ts: u32, dur: u32| json!({"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": {"a": [1]}});
        let events = [
            event("cpu_op", "aten::mm", 1, 2000, gemm_us),
            event(
                "python_function",
                &format!("/env{line}/lib/site-packages/vllm/core.py({line}): step"),
                1,
                0,
                gemm_us + 3000,
            ),
            event("kernel", "gemm", 7, 0, gemm_us / 2),
            event("Trace", "PyTorch Profiler (0)", 9, 0, 90_000),
        ];
        json!({"deviceProperties": [], "traceEvents": events}).to_string()
    };
    let folder = Folder::new();
    folder.write("old.json", trace(8000, 10));
    folder.write("new.json", trace(20_000, 25));
    let all = folder
        .ok("gzip new.json; report profile-diff old.json new.json.gz --requests 2 --format json")
        .json();
    let figures = |profile: usize, place: usize| {
        let one = &all["profiles"][profile]["functions"][place];
        json!([all["profiles"][profile]["source"], one["name"], one["kind"], one["base"], one["candidate"]])
    };
    assert_eq!(figures(0, 0), json!(["GPU kernels", "gemm", "kernel", 2.0, 5.0]));
    assert_eq!(figures(1, 0), json!(["host trace", "aten::mm", "kernel", 4.0, 10.0]));
    assert_eq!(figures(1, 1), json!(["host trace", "step (vllm/core.py)", "function", 1.5, 1.5]));
}

#[test]
fn the_ranks_and_the_front_end_are_one_pass_and_the_next_traces_are_a_repeat() {
    let folder = Folder::new();
    for (pass, pid) in [(1, 410), (2, 977)] {
        for process in ["rank0".into(), "rank1".into(), format!("host_{pid}.async_llm")] {
            let event = json!([{"ph": "X", "name": "gemm", "ts": 0, "dur": 1000}]);
            folder.write(&format!("traces/{process}.170000000{pass}.pt.trace.json"), event.to_string());
        }
    }
    folder.write("traces/rank0.profiler_out.txt", "a table");
    let profile = folder.ok("report profile-diff traces traces --format json").json()["profiles"][0].take();
    assert_eq!((&profile["repeats"], &profile["functions"][0]["base"]), (&json!([2, 2]), &json!(2.0)));
}

#[test]
fn a_functions_name_stays_text_in_the_page_and_the_flame_graph() {
    let folder = Folder::new();
    folder.write("old.txt", "\u{feff}process 1:\"serve --api-key hunter22\";main 5\r\n\r\n");
    folder
        .write("new.txt", "process 2:\"serve --api-key hunter22\";# main;<img src=x onerror=alert(1)> 50\n");
    let page = folder.ok("report profile-diff old.txt new.txt --format html --flame-graph flame.svg").stdout;
    for text in [&page, &folder.read("flame.svg")] {
        assert_says(text, "&lt;img src=x");
        assert!(!text.contains("<img") && !text.contains("hunter22"));
    }
    assert!(page.contains("<svg") && !page.contains("<script") && !page.contains("http:"));
}

#[test]
fn what_is_no_profile_is_refused_with_its_cause() {
    let folder = Folder::new();
    folder.write("good.txt", "main 5\n");
    folder.write("trace.json", r#"[{"ph": "X", "name": "a", "ts": 0, "dur": 1}]"#);
    for (content, message) in [
        ("main five\n", "line 1 does not end in a count"),
        (r#"{"traceEvents": [{"ph": "X", "#, "the trace is cut short"),
        (r#"{"median_ttft_ms": 3}"#, "it has no timed events"),
        ("", "holds no samples"),
    ] {
        folder.write("bad", content);
        folder.run("report profile-diff good.txt bad").exits(2).says(message);
    }
    folder.run("report profile-diff good.txt /dev/zero").exits(2).says("is over 1 MiB");
    folder
        .run("report profile-diff good.txt trace.json")
        .exits(2)
        .says("the base is in samples and the candidate in ms");
    folder.run("report profile-diff good.txt v2").exits(2).says("is not a label");
}

/// A trace of kernels in one stream, each with its start and its length in microseconds.
fn kernels(kernels: &[(&str, u32, u32)]) -> Value {
    let event = |&(name, ts, dur): &(&str, u32, u32)| json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": ts, "dur": dur});
    json!({"traceEvents": kernels.iter().map(event).collect::<Vec<_>>()})
}

/// Each function's name and its time in the candidate, as they are listed.
fn times(folder: &Folder, arguments: &str) -> Value {
    functions(folder, arguments)
        .as_array()
        .unwrap()
        .iter()
        .map(|found| json!([found["name"], found["candidate"]]))
        .collect()
}

#[test]
fn a_kernel_that_was_launched_early_is_charged_from_the_end_of_the_one_before() {
    let folder = Folder::new();
    folder.write(
        "old.json",
        kernels(&[("gemm", 0, 4000), ("norm", 4000, 1000), ("attn", 5000, 3000)]).to_string(),
    );
    folder.write(
        "new.json",
        kernels(&[("gemm", 0, 6000), ("norm", 1000, 5500), ("attn", 2000, 7500)]).to_string(),
    );
    assert_eq!(times(&folder, "old.json new.json"), json!([["gemm", 6.0], ["attn", 3.0], ["norm", 0.5]]));
}

#[test]
fn ranks_give_their_slowest_and_stages_their_sum_however_their_files_are_named() {
    for (names, repeats, ms) in [
        (["17.5-TP-0.trace.json", "17.5-TP-1.trace.json"], 1, 4.0),
        (["17.5-TP-0-EXTEND.trace.json", "17.5-TP-0-DECODE.trace.json"], 1, 6.0),
        (["17.5-TP-0-PP-0.trace.json", "17.5-TP-0-PP-1.trace.json"], 1, 6.0),
        (["17.5-TP-0.trace.json", "18.5-TP-0.trace.json"], 2, 3.0),
        (["rank-0.json", "rank-1.json"], 1, 4.0),
        (
            ["dp0_pp0_tp0_rank0.1700000001.pt.trace.json", "dp0_pp1_tp0_rank1.1700000001.pt.trace.json"],
            1,
            6.0,
        ),
        (["host_41.1700000001.pt.trace.json", "host_42.1700000001.pt.trace.json"], 1, 4.0),
    ] {
        let folder = Folder::new();
        for (rank, name) in (0..).zip(names) {
            let events = &kernels(&[("gemm", 0, 2000 + 2000 * rank)])["traceEvents"];
            let trace = json!({"distributedInfo": {"backend": "nccl", "rank": rank}, "traceEvents": events});
            folder.write(&format!("traces/{name}"), trace.to_string());
        }
        let profile =
            folder.ok("report profile-diff traces traces --format json").json()["profiles"][0].take();
        assert_eq!(
            json!([profile["repeats"][0], profile["functions"][0]["base"]]),
            json!([repeats, ms]),
            "{names:?}"
        );
    }
    let folder = Folder::new();
    let worker = |rank| format!("process 1:\"vllm\";process 2{rank}:\"VLLM::Worker_TP{rank}\";forward 40\n");
    folder.write("stacks.txt", worker(0) + &worker(1) + "process 1:\"vllm\";detokenize 10\n");
    assert_eq!(times(&folder, "stacks.txt stacks.txt"), json!([["detokenize", 10.0], ["forward", 40.0]]));
}

#[test]
fn a_collective_waits_for_a_slower_kernel_and_is_named_only_where_none_is() {
    let folder = Folder::new();
    for (name, gemm, all_reduce) in [("old", 4000, 1000), ("straggler", 5000, 8000), ("network", 4000, 8000)]
    {
        folder.write(
            name,
            kernels(&[("gemm", 0, gemm), ("ncclDevKernel_AllReduce_Sum", gemm, all_reduce)]).to_string(),
        );
    }
    for wait in ["void deep_ep::internode_ll::combine<7168>(void*)", "barrier_kernel(int**)"] {
        folder.write("a", kernels(&[("gemm", 0, 4000), (wait, 4000, 1000)]).to_string());
        folder.write("b", kernels(&[("gemm", 0, 5000), (wait, 5000, 8000)]).to_string());
        assert_eq!(functions(&folder, "a b")[0]["name"], "gemm");
    }
    assert_eq!(functions(&folder, "old straggler")[0]["name"], "gemm");
    assert_eq!(functions(&folder, "old network")[0]["name"], "ncclDevKernel_AllReduce_Sum");
    folder.write(
        "old.txt",
        "step;synchronize (torch/cuda/streams.py:9) 10\nstep;cuStreamSynchronize 10\nstep;pack 10\n",
    );
    folder.write(
        "new.txt",
        "step;synchronize (torch/cuda/streams.py:9) 90\nstep;cuStreamSynchronize 90\nstep;pack 20\n",
    );
    assert_eq!(functions(&folder, "old.txt new.txt")[0]["name"], "pack");
}

#[test]
fn a_trace_is_read_with_the_faults_that_pytorch_writes_and_with_an_open_list() {
    let folder = Folder::new();
    let gemm = r#"{"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 0, "dur": 4000}"#;
    let names: [&[u8]; 4] =
        [br#"{"device": "cpu"}(12): run"#, b"a.py(0): \xf0\x9d", br"C:\dir\a.py", b"tab\there"];
    for name in names {
        let start = format!("{{\"traceEvents\": [{gemm},\n{{\"ph\": \"X\", \"name\": \"");
        let end = b"\", \"pid\": 9,\n\"ts\": 0, \"dur\": 1, \"args\": {\"group\": , \"rate\": inf}}]}";
        folder.write("broken.json", [start.as_bytes(), name, end].concat());
        assert_eq!(times(&folder, "broken.json broken.json"), json!([["gemm", 4.0]]));
    }
    for end in [",\n", ""] {
        folder.write("open.json", format!("[{gemm}{end}"));
        assert_eq!(times(&folder, "open.json open.json"), json!([["gemm", 4.0]]));
    }
}

#[test]
fn folded_stacks_are_the_same_with_any_line_end_in_utf_16_and_from_another_build() {
    let folder = Folder::new();
    let stacks = "main;srv::step::h1111111111111111 500\nmain;srv::pack::h2222222222222222 400\n";
    folder.write("old.txt", stacks);
    let rebuilt = stacks.replace("h1", "h3").replace("h2", "h4").replace("400", "480");
    let utf16 = format!("\u{feff}{rebuilt}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [rebuilt.replace('\n', "\r").into_bytes(), utf16] {
        folder.write("new.txt", saved);
        assert_eq!(times(&folder, "old.txt new.txt"), json!([["srv::pack", 480.0], ["srv::step", 500.0]]));
    }
}

#[test]
fn an_event_that_cannot_be_timed_is_counted_in_a_warning() {
    let folder = Folder::new();
    let events = json!([
        {"ph": "X", "name": "gemm", "ts": "0", "dur": "2000"},
        {"ph": "X", "name": "no length", "ts": 5000},
        {"ph": "X.", "name": "no kind", "ts": 6000, "dur": 1},
        {"ph": "B", "name": "no end", "ts": 7000},
        {"ph": "i", "name": "a mark", "ts": 8000},
    ]);
    folder.write("trace.json", events.to_string());
    folder.ok("report profile-diff trace.json trace.json").says("Left out 3 of the 4 timed events");
    assert_eq!(times(&folder, "trace.json trace.json"), json!([["gemm", 2.0]]));
}

#[test]
fn one_slow_rank_of_eight_shows_in_full_and_the_others_wait_for_it_does_not() {
    let folder = Folder::new();
    for rank in 0..8 {
        let step =
            |gemm, all_reduce| kernels(&[("gemm", 0, gemm), ("ncclDevKernel_AllReduce", gemm, all_reduce)]);
        let new = if rank == 5 { step(12_000, 1000) } else { step(4000, 9000) };
        folder.write(&format!("old/rank-{rank}.json"), step(4000, 1000).to_string());
        folder.write(&format!("new/rank-{rank}.json"), new.to_string());
    }
    assert_eq!(times(&folder, "old new"), json!([["gemm", 12.0], ["ncclDevKernel_AllReduce", 1.0]]));
}
