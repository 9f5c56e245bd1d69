//! `tests/stored/first-release` and `second-release` each hold a store as that release wrote it, and the files that it
//! was made from.

mod support;

use std::process::Command;

use runs::Run;
use serde_json::{Value, json};
use support::{Folder, Ran};

/// The flags of the stored run `v1`, without its dataset's path and its label.
const OLD_FLAGS: [&str; 9] = [
    "serve-bench",
    "--engine-args",
    "--device sim",
    "--dataset-name",
    "custom",
    "--output-len",
    "4",
    "--max-concurrency",
    "1",
];

fn copy_of(release: &str) -> Folder {
    let folder = Folder::new();
    let fixture = format!("{}/tests/stored/{release}/.", env!("CARGO_MANIFEST_DIR"));
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(folder.path()).status().unwrap().success());
    folder
}

fn old_store() -> Folder {
    copy_of("first-release")
}

/// Each alert as "A-1 open v8".
fn alerts(folder: &Folder) -> Vec<String> {
    let all = folder.ok("report alerts --all --format json").json();
    let words =
        |alert: &Value| ["id", "state", "first_bad"].map(|key| alert[key].as_str().unwrap()).join(" ");
    all["alerts"].as_array().unwrap().iter().map(words).collect()
}

fn labelled(folder: &Folder, label: &str) -> Run {
    folder.runs().into_iter().find(|one| one.run.label == label).unwrap().run
}

fn measure(folder: &Folder, dataset: &str, label: &str, more: &[&str]) -> Run {
    let arguments = [&OLD_FLAGS[..], &["--dataset-path", dataset, "--label", label], more].concat();
    Ran::of(folder.command(env!("CARGO_BIN_EXE_loadgen"), &arguments)).exits(0);
    labelled(folder, label)
}

/// The title and the sorted labels of each history of simulated runs.
fn histories(folder: &Folder) -> Vec<(String, Vec<String>)> {
    let history = folder.report(&["history", "--format", "json"]).exits(0).json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let summary = |track: &Value| {
        let mut labels: Vec<_> =
            track["nights"].as_array().unwrap().iter().map(|night| text(&night["label"])).collect();
        labels.sort();
        (text(&track["scenario"]), labels)
    };
    history["scenarios"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|track| track["simulated"] == true)
        .map(summary)
        .collect()
}

#[test]
fn an_old_store_opens_whole_with_the_details_that_its_files_hold() {
    let folder = old_store();
    assert_eq!(folder.report(&["list"]).exits(0).stderr, "");
    assert_eq!(
        folder.runs().iter().map(|one| one.records().unwrap().len()).collect::<Vec<_>>(),
        [0, 0, 2, 2, 4]
    );
    let old = labelled(&folder, "v1").scenario;
    assert_eq!(
        json!([old.api, old.streaming, old.num_prompts, old.request_fields, old.dataset_hash]),
        json!(["openai", true, 4, {"ignore_eos": true, "temperature": 0}, null])
    );
    folder.report(&["show", "5b1d6c90"]).exits(0).says("v1 (5b1d6c90)");
}

#[test]
fn an_old_run_compares_with_a_new_one_and_its_history_and_page_continue() {
    let folder = old_store();
    let new = measure(&folder, "files/prompts.jsonl", "v2", &[]);
    let diff = folder.report(&["diff", "5b1d6c90", &new.id, "--format", "json"]).json();
    assert_eq!(
        (&diff["scenarios"][0]["base_runs"], &diff["scenarios"][0]["candidate_runs"]),
        (&json!(["5b1d6c90"]), &json!([new.id]))
    );
    let title = "serving, sim, custom:prompts.jsonl, 4 out, inf req/s, concurrency 1";
    assert_eq!(histories(&folder), [(title.into(), vec!["v1".into(), "v2".into()])]);
    assert!(folder.report(&["check", "--format", "json"]).json()["last_good"].is_object());

    folder.report(&["html", "--out", "site"]).exits(0);
    assert_eq!(folder.ok("ls site/scenario-*").stdout.lines().count(), 5);
    for id in ["1a9170e1", "5404c916", "7cd5e5cc", "89a1f39e", "b19f060c"] {
        assert!(
            folder.path().join(format!("site/scenario-{id}.html")).exists(),
            "the first release wrote {id}"
        );
    }
}

