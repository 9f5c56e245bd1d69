//! Alerts night after night, on figures that are made to order.

use std::time::Duration;

use runs::{Cause, Outcome, SuitePlace};
use serde_json::Value;

use crate::stand_in::{HOOK, StandIn};
use crate::support::{Folder, Ran};
use crate::{WOBBLE, run, store};

/// Stores a night of the scenarios `chat` and `rag`, whose TTFT and TPOT are these. `rag` has twice the TTFT.
fn measure(folder: &Folder, day: usize, [ttft, tpot]: [f64; 2]) {
    for (name, factor) in [("chat", 1.0), ("rag", 2.0)] {
        let wobble = WOBBLE[day % WOBBLE.len()];
        let (mut made, mut records) = run(&format!("v{day}"), day, factor * ttft * wobble);
        for record in &mut records {
            let first = record.ttft().unwrap();
            record.chunks = (0..8)
                .map(|token| first + Duration::from_micros((1e3 * tpot / wobble) as u64) * token)
                .collect();
            record.closed = record.chunks.last().unwrap();
        }
        made.scenario.dataset = Some(name.into());
        made.suite =
            Some(SuitePlace { night: format!("night-{day}"), scenario: name.into(), ..Default::default() });
        made.sum_up(&records, &[]);
        store(folder, (made, records));
    }
}

/// Each alert as "A-1 open v8".
fn states(folder: &Folder) -> Vec<String> {
    let all = folder.report(&["alerts", "--all", "--format", "json"]).exits(0).json();
    let words =
        |alert: &Value| ["id", "state", "first_bad"].map(|key| alert[key].as_str().unwrap()).join(" ");
    all["alerts"].as_array().unwrap().iter().map(words).collect()
}

fn check(folder: &Folder, day: usize, figures: [f64; 2]) -> Ran {
    measure(folder, day, figures);
    folder.report(&["check", "--release", "v1"])
}

fn after_quiet_nights() -> Folder {
    let folder = Folder::new();
    (1..=7).for_each(|day| drop(check(&folder, day, [100.0, 10.0]).exits(0)));
    folder
}

#[test]
fn a_second_loss_is_a_second_alert_and_each_keeps_its_headline_until_it_recovers() {
    let folder = after_quiet_nights();
    let first = check(&folder, 8, [125.0, 10.0]).exits(1).says("NEW A-1 ").stdout;
    let headline = first.lines().find_map(|line| line.strip_prefix("NEW ")).unwrap();
    assert!(
        headline.contains("chat") && headline.contains("rag") && headline.contains("median TTFT +2"),
        "{headline}"
    );
    for day in 9..=12 {
        check(&folder, day, [125.0, 10.0]).exits(1).says(&format!("OPEN {headline}, for {} nights", day - 7));
    }
    check(&folder, 13, [125.0, 17.0]).exits(1).says("NEW A-2").says("median TPOT +66%").says("OPEN A-1");
    check(&folder, 14, [125.0, 17.0]).exits(1).says("Against the last good night, v7");
    check(&folder, 15, [100.0, 17.0]).exits(1).says("RECOVERED A-1");
    (16..=20).for_each(|day| drop(check(&folder, day, [100.0, 17.0]).exits(1)));
    assert_eq!(states(&folder), ["A-1 recovered v8", "A-2 open v13"]);
    check(&folder, 21, [125.0, 10.0]).exits(1);
    assert_eq!(states(&folder), ["A-1 recovered v8", "A-2 recovered v13", "A-3 open v21"]);
}

#[test]
fn accepting_one_alert_leaves_the_other_open_and_its_growth_is_a_new_one() {
    let folder = after_quiet_nights();
    for (day, figures) in [(8, [125.0, 10.0]), (9, [125.0, 10.0]), (10, [125.0, 17.0])] {
        check(&folder, day, figures).exits(1);
    }
    folder
        .report(&["accept", "a-2", "--reason", "a safer sampler", "--by", "Ada"])
        .exits(0)
        .says("Accepted by Ada on ")
        .says(": a safer sampler.");
    folder.report(&["check"]).exits(1).says("OPEN A-1");
    folder.report(&["acknowledge", "A-1", "--reason", "a fix is in review"]).exits(0);
    (11..=16).for_each(|day| {
        drop(check(&folder, day, [125.0, 17.0]).exits(0).says("ACKNOWLEDGED A-1").says("a fix is in review"))
    });
    folder.report(&["check"]).says("ACKNOWLEDGED: v16 has no new regression");
    folder.report(&["history", "--fail-on-loss"]).exits(0);
    check(&folder, 17, [125.0, 22.0]).exits(1);
    assert_eq!(states(&folder), ["A-1 acknowledged v8", "A-2 accepted v10", "A-3 open v17"]);

    folder.report(&["acknowledge", "A-2"]).exits(2).says("already accepted");
    folder.report(&["accept", "A-9"]).exits(2).says("there is no alert");
    folder.report(&["accept", "v12"]).exits(0).says("ACCEPTED A-1");
    assert_eq!(states(&folder), ["A-1 accepted v8", "A-2 accepted v10", "A-3 open v17"]);
    folder.report(&["accept", "v12", "--undo"]).exits(0).says("OPEN A-1");
    assert_eq!(states(&folder), ["A-1 open v8", "A-2 accepted v10", "A-3 open v17"]);
}

