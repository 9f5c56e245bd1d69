//! `report history`, `report accept`, and what `report diff` learns from a history.

use serde_json::{Value, json};

use crate::support::Folder;
use crate::{nights, run, stepped, store};

fn change_points(folder: &Folder, more: &[&str]) -> Vec<Value> {
    let flags = ["history", "--format", "json", "--gate-on", "median_ttft_ms"];
    folder.report(&[&flags, more].concat()).exits(0).json()["change_points"].as_array().unwrap().clone()
}

#[test]
fn a_step_names_its_first_version_and_alerts_until_it_is_accepted() {
    let folder = nights(20, stepped);
    let [step] = &change_points(&folder, &[])[..] else { panic!("not one change point") };
    let facts = ["metric", "label", "date", "cause", "shape"].map(|key| step[key].as_str().unwrap());
    assert_eq!(facts, ["median_ttft_ms", "v12", "2025-01-12T02:00:00Z", "version", "step"]);
    assert!((step["change_percent"].as_f64().unwrap() - 20.0).abs() < 1.5, "{step}");

    folder
        .report(&["history", "--fail-on-loss"])
        .exits(1)
        .says("SLOWER: ")
        .says("in v12 (2025-01-12), after v11");
    folder.report(&["accept", "v11"]).exits(0);
    folder.report(&["history", "--fail-on-loss"]).exits(1);
    folder.report(&["accept", "v12", "--reason", "a safer sampler"]).exits(0);
    folder.report(&["history", "--fail-on-loss"]).exits(0).says("; accepted.");
    folder.report(&["accept", "v12", "--undo"]).exits(0);
    folder.report(&["history", "--fail-on-loss"]).exits(1);
    folder.report(&["accept", "v99"]).exits(2).says("no run has the label");
}

#[test]
fn a_step_within_one_version_is_the_environments_and_fails_too() {
    let folder = nights(20, |day| ("v1-4-g3f9c2ab".into(), stepped(day).1));
    assert_eq!(change_points(&folder, &[])[0]["cause"], "environment");
    folder.report(&["history", "--fail-on-loss"]).exits(1);
}

#[test]
fn a_loss_that_was_mended_no_longer_alerts() {
    let folder = nights(24, |day| (format!("v{day}"), if (10..16).contains(&day) { 39.0 } else { 30.0 }));
    let found: Vec<_> =
        change_points(&folder, &[]).iter().map(|point| json!([point["label"], point["state"]])).collect();
    assert_eq!(found, [json!(["v10", "recovered"]), json!(["v16", "gain"])]);
}

#[test]
fn creep_is_found_though_no_night_differs_from_the_one_before() {
    let folder = nights(50, |day| (format!("v{day}"), 30.0 * 1.003_f64.powi(day as i32)));
    let [creep] = &change_points(&folder, &[])[..] else { panic!("not one change point") };
    assert_eq!((&creep["shape"], &creep["state"]), (&"creep".into(), &"open".into()));
    assert!((creep["change_percent"].as_f64().unwrap() - 15.0).abs() < 3.0, "{creep}");
    folder.report(&["diff", "v49", "v50"]).exits(0);
}

#[test]
fn versions_that_were_measured_out_of_turn_can_be_put_in_order() {
    let folder = nights(16, |day| {
        let minor = day * 7 % 16;
        (format!("0.{minor}.1"), if minor >= 10 { 39.0 } else { 30.0 })
    });
    store(&folder, run("9daca33", 17, 30.0));
    assert_eq!(change_points(&folder, &["--order", "version"])[0]["label"], "0.10.1");
    folder.report(&["history", "--order", "version"]).says("no version number: 9daca33");
}

