//! Thresholds for each metric, the least change, fixed limits, and the capacity as a metric.

use runs::{Kind, Run};

use crate::support::Folder;
use crate::{nights, run, stepped, store};

#[test]
fn a_metric_has_its_own_threshold_and_a_small_change_in_milliseconds_is_no_loss() {
    let folder = nights(20, stepped);
    for (flags, code) in [
        (&[][..], 1),
        (&["--threshold", "5,median_ttft_ms=30"], 1),
        (&["--threshold", "5,ttft=30,e2el=30"], 0),
        (&["--threshold", "30,median_ttft_ms=10"], 1),
        (&["--min-change-ms", "10"], 0),
        (&["--min-change-ms", "2"], 1),
    ] {
        folder.report(&[&["diff", "v11", "v12"], flags].concat()).exits(code);
        folder.report(&[&["history", "--fail-on-loss"], flags].concat()).exits(code);
    }
    folder
        .report(&["diff", "v1", "v2", "--threshold", "20,ttft=30"])
        .exits(0)
        .says("no gated metric is worse by its threshold");
    folder.report(&["diff", "v1", "v2", "--threshold", "2,5"]).exits(2).says("write a fraction as 2.5");
}

#[test]
fn a_missed_limit_exits_1_and_one_that_cannot_be_checked_exits_2() {
    let folder = Folder::new();
    let bench = "loadgen serve-bench --engine-args '--device sim --sim-step-ms 20' --num-prompts 4 --input-len 8 --output-len 1 --require";
    folder.ok(&format!("{bench} 'p99.9_ttft_ms<60000' 'completed>=4'"));
    folder.run(&format!("{bench} 'p99_ttft_ms<10'")).exits(1).says("LIMIT MISSED: P99 TTFT is ");
    folder.run(&format!("{bench} 'median_tpot_ms<10'")).exits(2).says("was not measured");
    folder.run(&format!("{bench} 'ttft<10'")).exits(2).says("no metric is named");
    folder.report(&["check", "--require", "p99_ttft_ms<60000"]).exits(0);
    folder.report(&["check", "--require", "p99_ttft_ms<10"]).exits(1).says("misses p99_ttft_ms<10");
    folder.report(&["check", "--require", "capacity>10"]).exits(2).says("no scenario measured");
}

#[test]
fn a_suite_stores_its_budgets_and_fails_a_scenario_that_misses_a_limit() {
    let folder = Folder::new();
    folder.write(
        "suite.toml",
        "threshold = { default = 7, median_ttft_ms = 900 }\nmin_change_ms = 0.001\ninput_len = 8\noutput_len = 1\n\
         [servers.s]\nengine = '--device sim --sim-step-ms 20'\n[scenarios.a]\nnum_prompts = 3\nrequire = ['p99_ttft_ms<60000']",
    );
    folder.ok("loadgen suite suite.toml --label v1");
    folder
        .run("loadgen suite suite.toml --label v2 --require 'p99_ttft_ms<10'")
        .exits(1)
        .says("a on s failed: P99 TTFT is ");
    folder.report(&["check"]).exits(1).says("misses p99_ttft_ms<10");
    let diff = folder.report(&["diff", "v1", "v2", "--format", "json"]).json();
    let thresholds: Vec<_> = diff["metrics"].as_array().unwrap()[..2]
        .iter()
        .map(|metric| metric["threshold_percent"].clone())
        .collect();
    assert_eq!(thresholds, [900.0, 7.0]);
}

#[test]
fn a_lower_capacity_is_an_alert_on_that_metric_and_its_trials_are_no_scenarios() {
    let folder = Folder::new();
    for (day, capacity) in [(1, 40.0), (2, 40.0), (3, 30.0)] {
        let (mut trial, records) = run(&format!("v{day}"), day, 30.0 * day as f64);
        trial.capacity_trial = true;
        let mut answer = Run {
            id: format!("{day:08}"),
            label: trial.label.clone(),
            started_at: trial.started_at,
            schema: trial.schema,
            ..Run::default()
        };
        answer.scenario.kind = Kind::Capacity;
        answer.metrics =
            [("capacity".into(), Some(capacity)), ("capacity_upper_bound".into(), Some(1.025 * capacity))]
                .into();
        store(&folder, (trial, records));
        store(&folder, (answer, Vec::new()));
        folder.report(&["check"]).exits(i32::from(day == 3));
    }
    let effects = folder.report(&["alerts", "--format", "json"]).json()["alerts"][0]["effects"].take();
    assert_eq!(
        (effects.as_array().unwrap().len(), &effects[0]["metric"], &effects[0]["change_percent"]),
        (1, &"capacity".into(), &(-25.0).into())
    );
    folder.report(&["diff", "v1", "v2"]).exits(0);
    folder.report(&["diff", "v2", "v3"]).exits(1).says("-26.8% to -23.1%").says("between 40 and 41 req/s");
    assert_eq!(
        folder.report(&["history", "--format", "json"]).json()["scenarios"].as_array().unwrap().len(),
        1
    );
}
