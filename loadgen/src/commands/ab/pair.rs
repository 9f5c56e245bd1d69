//! One pair of runs: first one side and then the other, or both resident and in alternating slices.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use formats::tell;
use reports::text::count;
use runs::{Cut, Pair, Run, RunData};

use super::idle::IdleWatch;
use crate::run::{ActiveRun, Measurement, Need, NotTried, Reference, Runner, Setup};
use crate::server::LiveServer;
use crate::spec::{Features, ServerSource};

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
    /// The features of each scenario.
    pub variants: Vec<Features>,
    /// Why any were dropped from those.
    pub not_tried: Vec<String>,
    pub checks_replies: bool,
    /// The base's replies, once its first run has ended.
    pub reference: Option<Reference>,
    /// For each side, the most cores that it has burnt while idle.
    pub idle_cores: [Option<f64>; 2],
}

impl PairMaker<'_> {
    /// Starts each side in `order`, measures every scenario on it, and stops it.
    pub fn in_turn(&mut self, pair: &Pair, order: [usize; 2]) -> Result<[Vec<RunData>; 2]> {
        let mut runs = <[Vec<RunData>; 2]>::default();
        for side in order {
            let mut running = None;
            for features in self.variants.clone() {
                let mut began = Instant::now();
                let server = match running.take() {
                    Some(server) => server,
                    None => {
                        tell!("Starting {}", self.sides[side].name);
                        let source = (self.source)(side).context(self.on(side))?;
                        began = Instant::now();
                        self.start(side, &source)?
                    }
                };
                if let Some(setup) = self.set_up(side, &server, pair, features)? {
                    let active = ActiveRun::send_whole(setup, &self.runner.spec().output.store())?;
                    let measurement = self.finish(side, pair, active, began.elapsed())?;
                    runs[side].push(self.accept(side, pair, measurement)?);
                }
                // A server that one scenario brought down is started again for the next.
                running = Some(server).filter(|_| !was_lost(&runs[side]));
            }
        }
        Ok(runs)
    }

    /// Starts both sides in `order`, and has them take turns at each slice of every scenario.
    pub fn resident(
        &mut self,
        pair: &Pair,
        order @ [first, second]: [usize; 2],
    ) -> Result<[Vec<RunData>; 2]> {
        let [base, candidate] = [0, 1].map(|side| (self.source)(side).context(self.on(side)));
        let (sources, mut runs, mut running) = ([base?, candidate?], <[Vec<RunData>; 2]>::default(), None);
        for features in self.variants.clone() {
            let began = Instant::now();
            let servers = match running.take() {
                Some(servers) => servers,
                None => {
                    let mut servers =
                        [self.start(first, &sources[first])?, self.start(second, &sources[second])?];
                    servers.rotate_left(first);
                    servers
                }
            };
            if let Some(base) = self.set_up(0, &servers[0], pair, features)?
                && let Some(candidate) = self.set_up(1, &servers[1], pair, features)?
            {
                let both = self.in_slices(pair, order, [base, candidate], began)?;
                runs.iter_mut().zip(both).for_each(|(side, run)| side.push(run));
            }
            running = Some(servers).filter(|_| !runs.iter().any(|side| was_lost(side)));
        }
        Ok(runs)
    }

    fn in_slices(
        &mut self,
        pair: &Pair,
        [first, second]: [usize; 2],
        setups: [Setup; 2],
        began: Instant,
    ) -> Result<[RunData; 2]> {
        let servers = setups.each_ref().map(|setup| setup.server);
        let slices = setups[0].planner.slices();
        ensure!(
            setups[0].planner.arrivals == setups[1].planner.arrivals,
            "different prompts fit the two servers' contexts, so they cannot share slices; give both one context length"
        );
        tell!("Sending {} to each side: {}", count(slices.len(), "slice"), setups[0].run.scenario);
        let [base, candidate] =
            setups.map(|setup| ActiveRun::begin(setup, &self.runner.spec().output.store()));
        let (mut active, mut idle) = ([base?, candidate?], servers.map(IdleWatch::new));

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

    /// Returns `None` for features that the base refuses, and drops them. After that, a refusal is measured as failures.
    fn set_up<'s>(
        &mut self,
        side: usize,
        server: &'s LiveServer,
        pair: &Pair,
        features: Features,
    ) -> Result<Option<Setup<'s>>> {
        self.runner.set_features(features);
        self.runner.sends_refused = (side, pair.number) != (0, 0);
        let mut setup = match self.runner.set_up(server) {
            Err(error) if error.is::<NotTried>() && self.variants.len() > 1 => {
                self.variants.retain(|&own| own != features);
                self.not_tried.push(format!("On {}, {error}.", self.sides[side].name));
                return Ok(None);
            }
            setup => setup.context(self.on(side))?,
        };
        (setup.run.label, setup.run.pair) = (self.sides[side].label.clone(), Some(pair.clone()));
        (self.amend)(&mut setup.run);
        Ok(Some(setup))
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
        let is_plain = active.setup.run.workload.features.is_none();
        if self.checks_replies && is_plain && pair.number == 0 && active.cut.is_none() {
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
            (0, 0) if measurement.run.workload.features.is_none() => Need::Success,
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

    /// Says which features were not tried, and which sides burnt CPU while idle, though too little to end the comparison.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let idle = self.sides.iter().zip(self.idle_cores).filter_map(|(side, cores)| {
            let (name, percent) = (&side.name, 100.0 * cores?);
            Some(format!(
                "{name} used {percent:.0}% of a core while it was idle, which may have slowed the other side."
            ))
        });
        self.not_tried.iter().cloned().chain(idle)
    }

    fn on(&self, side: usize) -> OnSide {
        OnSide { side, name: self.sides[side].name.clone() }
    }
}

/// Whether the server went down in the last of `runs`.
fn was_lost(runs: &[RunData]) -> bool {
    runs.last().is_some_and(|data| data.run.cut_short == Some(Cut::ServerLost))
}

impl std::fmt::Display for OnSide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot measure {}", self.name)
    }
}
