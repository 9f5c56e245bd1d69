//! The sequential test: pairs of runs in balanced order, until the verdict is settled.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use formats::tell;
use reports::compare::{Diff, Options, Schedule, Side};
use reports::text::{count, printable};
use runs::{Pair, Run};

use super::pair::{AbSide, PairMaker};
use crate::machine::random_seed;
use crate::run::Runner;
use crate::server::versions::VersionBuilder;
use crate::spec::setting::{settings, switch, value};
use crate::spec::{BenchSpec, ServerCommand, ServerSource, parse};

settings! {
    /// The limits of an interleaved comparison, which `ab`, `bisect` and suites share.
    pub struct PairSettings under "Pairs" {
        /// Keep both servers up, and have them take the load in short alternating slices
        resident: bool = switch(),
        /// Give up on a comparison after this many pairs
        max_pairs: usize = value("N", |text| parse::whole(text, 1..=1000)).or(12),
        /// Start no pair that would end after this long, such as 90s, 20m or 1h30m
        budget: Option<Duration> = value("DURATION", parse::duration),
        /// How long a server may take to answer, in seconds or with units
        startup_timeout: Duration = value("DURATION", parse::duration).or(Duration::from_secs(600)),
    }
}

/// Makes comparisons with one spec and within one budget.
pub struct AbRunner {
    settings: PairSettings,
    pub runner: Runner,
    last_pair_took: Option<Duration>,
    /// Says what else each run is part of.
    pub amend: Box<dyn Fn(&mut Run)>,
}

/// The runs of a comparison, and what they say.
pub struct AbResult {
    pub sides: [Side; 2],
    pub diff: Diff,
    /// Whether the budget ended the comparison.
    pub out_of_time: bool,
}

impl AbResult {
    pub fn tell_how_to_see_again(&self) {
        let [base, candidate] =
            self.sides.each_ref().map(|side| side.runs.first().map_or("", |data| &data.run.label));
        tell!("To see this again: {}", printable(&format!("report diff {base} {candidate}")));
    }
}

impl PairSettings {
    pub fn server_command(&self, line: &str) -> ServerCommand {
        ServerCommand {
            line: line.into(),
            folder: None,
            variables: None,
            startup_timeout: self.startup_timeout,
        }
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
        ensure!(
            !settings.resident || spec.server.port.is_none(),
            "--resident runs two servers at once; put {{port}} in their commands, and leave out --port"
        );
        ensure!(
            !settings.resident
                || spec.deadline(&[]).ok().flatten().is_none()
                || spec.dataset()?.is_recording(),
            "--resident gives both sides the same slices of a count; give --num-prompts in place of --duration"
        );
        let mut runner = Runner::new(spec)?;
        runner.budget_ends = settings.budget.map(|budget| Instant::now() + budget);
        Ok(Self { settings: settings.clone(), runner, last_pair_took: None, amend: Box::new(|_| {}) })
    }

    pub fn spec(&self) -> &BenchSpec {
        self.runner.spec()
    }

    pub fn max_pairs(&self) -> usize {
        self.settings.max_pairs
    }

    /// Whether the budget has room for another pair. It always has room for the first.
    pub fn has_time(&self) -> bool {
        self.runner
            .budget_ends
            .zip(self.last_pair_took)
            .is_none_or(|(end, pair)| Instant::now() + pair <= end)
    }

    /// Compares the second of the `versions` that `builder` has with the first.
    pub fn compare_versions(
        &mut self,
        named: &[AbSide; 2],
        options: &Options,
        builder: &mut VersionBuilder,
        versions: [usize; 2],
    ) -> Result<AbResult> {
        self.check_builder(builder)?;
        self.compare(named, options, |side| builder.build(versions[side]))
    }

    /// Fails if the versions of `builder` cannot be compared in the way that was asked.
    pub fn check_builder(&self, builder: &VersionBuilder) -> Result<()> {
        ensure!(
            !self.settings.resident || !builder.replaces_builds(),
            "--resident runs two versions at once; build each in {{dir}}, and start it from there"
        );
        Ok(())
    }

    /// Compares the second of `named` with the first. `source` is asked for a side's server before each start.
    pub fn compare(
        &mut self,
        named: &[AbSide; 2],
        options: &Options,
        mut source: impl FnMut(usize) -> Result<ServerSource>,
    ) -> Result<AbResult> {
        let PairSettings { max_pairs, resident, .. } = self.settings;
        let (schedule, series) = (Schedule::up_to(max_pairs, random_seed()), runs::random_id());
        let mut sides = named.each_ref().map(|side| Side { name: side.name.clone(), ..Side::default() });
        let mut maker = PairMaker {
            variants: self.runner.spec().variants(),
            not_tried: Vec::new(),
            runner: &mut self.runner,
            sides: named,
            source: &mut source,
            amend: &self.amend,
            checks_replies: !options.no_reply_check,
            reference: None,
            idle_cores: [None; 2],
        };
        for number in 0.. {
            tell!("Pair {} of at most {max_pairs}", number + 1);
            let (pair, start) =
                (Pair { series: series.clone(), number, looks: schedule.looks() }, Instant::now());
            let order = schedule.order(number);
            let runs = if resident { maker.resident(&pair, order) } else { maker.in_turn(&pair, order) }?;
            sides.iter_mut().zip(runs).for_each(|(side, runs)| side.runs.extend(runs));
            sides[0].warnings = maker.warnings().collect();
            let took = *self.last_pair_took.insert(start.elapsed());
            let diff = Diff::of(&sides[0], &sides[1..], options)?;
            if schedule.stops_after(number + 1, &diff) {
                return Ok(AbResult { sides, diff, out_of_time: false });
            }
            if maker.runner.budget_ends.is_some_and(|end| Instant::now() + took > end) {
                sides[0].warnings.push(format!("The budget ended after {}.", count(number + 1, "pair")));
                break;
            }
        }
        Ok(AbResult { diff: Diff::of(&sides[0], &sides[1..], options)?, sides, out_of_time: true })
    }
}
