//! How often verdicts are wrong, on seeded runs whose truth is known. To print the figures in
//! `docs/figures.md`: `cargo test --workspace --test simulation -- --ignored --nocapture`.

mod common;
mod simulated_metrics;

use std::ops::RangeInclusive;

use jiff::SignedDuration;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{StandardNormal, StudentT};
use runs::RunData;
use servemark_reports::compare::{Diff, Options, Schedule, Side, Verdict};
use servemark_reports::gate::Thresholds;
use simulated_metrics::{COUNTS, METRICS};

use Counted::{Alarm, AlarmWithinThreePairs, Passed, Regression, SettledAsAdvised, Unchanged};
use Design::{Blocks, Pairs, Resident};
use Noise::{Drifting, HeavyTailed, Normal};

const CORRELATION: f64 = 0.5;
const DRIFT: f64 = 0.8;
/// Twelve pairs of twenty one-second slices a side leave two of ten minutes for the starts.
const SLICES: u32 = 20;
/// In percent: how much one slice varies beside the drift, and how much two starts of one server differ.
const SLICE_NOISE: f64 = 3.0;
const START_NOISE: f64 = 1.0;

/// How much slower than usual each metric is, as a logarithm.
type Slowness = [f64; METRICS.len()];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Noise {
    Normal,
    /// Student's t with three degrees of freedom.
    HeavyTailed,
    /// AR(1) from run to run, or from slice to slice.
    Drifting,
}

#[derive(Clone, Copy, PartialEq)]
enum Design {
    /// Five runs of the base, then five of the candidate.
    Blocks,
    /// Up to 12, stopping as `loadgen ab` does.
    Pairs,
    /// The same with `--resident --threshold 2`.
    Resident,
}

#[derive(Clone, Copy, PartialEq)]
enum Counted {
    Alarm,
    Regression,
    Unchanged,
    /// The judge gave exit 0.
    Passed,
    AlarmWithinThreePairs,
    /// Among inconclusive trials, those that a new `ab` with the advised `--max-pairs` settles.
    SettledAsAdvised,
}

#[derive(Clone)]
struct Case {
    design: Design,
    noise: Noise,
    noise_percent: f64,
    /// The metric that is worse, and by how many percent.
    loss: Option<(&'static str, f64)>,
    counted: Counted,
    /// The percentage of trials in which that should come.
    goal: RangeInclusive<f64>,
}

/// Makes the runs of a case, in the order of time.
struct Machine<'a> {
    case: &'a Case,
    random: ChaCha8Rng,
    state: Option<Slowness>,
    runs_made: i64,
}

impl Machine<'_> {
    /// Correlated draws with a variance of 1.
    fn draws(&mut self) -> Slowness {
        let mut draw = || match self.case.noise {
            HeavyTailed => self.random.sample(StudentT::new(3.0).unwrap()) / 3.0_f64.sqrt(),
            _ => self.random.sample(StandardNormal),
        };
        let shared = draw();
        METRICS.map(|_| CORRELATION.sqrt() * shared + (1.0 - CORRELATION).sqrt() * draw())
    }

    /// The machine's next state, in percent.
    fn next_state(&mut self) -> Slowness {
        let fresh = self.draws();
        let state = match self.state.filter(|_| self.case.noise == Drifting) {
            Some(last) => std::array::from_fn(|i| DRIFT * last[i] + (1.0 - DRIFT * DRIFT).sqrt() * fresh[i]),
            None => fresh,
        };
        self.state = Some(state);
        state.map(|draw| draw * self.case.noise_percent)
    }

    fn figures(&self, side: usize, percents: Slowness) -> [(&'static str, f64); METRICS.len()] {
        std::array::from_fn(|i| {
            let (name, scale) = METRICS[i];
            let loss = self.case.loss.filter(|loss| side == 1 && loss.0 == name).map_or(0.0, |loss| loss.1);
            let noise = (scale * percents[i] / 100.0).exp();
            (name, if name.ends_with("_ms") { (100.0 + loss) * noise } else { (100.0 - loss) / noise })
        })
    }

    fn run_of(&mut self, side: usize, percents: Slowness) -> RunData {
        let mut data = common::run(&[&self.figures(side, percents)[..], &COUNTS].concat());
        self.runs_made += 1;
        data.run.started_at += SignedDuration::from_millis(self.runs_made);
        data
    }

    /// One run of each side, the base's first in the result.
    fn pair(&mut self, order: [usize; 2]) -> [RunData; 2] {
        if self.case.design != Resident {
            let mut made = order.map(|side| {
                let state = self.next_state();
                self.run_of(side, state)
            });
            made.swap(0, order[0]);
            return made;
        }
        let starts = [self.draws(), self.draws()];
        let (mut sums, mut slices) = ([Slowness::default(); 2], [Vec::new(), Vec::new()]);
        for slice in 0..SLICES {
            for side in if slice % 2 == 0 { order } else { [order[1], order[0]] } {
                let (state, own) = (self.next_state(), self.draws());
                let all: Slowness =
                    std::array::from_fn(|i| state[i] + SLICE_NOISE * own[i] + START_NOISE * starts[side][i]);
                sums[side] = std::array::from_fn(|i| sums[side][i] + all[i] / f64::from(SLICES));
                let averages = self.figures(side, all).into_iter().filter(|(name, _)| !name.starts_with('p'));
                slices[side].push((slice, averages.map(|(name, value)| (name.into(), value)).collect()));
            }
        }
        [0, 1].map(|side| {
            let mut data = self.run_of(side, sums[side]);
            data.run.slices = slices[side].drain(..).collect();
            data
        })
    }

    fn trial(&mut self, max_pairs: usize) -> (Diff, [Side; 2]) {
        let options = Options {
            thresholds: Thresholds {
                default: (self.case.design == Resident).then_some(2.0),
                ..Default::default()
            },
            ..Options::default()
        };
        let judge = |sides: &[Side; 2]| Diff::of(&sides[0], &sides[1..], &options).unwrap();
        let mut sides = ["base", "candidate"].map(|name| common::side(name, []));
        self.state = None;
        if self.case.design == Blocks {
            for side in [[0; 5], [1; 5]].concat() {
                let state = self.next_state();
                sides[side].runs.push(self.run_of(side, state));
            }
            return (judge(&sides), sides);
        }
        let schedule = Schedule::up_to(max_pairs, self.random.random());
        for pairs in 1.. {
            for (side, data) in
                sides.iter_mut().zip(self.pair(schedule.order(pairs - 1).map(|side| side as usize)))
            {
                side.runs.push(common::in_pair(data, pairs - 1, schedule.looks()));
            }
            // No trial here can stop after one pair, or after any other odd number but three.
            if pairs.is_multiple_of(2) || pairs == 3 || pairs == max_pairs {
                let diff = judge(&sides);
                if schedule.stops_after(pairs, &diff) {
                    return (diff, sides);
                }
            }
        }
        unreachable!("a schedule stops after its last pair")
    }
}

