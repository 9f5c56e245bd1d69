//! What each kind of evidence can and cannot prove. Expected figures come from scipy.stats.

mod common;

use common::{assert_says, changed, diff, diff_with, in_pair, metric, repeats, run, side};
use jiff::SignedDuration;
use runs::{Amount, Client};
use serde_json::Value;
use servemark_reports::compare::{Diff, Options, Schedule, Side};

const TTFT: &str = "median_ttft_ms";
const BASE: [f64; 5] = [27.1, 26.4, 28.0, 27.5, 26.9];
const SLOWER: [f64; 6] = [30.2, 32.5, 29.8, 31.9, 33.4, 30.7];

fn base() -> Side {
    repeats("base", TTFT, &BASE)
}

fn slower() -> Side {
    repeats("new", TTFT, &SLOWER)
}

fn same() -> Side {
    repeats("new", TTFT, &[27.0, 27.4, 26.6, 27.3, 27.2])
}

fn paired(side: Side, looks: usize) -> Side {
    Side { runs: (0..).zip(side.runs).map(|(number, data)| in_pair(data, number, looks)).collect(), ..side }
}

fn failing(failed: f64, completed: f64, ttft: f64) -> Side {
    let one = |noise: f64| run(&[("failed", failed), ("completed", completed), (TTFT, ttft + noise)]);
    side("side", [0.0, 0.1, 0.2].map(one))
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap() / expected - 1.0).abs() < 1e-7, "{found} is not {expected}");
}

#[test]
fn repeats_get_welchs_test_on_logs() {
    // ttest_ind(log(SLOWER), log(BASE), equal_var=False), its 90% interval, and gmean.
    let diff = diff(&base(), &slower());
    let ttft = metric(&diff, TTFT);
    assert_near(&ttft["p_value"], 7.787210050000898e-05);
    assert_near(&ttft["interval_percent"][0], 11.09890716124172);
    assert_near(&ttft["interval_percent"][1], 20.104078372156977);
    assert_near(&ttft["base"], 27.1746052830409);
    assert_near(&ttft["candidate"], 31.39041197799251);
    assert_eq!(diff["verdict"], "regression");
    assert_eq!(diff["headline"], "Median TTFT is 15.5% worse (27.2 → 31.4 ms)");
}

#[test]
fn pairs_get_a_paired_test_whose_interval_allows_for_the_looks() {
    // ttest_rel(log(SLOWER[:5]), log(BASE)), and its interval with 0.05 / sqrt(3.4) at each end.
    let diff = diff(&paired(base(), 5), &paired(slower(), 5));
    let ttft = metric(&diff, TTFT);
    assert_near(&ttft["p_value"], 0.0035608758028121737);
    assert_near(&ttft["interval_percent"][0], 7.207374451933892);
    assert_near(&ttft["interval_percent"][1], 25.575911118157624);
    assert_eq!(diff["verdict"], "regression");
    assert_says(&diff["warnings"], "Left out 1 run outside the interleaved pairs");
    assert_eq!(common::diff(&paired(base(), 300), &paired(slower(), 300))["verdict"], "inconclusive");
}

#[test]
fn failures_get_fishers_test_and_must_rise_by_a_point() {
    // fisher_exact(alternative="greater") on the counts of all three runs.
    for (before, after, requests, p_value, verdict) in [
        (0.0, 1.0, 100.0, 0.12437395659432388, "inconclusive"),
        (1.0 / 3.0, 3.0, 100.0, 0.010233811862423612, "regression"),
        (100.0 / 3.0, 50.0, 10_000.0, 0.0009212659514623894, "unchanged"),
    ] {
        let uneven = |mean: f64| {
            let all = (3.0 * mean).round();
            side(
                "side",
                [all, 0.0, 0.0].map(|failed| run(&[("failed", failed), ("completed", requests - failed)])),
            )
        };
        let diff = diff(&uneven(before), &uneven(after));
        assert_near(&metric(&diff, "failure_rate")["p_value"], p_value);
        assert_eq!(diff["verdict"], verdict);
        assert_eq!(metric(&diff, "failure_rate")["change_percent"].is_null(), before == 0.0);
    }
}

#[test]
fn no_latency_improves_while_failures_rise() {
    let base = failing(0.0, 100.0, 30.0);
    assert_eq!(metric(&diff(&base, &failing(0.0, 100.0, 20.0)), TTFT)["verdict"], "improved");
    let diff = diff(&base, &failing(20.0, 80.0, 20.0));
    assert_eq!(metric(&diff, TTFT)["verdict"], "inconclusive");
    assert_eq!(diff["headline"], "Failure rate is 20.0 points worse (0.0 → 20.0%)");
}

