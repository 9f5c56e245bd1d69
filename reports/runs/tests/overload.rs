//! The overload notice, against simulated servers whose capacity is known.

use std::collections::VecDeque;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Exp};
use servemark_runs::analysis::{Analysis, Load, Sign};
use servemark_runs::{Cause, Outcome, Record, Run};

const SEEDS: u64 = 40;

/// Continuous batching: a step takes `step_ms`, and `token_ms` for each token in it.
#[derive(Clone, Copy)]
struct Server {
    step_ms: f64,
    token_ms: f64,
    places: usize,
}

/// 200 requests at `rate`, of 10 to 190 tokens in and as many out.
fn simulate(server: Server, rate: f64, seed: u64) -> Analysis {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let gaps: Vec<f64> = Exp::new(1.0).unwrap().sample_iter(&mut rng).take(200).collect();
    let (scale, mut due) = (200.0 / rate / gaps.iter().sum::<f64>(), Duration::ZERO);
    let arrive = |gap: &f64| {
        due += Duration::from_secs_f64(gap * scale);
        let mut record = Record { intended: due, released: due, sent: due, ..Record::default() };
        (record.tokens.input, record.tokens.output) =
            (rng.random_range(10..=190), rng.random_range(10..=190));
        Record { outcome: Outcome::Completed { finish_reason: "length".into() }, ..record }
    };
    let mut queue: VecDeque<_> = gaps.iter().map(arrive).collect();
    let (mut now, mut batch, mut done) = (Duration::ZERO, Vec::<Record>::new(), Vec::new());
    while !batch.is_empty() || !queue.is_empty() {
        if batch.is_empty() {
            now = now.max(queue[0].sent);
        }
        while batch.len() < server.places && queue.front().is_some_and(|next| next.sent <= now) {
            batch.extend(queue.pop_front());
        }
        let tokens: u32 =
            batch.iter().map(|record| if record.chunks.is_empty() { record.tokens.input } else { 1 }).sum();
        now += Duration::from_secs_f64((server.step_ms + server.token_ms * f64::from(tokens)) / 1e3);
        for record in &mut batch {
            record.closed = now - record.sent;
            record.chunks = record.chunks.iter().chain([record.closed]).collect();
        }
        done.extend(batch.extract_if(.., |record| record.chunks.len() == record.tokens.output as usize));
    }
    Analysis::of(&done)
}

fn alarms(server: Server, rate: f64) -> u64 {
    (0..SEEDS).filter(|&seed| matches!(simulate(server, rate, seed).load, Load::Overloaded { .. })).count()
        as u64
}

/// Eight places, each held for a second: 8 req/s.
const FEW_PLACES: Server = Server { step_ms: 10.0, token_ms: 0.0, places: 8 };
/// No queue, and 0.2 s of work in a request: 5 req/s.
const ENDLESS_BATCH: Server = Server { step_ms: 10.0, token_ms: 1.0, places: usize::MAX };

#[test]
fn a_rate_below_capacity_raises_no_notice() {
    assert_eq!([2.0, 4.0, 6.4].map(|rate| alarms(FEW_PLACES, rate)), [0; 3]);
    assert_eq!([1.0, 2.5, 4.0].map(|rate| alarms(ENDLESS_BATCH, rate)), [0; 3]);
}

#[test]
fn a_rate_well_above_capacity_always_does() {
    assert_eq!([10.4, 16.0, 160.0].map(|rate| alarms(FEW_PLACES, rate)), [SEEDS; 3]);
    assert_eq!([12.5, 16.0, 50.0].map(|rate| alarms(ENDLESS_BATCH, rate)), [SEEDS; 3]);
}

#[test]
fn a_long_drain_is_no_overload_though_throughput_reads_far_below_the_rate() {
    let slow_but_roomy = Server { step_ms: 60.0, token_ms: 0.05, places: 256 };
    assert_eq!(alarms(slow_but_roomy, 16.0), 0);
    let backlog = simulate(slow_but_roomy, 16.0, 0).backlog;
    let achieved = 200.0 / (backlog.slice_s * backlog.open.len() as f64);
    assert!(achieved < 10.0 && !backlog.steady, "{achieved} req/s");
}

#[test]
fn the_suggested_rate_is_sustained_and_steady() {
    let Load::Overloaded { suggested_rate: Some(rate), .. } = simulate(FEW_PLACES, 16.0, 0).load else {
        panic!("no notice")
    };
    assert!((4.5..=6.0).contains(&rate), "{rate}");
    let again = simulate(FEW_PLACES, rate, 0);
    assert_eq!((again.load, again.backlog.steady), (Load::Sustained, true));
}

