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
fn the_traces_of_one_pass_are_added_up_and_those_of_the_next_are_a_repeat() {
    let folder = Folder::new();
    for (pass, pid) in [(1, 410), (2, 977)] {
        for process in ["rank0".into(), "rank1".into(), format!("host_{pid}.async_llm")] {
            let event = json!([{"ph": "X", "name": "gemm", "ts": 0, "dur": 1000}]);
            folder.write(&format!("traces/{process}.170000000{pass}.pt.trace.json"), event.to_string());
        }
    }
    folder.write("traces/rank0.profiler_out.txt", "a table");
    let profile = folder.ok("report profile-diff traces traces --format json").json()["profiles"][0].take();
    assert_eq!((&profile["repeats"], &profile["functions"][0]["base"]), (&json!([2, 2]), &json!(3.0)));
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
