//! How many starts a comparison takes where starts are dear, and how often it is wrong, on seeded runs whose truth is
//! known. To print the figures in `docs/figures.md`: `cargo test --workspace --test few_starts -- --ignored --nocapture`.

mod common;
mod simulated_metrics;

use std::ops::RangeInclusive;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use runs::{DearStart, Run};
use servemark_reports::compare::{Diff, Options, Schedule, Side, Verdict, known_noise};
use simulated_metrics::{COUNTS, METRICS};

/// A store that knows the noise has so many earlier comparisons of equal servers.
const EARLIER_COMPARISONS: usize = 3;
/// The first so many cases have 1% of noise, and no regression near the threshold.
const LOW_NOISE_CASES: usize = 8;

#[derive(Clone, Copy)]
struct Machine {
    /// The noise between starts today, and in the store's comparisons if it has any, in percent.
    noise: f64,
    stored_noise: Option<f64>,
    /// The metrics whose names hold this text are worse by so many percent.
    loss: (&'static str, f64),
    runs_per_start: usize,
    /// The correlation of one start's noise with the next one's.
    drift: f64,
    /// An undecided comparison is given this many pairs in all.
    more_pairs: Option<usize>,
}

#[derive(Clone, Copy)]
enum Counted {
    AlarmWithin(usize),
    UnchangedWithin(usize),
}

/// How much slower than usual each metric is, in standard deviations. The metrics are correlated at 0.5.
type Slowness = [f64; METRICS.len()];

fn draw(random: &mut ChaCha8Rng) -> Slowness {
    let shared: f64 = random.sample(StandardNormal);
    METRICS.map(|_| (shared + random.sample::<f64, _>(StandardNormal)) / 2.0_f64.sqrt())
}

fn add_start(machine: Machine, slowness: Slowness, side: &mut Side, pair: &runs::Pair) {
    let figures: [_; METRICS.len()] = std::array::from_fn(|place| {
        let (name, scale) = METRICS[place];
        let noise = (scale * machine.noise * slowness[place] / 100.0).exp();
        let loss =
            if side.name == "candidate" && name.contains(machine.loss.0) { machine.loss.1 } else { 0.0 };
        (name, if name.ends_with("_ms") { (100.0 + loss) * noise } else { (100.0 - loss) / noise })
    });
    for repeat in 0..machine.runs_per_start {
        let mut data = common::run(&[&figures[..], &COUNTS].concat());
        data.run.label.clone_from(&side.name);
        data.run.pair = Some(pair.clone());
        data.run.dear_start = Some(DearStart { repeat, ..DearStart::default() });
        side.runs.push(data);
    }
}

/// One comparison, which stops as `loadgen ab` does. Returns its verdict and its starts, and adds its runs to the `store`.
fn compare(machine: Machine, random: &mut ChaCha8Rng, store: &mut Vec<Run>) -> (Verdict, usize) {
    let mut sides = ["base", "candidate"].map(|name| common::side(name, []));
    let mut schedule = Schedule::up_to(12, random.random());
    let mut slowness = draw(random);
    let series = store.len().to_string();
    for pairs in 1.. {
        let pair = runs::Pair { series: series.clone(), number: pairs - 1, looks: schedule.looks() };
        for side in schedule.order_of_dear_starts(pair.number) {
            for (own, fresh) in slowness.iter_mut().zip(draw(random)) {
                *own = machine.drift * *own + (1.0 - machine.drift.powi(2)).sqrt() * fresh;
            }
            add_start(machine, slowness, &mut sides[side], &pair);
        }
        if pairs == 1 {
            let first = &mut sides[0].runs[0].run;
            first.dear_start = Some(DearStart { repeat: 0, known_noise: known_noise(first, store) });
        }
        if pairs % 2 == 1 && pairs != 3 {
            continue;
        }
        let diff = Diff::between(&sides, &Options::default()).unwrap();
        if !schedule.stops_after(pairs, &diff) {
            continue;
        }
        match machine.more_pairs {
            Some(more) if pairs == 12 && diff.verdict() == Verdict::Inconclusive => {
                schedule = Schedule::up_to(more, 0).after(schedule.looks());
            }
            _ => {
                store.extend(sides.into_iter().flat_map(|side| side.runs).map(|data| data.run));
                return (diff.verdict(), 2 * pairs);
            }
        }
    }
    unreachable!("a schedule stops after its last pair")
}

fn rate(machine: Machine, counted: Counted, trials: usize, seed: u64) -> f64 {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut hits = 0;
    for _ in 0..trials {
        let mut store = Vec::new();
        if let Some(noise) = machine.stored_noise {
            for _ in 0..EARLIER_COMPARISONS {
                compare(Machine { noise, loss: ("", 0.0), ..machine }, &mut random, &mut store);
            }
        }
        let (verdict, starts) = compare(machine, &mut random, &mut store);
        hits += usize::from(match counted {
            Counted::AlarmWithin(most) => verdict.is_alarm() && starts <= most,
            Counted::UnchangedWithin(most) => verdict == Verdict::Unchanged && starts <= most,
        });
    }
    100.0 * hits as f64 / trials as f64
}

fn cases() -> Vec<(Machine, Counted, RangeInclusive<f64>)> {
    use Counted::{AlarmWithin, UnchangedWithin};
    let new = Machine {
        noise: 1.0,
        stored_noise: None,
        loss: ("", 0.0),
        runs_per_start: 1,
        drift: 0.0,
        more_pairs: None,
    };
    let known = Machine { stored_noise: Some(1.0), ..new };
    let ever = usize::MAX;
    vec![
        (Machine { loss: ("", 10.0), ..known }, AlarmWithin(4), 95.0..=100.0),
        (Machine { loss: ("median_tpot", 10.0), ..known }, AlarmWithin(4), 90.0..=100.0),
        (known, UnchangedWithin(6), 90.0..=100.0),
        (known, AlarmWithin(ever), 0.0..=5.0),
        (Machine { loss: ("", 10.0), ..new }, AlarmWithin(4), 90.0..=100.0),
        (Machine { loss: ("median_tpot", 10.0), ..new }, AlarmWithin(6), 90.0..=100.0),
        (new, UnchangedWithin(6), 80.0..=100.0),
        (new, AlarmWithin(ever), 0.0..=5.0),
        (Machine { noise: 3.0, runs_per_start: 3, ..new }, AlarmWithin(ever), 0.0..=5.0),
        (Machine { noise: 8.0, drift: 0.8, ..new }, AlarmWithin(ever), 0.0..=5.0),
        (Machine { noise: 8.0, ..new }, AlarmWithin(ever), 0.0..=5.0),
        (Machine { noise: 8.0, more_pairs: Some(24), ..new }, AlarmWithin(ever), 0.0..=5.0),
        (Machine { noise: 3.0, stored_noise: Some(3.0), ..new }, AlarmWithin(ever), 0.0..=5.0),
        (Machine { noise: 3.0, ..known }, AlarmWithin(ever), 0.0..=5.0),
        (Machine { noise: 8.0, ..known }, AlarmWithin(ever), 0.0..=5.0),
        (Machine { loss: ("median_tpot", 5.0), ..new }, UnchangedWithin(ever), 0.0..=5.0),
        (Machine { loss: ("median_tpot", 5.0), noise: 2.0, ..known }, UnchangedWithin(ever), 0.0..=5.0),
    ]
}

fn check(cases: &[(Machine, Counted, RangeInclusive<f64>)], trials: usize) {
    let mut missed = Vec::new();
    println!("| Truth | Noise | The store's noise | Counted | Rate |\n|---|---|---|---|---|");
    let rates: Vec<_> = std::thread::scope(|scope| {
        let start = |(seed, &(machine, counted, _)): (u64, &(Machine, Counted, RangeInclusive<f64>))| {
            scope.spawn(move || rate(machine, counted, trials, seed))
        };
        let threads: Vec<_> = (0..).zip(cases).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    for ((machine, counted, goal), rate) in cases.iter().zip(rates) {
        let truth = match machine.loss {
            (_, 0.0) => "no change".into(),
            ("", percent) => format!("every speed {percent}% worse"),
            (name, percent) => format!("only `{name}_ms` {percent}% worse"),
        };
        let mut what = match counted {
            Counted::AlarmWithin(usize::MAX) => "alarm".into(),
            Counted::UnchangedWithin(usize::MAX) => "`unchanged`".into(),
            Counted::AlarmWithin(starts) => format!("alarm within {starts} starts"),
            Counted::UnchangedWithin(starts) => format!("`unchanged` within {starts} starts"),
        };
        if let Some(pairs) = machine.more_pairs {
            what += &format!(", going on to {pairs} pairs");
        }
        if machine.runs_per_start > 1 {
            what += &format!(", with {} runs a start", machine.runs_per_start);
        }
        let drifting = if machine.drift > 0.0 { ", drifting" } else { "" };
        let stored = machine.stored_noise.map_or("none".into(), |noise| format!("{noise}%"));
        let row = format!("| {truth} | {}%{drifting} | {stored} | {what} | {rate:.1}% |", machine.noise);
        println!("{row}");
        if !goal.contains(&rate) {
            missed.push(row);
        }
    }
    assert!(missed.is_empty(), "goals missed:\n{}", missed.join("\n"));
}

#[test]
fn at_low_noise_a_regression_takes_four_starts_and_a_pass_six() {
    check(&cases()[..LOW_NOISE_CASES], 200);
}

#[test]
#[ignore = "takes minutes; prints the table for the docs"]
fn every_rate_meets_its_goal_in_1000_trials() {
    check(&cases(), 1000);
}
