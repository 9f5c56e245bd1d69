//! Losses that must not pass and healthy servers that must not be blamed, on runs made of records.

mod common;

use std::time::Duration;

use common::{assert_says, changed, diff, diff_with, in_pair, metric, side};
use jiff::SignedDuration;
use runs::{Cause, Cut, Outcome, Record, ReplyCheck, ReplyFault, Run, RunData, Tokens};
use servemark_reports::compare::{Diff, Exit, Judge, Options, Schedule, Side, Verdict};
use servemark_reports::summary::Summary;

fn ms(ms: f64) -> Duration {
    Duration::from_secs_f64(ms / 1e3)
}

/// Gives a reply its first token after `ttft` ms, and `chunks` more, `gap` ms apart.
fn stream(record: &mut Record, ttft: f64, gap: f64, chunks: u32) {
    record.chunks = (0..=chunks).map(|chunk| ms(ttft + gap * f64::from(chunk))).collect();
    record.closed = record.chunks.last().unwrap();
}

/// `runs` runs of `requests` requests, four seconds apart, with a TTFT of 50 ms and 30 more tokens at 10 ms.
/// `change` gets the run's number and each record.
fn runs_of(runs: usize, requests: usize, change: impl Fn(usize, &mut Record)) -> Side {
    let run = |number| {
        let mut data = common::run(&[]);
        let record = |index| {
            let sent = Duration::from_secs(4 * index as u64);
            let mut record = Record {
                index,
                intended: sent,
                released: sent,
                sent,
                tokens: Tokens { input: 20, output: 31, ..Tokens::default() },
                outcome: Outcome::Completed { finish_reason: "length".into() },
                ..Record::default()
            };
            stream(&mut record, 50.0, 10.0, 30);
            change(number, &mut record);
            record
        };
        data.records = (0..requests).map(record).collect();
        data.run.sum_up(&data.records, &[]);
        data
    };
    side("side", (0..runs).map(run))
}

fn pairs_of(runs: usize, requests: usize, change: impl Fn(usize, &mut Record)) -> Side {
    side(
        "side",
        (0..).zip(runs_of(runs, requests, change).runs).map(|(number, data)| in_pair(data, number, 5)),
    )
}

fn healthy(runs: usize, requests: usize) -> Side {
    pairs_of(runs, requests, |_, _| {})
}

fn fail(record: &mut Record, cause: Cause) {
    record.outcome = Outcome::Failed { cause, message: String::new() };
}

fn exit_with(base: &Side, candidate: &Side, options: &Options, fail_on: Verdict) -> Exit {
    let mut judge = Judge::failing_on(fail_on);
    judge.add_comparison(&Diff::of(base, std::slice::from_ref(candidate), options).unwrap());
    judge.decide().exit()
}

fn exit(base: &Side, candidate: &Side) -> Exit {
    exit_with(base, candidate, &Options::default(), Verdict::Suspected)
}

/// The number of pairs after which `ab` stops.
fn pairs_until_stop(base: &Side, candidate: &Side) -> Option<usize> {
    (1..=base.runs.len()).find(|&pairs| {
        let [base, candidate] = [base, candidate].map(|all| side("side", all.runs[..pairs].to_vec()));
        Schedule::up_to(12, 0)
            .stops_after(pairs, &Diff::of(&base, &[candidate], &Options::default()).unwrap())
    })
}

#[test]
fn a_doubled_tpot_beside_a_quicker_first_token_ends_ab_early_and_reads_as_a_trade() {
    let (gaps, ttfts) = ([16.0, 29.0, 17.0, 25.0], [27.0, 36.0, 22.0, 49.0]);
    let candidate = pairs_of(4, 4, |run, record| stream(record, ttfts[run], gaps[run], 30));
    let found = diff(&healthy(4, 4), &candidate);
    assert_eq!(found["verdict"], "regression");
    assert_eq!(
        found["headline"],
        "Median TPOT is 110.7% worse (10.0 → 21.1 ms); median TTFT is 36.0% better (50.0 → 32.0 ms): a trade"
    );
    assert_eq!(pairs_until_stop(&healthy(4, 4), &candidate), Some(3));
    let tripled = pairs_of(4, 4, |_, record| stream(record, 50.0, 30.0, 30));
    assert_eq!(pairs_until_stop(&healthy(4, 4), &tripled), Some(2));
    assert_eq!(pairs_until_stop(&healthy(6, 4), &healthy(6, 4)), Some(4));
}

