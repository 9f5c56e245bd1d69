//! A slower TPOT is caught and named with no flag that moves the gate.

use serde_json::Value;

use super::faults::{BASE, Fault, LOAD, SERVER, Scene};

fn run(command: &str, flags: &str, exit_code: i32) -> Value {
    let scene = Scene::new(Fault::SlowerTpot);
    let line = format!("loadgen {command} {} {flags} --format json", scene.versions());
    scene.folder.run(&line).exits(exit_code).json()
}

#[track_caller]
fn assert_tpot_regressed(diff: &Value) {
    let metrics = diff["metrics"].as_array().unwrap();
    let tpot = metrics.iter().find(|metric| metric["name"] == "median_tpot_ms").unwrap();
    assert_eq!(tpot["verdict"], "regression", "{diff:#}");
}

#[test]
fn ab_names_the_metric() {
    assert_tpot_regressed(&run("ab", LOAD, 1));
}

#[test]
fn explain_names_the_metric() {
    assert_tpot_regressed(&run("explain", &format!("{LOAD} --budget 40s"), 1));
}

#[test]
fn bisect_names_the_version() {
    let answer = run("bisect", LOAD, 0);
    assert_eq!(answer["first_bad"], "slow-tpot");
    assert_eq!(answer["confirmed"], true);
}

#[test]
fn hunt_names_the_metric() {
    let hunt = run("hunt", "--budget 60s", 1);
    assert_eq!(hunt["findings"][0]["metric"], "median_tpot_ms", "{hunt:#}");
}

#[test]
fn a_night_opens_an_alert_that_is_confirmed() {
    let scene = Scene::new(Fault::SlowerTpot);
    scene.write_suite("", SERVER);
    scene.night(BASE).exits(0);
    scene.night(scene.candidate()).exits(0);
    scene.folder.run("report check").exits(1).says("TPOT");
    scene.folder.run("loadgen suite suite.toml --confirm").exits(1).says("REGRESSION");
    scene.folder.run("report check").exits(1).says("median TPOT").says("Confirmed by interleaved runs");
}
