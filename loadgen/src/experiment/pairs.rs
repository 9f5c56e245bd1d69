//! One pair of runs, in which first one side is started and measured, and then the other.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reports::compare::SideId::{self, Base, Candidate};
use reports::compare::{Options, Schedule};
use runs::{Cut, DearStart, Pair, RunData, Scenario};

use super::Experiment;
use super::arm::{Arm, OnSide};
use super::dear_starts::StartPlan;
use super::resume::Attempt;
use crate::run::{ActiveRun, Measurement, Need, NotTried, Reference, Setup};
use crate::server::LiveServer;
use crate::spec::Features;

/// Writing the reference for the reply check may take this share of one start and its run. The check asks three
/// times, and settling a comparison takes eight runs or more, so it adds under a tenth.
const REPLY_CHECK_SHARE: f64 = 0.25;

/// The runs of one pair: one for each side and scenario.
pub type PairRuns = [Vec<RunData>; 2];

/// Makes the pairs of one comparison.
pub struct PairMaker<'a> {
    pub experiment: &'a mut Experiment,
    pub arms: &'a [Arm; 2],
    options: &'a Options,
    /// The features of each scenario.
    pub scenarios: Vec<Features>,
    /// Why any scenario was dropped.
    not_tried: Vec<String>,
    /// How the starts are used, once the first has shown what they cost.
    start_plan: Option<StartPlan>,
    /// The base's plain scenario, once its server has been probed.
    base_scenario: Option<Scenario>,
    reference: Reference,
    /// How long the reply check has taken in this pair. Later pairs have none, so the budget does not expect it again.
    reply_check_took: Duration,
    /// For each side, the most cores that it has used while it was idle.
    pub idle_cores: [Option<f64>; 2],
}

impl<'a> PairMaker<'a> {
    pub fn new(experiment: &'a mut Experiment, arms: &'a [Arm; 2], options: &'a Options) -> Self {
        Self {
            scenarios: experiment.spec().variants(),
            experiment,
            arms,
            options,
            not_tried: Vec::new(),
            start_plan: None,
            base_scenario: None,
            reference: Reference::default(),
            reply_check_took: Duration::ZERO,
            idle_cores: [None; 2],
        }
    }

    /// Takes over what an earlier `attempt` has decided, whose base made these `runs`.
    pub fn go_on_from(&mut self, attempt: &Attempt, runs: &[RunData]) {
        self.start_plan = attempt.start_plan;
        self.not_tried.clone_from(&attempt.not_tried);
        if !self.not_tried.is_empty() {
            let was_run = |features: &Features| {
                runs.iter().any(|data| data.run.workload.features == Some(features.to_string()))
            };
            self.scenarios.retain(|features| features.is_plain() || was_run(features));
        }
    }

    /// Adds the pair that has just been made to the `attempt`, with what that pair has decided.
    pub fn count_pair_in(&self, attempt: &mut Attempt) {
        attempt.pairs += 1;
        attempt.start_plan = self.start_plan;
        attempt.not_tried.clone_from(&self.not_tried);
    }

    /// Builds or pulls both sides first, so that a wrong tag does not show only after the other side's dear start.
    pub fn prepare_dear_starts(&self) -> Result<()> {
        for side in SideId::BOTH {
            let deployment = &self.arms[side].deployment;
            if deployment.has_dear_starts() && deployment.abilities().can_run_beside_others {
                self.prepare(side)?;
            }
        }
        Ok(())
    }

    /// Makes the pair that follows those of the `attempt`, in the order of its `schedule`.
    pub fn next_pair(&mut self, attempt: &Attempt, schedule: &Schedule) -> Result<PairRuns> {
        let number = attempt.pairs;
        self.experiment.say(format!("Pair {} of at most {}", number + 1, self.experiment.pairs.max_pairs));
        let began = Instant::now();
        let pair = Pair { series: attempt.series.clone(), number, looks: schedule.looks() };
        let is_dear = self.start_plan.is_some_and(|plan| plan.is_dear);
        let order = if is_dear { schedule.order_of_dear_starts(number) } else { schedule.order(number) };
        let runs = if self.experiment.pairs.side_by_side_flag().is_some() {
            self.side_by_side(&pair, order)?
        } else {
            self.in_turn(&pair, order)?
        };
        self.experiment.last_pair_took =
            Some(began.elapsed().saturating_sub(std::mem::take(&mut self.reply_check_took)));
        Ok(runs)
    }

    /// Starts each side in `order`, measures every scenario on it, and stops it.
    fn in_turn(&mut self, pair: &Pair, order: [SideId; 2]) -> Result<PairRuns> {
        let mut runs = PairRuns::default();
        for side in order {
            runs[side] = self.measure_side(side, pair)?;
        }
        Ok(runs)
    }

