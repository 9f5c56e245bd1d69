//! A night must earn its pass. Each test is one way in which a regression could slip through.

use serde_json::{Value, json};

use crate::made_to_order::{Night, Nights};

/// The exit code, the outcome, and how sure the first alert is.
fn verdict(nights: &Nights) -> Value {
    let (exit, check) = nights.check();
    json!([exit, check["outcome"], check["alerts"][0]["proof"]])
}

#[test]
fn a_regression_is_an_alert_whoever_is_to_blame_and_only_a_known_setup_is_blameless() {
    let cases = [
        ("v1", Some("FLASH"), Some("FLASH"), "environment"),
        ("v1", Some("FLASH"), Some("SDPA"), "suspected"),
        ("v1", None, None, "suspected"),
        ("v2", None, None, "suspected"),
    ];
    for (label, backend_before, backend, word) in cases {
        let mut nights = Nights::new();
        assert_eq!(nights.judge(&Night { backend: backend_before, ..Night::new("v1", 20.0) }), 0);
        nights.measure(&Night { backend, ..Night::new(label, 60.0) });
        assert_eq!(verdict(&nights), json!([1, word, word]), "{label} with {backend:?}");

        let named = nights.check().1["alerts"][0]["differences"][0]["name"].clone();
        assert_eq!(named == "VLLM_ATTENTION_BACKEND", backend != backend_before);
        assert_eq!(
            nights.judge(&Night { backend, ..Night::new("v3", 60.0) }),
            1,
            "the slow night is no base"
        );
    }
}

#[test]
fn a_large_regression_that_could_be_noise_never_passes_and_is_an_alert_once_it_lasts() {
    let mut nights = Nights::new();
    assert_eq!(nights.judge(&Night { repeats: vec![1.0, 1.01, 0.99], ..Night::new("v1", 10.0) }), 0);
    let noisy = |label| Night { repeats: vec![1.0, 1.2, 5.0], ..Night::new(label, 10.0) };
    nights.measure(&noisy("v2"));
    let (exit, check) = nights.check();
    assert_eq!(json!([exit, check["gaps"][0]["rule"]]), json!([2, "no_large_regression"]));
    assert_eq!(["v3", "v4"].map(|label| nights.judge(&noisy(label))), [2, 1]);
    assert_eq!(nights.check().1["first_bad"], "v2");
}

#[test]
fn interleaved_runs_clear_a_version_but_not_a_server_that_stays_slow() {
    let mut nights = Nights::new();
    nights.judge(&Night::new("v1", 20.0));
    let mut verdicts = Vec::new();
    for label in ["v2", "v3", "v4"] {
        let slow = Night::new(label, 40.0);
        nights.measure(&slow);
        nights.confirm([&Night::new("v1", 40.0), &slow]);
        verdicts.push(verdict(&nights));
    }
    assert_eq!(
        json!(verdicts),
        json!([[0, "cleared", null], [0, "cleared", null], [1, "environment", "environment"]])
    );
}

#[test]
fn interleaved_runs_that_lack_a_changed_variable_clear_nothing() {
    let mut nights = Nights::new();
    nights.judge(&Night::new("v1", 20.0));
    let slow = |label| Night { backend: Some("SDPA"), ..Night::new(label, 60.0) };
    nights.measure(&slow("v2"));
    nights.confirm([&slow("v1"), &slow("v2")]);
    assert_eq!(verdict(&nights), json!([1, "suspected", "unsettled"]));
}

fn rag(label: &str) -> Night {
    Night { scenario: "rag", input_len: 40, ..Night::new(label, 20.0) }
}

#[test]
fn every_suite_that_was_measured_is_judged() {
    let mut nights = Nights::new();
    for (label, tpot_ms, exit) in [("v1", 20.0, 0), ("v2", 60.0, 1), ("v3", 60.0, 1), ("v4", 20.0, 0)] {
        nights.measure(&Night { suite: "a/nightly.toml", ..Night::new(label, tpot_ms) });
        assert_eq!(nights.judge(&Night { suite: "b/nightly.toml", ..rag(label) }), exit, "{label}");
    }
}