#[test]
fn a_quiet_history_sharpens_single_runs_and_a_noisy_one_excuses_them() {
    let verdict = |folder: &Folder, more: &[&str]| {
        let diff = folder.report(&[&["diff", "v14", "new", "--format", "json"], more].concat()).json();
        json!([diff["verdict"], diff["scenarios"][0]["method"]])
    };
    let quiet = nights(14, |day| (format!("v{day}"), 30.0));
    let noisy = nights(14, |day| (format!("v{day}"), [30.0, 35.0, 26.0, 32.0, 27.0, 36.0, 25.0][day % 7]));
    for folder in [&quiet, &noisy] {
        store(folder, run("new", 15, 34.5));
        assert_eq!(verdict(folder, &["--no-history"]), json!(["suspected", "bootstrap"]));
    }
    assert_eq!(verdict(&quiet, &[]), json!(["regression", "history"]));
    assert_eq!(verdict(&noisy, &[]), json!(["inconclusive", "history"]));
}

#[test]
fn nights_on_which_the_client_fell_behind_are_neither_noise_nor_the_base() {
    let folder = Folder::new();
    for day in 1..=9 {
        let is_junk = [2, 5, 8].contains(&day);
        let mut made = run(
            &format!("v{day}"),
            day,
            if is_junk {
                90.0
            } else if day == 9 {
                36.0
            } else {
                30.0
            },
        );
        made.0.client =
            is_junk.then(|| runs::Client { bottleneck: Some("late".into()), ..Default::default() });
        store(&folder, made);
        folder.report(&["check", "--threshold", "500"]).exits(if is_junk { 2 } else { 0 });
    }
    folder.report(&["check"]).exits(1).says("REGRESSION: A-1").says("between v7 and v9");
}

#[test]
fn the_history_of_github_action_benchmark_is_imported_once_with_each_gpu_apart() {
    let entry = |day: u64, gpu: &str, ttft: f64| {
        let description = "Serving\nmodel - m\n{\"nr-qps-pair_\": \"300,2\", \"dataset\": \"sharegpt\"}";
        let packed = json!({"name": "mean_ttft_ms", "description": description, "gpu_description": gpu});
        json!({"commit": {"id": "0123456789abcdef"}, "date": (19_723 + day) * 86_400_000, "benches": [
            {"name": packed.to_string(), "value": ttft * crate::WOBBLE[day as usize % 7], "unit": "ms"},
            {"name": "tokenise", "value": 2_500_000, "unit": "ns/iter"},
            {"name": "binary size", "value": 3, "unit": "MB"},
        ]})
    };
    let entries =
        (1..=20).flat_map(|day| [entry(day, "small", 180.0), entry(day, "large", stepped(day as usize).1)]);
    let (folder, data) = (Folder::new(), json!({"entries": {"Benchmark": entries.collect::<Vec<_>>()}}));
    folder.write("data.js", format!("window.BENCHMARK_DATA = {data:#};"));
    folder.report(&["import", "data.js"]).exits(0).says("neither a time nor a rate: binary size");
    folder.report(&["import", "data.js"]).says("already in 0123456");
    assert_eq!(folder.runs().len(), 60);
    assert!(
        folder
            .runs()
            .iter()
            .any(|one| one.run.metric("avg_latency").is_some_and(|s| (s - 0.0025).abs() < 1e-9))
    );
    for source in [&[][..], &["data.js"]] {
        let found = folder.report(&[&["history", "--format", "json"], source].concat()).json();
        let [step] = &found["change_points"].as_array().unwrap()[..] else { panic!("{found}") };
        let facts = ["scenario", "date", "cause"].map(|key| step[key].as_str().unwrap());
        assert_eq!(facts, ["serving, m, sharegpt, 2 req/s, on large", "2024-01-13T00:00:00Z", "environment"]);
    }
    folder.write("cut.js", &format!("window.BENCHMARK_DATA = {data}")[..900]);
    folder.report(&["import", "cut.js"]).exits(2).says("cut short");
}

