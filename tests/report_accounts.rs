//! For each reader of results and traces, the rows that are used and the rows that are named as left out add up to the
//! rows in the file.

mod support;

use formats::pattern;
use serde_json::json;
use support::Folder;

/// A format. Each good row gives one run, or a millisecond of a profile.
struct Format {
    before: &'static str,
    between: &'static str,
    after: &'static str,
    /// Makes a good row that differs from the others by its number.
    good: fn(usize) -> String,
    bad: &'static [&'static str],
}

const LINES: Format = Format { before: "", between: "\n", after: "\n", good: |_| String::new(), bad: &[] };

const RESULTS: [Format; 7] = [
    Format {
        good: |n| json!({"median_ttft_ms": n}).to_string(),
        bad: &[r#"{"error": "OOM"}"#, "7"],
        ..LINES
    },
    Format {
        good: |n| json!({"request_count": {"unit": "requests", "avg": n}}).to_string(),
        bad: &[r#"{"request_count": null}"#],
        ..LINES
    },
    Format {
        before: r#"{"benchmarks": ["#,
        between: ",",
        after: "]}",
        good: |n| json!({"metrics": {"request_latency": {"successful": {"mean": n}}}}).to_string(),
        bad: &[r#"{"metrics": {}}"#, "null"],
    },
    Format {
        before: "request_rate,median_ttft_ms\n",
        good: |n| format!("{n},30"),
        bad: &["Average,35", "64,n/a", "inf,-", "the server crashed here,"],
        ..LINES
    },
    Format {
        good: |n| format!("== Serving Benchmark Result ==\nMedian TTFT (ms): {n}\n====="),
        bad: &["== Serving Benchmark Result ==\nKilled"],
        ..LINES
    },
    Format {
        good: |n| format!("vllm_qps_{n}.log:\nbackend vLLM dur_s 10 qps {n}"),
        bad: &["vllm_qps_99.log:\nTraceback"],
        ..LINES
    },
    Format {
        before: r#"{"entries": {"s": [{"commit": {"id": "abc"}, "date": 1700000000000, "benches": ["#,
        between: ",",
        after: "]}]}}",
        good: |n| json!({"name": format!("case {n}"), "unit": "ms", "value": n}).to_string(),
        bad: &[
            r#"{"name": "size", "unit": "MB", "value": 1}"#,
            r#"{"name": "t", "unit": "ms", "value": "n/a"}"#,
        ],
    },
];

const TRACE: Format = Format {
    before: "[",
    between: ",\n",
    after: "]",
    good: |n| {
        json!({"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 1000 * n, "dur": 1000})
            .to_string()
    },
    bad: &[
        r#"{"ph": "X", "cat": "kernle", "name": "gemm", "pid": 0, "tid": 7, "ts": 0, "dur": 5}"#,
        r#"{"ph": "X", "name": "gemm", "pid": 0, "tid": 8, "ts": 0, "dur": 5}"#,
        r#"{"ph": "X", "cat": "kernel", "name": "no length", "ts": 0}"#,
        r#"{"ph": "X", "cat": "kernel", "name": "backwards", "ts": 0, "dur": -5}"#,
        r#"{"ph": "x", "cat": "kernel", "name": "no kind", "ts": 0, "dur": 5}"#,
        r#"{"ph": "B", "cat": "kernel", "name": "no end", "pid": 0, "tid": 1, "ts": 0}"#,
        r#"{"ph": "E", "cat": "kernel", "name": "no start", "pid": 0, "tid": 2, "ts": 0}"#,
    ],
};

/// Writes a file of good and bad rows, mixed by `seed`. Returns how many there are of each.
fn write_mixed(folder: &Folder, format: &Format, seed: usize) -> [usize; 2] {
    let mut rows = vec![(format.good)(1)];
    let mut good = 1;
    for place in 0..8 + seed {
        let draw = (place * 7 + seed * 3 + place * place * seed) % (2 * format.bad.len() + 1);
        if let Some(bad) = format.bad.get(draw) {
            rows.push(bad.to_string());
        } else {
            good += 1;
            rows.push((format.good)(good));
        }
    }
    folder.write("file", [format.before, &rows.join(format.between), format.after].concat());
    [good, rows.len() - good]
}

/// How many rows the warnings name, each of which must give the file's true number of `rows`.
fn named(warnings: &str, rows: usize) -> usize {
    let mut named = 0;
    for found in pattern!(r"Left out (\d+) of the (\d+) [\w ]+ in file: ").captures_iter(warnings) {
        assert_eq!(found[2], rows.to_string(), "{warnings}");
        named += found[1].parse::<usize>().unwrap();
    }
    named
}

#[test]
fn the_results_that_are_imported_and_those_that_are_named_are_those_in_the_file() {
    for (format, seed) in RESULTS.iter().flat_map(|format| (0..4).map(move |seed| (format, seed))) {
        let folder = Folder::new();
        let [good, bad] = write_mixed(&folder, format, seed);
        let warnings = folder.ok("report import file --label v1").stderr;
        assert_eq!(
            [folder.runs().len(), named(&warnings, good + bad)],
            [good, bad],
            "{}",
            folder.read("file")
        );
    }
}

#[test]
fn the_events_that_are_timed_and_those_that_are_named_are_those_in_the_trace() {
    for seed in 0..8 {
        let folder = Folder::new();
        let [good, bad] = write_mixed(&folder, &TRACE, seed);
        folder.write("base", format!("[{}]", (TRACE.good)(1)));
        let ran = folder.ok("report profile-diff base file --format json");
        assert_eq!(named(&ran.stderr, good + bad), bad, "{}", folder.read("file"));
        assert_eq!(ran.json()["profiles"][0]["functions"][0]["candidate"], good as f64);
    }
}
