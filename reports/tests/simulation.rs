//! How often verdicts are wrong, on seeded runs whose truth is known. To print the table in
//! `docs/verdicts.md`: `cargo test --workspace --test simulation -- --ignored --nocapture`.

mod common;

use std::ops::RangeInclusive;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{StandardNormal, StudentT};
use runs::RunData;
use servemark_reports::compare::{Diff, Options, Schedule, Verdict};

use Design::{Pairs, Repeats};
use Noise::{Drifting, HeavyTailed, Normal};

/// The loss, if any, is in the first. The last two are better when higher.
const METRICS: [&str; 8] = [
    "median_ttft_ms",
    "mean_ttft_ms",
    "median_tpot_ms",
    "mean_tpot_ms",
    "median_itl_ms",
    "median_e2el_ms",
    "request_throughput",
    "output_throughput",
];
const CORRELATION: f64 = 0.5;
const DRIFT: f64 = 0.8;
const REQUESTS: f64 = 200.0;
/// How much one request varies, beyond what pairing by prompt removes.
const REQUEST_NOISE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Noise {
    Normal,
    /// Student's t with three degrees of freedom.
    HeavyTailed,
    /// AR(1) from run to run.
    Drifting,
}

#[derive(Clone, Copy, PartialEq)]
enum Design {
    /// Five runs of the base, then five of the candidate.
    Repeats,
    /// Up to 12, stopping as `loadgen ab` does.
    Pairs,
}

struct Case {
    design: Design,
    noise: Noise,
    noise_percent: f64,
    loss_percent: f64,
    /// The verdict that is counted.
    counted: Verdict,
    /// The percentage of trials in which it should come.
    goal: RangeInclusive<f64>,
}

/// The runs of one trial, in the order of time.
struct Machine<'a> {
    case: &'a Case,
    random: &'a mut ChaCha8Rng,
    mood: Option<[f64; 8]>,
}

impl Machine<'_> {
    /// A draw with a variance of 1.
    fn draw(&mut self) -> f64 {
        match self.case.noise {
            HeavyTailed => self.random.sample(StudentT::new(3.0).unwrap()) / 3.0_f64.sqrt(),
            _ => self.random.sample(StandardNormal),
        }
    }

    fn run(&mut self, side: usize) -> RunData {
        let shared = self.draw();
        let fresh = [(); 8].map(|()| CORRELATION.sqrt() * shared + (1.0 - CORRELATION).sqrt() * self.draw());
        let mood = match self.mood.filter(|_| self.case.noise == Drifting) {
            Some(last) => std::array::from_fn(|i| DRIFT * last[i] + (1.0 - DRIFT * DRIFT).sqrt() * fresh[i]),
            None => fresh,
        };
        self.mood = Some(mood);
        let metrics: [_; 8] = std::array::from_fn(|i| {
            let loss = if side == 1 && i == 0 { self.case.loss_percent } else { 0.0 };
            let slowness = (mood[i] * self.case.noise_percent / 100.0).exp() * (1.0 + loss / 100.0);
            (METRICS[i], if i < 6 { 100.0 * slowness } else { 100.0 / slowness })
        });
        common::run(&metrics)
    }

    /// Our verdict, and the first run of each side.
    fn trial(&mut self) -> (Verdict, [RunData; 2]) {
        let mut sides = ["base", "candidate"].map(|name| common::side(name, []));
        let judge = |sides: &[_; 2]| Diff::of(&sides[0], &sides[1..], &Options::default()).unwrap().verdict();
        if self.case.design == Repeats {
            (0..10).for_each(|place| sides[place / 5].runs.push(self.run(place / 5)));
        } else {
            let schedule = Schedule::up_to(12, self.random.random());
            for pair in 0..12 {
                for side in schedule.order(pair) {
                    sides[side].runs.push(common::in_pair(self.run(side), pair, schedule.looks()));
                }
                if schedule.looks_after(pair + 1) && judge(&sides) != Verdict::Inconclusive {
                    break;
                }
            }
        }
        (judge(&sides), sides.map(|mut side| side.runs.swap_remove(0)))
    }
}

