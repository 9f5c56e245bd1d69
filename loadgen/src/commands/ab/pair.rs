//! One pair of runs: first one side and then the other, or both resident and in alternating slices.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use formats::tell;
use reports::text::count;
use runs::{Cut, Pair, Run, RunData};

use super::idle::IdleWatch;
use crate::run::{ActiveRun, Measurement, Need, Reference, Runner, Setup};
use crate::server::LiveServer;
use crate::spec::ServerSource;

/// Writing the reference for the reply check may take this share of one start and its run. The check makes three
/// such passes, and settling a comparison takes eight runs or more, so it adds under a tenth.
const REPLY_CHECK_SHARE: f64 = 0.25;

/// The base or the candidate of a comparison.
pub struct AbSide {
    /// What the result calls this side.
    pub name: String,
    /// The label that this side's runs are stored under.
    pub label: String,
}

/// The context of an error in one side's run: 0 is the base.
#[derive(Debug)]
pub struct OnSide {
    pub side: usize,
    name: String,
}

/// Makes the pairs of one comparison. Each array holds the base's item and then the candidate's.
pub struct PairMaker<'a> {
    pub runner: &'a mut Runner,
    pub sides: &'a [AbSide; 2],
    /// Gives a side's server, and is asked before each start.
    pub source: &'a mut dyn FnMut(usize) -> Result<ServerSource>,
    /// Says what else each run is part of.
    pub amend: &'a dyn Fn(&mut Run),
    pub checks_replies: bool,
    /// The base's replies, once its first run has ended.
    pub reference: Option<Reference>,
    /// For each side, the most cores that it has burnt while idle.
    pub idle_cores: [Option<f64>; 2],
}

impl PairMaker<'_> {
    /// Starts, measures and stops each side in `order`.
    pub fn in_turn(&mut self, pair: &Pair, order: [usize; 2]) -> Result<[RunData; 2]> {
        let mut runs = <[RunData; 2]>::default();
        for side in order {
            tell!("Starting {}", self.sides[side].name);
            let source = (self.source)(side).context(self.on(side))?;
            let began = Instant::now();
            let server = self.start(side, &source)?;
            let setup = self.set_up(side, &server, pair)?;
            let active = ActiveRun::send_whole(setup, &self.runner.spec().output.store())?;
            let measurement = self.finish(side, pair, active, began.elapsed())?;
            runs[side] = self.accept(side, pair, measurement)?;
        }
        Ok(runs)
    }

    /// Starts both sides in `order`, and has them take turns at each slice of the plan.
    pub fn resident(&mut self, pair: &Pair, [first, second]: [usize; 2]) -> Result<[RunData; 2]> {
        let [base, candidate] = [0, 1].map(|side| (self.source)(side).context(self.on(side)));
        let (sources, began) = ([base?, candidate?], Instant::now());
        let mut servers = [self.start(first, &sources[first])?, self.start(second, &sources[second])?];
        servers.rotate_left(first);
        let setups = [self.set_up(0, &servers[0], pair)?, self.set_up(1, &servers[1], pair)?];
        let slices = setups[0].planner.slices();
        ensure!(
            setups[0].planner.arrivals == setups[1].planner.arrivals,
            "different prompts fit the two servers' contexts, so they cannot share slices; give both one context length"
        );
        tell!("Sending {} to each side: {}", count(slices.len(), "slice"), setups[0].run.scenario);
        let [base, candidate] =
            setups.map(|setup| ActiveRun::begin(setup, &self.runner.spec().output.store()));
        let (mut active, mut idle) = ([base?, candidate?], servers.each_ref().map(IdleWatch::new));

        let turns = (0..).zip(slices).flat_map(|(index, range)| {
            let order = if index % 2 == 0 { [first, second] } else { [second, first] };
            order.map(|side| (side, index, range.clone()))
        });
        for (side, index, range) in turns {
            if active[side].cut.is_none() {
                idle[1 - side].during(|| active[side].send_slice(index, range)).context(self.on(side))?;
            }
            if active[side].cut == Some(Cut::Interrupted) || idle[1 - side].disturbs() {
                active.iter_mut().for_each(|run| run.cut = Some(Cut::Interrupted));
            }
        }

        let ([base, candidate], took) = (active, began.elapsed() / 2);
        let [base, candidate] = [self.finish(0, pair, base, took)?, self.finish(1, pair, candidate, took)?];
        self.judge_idle_sides(&idle)?;
        Ok([self.accept(0, pair, base)?, self.accept(1, pair, candidate)?])
    }

    fn start(&self, side: usize, source: &ServerSource) -> Result<LiveServer> {
        LiveServer::start(source, &self.runner.spec().server).context(self.on(side))
    }

    fn set_up<'s>(&mut self, side: usize, server: &'s LiveServer, pair: &Pair) -> Result<Setup<'s>> {
        let mut setup = self.runner.set_up(server).context(self.on(side))?;
        (setup.run.label, setup.run.pair) = (self.sides[side].label.clone(), Some(pair.clone()));
        (self.amend)(&mut setup.run);
        Ok(setup)
    }

    /// Stores a run that `took` so long. In the first pair, its server then answers the reply check, which comes
    /// last so that it cannot warm that server more than the others.
    fn finish(
        &mut self,
        side: usize,
        pair: &Pair,
        mut active: ActiveRun,
        took: Duration,
    ) -> Result<Measurement> {
        if self.checks_replies && pair.number == 0 && active.cut.is_none() {
            tell!("Checking the replies of {}", self.sides[side].name);
            if side == 0 {
                self.reference = Some(Reference::write(&active.setup, took.mul_f64(REPLY_CHECK_SHARE))?);
            }
            if let Some(reference) = &self.reference {
                active.setup.run.reply_check = reference.check(&active.setup)?;
            }
        }
        Ok(self.runner.finish(active))
    }

    fn accept(&self, side: usize, pair: &Pair, measurement: Measurement) -> Result<RunData> {
        let is_past_budget = self.runner.budget_ends.is_some_and(|end| end < Instant::now());
        let need = match (side, pair.number) {
            // If every request of the base's first run fails, the load is at fault. Later, that is evidence.
            (0, 0) => Need::Success,
            // Past the budget a silent server gets little time, so losing it is no evidence against it.
            _ if is_past_budget => Need::Whole,
            _ => Need::Stored,
        };
        let (run, records) = measurement.check(need).context(self.on(side))?;
        Ok(RunData { run, records })
    }

    fn judge_idle_sides(&mut self, idle: &[IdleWatch; 2]) -> Result<()> {
        for (side, watch) in idle.iter().enumerate() {
            let Some(cores) = watch.cores_burnt() else { continue };
            if watch.disturbs() {
                bail!(
                    "{} uses {:.0}% of a core while it is idle, which would slow the other side; leave out --resident",
                    self.sides[side].name,
                    100.0 * cores
                );
            }
            self.idle_cores[side] = Some(self.idle_cores[side].map_or(cores, |most| most.max(cores)));
        }
        Ok(())
    }

    /// Says which sides burnt CPU while idle, though too little to end the comparison.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.sides.iter().zip(self.idle_cores).filter_map(|(side, cores)| {
            let (name, percent) = (&side.name, 100.0 * cores?);
            Some(format!(
                "{name} used {percent:.0}% of a core while it was idle, which may have slowed the other side."
            ))
        })
    }

    fn on(&self, side: usize) -> OnSide {
        OnSide { side, name: self.sides[side].name.clone() }
    }
}

impl std::fmt::Display for OnSide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot measure {}", self.name)
    }
}