#[test]
fn runs_that_differ_only_in_api_count_or_a_request_field_are_two_scenarios() {
    for (flags, difference) in [
        (["--backend", "openai-chat"], "API"),
        (["--num-prompts", "3"], "prompts"),
        (["--temperature", "0.5"], "request fields"),
    ] {
        let folder = old_store();
        measure(&folder, "files/prompts.jsonl", "v2", &flags);
        folder.report(&["diff", "v1", "v2"]).exits(2).says(&format!("they differ in {difference} ("));
        let [(first, _), (second, _)] = &histories(&folder)[..] else {
            panic!("{flags:?} made no second history")
        };
        assert!(first != second && first.contains(&format!("concurrency 1, {difference} ")), "{first}");
        folder.report(&["list"]).says(first).says(second);
        folder.report(&["html", "--out", "site"]).exits(0);
        assert_eq!(folder.ok("ls site/scenario-*").stdout.lines().count(), 6);
    }
}

#[test]
fn an_old_store_knows_its_own_imports() {
    let folder = old_store();
    for (arguments, found) in [
        (
            &["files/summary.txt", "--label", "summary", "--date", "2025-01-01"][..],
            "be84f910  already in summary",
        ),
        (&["files/detailed.json", "--label", "results"], "46169021  already in results"),
        (&["files/latency.json", "--label", "results"], "d7854ba9  already in results"),
        (&["files/data.js"], "9985e0f1  already in 0123456"),
    ] {
        folder.report(&[&["import"], arguments].concat()).exits(0).says(found);
    }
    assert_eq!(folder.runs().len(), 5);
}

#[test]
fn a_new_import_has_a_long_id_and_continues_the_history_of_an_old_one() {
    let folder = old_store();
    folder.report(&["import", "files/summary.txt", "--label", "later"]).exits(0);
    let (old, new) = (labelled(&folder, "summary"), labelled(&folder, "later"));
    assert_eq!(
        (old.scenario.api, new.scenario.api.as_deref(), new.id.len()),
        (None, Some("openai-chat"), 16)
    );
    folder.report(&["history", "--scenario", "300 in"]).exits(0).says("2 nights of 2 versions");
}

#[test]
fn a_result_whose_id_is_taken_by_another_is_stored_too() {
    // An id leaves out the API, so these two files have the same one.
    let folder = Folder::new();
    for backend in ["openai", "openai-chat"] {
        folder.write(backend, json!({"backend": backend, "median_ttft_ms": 5.0}).to_string());
    }
    folder.report(&["import", "openai", "openai-chat", "--label", "v1"]).exits(0);
    folder.report(&["import", "openai-chat", "--label", "v1"]).exits(0).says("already in v1");
    assert_eq!(folder.runs().len(), 2);

    // Other figures under an old 32-bit id stand for a collision.
    let folder = old_store();
    let path = folder.path().join("runs/summary/20250101T000000Z-be84f910/run.json");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("31.25", "99.0")).unwrap();
    folder.report(&["import", "files/summary.txt", "--label", "summary", "--date", "2025-01-01"]).exits(0);
    assert_eq!(folder.runs().len(), 6);
}

#[test]
fn an_old_run_whose_fields_the_client_changed_does_not_know_which_were_asked_for() {
    let stored = labelled(&old_store(), "v1");
    let fields = |change: fn(&mut runs::Workload)| {
        let mut run = Run { scenario: Default::default(), ..stored.clone() };
        change(&mut run.workload);
        runs::legacy::upgrade(&mut run);
        run.scenario.request_fields
    };
    assert!(fields(|_| {}).is_some());
    assert_eq!(
        fields(|old| old.notes.push("the server refuses `ignore_eos`, so it was left out.".into())),
        None
    );
    assert_eq!(fields(|old| _ = old.parameters.insert("cache_prompt".into(), false.into())), None);
}