#[test]
fn failures_that_last_are_one_alert_until_they_grow() {
    let folder = Folder::new();
    for (day, failed) in [(1, 0), (2, 10), (3, 10), (4, 30), (5, 0)] {
        let (mut made, mut records) = run(&format!("v{day}"), day, 30.0);
        records[..failed].iter_mut().for_each(|record| {
            record.outcome = Outcome::Failed { cause: Cause::ServerError, message: String::new() }
        });
        made.sum_up(&records, &[]);
        store(&folder, (made, records));
        folder.report(&["check"]).exits(i32::from(failed > 0));
    }
    assert_eq!(states(&folder), ["A-1 recovered v2", "A-2 recovered v4"]);
}

#[test]
fn an_old_release_that_is_measured_late_mends_nothing_and_an_excluded_night_clears_its_alert() {
    let folder = after_quiet_nights();
    check(&folder, 8, [150.0, 10.0]).exits(1);
    let (mut old, records) = run("v2.5", 9, 100.0);
    old.scenario.dataset = Some("chat".into());
    store(&folder, (old, records));
    folder.report(&["check"]).exits(1);
    folder.report(&["exclude", "v8", "v2.5"]).exits(0).says("3 runs");
    folder.report(&["check"]).exits(0);
    assert_eq!(states(&folder), ["A-1 cleared v8"]);
}

#[test]
fn the_step_of_an_open_alert_is_not_taken_for_noise() {
    let folder = Folder::new();
    (1..=6).for_each(|day| drop(check(&folder, day, [if day < 4 { 100.0 } else { 125.0 }, 10.0])));
    let history = folder.report(&["history", "--format", "json"]).json();
    let noise = history["scenarios"][0]["metrics"][0]["noise_percent"].as_f64().unwrap();
    assert!(noise < 4.0, "{noise}");
}

#[test]
fn a_damaged_alert_never_passes() {
    let folder = after_quiet_nights();
    folder.write("runs/.alerts/A-1.json", "{");
    folder.report(&["check"]).exits(2).says("A-1.json is damaged");
}

#[test]
fn a_notice_that_was_not_delivered_goes_out_later_and_a_failing_job_is_told_once() {
    let (folder, stand_in) = (after_quiet_nights(), StandIn::start());
    let post = |more: &[&str]| {
        Ran::of(stand_in.aim(folder.command("report", &[&["check", "--slack"], more].concat())))
    };
    let counts = || {
        let state = stand_in.state();
        [state.messages.len(), state.calls.len()]
    };
    post(&[]).exits(0);
    assert_eq!(counts(), [0, 0]);
    measure(&folder, 8, [150.0, 10.0]);
    stand_in
        .state()
        .faults
        .extend([(200, String::new(), "ok".into()), (404, String::new(), format!("no {HOOK}"))]);
    let failed = post(&[]).exits(2).says("cannot post to webhook");
    assert!(!failed.stderr.contains(HOOK));
    for _ in 0..2 {
        post(&[]).exits(1);
        assert_eq!(counts(), [0, 1], "Slack had its notice at the first try");
    }
    for (more, expected) in [
        (&["--require", "median_ttft_ms<1"][..], [1, 2]),
        (&["--require", "median_ttft_ms<1"], [1, 2]),
        (&[], [2, 3]),
    ] {
        post(more).exits(1);
        assert_eq!(counts(), expected);
    }
    assert_eq!(
        stand_in.state().calls.iter().map(|call| call["state"].clone()).collect::<Vec<_>>(),
        ["open", "failed", "ok"]
    );
}

#[test]
fn checks_that_run_at_once_send_one_notice() {
    let folder = after_quiet_nights();
    let stand_in = StandIn::start();
    measure(&folder, 8, [150.0, 10.0]);
    // The first notice waits out a rate limit, so the other checks reach the channel before it is delivered.
    stand_in.state().faults.push_back((429, "retry-after: 1\r\n".into(), "rate_limited".into()));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let check = stand_in.aim(folder.command("report", &["check", "--slack"]));
            scope.spawn(|| Ran::of(check).exits(1));
        }
    });
    let state = stand_in.state();
    assert_eq!([state.messages.len(), state.calls.len()], [1, 1]);
}