/// The percentage of trials with what is counted: ours, and that of a 5% threshold on one run a side.
fn rates(case: &Case, trials: usize, seed: u64) -> [f64; 2] {
    let mut machine = Machine { case, random: ChaCha8Rng::seed_from_u64(seed), state: None, runs_made: 0 };
    let (mut counts, mut counted) = ([0; 2], 0);
    for _ in 0..if case.counted == SettledAsAdvised { trials / 4 } else { trials } {
        let (diff, [base, candidate]) = machine.trial(12);
        let ours = match case.counted {
            Alarm => diff.verdict().is_alarm(),
            Regression => diff.verdict() == Verdict::Regression,
            Unchanged => diff.verdict() == Verdict::Unchanged,
            Passed => diff.decision().passes(),
            AlarmWithinThreePairs => diff.verdict().is_alarm() && base.runs.len() <= 3,
            SettledAsAdvised => match common::json(&diff)["comparisons"][0]["more_runs"].as_u64() {
                Some(more) => machine.trial(12 + more as usize).0.verdict() != Verdict::Inconclusive,
                None => continue,
            },
        };
        let is_past = |&(name, _): &(&str, f64)| {
            let ratio = candidate.runs[0].run.metric(name).unwrap() / base.runs[0].run.metric(name).unwrap();
            if name.ends_with("_ms") { ratio > 1.05 } else { ratio < 0.95 }
        };
        // A threshold has two answers, so whatever is no alarm passes for unchanged.
        let plain = METRICS.iter().any(is_past) != matches!(case.counted, Unchanged | Passed);
        counts = [counts[0] + usize::from(ours), counts[1] + usize::from(plain)];
        counted += 1;
    }
    counts.map(|count| 100.0 * count as f64 / f64::from(counted))
}

