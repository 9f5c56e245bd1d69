//! What could not be read or compared never passes, and what was pruned is not damaged.

use std::fs;
use std::path::PathBuf;

use runs::{Cut, Length, Run, SuitePlace};

use crate::support::Folder;
use crate::{nights, run, stepped, store};

fn store_with(folder: &Folder, label: &str, day: usize, ttft: f64, change: impl Fn(&mut Run)) {
    let mut made = run(label, day, ttft);
    change(&mut made.0);
    store(folder, made);
}

fn folder_of(folder: &Folder, label: &str) -> PathBuf {
    folder.runs().into_iter().find(|one| one.run.label == label).unwrap().folder
}

#[test]
fn a_scenario_that_lost_its_base_is_named_until_the_change_is_accepted() {
    let in_suite = |run: &mut Run| {
        run.suite =
            Some(SuitePlace { night: run.label.clone(), scenario: "chat".into(), ..Default::default() })
    };
    let model = |run: &mut Run| run.scenario.model = Some(if run.label == "v1" { "a" } else { "b" }.into());
    let length =
        |run: &mut Run| run.scenario.input_len = Some(Length::Fixed(if run.label == "v1" { 8 } else { 9 }));
    type Change<'a> = &'a dyn Fn(&mut Run);
    let changes: [(Change, _); 2] =
        [(&model, "model (a and b)"), (&|run| (in_suite(run), length(run)).0, "input length (8 and 9)")];
    for (change, words) in changes {
        let folder = Folder::new();
        store_with(&folder, "v1", 1, 30.0, change);
        folder.report(&["check"]).exits(0);
        for day in [2, 3] {
            store_with(&folder, &format!("v{day}"), day, 90.0, change);
            folder
                .report(&["check"])
                .exits(2)
                .says("INCOMPLETE")
                .says(&format!("differs from v1 in {words}"));
        }
        folder.report(&["accept", "v3"]).exits(0);
        folder.report(&["check"]).exits(0);
        store_with(&folder, "v4", 4, 90.0, change);
        folder.report(&["check"]).exits(0).says("v4 against v3");
    }
}

#[test]
fn a_scenario_that_is_added_beside_the_old_ones_needs_no_base() {
    let folder = nights(2, stepped);
    store_with(&folder, "v2", 2, 70.0, |run| run.scenario.dataset = Some("rag".into()));
    folder.report(&["check"]).exits(0);
}

#[test]
fn a_night_with_records_cut_short_on_either_side_is_exit_2_and_never_a_base() {
    for cut in ["v1", "v2"] {
        let folder = nights(2, |day| (format!("v{day}"), if day == 1 { 30.0 } else { 90.0 }));
        let path = folder_of(&folder, cut).join("requests.jsonl");
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() / 2]).unwrap();
        folder.report(&["check"]).exits(2).says("requests.jsonl");
        folder.report(&["diff", "v1", "v2"]).exits(2);
        fs::write(&path, whole).unwrap();
        store(&folder, run("v3", 3, 90.0));
        folder.report(&["check"]).exits(1).says("between v1 and v2");
    }
}

#[test]
fn the_night_before_does_not_pass_for_a_newest_run_that_is_damaged_or_partial() {
    let damages: [fn(PathBuf); 2] = [
        |folder| fs::write(folder.join("run.json"), "{").unwrap(),
        |folder| fs::rename(&folder, folder.with_extension("partial")).unwrap(),
    ];
    for damage in damages {
        let folder = nights(3, stepped);
        damage(folder_of(&folder, "v3"));
        folder.report(&["check"]).exits(2).says("INCOMPLETE");
        folder.report(&["diff", "v2", "v3"]).exits(2).says("no usable run");
    }
    let folder = nights(2, stepped);
    folder.report(&["check"]).exits(0);
    store(&folder, run("v3", 3, 30.0));
    fs::write(folder_of(&folder, "v1").join("run.json"), "{").unwrap();
    folder.report(&["check"]).exits(0).says("skipped a run");
}

#[test]
fn a_side_with_a_damaged_run_or_an_unfinished_scenario_does_not_pass_on_the_rest() {
    let folder = nights(2, stepped);
    store_with(&folder, "v2", 3, 90.0, |run| {
        run.scenario.dataset = Some("rag".into());
        run.end(Some(Cut::Interrupted));
    });
    folder.report(&["diff", "v1", "v2"]).exits(2).says("did not finish");
    let unfinished = folder.runs().pop().unwrap();
    folder.report(&["exclude", &unfinished.run.id]).exits(0);
    folder.report(&["diff", "v1", "v2"]).exits(0);
    fs::write(unfinished.folder.join("run.json"), "{").unwrap();
    folder.report(&["diff", "v1", "v2"]).exits(2).says("a run could not be read");
}

#[test]
fn pruned_runs_open_compare_and_keep_their_history() {
    let folder = nights(20, stepped);
    store_with(&folder, "v21", 21, 36.0, |run| run.started_at = jiff::Timestamp::now());
    let history = folder.report(&["history", "--format", "json"]).json();
    folder.report(&["prune", "--keep-records", "30d"]).exits(0).says("the records of 20 runs");
    folder.report(&["prune", "--keep-records", "30d"]).exits(0).says("the records of 0 runs");
    folder.report(&["prune", "--keep-records", "30"]).exits(2).says("with its unit");
    let with_records = folder.runs().into_iter().filter(|one| one.folder.join("requests.jsonl").exists());
    assert_eq!(with_records.map(|one| one.run.label).collect::<Vec<_>>(), ["v21"]);

    assert_eq!(folder.report(&["history", "--format", "json"]).json(), history);
    assert_eq!(folder.report(&["diff", "v11", "v12"]).exits(1).says("REGRESSION").stderr, "");
    folder.report(&["diff", "runs/v11", "runs/v12"]).exits(1);
    folder.report(&["show", "v1"]).exits(0).says("Median TTFT");
    folder.report(&["export", "--requests"]).exits(0).says("deleted the requests of 20 runs");
    folder.report(&["accept", "v20"]).exits(0);
    folder.report(&["check"]).exits(0).says("v21 against v20");
    folder.report(&["html", "--out", "site"]).exits(0);
}

#[test]
fn pruning_refuses_what_may_mean_months_and_a_dry_run_deletes_nothing() {
    let folder = nights(3, stepped);
    for duration in ["6m", "6M", "1y6m", "6 m"] {
        folder.report(&["prune", "--keep-records", duration]).exits(2).says("min or mo");
    }
    for duration in ["6mo", "6min", "P6M"] {
        folder.report(&["prune", "--keep-records", duration, "--dry-run"]).exits(0).says("3 runs");
    }
    assert!(folder.runs().iter().all(|stored| stored.records().unwrap().len() == 40));
}

#[test]
fn a_closed_stdout_does_not_change_the_exit_code() {
    let folder = nights(20, stepped);
    for arguments in [&["diff", "v11", "v12"][..], &["check"], &["history", "--fail-on-loss"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = folder.command(env!("CARGO_BIN_EXE_report"), arguments).stdout(writer).status().unwrap();
        assert_eq!(status.code(), Some(1), "{arguments:?}");
    }
}