#[test]
fn a_server_that_sheds_half_of_the_load_is_overloaded_though_nobody_waits() {
    let load = |cause, message: &str| {
        let record = |index: usize| {
            let (due, first) = (Duration::from_millis(100 * index as u64), Duration::from_millis(20));
            let outcome = match index % 2 {
                0 => Outcome::Completed { finish_reason: "length".into() },
                _ => Outcome::Failed { cause, message: message.into() },
            };
            let chunks = [first].into_iter().filter(|_| index.is_multiple_of(2)).collect();
            Record {
                index,
                intended: due,
                released: due,
                sent: due,
                chunks,
                closed: first,
                outcome,
                ..Record::default()
            }
        };
        Analysis::of(&(0..100).map(record).collect::<Vec<_>>()).load
    };
    for shed in [load(Cause::RateLimited, "HTTP 429 slow down"), load(Cause::ServerError, "HTTP 503 busy")] {
        assert!(
            matches!(shed, Load::Overloaded { sign: Sign::Shed, suggested_rate: Some(3.5), .. }),
            "{shed:?}"
        );
    }
    assert_eq!(load(Cause::Rejected, "HTTP 400 too long"), Load::Sustained);
}

/// Forty requests, each due at `due_ms` and sent at `sent_ms`, whose TTFT is `ttft_ms`. All three take its place.
fn requests(due_ms: fn(u64) -> u64, sent_ms: fn(u64) -> u64, ttft_ms: fn(u64) -> u64) -> Vec<Record> {
    let record = |place: u64| Record {
        index: place as usize,
        intended: Duration::from_millis(due_ms(place)),
        released: Duration::from_millis(sent_ms(place)),
        sent: Duration::from_millis(sent_ms(place)),
        chunks: [Duration::from_millis(ttft_ms(place))].into_iter().collect(),
        closed: Duration::from_millis(ttft_ms(place)),
        outcome: Outcome::Completed { finish_reason: "length".into() },
        ..Record::default()
    };
    (0..40).map(record).collect()
}

#[test]
fn a_closed_loop_has_no_intended_times_and_no_backlog_but_a_capped_rate_has_both() {
    let intended_ttft = |records: &[Record]| {
        let mut run = Run::default();
        run.sum_up(records, &[]);
        run.metric("p99_intended_ttft_ms")
    };
    let most_open = |records: &[Record]| Analysis::of(records).backlog.open.into_iter().fold(0.0, f64::max);

    let closed_loop = requests(|_| 0, |place| 100 * place, |_| 100);
    assert_eq!(intended_ttft(&closed_loop), None);
    assert_eq!(most_open(&closed_loop), 1.0);
    assert_eq!(Analysis::of(&closed_loop).held_by_cap, 0);

    let capped_rate = requests(|place| 10 * place, |place| 100 * place, |_| 100);
    assert!(intended_ttft(&capped_rate) > Some(3000.0));
    assert!(most_open(&capped_rate) > 30.0);
}

#[test]
fn a_latency_that_keeps_rising_or_falling_is_a_drift_and_a_slow_start_is_not() {
    let analyse = |ttft_ms| Analysis::of(&requests(|place| 500 * place, |place| 500 * place, ttft_ms));
    let rising = analyse(|place| 31 + 2 * place);
    assert_eq!(rising.drift.unwrap().medians_ms, [40.0, 60.0, 80.0, 100.0]);
    assert!(!rising.backlog.steady);
    assert!(analyse(|place| 110 - 2 * place).drift.is_some());

    let slow_start = analyse(|place| if place < 8 { 200 } else { 50 });
    assert!(slow_start.drift.is_none() && slow_start.backlog.steady);
}

#[test]
fn requests_that_are_turned_away_inside_the_stream_are_an_overload() {
    let load_with = |cause: Cause| {
        let mut records = requests(|place| 500 * place, |place| 500 * place, |_| 50);
        for record in records.iter_mut().step_by(3) {
            record.outcome = Outcome::Failed { cause, message: String::new() };
        }
        Analysis::of(&records).load
    };
    assert!(matches!(load_with(Cause::Shed), Load::Overloaded { sign: Sign::Shed, .. }));
    assert_eq!(load_with(Cause::StreamError), Load::Sustained);
}