    fn measure_side(&mut self, side: SideId, pair: &Pair) -> Result<Vec<RunData>> {
        let mut runs = Vec::new();
        let mut running = None;
        self.prepare(side)?;
        let began = Instant::now();
        let mut sending = Duration::ZERO;
        let mut is_dear = self.start_plan.map(|plan| plan.is_dear);
        let mut repeat = 0;
        while repeat < self.start_plan.map_or(1, |plan| plan.runs_per_start) {
            for features in self.scenarios.clone() {
                let scenario_began = Instant::now();
                let server = match running.take() {
                    Some(server) => server,
                    None => self.start(side)?,
                };
                if let Some(mut setup) = self.set_up(side, &server, pair, features)? {
                    let arm = &self.arms[side];
                    let startup = Duration::from_secs_f64(server.info.startup_s.unwrap_or(0.0));
                    if *is_dear.get_or_insert_with(|| self.experiment.has_dear_starts(arm, startup)) {
                        setup.run.dear_start = Some(if is_first_run(side, pair) && repeat == 0 {
                            self.experiment.first_dear_start(&setup.run)
                        } else {
                            DearStart { repeat, ..DearStart::default() }
                        });
                    }
                    let run_began = Instant::now();
                    let active = ActiveRun::send_whole(setup, &self.experiment.store())?;
                    sending += run_began.elapsed();
                    let measurement = self.finish(side, pair, active, scenario_began.elapsed())?;
                    runs.push(self.accept(side, pair, measurement)?);
                }
                // A server that one scenario brought down is started again for the next.
                if !went_down(&runs) {
                    running = Some(server);
                }
            }
            self.start_plan.get_or_insert_with(|| match is_dear {
                Some(true) => self.experiment.plan_dear_starts(began.elapsed() - sending, sending),
                _ => StartPlan { is_dear: false, runs_per_start: 1 },
            });
            repeat += 1;
        }
        Ok(runs)
    }

    /// Builds a side's server, which must not count towards the time that its reply check may take.
    pub fn prepare(&self, side: SideId) -> Result<()> {
        self.arms[side].deployment.prepare().context(self.on(side))
    }

    pub fn start(&self, side: SideId) -> Result<LiveServer> {
        self.experiment.say(format!("Starting {}", self.arms[side].name));
        self.experiment.start(&self.arms[side]).context(self.on(side))
    }

    /// Returns `None` for features that the base refuses in its first run, and drops them. After that, a refusal is
    /// measured as failures.
    pub fn set_up<'s>(
        &mut self,
        side: SideId,
        server: &'s LiveServer,
        pair: &Pair,
        features: Features,
    ) -> Result<Option<Setup<'s>>> {
        let arm = &self.arms[side];
        self.experiment.set_features(features, !is_first_run(side, pair));
        let setup = match self.experiment.set_up(arm, server, Some(pair.clone())) {
            Err(error) if error.is::<NotTried>() && self.scenarios.len() > 1 => {
                self.scenarios.retain(|&kept| kept != features);
                self.not_tried.push(format!("On {}, {error}.", arm.name));
                return Ok(None);
            }
            setup => setup.context(self.on(side))?,
        };
        if pair.number == 0 && features == self.scenarios[0] {
            self.check_same_scenario(side, &setup.run.scenario)?;
        }
        Ok(Some(setup))
    }

    /// Fails as soon as the candidate's server shows that its runs could not be compared with the base's.
    fn check_same_scenario(&mut self, side: SideId, scenario: &Scenario) -> Result<()> {
        if side == Base {
            self.base_scenario = Some(scenario.clone());
        } else if let Some(base) = &self.base_scenario {
            let conflicts = base.mismatch(scenario).conflicts;
            if !conflicts.is_empty() && !self.options.force {
                bail!(
                    "{} and {} have no scenario in common: they differ in {}; add --force to compare them anyway",
                    self.arms[Base].name,
                    self.arms[Candidate].name,
                    conflicts.join(", ")
                );
            }
        }
        Ok(())
    }

    /// Stores a run that `took` so long. In the first pair, its server then answers the reply check, which comes
    /// last so that it cannot warm that server more than the others. Only the later runs of a dear start follow it, on both sides.
    pub fn finish(
        &mut self,
        side: SideId,
        pair: &Pair,
        mut active: ActiveRun,
        took: Duration,
    ) -> Result<Measurement> {
        let is_plain = active.setup.run.workload.features.is_none();
        let is_repeat = active.setup.run.dear_start.as_ref().is_some_and(|start| start.repeat > 0);
        if !self.options.no_reply_check && is_plain && pair.number == 0 && !is_repeat {
            self.experiment.say(format!("Checking the replies of {}", self.arms[side].name));
            let began = Instant::now();
            match side {
                Base => self.reference.check_or_write(&mut active, took.mul_f64(REPLY_CHECK_SHARE))?,
                Candidate => self.reference.check(&mut active)?,
            }
            self.reply_check_took += began.elapsed();
        }
        Ok(self.experiment.runner.finish(active))
    }

    pub fn accept(&self, side: SideId, pair: &Pair, measurement: Measurement) -> Result<RunData> {
        let need = if is_first_run(side, pair) && measurement.run.workload.features.is_none() {
            // If every request of the base's first run fails, the load is at fault. Later, that is evidence.
            Need::Success
        } else if self.experiment.budget.is_spent() {
            // Past the budget a silent server gets little time, so losing it is no evidence against it.
            Need::LiveServer
        } else {
            Need::Stored
        };
        let (run, records) = measurement.check(need).context(self.on(side))?;
        Ok(RunData { run, records })
    }

    /// Says which features were not tried, and which sides used the CPU while they were idle.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.not_tried.clone();
        for side in SideId::BOTH {
            warnings.extend(self.experiment.warning_of_failed_starts(&self.arms[side]));
            if let Some(cores) = self.idle_cores[side] {
                warnings.push(format!(
                    "{} used {:.0}% of a core while it was idle, which may have slowed the other side.",
                    self.arms[side].name,
                    100.0 * cores
                ));
            }
        }
        warnings
    }

    pub fn on(&self, side: SideId) -> OnSide {
        OnSide::new(self.arms, side)
    }
}

/// Whether the server went down in the last of `runs`.
pub fn went_down(runs: &[RunData]) -> bool {
    runs.last().is_some_and(|data| data.run.cut_short == Some(Cut::ServerLost))
}

fn is_first_run(side: SideId, pair: &Pair) -> bool {
    side == Base && pair.number == 0
}
