//! `report diff`, `relabel` and `exclude` as scripts use them.

mod support;

use serde_json::json;
use support::{Folder, summary};

fn folder() -> Folder {
    let folder = Folder::new();
    let engine = |version, more| {
        format!("INFO Initializing an LLM engine (v{version}) with config: model='m'{more}\n")
    };
    folder.write("old.txt", engine("1.0", "") + &summary(40.0, 20.0));
    folder.write("new.txt", engine("1.1", ", fast_path=True") + &summary(50.0, 16.0));
    folder.write("same.txt", summary(40.5, 20.0));
    folder
}

#[test]
fn the_first_line_answers_and_a_gain_does_not_cancel_a_loss() {
    let ended = folder().report(&["diff", "old.txt", "new.txt"]).exits(1);
    assert_eq!(
        ended.stdout.lines().next().unwrap(),
        "SUSPECTED: new.txt against old.txt: Median TTFT is 25.0% worse (40.0 → 50.0 ms); median TPOT is 20.0% better (20.0 → 16.0 ms): a trade"
    );
}

#[test]
fn json_has_the_documented_keys() {
    let diff = folder().report(&["diff", "old.txt", "new.txt", "--format", "json"]).json();
    let ttft = json!({"name": "median_ttft_ms", "base": 40.0, "candidate": 50.0, "change_percent": 25.0,
        "interval_percent": null, "p_value": null, "gated": true, "threshold_percent": 5.0, "verdict": "suspected"});
    assert_eq!((&diff["verdict"], &diff["metrics"][0]), (&json!("suspected"), &ttft));
    let differences = json!([{"key": "server_version", "base": "1.0", "candidate": "1.1"},
        {"key": "fast_path", "base": null, "candidate": "True"}]);
    assert_eq!(diff["differences"], differences);
}

#[test]
fn flags_move_the_exit_code() {
    let folder = folder();
    folder.report(&["diff", "old.txt", "new.txt", "--fail-on", "regression"]).exits(0);
    folder.report(&["diff", "old.txt", "new.txt", "--threshold", "15"]).exits(0);
    folder.report(&["diff", "old.txt", "new.txt", "--gate-on", "median_tpot_ms"]).exits(0);
    folder.report(&["diff", "old.txt", "same.txt"]).exits(0).says("no regression seen; one run a side");
    folder.report(&["diff", "old.txt", "same.txt", "--fail-on", "inconclusive"]).exits(1);
    folder.report(&["diff", "old.txt", "nowhere"]).exits(2).says("is not a label");
    folder.report(&["diff", "old.txt", "new.txt", "--threshold", "nan"]).exits(2);
    folder.write("latency.txt", "Avg latency: 0.5 seconds");
    folder.report(&["diff", "old.txt", "latency.txt", "--force"]).exits(2).says("no scenario in common");
}

#[test]
fn several_candidates_are_columns_and_the_worst_decides() {
    let ended = folder().report(&["diff", "old.txt", "new.txt", "same.txt", "--format", "markdown"]).exits(1);
    ended.says("| Median TTFT (ms) | 40.00 | 50.00 | +25.0% | suspected | 40.50 | +1.2% | inconclusive |");
}

#[test]
fn a_folder_holds_repeats_and_a_copy_is_not_one() {
    let folder = Folder::new();
    for (place, ttft) in [40.0, 40.4, 39.8, 39.8].into_iter().enumerate() {
        folder.write(&format!("a/{place}.txt"), summary(ttft, 20.0));
        folder.write(&format!("b/{place}.txt"), summary(ttft * 1.08, 20.0));
    }
    folder.write("a/README", "Measured on Tuesday.");
    folder
        .report(&["diff", "a", "b"])
        .exits(1)
        .says("SUSPECTED")
        .says("3 runs a side")
        .says("a copy of")
        .says("README");
}

#[test]
fn relabel_and_exclude_put_a_stray_run_right_without_changing_it() {
    let folder = folder();
    folder.report(&["import", "old.txt", "new.txt", "--label", "v1"]).exits(0);
    folder.report(&["import", "same.txt", "--label", "v2"]).exits(0);
    folder.report(&["diff", "v1", "v2"]).says("v1 mixes runs that differ in server_version (1.0, 1.1)");
    let stray = folder.runs().into_iter().find(|one| one.run.metric("median_ttft_ms") == Some(50.0)).unwrap();
    let (id, file) = (stray.run.id.as_str(), stray.folder.join("run.json"));
    let before = std::fs::read(&file).unwrap();

    folder.report(&["relabel", id, "v3"]).exits(0);
    folder.report(&["diff", "v1", "v3"]).exits(1);
    folder.report(&["show", "v3"]).says(&format!("v3 ({id})"));
    folder.report(&["exclude", id, "--reason", "wrong GPU"]).exits(0);
    folder.report(&["list"]).says("excluded");
    folder.report(&["diff", "v1", "v3"]).exits(2).says("no usable run");
    folder.report(&["exclude", id, "--undo"]).exits(0);
    folder.report(&["diff", "v1", id]).exits(1);
    folder.report(&["relabel", id, " "]).exits(2);
    assert_eq!(std::fs::read(&file).unwrap(), before);
}

#[test]
fn a_hostile_label_stays_text() {
    let (folder, label) = (folder(), "=cmd()|<script>@team");
    folder.report(&["import", "new.txt", "--label", label]).exits(0);
    folder
        .report(&["diff", "old.txt", label, "--format", "markdown"])
        .says(r"| =cmd()\|&lt;script&gt;@&#8203;team |");
    let csv = folder.report(&["diff", "old.txt", label, "--format", "csv"]).exits(1);
    csv.says("median_ttft_ms,40.0,50.0,25.0,,,,suspected,true,ms,\"serving, m\",old.txt,'=cmd()|<script>@team,false");
}

#[test]
fn a_guidellm_sweep_is_matched_though_its_rates_differ_a_little_and_never_passes_unmatched() {
    let sweep = |rate: f64, ttft: f64| {
        let benchmark = |strategy, ttft: f64| {
            json!({"config": {"strategy": strategy}, "metrics": {
                "time_to_first_token_ms": {"successful": {"median": ttft}},
                "request_latency": {"successful": {"median": 2.0}}}})
        };
        let (alone, loaded) = (json!({"type_": "synchronous"}), json!({"type_": "constant", "rate": rate}));
        json!({"benchmarks": [benchmark(alone, 50.0), benchmark(loaded, ttft)]}).to_string()
    };
    let folder = Folder::new();
    for (name, rate, ttft) in [("base", 3.0, 60.0), ("near", 2.994, 120.0), ("far", 2.5, 120.0)] {
        folder.write(name, sweep(rate, ttft));
    }
    folder.report(&["diff", "base", "near"]).exits(1).says("3 and 2.994 are taken to be equal");
    folder.report(&["diff", "base", "far"]).exits(2).says("each side ran a scenario that the other did not");
}

#[test]
fn the_ttft_of_an_old_aiperf_export_is_compared() {
    let folder = Folder::new();
    for (name, ttft) in [("base", 100), ("new", 200)] {
        let figures =
            json!({"request_count": {"unit": "requests", "avg": 10}, "ttft": {"unit": "ms", "p50": ttft}});
        folder.write(name, json!({"records": figures}).to_string());
    }
    folder.report(&["diff", "base", "new"]).exits(1).says("Median TTFT is 100.0% worse");
}
