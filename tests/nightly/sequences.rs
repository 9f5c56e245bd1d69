//! Random sequences of nights, edits, re-runs, deletions and interruptions. In none of them does a regression of three
//! times the threshold pass or become a base, unless somebody accepted or acknowledged it.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::made_to_order::{Night, Nights};

/// They count up from 0, or from `SERVEMARK_TEST_SEED`.
const SEEDS: u64 = 16;
const STEPS: usize = 16;
/// Three times the default threshold.
const LARGE: f64 = 1.15;

/// What really happened on one night.
struct Measured {
    /// The name of its suite run.
    name: String,
    night: Night,
    /// Whether it is whole, and neither deleted nor excluded.
    counts: bool,
    /// Whether it passed a check after the last time that somebody answered for the speed.
    is_standard: bool,
    /// The faster night that it was behind when a check first judged it.
    behind: Option<Night>,
}

struct Sequence {
    rng: ChaCha8Rng,
    nights: Nights,
    /// The server and the suite as they are now.
    next: Night,
    measured: Vec<Measured>,
    log: Vec<String>,
    /// How many checks passed, and how many had a large regression to refuse.
    passes: usize,
    refusals: usize,
}

fn is_far_behind(night: &Night, standard: &Night) -> bool {
    night.ttft_ms >= LARGE * standard.ttft_ms || night.tpot_ms >= LARGE * standard.tpot_ms
}

impl Sequence {
    fn step(&mut self) {
        match self.rng.random_range(0..20) {
            0..=2 => self.new_version(1.0),
            3..=6 => self.new_version(1.045),
            7 | 8 => {
                let factor = self.rng.random_range(1.15..2.0);
                self.new_version(factor);
            }
            9 => self.new_version(0.7),
            10 => self.measure(false),
            11 => self.measure(true),
            12 => self.edit_suite(),
            13..=15 => self.remove_night(),
            16 => self.shell("rm -rf runs/.alerts"),
            _ => self.answer(),
        }
        // The job does not always get as far as its check.
        if self.rng.random_bool(0.85) {
            self.check();
        }
    }

    fn new_version(&mut self, factor: f64) {
        self.next.label = format!("v{}", self.measured.len() + 1);
        if self.rng.random_bool(0.7) {
            self.next.tpot_ms *= factor;
        } else {
            self.next.ttft_ms *= factor;
        }
        self.measure(false);
    }

    /// Changes a variable, which slows the same version, or renames and resizes the scenario.
    fn edit_suite(&mut self) {
        if self.rng.random_bool(0.5) {
            self.next.backend = Some("SDPA");
        } else {
            self.next.scenario = "edited";
            self.next.input_len += 8;
        }
        self.next.tpot_ms *= 1.3;
        self.measure(false);
    }

    fn measure(&mut self, is_interrupted: bool) {
        let mut night = Night { is_interrupted, ..self.next.clone() };
        night.ttft_ms *= self.rng.random_range(0.995..1.005);
        night.tpot_ms *= self.rng.random_range(0.995..1.005);
        let name = self.nights.measure(&night);
        let Night { label, scenario, input_len, ttft_ms, tpot_ms, .. } = &night;
        let end = if is_interrupted { ", interrupted" } else { "" };
        self.log.push(format!(
            "{name}: {label}, {scenario} of {input_len}, {ttft_ms:.1} and {tpot_ms:.2} ms{end}"
        ));
        self.measured.push(Measured {
            name,
            night,
            counts: !is_interrupted,
            is_standard: false,
            behind: None,
        });
    }

    fn remove_night(&mut self) {
        let place = self.rng.random_range(0..self.measured.len());
        let verb = if self.rng.random_bool(0.5) { "delete" } else { "exclude" };
        self.measured[place].counts = false;
        self.shell(&format!("report {verb} {}", self.measured[place].name));
    }

    /// Acknowledges or accepts the newest open alert, or accepts the newest night.
    fn answer(&mut self) {
        let check = self.check();
        let line = match (check["alerts"][0]["id"].as_str(), self.rng.random_range(0..3)) {
            (Some(id), 0) => format!("report acknowledge {id}"),
            (Some(id), 1) => format!("report accept {id}"),
            _ => "report accept latest".into(),
        };
        self.shell(&line);
        for measured in &mut self.measured {
            measured.is_standard = false;
            measured.behind = None;
        }
        self.check();
    }

    /// A chore may fail, as when its night is deleted already.
    fn shell(&mut self, line: &str) {
        self.nights.folder.run(line);
        self.log.push(line.into());
    }

    /// The faster night that `night` must be held to: one that is still there, or one that an earlier check held the
    /// same scenario to.
    fn faster_standard(&self, night: &Night) -> Option<Night> {
        for measured in self.measured.iter().filter(|measured| measured.counts) {
            if measured.is_standard && is_far_behind(night, &measured.night) {
                return Some(measured.night.clone());
            }
            if let Some(standard) = &measured.behind
                && standard.input_len == night.input_len
                && is_far_behind(night, standard)
            {
                return Some(standard.clone());
            }
        }
        None
    }

    fn check(&mut self) -> Value {
        let (exit, check) = self.nights.check();
        self.log.push(format!("exit {exit}: {}", check["headline"]));
        let Some(newest) = self.measured.iter().rposition(|measured| measured.counts) else { return check };
        let log = self.log.join("\n");

        let standard = self.faster_standard(&self.measured[newest].night);
        assert!(exit != 0 || standard.is_none(), "a regression passed, against {standard:.1?}:\n{log}");
        self.refusals += usize::from(standard.is_some());
        self.passes += usize::from(exit == 0);

        let stored = self.nights.folder.runs();
        let runs_of = |measured: &Measured| {
            let name = measured.name.clone();
            stored
                .iter()
                .filter(move |stored| stored.run.suite.as_ref().is_some_and(|place| place.night == name))
        };
        let base_runs = check["last_good"]["scenarios"][0]["base_runs"].to_string();
        for measured in self.measured.iter().filter(|measured| measured.behind.is_some()) {
            let is_base = runs_of(measured).any(|stored| base_runs.contains(&stored.run.id));
            // While an alert fails the job, the table may be against a night that had an earlier regression.
            assert!(exit == 1 || !is_base, "{} became a base:\n{log}", measured.name);
        }

        let has_passed = runs_of(&self.measured[newest])
            .all(|stored| stored.notes.checked.as_ref().is_some_and(|checked| checked.passed));
        let newest = &mut self.measured[newest];
        newest.is_standard |= exit == 0 && has_passed;
        if let Some(standard) = standard
            && standard.input_len == newest.night.input_len
        {
            newest.behind = Some(standard);
        }
        check
    }
}

#[test]
fn a_large_regression_never_passes_or_becomes_a_base_unless_somebody_answers_for_it() {
    let first = std::env::var("SERVEMARK_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut passes = 0;
    let mut refusals = 0;
    for seed in first..first + SEEDS {
        let mut sequence = Sequence {
            rng: ChaCha8Rng::seed_from_u64(seed),
            nights: Nights::new(),
            next: Night::new("v1", 20.0),
            measured: Vec::new(),
            log: vec![format!("seed {seed}")],
            passes: 0,
            refusals: 0,
        };
        sequence.new_version(1.0);
        sequence.check();
        for _ in 0..STEPS {
            sequence.step();
        }
        passes += sequence.passes;
        refusals += sequence.refusals;
    }
    // A check that always failed would hold the property too, and so would sequences with no regression.
    assert!(
        passes as u64 > 3 * SEEDS && refusals as u64 > 2 * SEEDS,
        "{passes} passes and {refusals} refusals"
    );
}
