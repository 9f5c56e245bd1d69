//! `report check`, night after night, on figures that are made to order.

use runs::{Cause, Outcome, Pair, Record, Store};
use serde_json::Value;

use crate::support::Folder;
use crate::{WOBBLE, run, store};

/// Stores a night and checks it.
fn night(folder: &Folder, label: &str, day: usize, ttft: f64) -> (i32, Value) {
    store(folder, run(label, day, ttft * WOBBLE[day % WOBBLE.len()]));
    let ended = folder.report(&["check", "--format", "json", "--release", "v1"]);
    (ended.code, ended.json())
}

fn quiet_nights(count: usize) -> Folder {
    let folder = Folder::new();
    for day in 1..=count {
        let (code, check) = night(&folder, &format!("v{day}"), day, 30.0);
        assert_eq!(code, 0, "{check:#}");
    }
    folder
}

#[test]
fn a_slow_night_is_never_the_next_ones_base_and_a_fix_ends_the_alarm_at_once() {
    let folder = quiet_nights(7);
    for day in 8..=11 {
        let (code, check) = night(&folder, &format!("v{day}"), day, 39.0);
        assert_eq!(
            (code, &check["first_bad"], &check["suspects"][0]["base"]),
            (1, &"v8".into(), &"v7".into())
        );
    }
    assert_eq!(night(&folder, "v12", 12, 30.0).0, 0);
}

#[test]
fn accepting_a_loss_also_excuses_it_against_the_release_but_not_the_next_one() {
    let folder = quiet_nights(7);
    assert_eq!(night(&folder, "v8", 8, 39.0).0, 1);
    folder.report(&["accept", "v8"]).exits(0);
    folder.report(&["check"]).exits(0).says("ACCEPTED");
    for day in 9..=12 {
        let (code, check) = night(&folder, &format!("v{day}"), day, 39.0);
        assert_eq!((code, &check["release"]["verdict"]), (0, &"regression".into()), "{check:#}");
    }
    assert_eq!(night(&folder, "v13", 13, 50.0).1["first_bad"], "v13");
}

#[test]
fn before_the_noise_is_known_only_a_large_loss_fails_a_night() {
    let folder = quiet_nights(1);
    let (code, check) = night(&folder, "v2", 2, 34.0);
    assert_eq!((code, &check["suspects"][0]["standing"]), (0, &"doubtful".into()));
    let (code, check) = night(&folder, "v3", 3, 45.0);
    assert_eq!((code, &check["suspects"][0]["base"]), (1, &"v1".into()), "a night in doubt is no base");
}

#[test]
fn a_night_of_failures_or_empty_replies_is_never_a_base() {
    let faults: [fn(&mut Record); 2] = [
        |record| record.outcome = Outcome::Failed { cause: Cause::ServerError, message: String::new() },
        |record| record.chunks = Default::default(),
    ];
    for (fault, is_checked) in faults.into_iter().flat_map(|fault| [(fault, true), (fault, false)]) {
        let folder = Folder::new();
        for (day, ttft) in [(1, 30.0), (2, 10.0), (3, 30.0)] {
            let (mut made, mut records) = run("v1", day, ttft);
            made.server.version = Some("1".into());
            records.iter_mut().step_by(2).filter(|_| day == 2).for_each(fault);
            made.sum_up(&records, &[]);
            store(&folder, (made, records));
            if is_checked || day == 3 {
                let check = folder.report(&["check"]).exits(i32::from(day == 2));
                assert!(
                    day < 3 || check.stdout.contains("Against the last good night, v1 01-01"),
                    "{}",
                    check.stdout
                );
            }
        }
    }
}

#[test]
fn an_old_version_that_was_measured_late_is_not_the_base_of_a_newer_one() {
    let folder = Folder::new();
    for (label, day, ttft) in [("v2.0.0", 1, 45.0), ("v1.0.0", 2, 30.0), ("v2.0.1", 3, 45.0)] {
        store(&folder, run(label, day, ttft));
        folder.report(&["check"]).exits(0);
    }
    folder.report(&["check"]).says("v2.0.1 against v2.0.0");
}

#[test]
fn a_check_with_another_gate_finds_the_interleaved_runs_that_cleared_the_alarm() {
    let folder = quiet_nights(1);
    assert_eq!(night(&folder, "v2", 2, 60.0).0, 1);
    let (on_disk, options) = (Store::new(folder.path().join("runs")), Default::default());
    let check = reports::nightly::Check::new(&on_disk, &on_disk.list().unwrap(), None, &options).unwrap();
    for (side, label) in check.suspects[0].trial_labels().iter().enumerate() {
        for number in 0..4 {
            let mut made = run(label, 3, 60.0 + (2 * number + side) as f64 / 100.0);
            made.0.pair = Some(Pair { series: "trial".into(), number, looks: 5 });
            store(&folder, made);
        }
    }
    folder.report(&["check", "--gate-on", "median_ttft_ms"]).exits(0).says("CLEARED");
    folder.report(&["check"]).exits(0).says("CLEARED");
}

#[test]
fn creep_fails_a_night_that_is_no_slower_than_the_last() {
    let folder = crate::nights(40, |day| (format!("v{day}"), 30.0 * 1.004_f64.powi(day as i32)));
    folder.report(&["check"]).exits(1).says("crept");
    folder.report(&["accept", "v39"]).exits(0);
    folder.report(&["check"]).exits(0);
}
