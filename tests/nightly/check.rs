//! `report check`, night after night, on figures that are made to order.

use serde_json::Value;

use crate::report_support::Desk;
use crate::{WOBBLE, run, store};

/// Stores a night and checks it.
fn night(desk: &Desk, label: &str, day: usize, ttft: f64) -> (i32, Value) {
    store(desk, run(label, day, ttft * WOBBLE[day % WOBBLE.len()]));
    let ended = desk.report(&["check", "--format", "json", "--release", "v1"]);
    (ended.code, ended.json())
}

fn quiet_nights(count: usize) -> Desk {
    let desk = Desk::new();
    for day in 1..=count {
        let (code, check) = night(&desk, &format!("v{day}"), day, 30.0);
        assert_eq!(code, 0, "{check:#}");
    }
    desk
}

#[test]
fn a_slow_night_is_never_the_next_ones_base_and_a_fix_ends_the_alarm_at_once() {
    let desk = quiet_nights(7);
    for day in 8..=11 {
        let (code, check) = night(&desk, &format!("v{day}"), day, 39.0);
        assert_eq!(
            (code, &check["first_bad"], &check["suspects"][0]["base"]),
            (1, &"v8".into(), &"v7".into())
        );
    }
    assert_eq!(night(&desk, "v12", 12, 30.0).0, 0);
}

#[test]
fn accepting_a_loss_also_excuses_it_against_the_release_but_not_the_next_one() {
    let desk = quiet_nights(7);
    assert_eq!(night(&desk, "v8", 8, 39.0).0, 1);
    desk.report(&["accept", "v8"]).exits(0);
    desk.report(&["check"]).exits(0).says("ACCEPTED");
    for day in 9..=12 {
        let (code, check) = night(&desk, &format!("v{day}"), day, 39.0);
        assert_eq!((code, &check["release"]["verdict"]), (0, &"regression".into()), "{check:#}");
    }
    assert_eq!(night(&desk, "v13", 13, 50.0).1["first_bad"], "v13");
}

#[test]
fn before_the_noise_is_known_only_a_large_loss_fails_a_night() {
    let desk = quiet_nights(1);
    let (code, check) = night(&desk, "v2", 2, 34.0);
    assert_eq!((code, &check["suspects"][0]["standing"]), (0, &"doubtful".into()));
    let (code, check) = night(&desk, "v3", 3, 45.0);
    assert_eq!((code, &check["suspects"][0]["base"]), (1, &"v1".into()), "a night in doubt is no base");
}

#[test]
fn a_loss_with_no_new_version_is_reported_and_fails_nothing() {
    let desk = Desk::new();
    let outcomes = [(1, 30.0), (2, 30.0), (3, 39.0)].map(|(day, ttft)| night(&desk, "v1", day, ttft));
    assert_eq!((outcomes[2].0, &outcomes[2].1["outcome"]), (0, &"environment".into()));
    assert_eq!(outcomes[0].1["outcome"], "baseline");
}

#[test]
fn creep_fails_a_night_that_is_no_slower_than_the_last() {
    let desk = crate::nights(40, |day| (format!("v{day}"), 30.0 * 1.004_f64.powi(day as i32)));
    desk.report(&["check"]).exits(1).says("crept");
    desk.report(&["accept", "v39"]).exits(0);
    desk.report(&["check"]).exits(0);
}