#[test]
fn a_p_value_that_passes_alone_fails_among_many_metrics_unless_they_move_with_it() {
    // Welch's p is 0.0104. Among quiet metrics it is multiplied by their number, and held against 4%.
    let others = ["mean_ttft_ms", "median_tpot_ms", "mean_tpot_ms", "median_itl_ms"];
    for (count, move_too, verdict) in
        [(2, false, "regression"), (3, false, "inconclusive"), (4, true, "regression")]
    {
        let of = |values: [f64; 4]| {
            let one = |i: usize| {
                let other = if move_too { values[i] } else { 10.0 + i as f64 / 100.0 };
                run(&others[..count]
                    .iter()
                    .map(|&name| (name, other))
                    .chain([(TTFT, values[i])])
                    .collect::<Vec<_>>())
            };
            side("side", (0..4).map(one))
        };
        let diff = diff(&of([100.0, 103.0, 97.0, 101.0]), &of([106.0, 111.0, 103.0, 107.0]));
        assert_eq!(diff["verdict"], verdict);
    }
}

#[test]
fn a_fall_in_throughput_is_the_loss() {
    let [low, high] = [&BASE[..], &SLOWER].map(|values| repeats("side", "output_throughput", values));
    assert_eq!(diff(&high, &low)["verdict"], "regression");
    assert_eq!(diff(&low, &high)["verdict"], "improved");
}

#[test]
fn goodput_that_falls_to_zero_is_a_regression_and_from_zero_has_no_percentage() {
    let of =
        |values: [f64; 3]| side("side", values.map(|good| run(&[("request_goodput", good), (TTFT, 9.0)])));
    let (some, none) = (of([4.0, 4.2, 3.9]), of([0.0; 3]));
    assert_eq!(diff(&some, &none)["verdict"], "regression");
    assert!(metric(&diff(&none, &some), "request_goodput")["change_percent"].is_null());
}

#[test]
fn an_inconclusive_result_says_how_many_more_runs_it_needs() {
    // The first n at which 1.5 + t.ppf(0.95) standard errors are below log(1.05) is 10.
    let diff = diff(&repeats("a", TTFT, &[100.0, 104.0, 97.0]), &repeats("b", TTFT, &[103.0, 99.0, 105.0]));
    assert_eq!(diff["verdict"], "inconclusive");
    assert_eq!(diff["comparisons"][0]["more_runs"], 7);
    assert_says(
        &diff["comparisons"][0]["advice"],
        "If the versions are equal, 10 runs a side should settle it",
    );
    assert_eq!(common::diff(&base(), &same())["verdict"], "unchanged");
}

#[test]
fn noise_that_repeats_cannot_show_caps_the_verdict_at_suspected() {
    type Change = fn(&mut runs::Run);
    let doubts: [(Change, &str); 4] = [
        (|run| run.server.start_id = Some("one".into()), "fresh server"),
        (|run| run.server.start_id = None, "fresh server"),
        (|run| run.machine.hostname = Some("other".into()), "different machines"),
        (|run| run.started_at += SignedDuration::from_hours(25), "different days"),
    ];
    for (change, reason) in doubts {
        let diff = diff(&base(), &changed(slower(), change));
        assert_eq!(diff["verdict"], "suspected");
        assert_says(&diff["scenarios"][0]["evidence"], reason);
    }
}

#[test]
fn single_summaries_are_suspected_past_twice_the_threshold_and_never_unchanged() {
    let against = |values: &[f64]| diff(&repeats("a", TTFT, &[100.0]), &repeats("b", TTFT, values));
    assert_eq!(against(&[111.0])["verdict"], "suspected");
    assert!(metric(&against(&[111.0]), TTFT)["interval_percent"].is_null());
    assert_eq!(against(&[109.0])["verdict"], "inconclusive");
    assert_eq!(against(&[100.0])["headline"], "no regression seen; one run a side");
    assert_eq!(against(&[99.0, 140.0])["verdict"], "inconclusive", "one of the two runs shows no loss");
}

#[test]
fn a_tail_is_gated_only_with_ten_samples_beyond_it() {
    for (completed, verdict) in [(999.0, "inconclusive"), (1000.0, "suspected")] {
        let of = |p99| side("side", [run(&[("completed", completed), (TTFT, 20.0), ("p99_ttft_ms", p99)])]);
        let diff = diff(&of(50.0), &of(100.0));
        assert_eq!(diff["verdict"], verdict);
        assert_eq!(metric(&diff, "p99_ttft_ms")["change_percent"], 100.0);
    }
}