#[test]
fn nights_with_no_throughput_at_all_are_a_loss() {
    let entry = |day: u64| {
        let value = if day > 14 { 0.0 } else { 500.0 * crate::WOBBLE[day as usize % 7] };
        json!({"commit": {"id": format!("c{day:02}abcd")}, "date": (19_723 + day) * 86_400_000,
            "benches": [{"name": "Output throughput", "value": value, "unit": "tok/s"}]})
    };
    let (folder, data) =
        (Folder::new(), json!({"entries": {"Benchmark": (1..=20).map(entry).collect::<Vec<_>>()}}));
    folder.write("data.js", format!("window.BENCHMARK_DATA = {data};"));
    folder
        .report(&["history", "data.js", "--fail-on-loss"])
        .exits(1)
        .says("stepped 100.0% worse (500 → 0 tok/s) in c15abcd");
}

#[test]
fn other_configurations_that_were_tried_within_an_hour_are_not_noise() {
    let folder = Folder::new();
    let tried = [
        ("tp1", 160.0),
        ("tp2", 95.0),
        ("eager", 140.0),
        ("fp8", 60.0),
        ("chunked", 190.0),
        ("tp4", 70.0),
        ("old", 100.0),
        ("new", 150.0),
    ];
    for (minute, (label, ttft)) in (0..).step_by(5).zip(tried) {
        folder.write(label, crate::support::summary(ttft, 10.0));
        folder
            .report(&["import", label, "--label", label, "--date", &format!("2026-03-01T10:{minute:02}")])
            .exits(0);
    }
    folder
        .report(&["diff", "old", "new"])
        .exits(1)
        .says("SUSPECTED: new against old: Median TTFT is 50.0% worse");
}

/// A folder with a `data.js` of twenty entries, each with the figures that `benches` gives for its day.
fn data_js(benches: impl Fn(u64) -> Value) -> Folder {
    let entry = |day: u64| json!({"commit": {"id": format!("c{day:02}abcd")}, "date": (19_723 + day) * 86_400_000, "benches": benches(day)});
    let data = json!({"entries": {"Benchmark": (1..=20).map(entry).collect::<Vec<_>>()}});
    let folder = Folder::new();
    folder.write("data.js", format!("window.BENCHMARK_DATA = {data};"));
    folder
}

/// 50 until the eighth day, and 80 from the ninth.
fn step_on_day_nine(day: u64) -> f64 {
    crate::WOBBLE[day as usize % 7] * if day < 9 { 50.0 } else { 80.0 }
}

#[test]
fn a_name_that_an_entry_has_twice_is_followed_twice() {
    let folder = data_js(|day| {
        json!([
            {"name": "decode", "unit": "ms", "value": step_on_day_nine(day)},
            {"name": "decode", "unit": "ms", "value": 20},
        ])
    });
    let history =
        folder.report(&["history", "data.js", "--fail-on-loss", "--format", "json"]).exits(1).json();
    assert_eq!(history["scenarios"].as_array().unwrap().len(), 2);
    assert_eq!(history["change_points"][0]["label"], "c09abcd");
}

#[test]
fn a_unit_may_name_its_statistic() {
    for (unit, metric, before) in [
        ("median ms", "median_e2el_ms", 50.0),
        ("us (p95)", "p95_e2el_ms", 0.05),
        ("mean ms", "avg_latency", 0.05),
    ] {
        let folder =
            data_js(|day| json!([{"name": "scan rows", "unit": unit, "value": step_on_day_nine(day)}]));
        let step =
            folder.report(&["history", "data.js", "--format", "json"]).exits(0).json()["change_points"][0]
                .take();
        assert_eq!([&step["metric"], &step["label"]], [metric, "c09abcd"], "{unit}");
        assert!((step["before"].as_f64().unwrap() / before - 1.0).abs() < 0.02, "{step}");
    }
}

#[test]
fn a_newest_night_that_is_no_change_point_yet_does_not_pass_in_either_order() {
    let folder = nights(8, |day| (format!("v{day}"), if day == 8 { 90.0 } else { 30.0 }));
    assert!(change_points(&folder, &[]).is_empty());
    for order in ["date", "version"] {
        folder.report(&["history", "--fail-on-loss", "--order", order]).exits(1);
    }
    folder.report(&["accept", "v8"]).exits(0);
    for order in ["date", "version"] {
        folder.report(&["history", "--fail-on-loss", "--order", order]).exits(0);
    }
}