#[test]
fn a_noisy_tail_does_not_hold_up_unchanged_and_the_answer_says_what_was_ruled_out_in_it() {
    let tail = |factors: [f64; 6]| {
        let run = |(number, factor): (usize, f64)| {
            let figures = [
                ("completed", 200.0),
                ("median_ttft_ms", 50.0),
                ("median_tpot_ms", 10.0),
                ("p95_ttft_ms", 80.0 * factor),
            ];
            in_pair(common::run(&figures), number, 1)
        };
        side("side", (0..).zip(factors).map(run))
    };
    // The log ratios are ±0.1 and ±0.2, and twice 0: t.ppf(0.95, 5) standard errors make 12.3%.
    let found = diff(&tail([1.0; 6]), &tail([0.1, -0.1, 0.2, -0.2, 0.0, 0.0].map(f64::exp)));
    assert_eq!(
        (&found["verdict"], &metric(&found, "p95_ttft_ms")["verdict"]),
        (&"unchanged".into(), &"inconclusive".into())
    );
    assert_eq!(
        found["headline"],
        "no regression of 5% in median TTFT or median TPOT; in the other metrics, none above 13% (P95 TTFT)"
    );
    assert_eq!(found["scenarios"][0]["not_ruled_out"][0], "A regression of up to 12.3% in P95 TTFT.");
}

#[test]
fn bad_replies_are_an_alarm_under_every_kind_of_evidence() {
    type Fault = fn(&mut Record);
    let faults: [(Fault, &str); 4] = [
        (|record| record.chunks = Default::default(), "empty replies 0 →"),
        (|record| record.reply_fault = Some(ReplyFault::Looping), "looping replies 0 →"),
        (|record| record.reply_fault = record.index.is_multiple_of(25).then_some(ReplyFault::Empty), "empty"),
        (|record| record.reply_fault = record.index.is_multiple_of(25).then_some(ReplyFault::Cut), "cut"),
    ];
    for (fault, words) in faults {
        for (make, runs) in [(true, 4), (false, 3), (false, 1)] {
            let quick = |_, record: &mut Record| {
                stream(record, 25.0, 5.0, 30);
                fault(record);
            };
            let candidate = if make { pairs_of(runs, 100, quick) } else { runs_of(runs, 100, quick) };
            let (base, lifted) = (healthy(runs, 100), Options { no_reply_check: true, ..Options::default() });
            let found = diff(&base, &candidate);
            assert_eq!(exit(&base, &candidate), Exit::Fail, "{found:#}");
            assert_says(&found["headline"], "Bad reply rate is ");
            assert_says(&found["scenarios"][0]["why"], words);
            assert!(!found["metrics"].to_string().contains("improved"));
            assert_ne!(exit_with(&base, &candidate, &lifted, Verdict::Suspected), Exit::Fail);
            let named = Options { gate_on: vec!["output_throughput".into()], ..Options::default() };
            assert_eq!(exit_with(&base, &candidate, &named, Verdict::Suspected), Exit::Fail);
        }
    }
}

#[test]
fn a_small_model_that_loops_on_a_few_other_prompts_is_not_blamed_however_often_it_is_run() {
    let looping = |prompts| {
        pairs_of(12, 40, move |_, record| {
            record.reply_fault = (record.index < prompts).then_some(ReplyFault::Looping)
        })
    };
    assert_eq!(diff(&looping(10), &looping(15))["verdict"], "unchanged");
    assert_eq!(pairs_until_stop(&looping(10), &looping(40)), Some(1));
    assert_says(&diff(&looping(30), &looping(32))["headline"], "not shown to be sound");
    let cut = || pairs_of(4, 10, |_, record| record.reply_fault = Some(ReplyFault::Cut));
    assert_eq!(exit(&cut(), &cut()), Exit::CannotTell);
}