#[test]
fn an_alarm_of_the_first_release_becomes_an_alert_and_what_it_accepted_stays_accepted() {
    let original = old_store().json("runs/v1/20261229T171120Z-5b1d6c90/run.json");
    let folder = Folder::new();
    // These are all the forms of `notes.json` that the first release wrote.
    let nights = [
        (1.0, json!({"label": null, "excluded": null, "finding": "good"})),
        (1.0, json!({"label": null, "excluded": null, "finding": "doubtful"})),
        (2.0, json!({"label": null, "excluded": null, "accepted": "meant", "finding": "alarm"})),
        (
            2.0,
            json!({"label": null, "excluded": null, "finding": {"cleared": {"base": "v3", "metrics": ["median_ttft_ms"]}}}),
        ),
        (4.0, json!({"label": null, "excluded": null, "finding": "alarm"})),
        (4.0, json!({"label": null, "excluded": null, "finding": "alarm"})),
    ];
    for (day, (factor, notes)) in (1..).zip(nights) {
        let mut run = original.clone();
        run["id"] = format!("{day:08}").into();
        run["label"] = format!("v{day}").into();
        run["started_at"] = format!("2026-01-0{day}T00:00:00Z").into();
        run["metrics"]["median_ttft_ms"] = (50.0 * factor).into();
        let path = format!("runs/v{day}/2026010{day}T000000Z-{day:08}");
        folder.write(&format!("{path}/run.json"), run.to_string());
        folder.write(&format!("{path}/notes.json"), notes.to_string());
        folder.write(&format!("{path}/pruned"), "");
    }
    assert_eq!(alerts(&folder), ["A-1 open v5"]);
    assert_eq!(folder.run("report check --format json").exits(1).json()["alerts"][0]["last_good"], "v4");
    folder.ok("report accept v6");
    folder.ok("report check");
}

#[test]
fn a_store_of_the_second_release_opens_whole_with_its_alerts_answers_and_causes() {
    let folder = copy_of("second-release");
    assert_eq!(folder.ok("report list").stderr, "");
    assert_eq!(
        folder.runs().iter().map(|stored| stored.records().unwrap().len()).collect::<Vec<_>>(),
        [3; 12]
    );

    let check = folder.run("report check --format json").exits(1).json();
    assert_eq!(alerts(&folder), ["A-1 accepted v2", "A-2 acknowledged v3", "A-3 open v4"]);
    let [open, acknowledged] = &check["alerts"].as_array().unwrap()[..] else { panic!("{check:#}") };
    assert_eq!([&open["proof"], &open["causes"][0]["name"]], ["confirmed", "--sim-request-ms"]);
    assert_eq!(
        [&acknowledged["events"][1]["by"], &acknowledged["events"][1]["reason"]],
        ["owner", "a fix is in review"]
    );
    assert_eq!(check["suspects"][0]["trial"]["verdict"], "regression");

    let diff = folder.run("report diff A-3-before A-3-after --format json").exits(1).json();
    assert_eq!(diff["causes"][0]["proven"], true);
    let history = folder.ok("report history --format json").json();
    assert_eq!(history["annotations"][0]["text"], "a new driver");
    let accepted = folder.runs().into_iter().find(|stored| stored.run.label == "v2").unwrap().notes.accepted;
    assert_eq!(accepted.as_deref(), Some("a safer sampler"));

    folder.ok("report html --out site");
    assert!(folder.read("site/alert-A-3.html").contains("--sim-request-ms"));
}

#[test]
fn a_new_night_continues_a_store_of_the_second_release() {
    let folder = copy_of("second-release");
    folder.write("v5.delay", "300");
    folder.ok("loadgen suite nightly.toml --label v5");
    assert_eq!(folder.ok("report check --format json").json()["outcome"], "acknowledged");
    assert_eq!(alerts(&folder), ["A-1 accepted v2", "A-2 acknowledged v3", "A-3 recovered v4"]);
}
