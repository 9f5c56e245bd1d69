//! Finding, editing, sending and exporting whole nights, and sides with no verdict.

use runs::{Length, SuitePlace};
use serde_json::json;

use crate::support::{Folder, assert_says};
use crate::{run, store};

/// Four nights of the scenarios `chat` and `rag`, each night 30% slower than the one before.
fn four_nights() -> Folder {
    let folder = Folder::new();
    for (day, (name, ttft)) in (1..=4).flat_map(|day| [(day, ("chat", 30.0)), (day, ("rag", 200.0))]) {
        let mut made = run(&format!("v{day}"), day, ttft * 1.3_f64.powi(day as i32));
        (made.0.scenario.dataset, made.0.scenario.input_len) =
            (Some(format!("{name}.jsonl")), Some(Length::Fixed(512)));
        made.0.suite =
            Some(SuitePlace { night: format!("night-{day}"), scenario: name.into(), ..Default::default() });
        made.0.metadata =
            [("commit".into(), format!("0{day}23456789")), ("gpus".into(), day.to_string())].into();
        made.0.server.settings.insert("max_num_seqs".into(), "256".into());
        let pass = json!({"night": format!("night-{day}"), "suite": "s", "label": made.0.label, "started_at": made.0.started_at, "finished": true, "failures": []});
        folder.write(&format!("runs/.suites/{day}.json"), pass.to_string());
        store(&folder, made);
    }
    folder
}