#[test]
fn a_run_of_the_first_release_is_compared_on_empty_replies_alone() {
    let new_metrics =
        ["bad_reply_rate", "cut_replies", "looping_replies", "usage_mismatches", "reply_agreement"];
    let old =
        changed(healthy(4, 50), |run| run.metrics.retain(|name, _| !new_metrics.contains(&name.as_str())));
    let with =
        |fault| pairs_of(4, 50, move |_, record| record.reply_fault = (record.index < 15).then_some(fault));
    assert_eq!(diff(&old, &with(ReplyFault::Looping))["verdict"], "unchanged");
    assert_eq!(diff(&old, &with(ReplyFault::Empty))["verdict"], "regression");
}

#[test]
fn agreement_is_judged_against_the_bases_own_and_needs_no_repeats() {
    let agreeing = |agreed| {
        changed(healthy(12, 4), move |run| {
            run.reply_check = Some(ReplyCheck { positions: 300, agreed });
            run.metrics.insert("reply_agreement".into(), Some(f64::from(agreed) / 300.0));
        })
    };
    assert_eq!(pairs_until_stop(&agreeing(297), &agreeing(240)), Some(1));
    assert_eq!(
        diff(&agreeing(297), &agreeing(240))["headline"],
        "Reply agreement is 19.0 points worse (0.990 → 0.800)"
    );
    assert_eq!(
        diff(&agreeing(297), &agreeing(279))["verdict"],
        "unchanged",
        "twelve starts are no larger a sample"
    );
    assert_eq!(diff(&agreeing(245), &agreeing(240))["verdict"], "unchanged");
    let lifted = Options { no_reply_check: true, ..Options::default() };
    assert_eq!(diff_with(&agreeing(297), &agreeing(40), &lifted)["verdict"], "unchanged");
}

#[test]
fn a_candidate_whose_every_request_fails_is_a_regression() {
    for runs in [1, 4] {
        let dead = pairs_of(runs, 2, |_, record| fail(record, Cause::ServerError));
        assert_eq!(exit_with(&healthy(runs, 2), &dead, &Options::default(), Verdict::Regression), Exit::Fail);
    }
}

#[test]
fn a_hang_or_a_stall_in_every_run_is_an_alarm_and_a_rarer_one_is_named() {
    let hangs = pairs_of(4, 200, |_, record| {
        if record.index == 7 {
            fail(record, Cause::Timeout);
        }
    });
    assert_eq!(
        diff(&healthy(4, 200), &hangs)["headline"],
        "Failure rate is 0.5 points worse (0.000 → 0.500%)"
    );
    assert_eq!(exit(&healthy(4, 200), &hangs), Exit::Fail);

    // The mean is left as it was, so that only the stall can raise the alarm.
    let stalls = |stalled_runs: usize| {
        let stalling = pairs_of(4, 12, |run, record| {
            if run < stalled_runs && record.index == 3 {
                record.chunks = record.chunks.iter().chain([ms(1850.0)]).collect();
            }
        });
        changed(stalling, |run| run.metrics = healthy(1, 12).runs.remove(0).run.metrics)
    };
    let found = diff(&healthy(4, 12), &stalls(4));
    assert_eq!(
        (&found["verdict"], &metric(&found, "p100_itl_ms")["verdict"]),
        (&"regression".into(), &"regression".into())
    );
    let open = &diff(&healthy(4, 12), &stalls(1))["scenarios"][0]["not_ruled_out"];
    assert_says(open, "max ITL was 1.5 s in 1 of 4 runs of the candidate, and 10 ms in the base");
    assert_says(open, "in under 6.1% of requests; the candidate served only 48");
}

#[test]
fn larger_chunks_are_a_loss_only_if_the_text_comes_no_sooner() {
    let speculates = pairs_of(4, 12, |_, record| stream(record, 50.0, 15.0, 10));
    let found = diff(&healthy(4, 12), &speculates);
    assert_eq!(
        (&found["verdict"], &metric(&found, "median_itl_ms")["gated"]),
        (&"improved".into(), &false.into())
    );
    let buffers = pairs_of(4, 12, |_, record| stream(record, 50.0, 100.0, 3));
    assert_says(&diff(&healthy(4, 12), &buffers)["headline"], "worse (10.0 → 100.0 ms)");
}

