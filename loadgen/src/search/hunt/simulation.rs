//! Hunts on simulated servers, whose noise is seeded and whose slowdowns are known.

use std::time::Duration;

use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, StudentT};
use reports::compare::{Diff, Options, Schedule, Side, SideId, Verdict};
use runs::{Pair, Run, RunData};

use super::confirm::gate_for;
use super::pace::Load;
use super::search::Search;
use super::trials::{Bench, Slowdown, Trial, metrics};
use super::workload::{Axis, Property, Workload};
use crate::spec::{Feature, Features};

/// Tells whether the candidate is slower on a workload.
type Trigger = fn(Workload) -> bool;

struct Simulated {
    trigger: Trigger,
    /// The scale of each run's noise, which has heavy tails.
    noise: f64,
    rng: ChaCha8Rng,
    elapsed: Duration,
}

impl Simulated {
    /// The candidate's TTFT is 30% worse where the trigger holds.
    fn run(&mut self, workload: Workload, side: SideId) -> Run {
        let tails = StudentT::new(4.0).unwrap();
        let mut noise = || (self.noise * tails.sample(&mut self.rng)).exp();
        let (machine, slowdown) =
            (noise(), if side == SideId::Candidate && (self.trigger)(workload) { 1.3 } else { 1.0 });
        let (ttft, tpot) = (100.0 * machine * noise() * slowdown, 10.0 * machine);
        let figures = [0.0, ttft, tpot, ttft + 7.0 * tpot, 1e4 / (ttft + 7.0 * tpot)];
        let named = metrics().into_iter().map(|metric| metric.name).zip(figures.map(Some));
        let mut run =
            Run { id: self.rng.random::<u64>().to_string(), metrics: named.collect(), ..Run::default() };
        run.metrics.extend([
            ("completed".into(), Some(6.0)),
            ("failed".into(), Some(0.0)),
            ("duration".into(), Some(0.5)),
        ]);
        run
    }

    fn confirms(&mut self, workload: Workload, slowdown: Slowdown) -> bool {
        let (schedule, options, mut sides) =
            (Schedule::up_to(12, 0), gate_for(slowdown, &Options::default()), <[Side; 2]>::default());
        (0..).find_map(|number| {
            let pair = Some(Pair { series: "s".into(), number, looks: schedule.looks() });
            for side in SideId::BOTH {
                sides[side].runs.push(RunData {
                    run: Run { pair: pair.clone(), ..self.run(workload, side) },
                    records: Vec::new(),
                });
            }
            let diff = Diff::between(&sides, &options).unwrap();
            schedule.stops_after(number + 1, &diff).then(|| diff.verdict() == Verdict::Regression)
        }) == Some(true)
    }
}

impl Bench for Simulated {
    fn trial(&mut self, workload: Workload, _: Load) -> Result<Trial> {
        self.elapsed += Duration::from_secs(2);
        let [base, candidate] = SideId::BOTH.map(|side| self.run(workload, side));
        let is_refused = workload.features.has(Feature::Tools) && workload.features.has(Feature::JsonSchema);
        Ok(if is_refused {
            Trial::Unsupported("not both".into())
        } else {
            Trial::between(&base, Some(&candidate))
        })
    }

    fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

/// The findings of a hunt of ten minutes, and how many leads it had. `after_restart` is the trigger on fresh starts.
fn hunt(trigger: Trigger, after_restart: Trigger, noise: f64, seed: u64) -> (Vec<Workload>, usize) {
    let mut bench =
        Simulated { trigger, noise, rng: ChaCha8Rng::seed_from_u64(seed), elapsed: Duration::ZERO };
    let mut search = Search::new(&mut bench, Duration::from_secs(360), 10.0);
    search.run(seed).unwrap();
    let leads = search.leads;
    bench.trigger = after_restart;
    (
        leads
            .iter()
            .filter(|&&(workload, slowdown)| bench.confirms(workload, slowdown))
            .map(|lead| lead.0)
            .collect(),
        leads.len(),
    )
}

#[test]
fn equal_servers_give_a_finding_in_at_most_one_hunt_of_twenty() {
    const HUNTS: u64 = 200;
    // In a third of the hunts, the candidate's first start happens to be a bad one.
    let flukes: [Trigger; 3] = [|_| false, |_| false, |workload| workload.features.has(Feature::Stop)];
    let hunts: Vec<_> = (0..HUNTS)
        .map(|seed| hunt(flukes[seed as usize % 3], |_| false, [0.03, 0.08][seed as usize % 2], seed))
        .collect();
    let (with_leads, with_findings) = (
        hunts.iter().filter(|hunt| hunt.1 > 0).count(),
        hunts.iter().filter(|hunt| !hunt.0.is_empty()).count(),
    );
    println!("Of {HUNTS} simulated hunts, {with_leads} had a lead and {with_findings} a finding.");
    assert!(with_leads >= 10, "the noise must make leads, or the confirmation is not tested");
    assert!(20 * with_findings as u64 <= HUNTS);
}

#[test]
fn a_regression_is_found_with_its_trigger_and_nothing_more() {
    let with = |names| {
        Features::parse(names)
            .unwrap()
            .iter()
            .map(Property::Feature)
            .fold(Workload::default(), Workload::with)
    };
    let at = |axis, level| Workload::default().with(Property::Level(axis, level));
    let cases: [(Trigger, Workload); 5] = [
        (|workload| workload.features.has(Feature::Sampling), with("sampling")),
        (
            |workload| workload.features.has(Feature::Stop) && workload.features.has(Feature::Seed),
            with("stop+seed"),
        ),
        (
            |workload| workload.level(Axis::InputLen) + workload.features.added_tokens() > 300,
            at(Axis::InputLen, 320),
        ),
        (|workload| workload.level(Axis::Concurrency) > 8, at(Axis::Concurrency, 10)),
        (
            |workload| workload.features.has(Feature::Logprobs) && workload.level(Axis::Concurrency) > 2,
            with("logprobs").with(Property::Level(Axis::Concurrency, 3)),
        ),
    ];
    for (trigger, expected) in cases {
        let is_right = |seed: &u64| matches!(hunt(trigger, trigger, 0.015, *seed).0[..], [found] if found.is_like(expected) && trigger(found));
        assert!((0..10).filter(is_right).count() >= 9, "{expected}");
    }
}
