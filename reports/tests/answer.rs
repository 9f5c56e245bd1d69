//! What the first lines of a comparison say, and what they leave for later.

mod common;

use common::{changed, in_pair, run, side};
use runs::{Kind, Slos};
use servemark_reports::compare::{Diff, Exit, Options, Side};
use servemark_reports::render::Format;

/// Four pairs in which every run has these figures.
fn pairs(name: &str, figures: &[(&str, f64)]) -> Side {
    side(name, (0..4).map(|number| in_pair(run(figures), number, 1)))
}

fn compare(sides: [Side; 2], require: &[&str]) -> Diff {
    let require = require.iter().map(|limit| limit.parse().unwrap()).collect();
    Diff::between(&sides, &Options { require, ..Options::default() }).unwrap()
}

fn text(diff: &Diff) -> String {
    Format::Table.render(diff).unwrap()
}

#[test]
fn the_first_line_names_both_versions_and_puts_speed_before_start_up() {
    let version = |side: Side, version: &str| changed(side, |run| run.server.version = Some(version.into()));
    let base = version(pairs("base", &[("median_tpot_ms", 20.0), ("startup_s", 10.0)]), "b8606");
    let candidate = version(pairs("candidate", &[("median_tpot_ms", 17.8), ("startup_s", 15.0)]), "b9222");
    assert_eq!(
        text(&compare([base, candidate], &[])).lines().next().unwrap(),
        "REGRESSION: b9222 against b8606: Median TPOT is 11.0% better (20.0 → 17.8 ms); start-up time is 50.0% worse (10.0 → 15.0 s)"
    );
}

#[test]
fn a_noisy_latency_of_under_a_millisecond_is_settled_by_the_flag_that_the_advice_names() {
    let bursts = |name, tpots: [f64; 4]| {
        side(name, (0..4).map(|number| in_pair(run(&[("median_tpot_ms", tpots[number])]), number, 1)))
    };
    let sides = [bursts("v1", [0.2, 0.4, 0.2, 0.4]), bursts("v2", [0.4, 0.2, 0.4, 0.2])];
    assert!(text(&compare(sides.clone(), &[])).contains("add --min-change-ms 1"));
    let advised = Options { min_change_ms: Some(1.0), ..Options::default() };
    assert!(text(&Diff::between(&sides, &advised).unwrap()).starts_with("UNCHANGED"));
}

#[test]
fn slos_are_named_with_each_sides_share_even_when_neither_meets_them() {
    let with_share = |name, percent| {
        let slos = Slos { ttft_ms: Some(200.0), tpot_ms: Some(50.0), e2el_ms: None };
        changed(pairs(name, &[("median_ttft_ms", 100.0), ("slo_attainment", percent)]), |run| {
            run.workload.slos = Some(slos)
        })
    };
    let said = |base, candidate| text(&compare([with_share("v1", base), with_share("v2", candidate)], &[]));
    let limits = "TTFT within 200 ms and TPOT within 50 ms";
    assert!(said(99.96, 62.0).contains(&format!("62% of the requests had {limits} on v2, and 99.9% on v1")));
    assert!(said(0.0, 0.0).contains(&format!("neither version served any request with {limits}")));
}

#[test]
fn a_missed_limit_fails_equal_versions_and_an_unmeasured_one_does_not_pass() {
    let with_limit =
        |limit| compare(["v1", "v2"].map(|name| pairs(name, &[("median_ttft_ms", 100.0)])), &[limit]);
    assert_eq!(with_limit("median_ttft_ms<101").decision().exit(), Exit::Pass);
    assert_eq!(with_limit("p99_ttft_ms<500").decision().exit(), Exit::CannotTell);
    let missed = with_limit("median_ttft_ms<90");
    assert_eq!(missed.decision().exit(), Exit::Fail);
    assert!(text(&missed).starts_with("LIMIT MISSED: v2 against v1"), "{}", text(&missed));
    assert!(text(&missed).contains("misses median_ttft_ms<90, as the base does"));
}

#[test]
fn capacities_are_compared_as_replicas() {
    let search = |name, capacity: f64| {
        changed(
            side(name, [run(&[("capacity", capacity), ("capacity_upper_bound", 1.03 * capacity)])]),
            |run| {
                run.scenario.kind = Kind::Capacity;
                run.set_target_rate(100.0);
            },
        )
    };
    let headline = compare([search("v1", 13.0), search("v2", 10.5)], &[]).headline();
    assert!(headline.ends_with("100 req/s takes 11 replicas instead of 9"), "{headline}");
}

#[test]
fn metrics_with_no_news_are_shown_only_on_request() {
    let diff = compare(
        ["v1", "v2"].map(|name| pairs(name, &[("median_ttft_ms", 100.0), ("mean_ttft_ms", 110.0)])),
        &[],
    );
    assert!(text(&diff).contains("Median TTFT (ms)") && !text(&diff).contains("Mean TTFT (ms)"));
    assert!(Format::Full.render(&diff).unwrap().contains("Mean TTFT (ms)"));
}

#[test]
fn a_computed_threshold_is_rounded() {
    let sides = ["v1", "v2"].map(|name| pairs(name, &[("median_ttft_ms", 100.0)]));
    let diff = Diff::between(&sides, &Options::default().with_threshold(25.1217558548234)).unwrap();
    assert_eq!(diff.headline(), "no gated metric is 25.12% worse");
}

#[test]
fn the_notes_of_many_scenarios_are_shown_only_on_request() {
    // Each scenario has another number of pairs, so each has a note of its own.
    let with_scenarios = |name: &str, scenarios: usize| {
        let mut runs = Vec::new();
        for scenario in 0..scenarios {
            for number in 0..4 + scenario {
                let mut data = in_pair(run(&[("median_ttft_ms", 100.0)]), number, 1);
                data.run.scenario.dataset = Some(format!("data{scenario}"));
                runs.push(data);
            }
        }
        side(name, runs)
    };
    let few = compare(["v1", "v2"].map(|name| with_scenarios(name, 2)), &[]);
    assert_eq!(text(&few).matches("Evidence:").count(), 2);

    let many = compare(["v1", "v2"].map(|name| with_scenarios(name, 5)), &[]);
    assert!(
        text(&many).contains("What each of 5 scenarios leaves open") && !text(&many).contains("Evidence:")
    );
    assert_eq!(Format::Full.render(&many).unwrap().matches("Evidence:").count(), 5);
}