#[test]
fn only_the_newest_comparison_under_two_labels_counts() {
    let at = |hour: i64, series: Option<&str>, side: Side| {
        let place = |run: &mut Run| {
            run.started_at += SignedDuration::from_hours(hour);
            run.pair = run
                .pair
                .take()
                .zip(series)
                .map(|(pair, series)| runs::Pair { series: series.into(), ..pair });
        };
        changed(side, place).runs
    };
    let slow = |runs| pairs_of(runs, 4, |_, record| stream(record, 145.0, 10.0, 30));
    let joined = |runs: [Vec<RunData>; 2]| side("side", runs.concat());
    let base = joined([at(0, Some("first"), healthy(12, 4)), at(1, Some("second"), healthy(4, 4))]);
    let again = diff(&base, &joined([at(0, Some("first"), healthy(12, 4)), at(1, Some("second"), slow(4))]));
    assert_says(&again["headline"], "Median TTFT is 190.0% worse");
    assert_says(&again["warnings"], "Left out 24 runs");
    let plain = diff(&base, &joined([at(0, Some("first"), healthy(12, 4)), at(2, None, slow(1))]));
    assert_says(&plain["headline"], "Median TTFT is 190.0% worse");
}

#[test]
fn a_gated_metric_that_was_not_measured_never_passes() {
    let options =
        Options { gate_on: vec!["median_ttft_ms".into(), "request_goodput".into()], ..Options::default() };
    let refused = Diff::of(&healthy(4, 4), &[healthy(4, 4)], &options).unwrap_err();
    assert!(refused.to_string().starts_with("request_goodput is to be gated, but neither"));
    let with_goodput =
        changed(healthy(4, 4), |run| _ = run.metrics.insert("request_goodput".into(), Some(1.0)));
    assert_eq!(exit_with(&with_goodput, &healthy(4, 4), &options, Verdict::Suspected), Exit::CannotTell);

    let without_ttft = || changed(healthy(1, 4), |run| run.metrics.retain(|name, _| !name.contains("ttft")));
    assert_eq!(exit(&healthy(1, 4), &without_ttft()), Exit::CannotTell);
    assert_says(&diff(&without_ttft(), &without_ttft())["headline"], "neither side has a TTFT");
}

#[test]
fn force_lifts_other_work_and_nothing_else() {
    let forced = Options { force: true, ..Options::default() };
    let longer = pairs_of(4, 4, |_, record| record.tokens.input = 40);
    assert_eq!(exit(&healthy(4, 4), &longer), Exit::CannotTell);
    assert_eq!(diff_with(&healthy(4, 4), &longer, &forced)["verdict"], "unchanged");

    let crashed = changed(healthy(4, 4), |run| run.end(Some(Cut::ServerLost)));
    let dead = pairs_of(4, 4, |_, record| fail(record, Cause::Connect));
    for base in [crashed, dead] {
        assert_eq!(exit_with(&base, &healthy(4, 4), &forced, Verdict::Suspected), Exit::CannotTell);
    }
    let late = |run: &mut Run| {
        run.client = Some(runs::Client { bottleneck: Some("late".into()), ..Default::default() })
    };
    assert_eq!(diff_with(&healthy(4, 4), &changed(healthy(4, 4), late), &forced)["verdict"], "inconclusive");
}

#[test]
fn one_url_for_both_sides_is_the_first_thing_said() {
    let at = |url: &'static str| {
        changed(healthy(4, 4), move |run| (run.server.url, run.server.start_id) = (Some(url.into()), None))
    };
    let headline =
        |other| diff(&at("http://localhost:8000"), &at(other))["headline"].as_str().unwrap().to_owned();
    assert!(headline("http://127.0.0.1:8000/").ends_with("one server was compared with itself"));
    assert_eq!(headline("http://127.0.0.1:8001"), "no gated metric is 5% worse");
}