fn labels(folder: &Folder, flags: &str) -> String {
    let lines = folder.ok(&format!("report list --json {flags}")).stdout;
    lines
        .lines()
        .map(|line| serde_json::from_str::<runs::Run>(line).unwrap().label)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn runs_are_found_by_label_date_commit_name_and_metadata() {
    let folder = four_nights();
    for (flags, found) in [
        ("latest", "v4 v4"),
        ("2025-01-02 0323456", "v2 v2 v3 v3"),
        ("--scenario chat --since 2025-01-02 --before 2025-01-04", "v2 v3"),
        ("--metadata gpus=1", "v1 v1"),
        ("--label 3", "v3 v3"),
    ] {
        assert_eq!(labels(&folder, flags), found, "{flags}");
    }
    let diff = folder.run("report diff 0123456 latest --scenario rag --format json").exits(1).json();
    assert_eq!(
        (diff["scenarios"].as_array().unwrap().len(), &diff["scenarios"][0]["name"]),
        (1, &"rag".into())
    );
    folder.run("report diff v1 v2 --scenario code").exits(2).says("has no scenario");
    folder.ok("report show v2").says("the newest of 2 runs");
}

#[test]
fn whole_nights_are_relabelled_excluded_and_deleted() {
    let folder = four_nights();
    folder.ok("report relabel v1 2025-01-02 old").says("Moved 4 runs");
    folder.run("report delete v4 nothing").exits(2).says("no run or label");
    folder.ok("report delete latest --dry-run");
    assert_eq!(labels(&folder, "--scenario chat"), "old old v3 v4");
    folder.ok("report delete latest").says("Deleted 2 runs");
    assert_eq!(folder.run("report check --format json").json()["label"], "v3");
    folder.ok("report exclude night-3 --reason 'a hot room'");
    assert_eq!(folder.run("report check --format json").json()["label"], "old");
}

#[test]
fn a_night_in_one_file_is_read_by_diff_and_import() {
    let (folder, other) = (four_nights(), Folder::new());
    for label in ["v1", "v2"] {
        other.write(
            &format!("{label}.json"),
            folder.ok(&format!("report export {label} --format json")).stdout,
        );
    }
    other.run("report diff v1.json v2.json").exits(1).says("Why: ");
    other.ok("report import v1.json");
    other.ok("report import v1.json").says("already in v1");
    let whole = |folder: &Folder| {
        folder
            .runs()
            .into_iter()
            .take(2)
            .map(|one| (one.records().unwrap(), one.run.metrics))
            .collect::<Vec<_>>()
    };
    assert_eq!(whole(&other), whole(&folder));

    other.write("shown.json", folder.ok("report show v3 --json").stdout);
    other.ok("report import shown.json").says("imported");
    other.write("cut.json", &other.read("v2.json")[..other.read("v2.json").len() - 50]);
    other.run("report import cut.json").exits(2).says("cut short");
    other.write("odd.json", other.read("v2.json").replacen(r#""id":""#, r#""id":"/../"#, 1));
    other.run("report import odd.json").exits(2).says("is not a run's id");
}

#[test]
fn exports_name_the_scenario_and_keep_numbers_as_numbers() {
    let folder = four_nights();
    folder.ok("report export v2 --out runs.parquet");
    let file = parquet::file::reader::SerializedFileReader::new(
        std::fs::File::open(folder.file("runs.parquet")).unwrap(),
    );
    let row = file.unwrap().into_iter().next().unwrap().unwrap().to_json_value();
    assert_eq!(
        json!(
            [
                "scenario_name",
                "night",
                "input_len",
                "metadata_gpus",
                "metadata_commit",
                "setting_max_num_seqs"
            ]
            .map(|key| &row[key])
        ),
        json!(["chat", "night-2", 512.0, 2.0, "0223456789", 256.0])
    );
    let text = folder.ok("report export --format openmetrics").stdout;
    let samples: Vec<_> =
        text.lines().filter(|line| line.starts_with(r#"servemark_completed{name="chat""#)).collect();
    assert!(
        samples.len() == 4 && samples[0].ends_with("} 40 1735696800.000") && text.ends_with("# EOF\n"),
        "{text}"
    );
}

#[test]
fn two_models_stand_side_by_side_with_no_verdict() {
    let folder = Folder::new();
    for (label, model, ttft) in [("fp16", "m", 60.0), ("fp8", "m-fp8", 30.0)] {
        let mut made = run(label, 1, ttft);
        made.0.scenario.model = Some(model.into());
        store(&folder, made);
    }
    let table = folder.ok("report compare fp8 fp16").stdout;
    assert!(table.contains("60.20 (1.99×)") && !table.to_lowercase().contains("suspected"), "{table}");
    assert_eq!(
        folder.ok("report compare fp8 fp16 --format json").json()["scenarios"][0]["columns"],
        json!(["fp8", "fp16"])
    );
}

#[test]
fn four_versions_each_against_the_one_before_fit_a_terminal() {
    let folder = four_nights();
    let line = "report diff v1 v2 v3 v4 --consecutive --scenario chat";
    let tables = folder.run(line).exits(1).stdout;
    assert!(
        tables.lines().filter(|line| line.starts_with("Median")).all(|line| line.chars().count() < 100),
        "{tables}"
    );
    let pairs = folder.run(&format!("{line} --format json")).json()["comparisons"].take();
    assert_eq!(
        pairs.as_array().unwrap().iter().map(|one| one["base"].clone()).collect::<Vec<_>>(),
        ["v1", "v2", "v3"]
    );
}

#[test]
fn our_temporary_folder_is_no_difference_between_two_runs() {
    let folder = Folder::new();
    for (day, command) in
        [(1, "/tmp/servemark-suite-a1B/0/serve"), (2, "/tmp/servemark-suite-c2D/1/serve --eager")]
    {
        let mut made = run(&format!("v{day}"), day, 30.0);
        made.0.server.environment.insert("command".into(), command.into());
        store(&folder, made);
    }
    assert_says(&folder.ok("report diff v1 v2").stdout, "{dir}/serve  {dir}/serve --eager");
}

#[test]
fn the_runs_of_a_comparison_export_as_openmetrics_with_a_series_for_each_side() {
    let folder = Folder::new();
    for (label, ttft) in [("base", 30.0), ("candidate", 40.0)] {
        let mut made = run(label, 1, ttft);
        made.0.set_purpose(runs::Purpose::Comparison);
        store(&folder, made);
    }
    let text = folder.ok("report export --format openmetrics").stdout;
    let samples: Vec<_> = text.lines().filter(|line| line.starts_with("servemark_completed{")).collect();
    assert_eq!(samples.len(), 2, "{text}");
    assert!(samples[0].contains(r#"version="base""#) && samples[1].contains(r#"version="candidate""#));

    folder.ok("report exclude base candidate");
    assert_eq!(folder.run("report export --format openmetrics").exits(2).stdout, "");
}
