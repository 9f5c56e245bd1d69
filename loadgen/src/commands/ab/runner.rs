//! The sequential test: pairs of runs in balanced order, until the verdict is settled.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reports::compare::{Diff, Options, Schedule, Side};
use reports::text::{count, printable};
use runs::Pair;

use crate::machine::random_seed;
use crate::run::{Need, Runner};
use crate::spec::setting::{settings, value};
use crate::spec::{BenchSpec, ServerCommand, ServerSource, parse};

settings! {
    /// The limits of an interleaved comparison, which `ab`, `bisect` and suites share.
    pub struct PairSettings under "Pairs" {
        /// Give up on a comparison after this many pairs
        max_pairs: usize = value("N", |text| parse::whole(text, 1..=1000)).or(12),
        /// Start no pair that would end after this long, such as 90s, 20m or 1h30m
        budget: Option<Duration> = value("DURATION", parse::duration),
        /// How long a server may take to answer, in seconds or with units
        startup_timeout: Duration = value("DURATION", parse::duration).or(Duration::from_secs(600)),
    }
}

/// The base or the candidate of a comparison.
pub struct AbSide {
    /// What the result calls this side.
    pub name: String,
    /// The label that this side's runs are stored under.
    pub label: String,
}

/// Makes comparisons with one spec and within one budget.
pub struct AbRunner {
    settings: PairSettings,
    runner: Runner,
    began: Instant,
    last_pair_took: Option<Duration>,
}

/// The runs of a comparison, and what they say.
pub struct AbResult {
    pub sides: [Side; 2],
    pub diff: Diff,
    /// Whether the budget ended the comparison.
    pub out_of_time: bool,
}

/// The context of an error in one side's run: 0 is the base.
#[derive(Debug)]
pub struct OnSide {
    pub side: usize,
    name: String,
}

impl PairSettings {
    pub fn server_command(&self, line: &str) -> ServerCommand {
        ServerCommand { line: line.into(), folder: None, startup_timeout: self.startup_timeout }
    }
}

impl AbRunner {
    /// Checks everything that can be checked without a server.
    pub fn new(mut spec: BenchSpec, settings: &PairSettings) -> Result<Self> {
        spec.check_unsharded("a comparison")?;
        ensure!(
            spec.output.repeats == 1,
            "the number of runs follows the evidence; use --max-pairs, not --repeats"
        );
        ensure!(
            spec.server.engine_args.is_none(),
            "--engine-args does not apply; put its flags in the server's command"
        );
        spec.fix_reply_lengths();
        Ok(Self {
            settings: settings.clone(),
            runner: Runner::new(spec)?,
            began: Instant::now(),
            last_pair_took: None,
        })
    }

    /// Whether the budget has room for another pair. It always has room for the first.
    pub fn has_time(&self) -> bool {
        let limits = self.settings.budget.zip(self.last_pair_took);
        limits.is_none_or(|(budget, pair)| self.began.elapsed() + pair <= budget)
    }

    /// Compares the second of `named` with the first. `source` is asked for a side's server before each run.
    pub fn compare(
        &mut self,
        named: &[AbSide; 2],
        options: &Options,
        mut source: impl FnMut(usize) -> Result<ServerSource>,
    ) -> Result<AbResult> {
        let max_pairs = self.settings.max_pairs;
        let (schedule, series) = (Schedule::up_to(max_pairs, random_seed()), runs::random_id());
        let mut sides = named.each_ref().map(|side| Side { name: side.name.clone(), ..Side::default() });
        loop {
            let (number, start) = (sides[0].runs.len(), Instant::now());
            for side in schedule.order(number) {
                let AbSide { name, label } = &named[side];
                eprintln!("Pair {} of at most {max_pairs}: {}", number + 1, printable(name));
                let pair = Pair { series: series.clone(), number, looks: schedule.looks() };
                // A run in which every request fails is evidence, unless it is the base's first: then the load
                // is at fault.
                let need = if side == 0 && number == 0 { Need::Success } else { Need::Stored };
                let measured = source(side).and_then(|source| {
                    self.runner
                        .measure(&source, |run| (run.label, run.pair) = (label.clone(), Some(pair)))?
                        .check(need)
                });
                let (run, records) = measured.with_context(|| OnSide { side, name: name.clone() })?;
                sides[side].runs.push(runs::RunData { run, records });
            }
            self.last_pair_took = Some(start.elapsed());
            let pairs = number + 1;
            let diff = Diff::of(&sides[0], &sides[1..], options)?;
            if schedule.stops_after(pairs, &diff) {
                return Ok(AbResult { sides, diff, out_of_time: false });
            }
            if !self.has_time() {
                sides[0].warnings.push(format!("The budget ended after {}.", count(pairs, "pair")));
                return Ok(AbResult {
                    diff: Diff::of(&sides[0], &sides[1..], options)?,
                    sides,
                    out_of_time: true,
                });
            }
        }
    }
}

impl std::fmt::Display for OnSide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot measure {}", self.name)
    }
}