#[test]
fn a_scenario_that_a_later_run_of_its_suite_leaves_out_is_still_judged_or_missed() {
    let only = |night: Night| Night { is_whole_suite: false, ..night };
    let mut nights = Nights::new();
    nights.measure(&only(rag("v1")));
    nights.measure(&only(Night::new("v1", 20.0)));
    nights.folder.ok("report accept v1");

    assert_eq!(nights.judge(&only(rag("v2"))), 0, "--only asks for less");
    assert_eq!(nights.judge(&rag("v3")), 2, "the whole suite lacks a scenario");
    nights.folder.ok("report accept v3");
    assert_eq!(nights.judge(&rag("v4")), 0);

    nights.measure(&only(Night::new("v5", 60.0)));
    assert_eq!(nights.judge(&only(rag("v5"))), 1, "the earlier run was never judged");
}

#[test]
fn losing_the_last_good_night_or_the_alerts_file_clears_nothing() {
    let chores = [
        ("report delete v1", 1),
        ("report exclude v1", 1),
        ("report relabel v2 other", 1),
        ("rm runs/.alerts/A-1.json", 1),
        ("rm runs/v2/*/notes.json", 1),
        ("rm -r runs/.alerts && report delete v1", 2),
    ];
    for (chore, exit) in chores {
        let mut nights = Nights::new();
        nights.judge(&Night::new("v1", 20.0));
        assert_eq!(nights.judge(&Night::new("v2", 40.0)), 1);
        nights.folder.ok(chore);
        assert_eq!(nights.check().0, exit, "{chore}");
        assert_eq!(nights.judge(&Night::new("v3", 40.0)), exit, "the night after {chore}");
    }
}

#[test]
fn deleting_the_night_of_a_second_alert_leaves_the_first_open() {
    let mut nights = Nights::new();
    for (label, tpot_ms) in [("v1", 20.0), ("v2", 26.0), ("v3", 44.0)] {
        nights.judge(&Night::new(label, tpot_ms));
    }
    nights.folder.ok("report delete v3");
    let (exit, check) = nights.check();
    assert_eq!(json!([exit, check["first_bad"]]), json!([1, "v2"]));
}

#[test]
fn a_night_that_was_never_checked_is_no_base() {
    let mut nights = Nights::new();
    for (label, tpot_ms) in [("v1", 20.0), ("v2", 20.0), ("v3", 40.0), ("v4", 40.0)] {
        nights.measure(&Night::new(label, tpot_ms));
    }
    let (exit, check) = nights.check();
    assert_eq!(json!([exit, check["alerts"][0]["last_good"], check["first_bad"]]), json!([1, "v2", "v3"]));
}

#[test]
fn creep_is_an_alert_by_three_times_the_threshold() {
    for quiet_nights in [0, 8] {
        for rise in [1.01_f64, 1.04] {
            let mut nights = Nights::new();
            let tpot_ms = |night: i32| 20.0 * rise.powi((night - quiet_nights).max(0));
            let first_alert = (0..).find(|&night| {
                let exit = nights.judge(&Night::new(&format!("v{night}"), tpot_ms(night)));
                exit == 1 || tpot_ms(night) >= 23.0
            });
            assert_eq!(nights.check().0, 1, "{rise} a night after {quiet_nights} quiet nights");
            assert!(tpot_ms(first_alert.unwrap()) > 21.0);
        }
    }
}

#[test]
fn a_scenario_that_was_renamed_and_resized_does_not_pass_until_that_is_accepted() {
    for checks_first_night in [true, false] {
        let mut nights = Nights::new();
        nights.measure(&Night::new("v1", 20.0));
        if checks_first_night {
            assert_eq!(nights.check().0, 0);
        }
        let edited = |label| Night { scenario: "chat2", input_len: 40, ..Night::new(label, 60.0) };
        assert_eq!(["v2", "v3"].map(|label| nights.judge(&edited(label))), [2, 2]);
        assert!(nights.check().1["gaps"][0]["reason"].as_str().unwrap().contains("[chat]"));
        nights.folder.ok("report accept v3");
        assert_eq!(nights.judge(&edited("v4")), 0);
    }
}

#[test]
fn a_confirmed_alert_is_called_untested_nowhere() {
    let mut nights = Nights::new();
    let good = Night::new("v1", 20.0);
    let slow = Night::new("v2", 40.0);
    nights.judge(&good);
    nights.measure(&slow);
    nights.confirm([&good, &slow]);
    assert_eq!(verdict(&nights), json!([1, "regression", "confirmed"]));
    nights.folder.ok("report html --out site");
    let pages = nights.folder.run("report check; cat site/*.html").stdout;
    for words in ["not tested", "Not tested", "SUSPECTED", "To confirm it"] {
        assert!(!pages.contains(words), "{words}");
    }
}