/// The percentage of trials with the counted verdict: ours, a 5% threshold's and a per-request t-test's.
fn rates(case: &Case, trials: usize, seed: u64) -> [f64; 3] {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut counts = [0; 3];
    for _ in 0..trials {
        let (verdict, [base, candidate]) = Machine { case, random: &mut random, mood: None }.trial();
        let ratio =
            |i: usize| candidate.run.metric(METRICS[i]).unwrap() / base.run.metric(METRICS[i]).unwrap();
        let past_threshold = (0..8).any(|i| if i < 6 { ratio(i) > 1.05 } else { ratio(i) < 0.95 });
        let found = [past_threshold, t_test_passes(ratio(0).ln(), &mut random)];
        // The plain methods have two answers, so whatever is no alarm passes for unchanged.
        let [threshold, t_test] = found.map(|alarm| alarm == case.counted.is_alarm());
        for (count, hit) in counts.iter_mut().zip([verdict == case.counted, threshold, t_test]) {
            *count += usize::from(hit);
        }
    }
    counts.map(|count| 100.0 * count as f64 / trials as f64)
}

/// A one-sided test at 5% on paired requests, from two runs that differ by `log_ratio`.
fn t_test_passes(log_ratio: f64, random: &mut ChaCha8Rng) -> bool {
    let mut difference =
        |_| log_ratio + 2.0_f64.sqrt() * REQUEST_NOISE * random.sample::<f64, _>(StandardNormal);
    let differences: Vec<_> = (0..REQUESTS as usize).map(&mut difference).collect();
    let mean = differences.iter().sum::<f64>() / REQUESTS;
    let variance = differences.iter().map(|one| (one - mean).powi(2)).sum::<f64>() / (REQUESTS - 1.0);
    mean / (variance / REQUESTS).sqrt() > 1.6525
}

fn cases() -> Vec<Case> {
    let (rarely, nearly_always) = (0.0..=5.0, 95.0..=100.0);
    let mut cases = Vec::new();
    let mut add =
        |design, noises: &[Noise], noise_percent, loss_percent, counted, goal: &RangeInclusive<f64>| {
            let case =
                |&noise| Case { design, noise, noise_percent, loss_percent, counted, goal: goal.clone() };
            cases.extend(noises.iter().map(case));
        };
    let (steady, all) = (&[Normal, HeavyTailed], &[Normal, HeavyTailed, Drifting]);
    for noise_percent in [3.0, 8.0] {
        add(Repeats, steady, noise_percent, 0.0, Verdict::Regression, &rarely);
        add(Pairs, all, noise_percent, 0.0, Verdict::Regression, &rarely);
    }
    add(Repeats, steady, 3.0, 16.0, Verdict::Regression, &nearly_always);
    add(Pairs, all, 3.0, 10.0, Verdict::Regression, &nearly_always);
    add(Pairs, all, 2.0, 0.0, Verdict::Unchanged, &(90.0..=100.0));
    add(Pairs, all, 2.0, 5.0, Verdict::Unchanged, &rarely);
    cases
}

fn check(trials: usize) {
    let mut missed = Vec::new();
    println!("| Truth | Runs | Noise | Counted | Goal | servemark | 5% threshold | t-test on requests |");
    for (seed, case) in (0..).zip(cases()) {
        let [ours, threshold, t_test] = rates(&case, trials, seed);
        let truth = if case.loss_percent > 0.0 {
            format!("{}% worse", case.loss_percent)
        } else {
            "no change".into()
        };
        let design = if case.design == Pairs { "pairs" } else { "5 a side" };
        let noise = format!("{}% {:?}", case.noise_percent, case.noise).to_lowercase().replace("yt", "y-t");
        let goal = match &case.goal {
            goal if *goal.start() > 0.0 => format!("≥ {}%", goal.start()),
            goal => format!("≤ {}%", goal.end()),
        };
        let counted = case.counted;
        let row = format!(
            "| {truth} | {design} | {noise} | {counted} | {goal} | {ours:.1}% | {threshold:.1}% | {t_test:.1}% |"
        );
        println!("{row}");
        if !case.goal.contains(&ours) {
            missed.push(row);
        }
    }
    assert!(missed.is_empty(), "goals missed:\n{}", missed.join("\n"));
}

#[test]
fn every_rate_meets_its_goal() {
    check(600);
}

#[test]
#[ignore = "takes a minute; prints the table for the docs"]
fn every_rate_meets_its_goal_in_4000_trials() {
    check(4000);
}