fn cases() -> Vec<Case> {
    let (rarely, mostly, nearly_always) = (0.0..=5.0, 80.0..=100.0, 95.0..=100.0);
    let mut cases = Vec::new();
    let mut add = |design, noises: &[Noise], noise_percent, loss, counted, goal: &RangeInclusive<f64>| {
        cases.extend(noises.iter().map(|&noise| Case {
            design,
            noise,
            noise_percent,
            loss,
            counted,
            goal: goal.clone(),
        }));
    };
    let all = &[Normal, HeavyTailed, Drifting];
    add(Pairs, all, 3.0, None, Alarm, &rarely);
    add(Pairs, all, 8.0, None, Alarm, &rarely);
    add(Pairs, all, 3.0, None, Unchanged, &mostly);
    add(Pairs, all, 3.0, Some(("median_ttft_ms", 10.0)), Alarm, &nearly_always);
    add(Pairs, &[Normal], 3.0, Some(("mean_tpot_ms", 10.0)), Alarm, &nearly_always);
    add(Pairs, &[Normal], 1.5, Some(("p99_itl_ms", 10.0)), Alarm, &nearly_always);
    add(Pairs, all, 2.0, Some(("median_tpot_ms", 5.0)), Unchanged, &rarely);
    add(Pairs, &[Normal], 2.0, Some(("output_throughput", 5.0)), Unchanged, &rarely);
    add(Pairs, &[Normal], 8.0, Some(("median_tpot_ms", 100.0)), AlarmWithinThreePairs, &nearly_always);
    add(Pairs, &[Normal], 5.0, None, SettledAsAdvised, &mostly);
    add(Resident, &[Drifting], 5.0, Some(("median_tpot_ms", 3.0)), Alarm, &mostly);
    add(Resident, &[Drifting], 5.0, None, Alarm, &rarely);
    add(Blocks, &[Normal], 3.0, None, Alarm, &rarely);
    add(Blocks, &[Drifting], 8.0, None, Regression, &rarely);
    add(Blocks, &[Normal], 3.0, Some(("median_ttft_ms", 16.0)), Alarm, &nearly_always);
    add(Pairs, all, 8.0, None, Passed, &nearly_always);
    add(Pairs, &[Normal], 8.0, Some(("median_tpot_ms", 15.0)), Passed, &(0.0..=10.0));
    add(Pairs, &[Normal], 30.0, Some(("median_tpot_ms", 70.0)), Passed, &rarely);
    cases
}

fn check(trials: usize) {
    let mut missed = Vec::new();
    println!(
        "| Truth | Runs | Noise | Counted | Goal | servemark | 5% threshold |\n|---|---|---|---|---|---|---|"
    );
    for (seed, case) in (0..).zip(cases()) {
        // A rate near its goal cannot be told from it in few trials.
        let is_near = |rate: f64| {
            [case.goal.start(), case.goal.end()]
                .iter()
                .any(|&end| end % 100.0 != 0.0 && (rate - end).abs() < 1.5)
        };
        let first = rates(&case, trials, seed);
        let [ours, threshold] =
            if is_near(first[0]) && trials < 2000 { rates(&case, 2000, seed) } else { first };
        let truth = case.loss.map_or("no change".into(), |(name, loss)| format!("`{name}` {loss}% worse"));
        let design = match case.design {
            Blocks => "5, then 5",
            Pairs => "pairs",
            Resident => "resident",
        };
        let noise = format!("{}% {:?}", case.noise_percent, case.noise).to_lowercase().replace("yt", "y-t");
        let counted = match case.counted {
            Alarm => "alarm",
            Regression => "`regression`",
            Unchanged => "`unchanged`",
            Passed => "exit 0",
            AlarmWithinThreePairs => "alarm within 3 pairs",
            SettledAsAdvised => "settled by the advised pairs",
        };
        let goal = match case.goal.clone().into_inner() {
            (0.0, most) => format!("≤ {most}%"),
            (least, _) => format!("≥ {least}%"),
        };
        let threshold =
            if case.counted == SettledAsAdvised { String::new() } else { format!("{threshold:.1}%") };
        let row = format!("| {truth} | {design} | {noise} | {counted} | {goal} | {ours:.1}% | {threshold} |");
        println!("{row}");
        if !case.goal.contains(&ours) {
            missed.push(row);
        }
    }
    assert!(missed.is_empty(), "goals missed:\n{}", missed.join("\n"));
}

#[test]
fn the_simulated_metrics_are_the_gated_ones_and_an_interval_past_the_threshold_is_always_an_alarm() {
    let loss = Some(("p95_ttft_ms", 20.0));
    let case =
        Case { design: Pairs, noise: Normal, noise_percent: 6.0, loss, counted: Alarm, goal: 0.0..=100.0 };
    let mut machine =
        Machine { case: &case, random: ChaCha8Rng::seed_from_u64(0), state: None, runs_made: 0 };
    let mut past = 0;
    for _ in 0..100 {
        let diff = common::json(&machine.trial(12).0);
        let gated = diff["metrics"].as_array().unwrap().iter().filter(|metric| metric["gated"] == true);
        let expected = METRICS.iter().map(|metric| metric.0).chain(["failure_rate", "bad_reply_rate"]);
        assert!(gated.map(|metric| metric["name"].as_str().unwrap()).eq(expected), "{diff:#}");
        if common::metric(&diff, "p95_ttft_ms")["interval_percent"][0].as_f64().unwrap() > 5.0 {
            assert_eq!(diff["verdict"], "regression");
            past += 1;
        }
    }
    assert!((10..90).contains(&past), "{past}");
}

#[test]
fn every_rate_meets_its_goal() {
    check(400);
}

#[test]
#[ignore = "takes minutes; prints the table for the docs"]
fn every_rate_meets_its_goal_in_4000_trials() {
    check(4000);
}