#[test]
fn one_file_of_weights_is_one_model_with_or_without_its_folder() {
    let of = |model: &'static str| changed(healthy(4, 4), move |run| run.scenario.model = Some(model.into()));
    assert_eq!(diff(&of("dir/m.gguf"), &of("m.gguf"))["verdict"], "unchanged");
    for (one, other) in [("dir/m.gguf", "dir/n.gguf"), ("acme/m", "other/m")] {
        assert!(Diff::of(&of(one), &[of(other)], &Options::default()).is_err());
    }
}

#[test]
fn an_interval_holds_only_possible_values() {
    let of = |values: [f64; 3]| common::repeats("side", "output_throughput", &values);
    let found = diff(&of([100.0, 400.0, 20.0]), &of([0.0, 90.0, 0.0]));
    assert_eq!(metric(&found, "output_throughput")["interval_percent"][0], -100.0);
}

#[test]
fn runs_of_one_side_before_the_other_are_at_most_suspected() {
    let at = |minutes: [i64; 3], ttft: f64| {
        let mut side = runs_of(3, 4, |_, record| stream(record, ttft, 10.0, 30));
        side.runs
            .iter_mut()
            .zip(minutes)
            .for_each(|(data, minute)| data.run.started_at += SignedDuration::from_mins(minute));
        side
    };
    assert_eq!(diff(&at([0, 1, 2], 50.0), &at([3, 4, 5], 60.0))["verdict"], "suspected");
    assert_eq!(diff(&at([0, 2, 4], 50.0), &at([1, 3, 5], 60.0))["verdict"], "regression");
}

#[test]
fn runs_with_no_label_are_repeats_only_under_equal_settings() {
    let with = |seqs: &'static str, side: Side| {
        let describe = |run: &mut Run| {
            (run.label, run.server.version) = ("0.1.0".into(), Some("0.1.0".into()));
            run.server
                .settings
                .extend([("max_num_seqs".into(), seqs.into()), ("port".into(), run.id.clone())]);
        };
        changed(side, describe).runs
    };
    let unlabelled = [
        with("256", runs_of(3, 4, |_, _| {})),
        with("1", runs_of(2, 4, |_, record| stream(record, 90.0, 10.0, 30))),
    ];
    let found = diff(&runs_of(3, 4, |_, _| {}), &side("0.1.0", unlabelled.concat()));
    assert_says(&found["headline"], "Median TTFT is 80.0% worse");
    assert_says(&found["warnings"], "Left out 3 runs with other server settings");
}

#[test]
fn neighbouring_slices_cancel_a_drift_and_a_burst_of_noise() {
    // The machine halves its speed over each run, and one slice of each base is hit by something else.
    let sliced = |factor: f64, burst: f64| {
        pairs_of(4, 20, move |_, record| {
            let slice = record.index / 2;
            let slowness = factor * (1.0 + slice as f64 / 10.0) * if slice == 3 { burst } else { 1.0 };
            record.slice = Some(slice as u32);
            stream(record, 50.0, 10.0 * slowness, 30);
        })
    };
    let options = Options::default().with_threshold(2.0);
    let found = diff_with(&sliced(1.0, 3.0), &sliced(1.03, 1.0), &options);
    assert!(
        (metric(&found, "median_tpot_ms")["change_percent"].as_f64().unwrap() - 3.0).abs() < 0.01,
        "{found:#}"
    );
    assert_eq!(found["verdict"], "regression");
    // Each slice lasts the four seconds between its two requests, and the 350 ms of the second.
    let even = pairs_of(1, 20, |_, record| record.slice = Some(record.index as u32 / 2));
    assert!((even.runs[0].run.metric("duration").unwrap() - 43.5).abs() < 1e-3);
}

#[test]
fn the_ttft_per_prompt_token_is_not_printed_where_it_is_the_queue() {
    let summary = |wait_per_request: f64| {
        let side = runs_of(1, 40, |_, record| {
            stream(record, 50.0 + wait_per_request * record.index as f64, 10.0, 30)
        });
        Summary { run: &side.runs[0].run, percentiles: &[] }.to_string()
    };
    assert!(summary(0.0).contains("per prompt token"));
    assert!(summary(3000.0).contains("OVERLOADED") && !summary(3000.0).contains("per prompt token"));
}