#[test]
fn different_tools_get_no_verdict_unless_forced() {
    let candidate = changed(slower(), |run| {
        run.tool.name = "servemark".into();
        run.scenario.request_rate = Some(Amount(4.0));
    });
    let withheld = diff(&base(), &candidate);
    assert_eq!(withheld["verdict"], "inconclusive");
    assert_says(&withheld["warnings"], "`loadgen serve-bench --base-url URL --request-rate 4`");
    let forced = diff_with(&base(), &candidate, &Options { force: true, ..Options::default() });
    assert_eq!(forced["verdict"], "regression");
    assert_says(&forced["warnings"], "different tools");
}

#[test]
fn a_client_that_was_the_bottleneck_can_raise_a_suspicion_but_clears_nothing() {
    let slow_client = |run: &mut runs::Run| {
        run.client = Some(Client { bottleneck: Some("late".into()), ..Client::default() })
    };
    assert_eq!(diff(&base(), &changed(slower(), slow_client))["verdict"], "suspected");
    let diff = diff(&base(), &changed(same(), slow_client));
    assert_eq!(diff["verdict"], "inconclusive");
    assert_says(&diff["warnings"], "bottleneck in 5 of 5 runs of new");
}

#[test]
fn unequal_work_is_called_out_and_clears_nothing() {
    let with_tokens = |side, tokens: f64| {
        changed(side, |run| {
            run.metrics
                .extend([("completed".into(), Some(10.0)), ("total_output_tokens".into(), Some(tokens))])
        })
    };
    let diff = diff(&with_tokens(base(), 1000.0), &with_tokens(same(), 500.0));
    assert_eq!(diff["verdict"], "inconclusive");
    assert_says(&diff["warnings"], "100 and 50 output tokens a request");
}

#[test]
fn sweeps_are_matched_by_scenario_and_one_bad_rate_fails_the_whole() {
    let at = |rate, side: Side| changed(side, |run| run.scenario.request_rate = Some(Amount(rate))).runs;
    let before = side("a", [at(1.0, base()), at(2.0, base()), at(4.0, base())].concat());
    let diff = diff(&before, &side("b", [at(2.0, slower()), at(1.0, same())].concat()));
    let verdicts: Vec<_> = (0..2)
        .map(|i| format!("{} {}", diff["metrics"][i]["scenario"], diff["metrics"][i]["verdict"]))
        .collect();
    assert_eq!(verdicts, [r#""serving, 1 req/s" "unchanged""#, r#""serving, 2 req/s" "regression""#]);
    assert_eq!(diff["verdict"], "regression");
    assert_says(&diff["warnings"], "only a has it: [serving, 4 req/s]");

    let refused = Diff::of(&side("a", at(1.0, base())), &[side("b", at(8.0, base()))], &Options::default());
    assert!(refused.unwrap_err().to_string().contains("request rate (1 and 8); add --force"));
    let ambiguous = Diff::of(&before, &[slower()], &Options::default());
    assert!(ambiguous.is_err(), "an unknown rate must not be matched with one of three");
}

#[test]
fn each_two_pairs_are_balanced_and_their_order_varies() {
    let schedule = Schedule::up_to(12, 7);
    let firsts: Vec<_> = (0..40).map(|pair| schedule.order(pair)[0]).collect();
    assert!(firsts.chunks(2).all(|block| block[0] != block[1]));
    assert!(firsts.chunks(2).any(|block| block[0] != firsts[0]));
    let clear = Diff::of(&paired(base(), 5), &[paired(base(), 5)], &Options::default()).unwrap();
    assert_eq!(
        (1..=12).filter(|&pairs| schedule.stops_after(pairs, &clear)).collect::<Vec<_>>(),
        [4, 6, 8, 10, 12]
    );
}

#[test]
fn an_untested_gain_in_a_tail_stays_out_of_the_headline() {
    let of = |ttft, itl| side("side", [run(&[("median_ttft_ms", ttft), ("p99_itl_ms", itl)])]);
    let options =
        Options { gate_on: vec!["median_ttft_ms".into(), "p99_itl_ms".into()], ..Options::default() };
    let headline = &diff_with(&of(20.0, 14.0), &of(40.0, 13.0), &options)["headline"];
    assert_eq!(headline, "Median TTFT is 100.0% worse (20.0 → 40.0 ms)");
}
