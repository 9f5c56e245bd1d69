//! Chooses the next setting to run, and ranks the settings from their runs. It starts no server.
//!
//! Each setting gets one run, unless its neighbours show it to be hopeless. The best of many single runs is partly
//! lucky, so the leaders then take turns on fresh starts, and only those runs count towards the answer.

use reports::compare::{Decision, Diff, Gap, Judge, Options, Rule, Side, Verdict};
use reports::text::in_mid_sentence;
use runs::metrics::{BAD_REPLY_RATE, COMPLETED, FAILURE_RATE, GOODPUT, OUTPUT_TOKENS};
use runs::sample::median;
use runs::{Run, RunData};

use super::grid::{Grid, Screened};

/// A setting whose first run has less than this share of the best goodput is out.
const CONTENDER: f64 = 0.8;
/// One setting in so many may be a finalist, so that the search takes half the runs that three for each would.
const SETTINGS_FOR_A_FINALIST: usize = 6;
const CONFIRMATIONS: usize = 3;

/// The run to make next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    pub setting: usize,
    /// Round 0 gives each setting its first run, and the later rounds confirm the finalists.
    pub round: usize,
}

/// What is known of one setting.
#[derive(Default)]
pub struct Tried {
    pub first: Option<Run>,
    /// Why it is out.
    pub left_out: Option<String>,
    pub confirmations: Vec<Run>,
}

pub struct Ranking {
    pub grid: Grid,
    /// One for each setting that has had its turn, in the grid's order.
    pub tried: Vec<Tried>,
    pub starts: usize,
    checks_replies: bool,
    /// How many settings the budget had no room for.
    untried: usize,
    /// The confirmations that are still to run, the next one last.
    queue: Vec<Trial>,
}

impl Ranking {
    pub fn new(grid: Grid, checks_replies: bool) -> Self {
        Self { grid, tried: Vec::new(), starts: 0, checks_replies, untried: 0, queue: Vec::new() }
    }

    /// The next run to make. Unless the budget `has_time`, no new setting is tried, but the leaders are still confirmed.
    pub fn next_trial(&mut self, has_time: bool) -> Option<Trial> {
        while self.tried.len() < self.grid.len() {
            let screened: Vec<_> = self.tried.iter().map(Tried::screened).collect();
            if self.grid.next_is_hopeless(&screened) {
                self.tried.push(Tried::out("skipped: goodput collapsed at a smaller value".into()));
            } else if !has_time && !self.tried.is_empty() {
                self.untried += 1;
                self.tried.push(Tried::out("not tried: the budget ended".into()));
            } else {
                return Some(Trial { setting: self.tried.len(), round: 0 });
            }
        }
        self.queue.retain(|trial| self.tried[trial.setting].left_out.is_none());
        // If every finalist has dropped out, the next best settings take their places.
        if self.queue.is_empty() && self.tried.iter().all(|tried| tried.confirmed().is_none()) {
            self.drop_unsound_settings();
            self.queue = self.confirmations();
        }
        self.queue.pop()
    }

    /// Notes the run of a `trial`, or why its server failed.
    pub fn record(&mut self, trial: Trial, result: Result<Run, String>) {
        self.starts += 1;
        if trial.round == 0 {
            self.tried.push(Tried::default());
        }
        let fault = match result {
            Ok(run) if trial.round == 0 => {
                let fault = self.fault_alone(&run);
                self.tried[trial.setting].first = Some(run);
                fault
            }
            Ok(run) => {
                self.tried[trial.setting].confirmations.push(run);
                self.fault_beside_reference(&self.tried[trial.setting])
            }
            Err(reason) => Some(reason),
        };
        self.tried[trial.setting].left_out = fault;
    }

    /// The settings that were confirmed, the best first, and then the others by their first runs.
    pub fn ranked(&self) -> Vec<usize> {
        let key = |setting: usize| (self.tried[setting].confirmed(), self.tried[setting].sound_goodput());
        let mut ranked: Vec<_> = (0..self.tried.len()).collect();
        ranked.sort_by(|&a, &b| key(b).partial_cmp(&key(a)).expect("goodputs are numbers"));
        ranked
    }

    /// The setting with the most goodput, if any was confirmed to have some.
    pub fn winner(&self) -> Option<usize> {
        self.ranked().first().copied().filter(|&setting| self.tried[setting].confirmed() > Some(0.0))
    }

    pub fn decision(&self) -> Decision {
        let mut judge = Judge::default();
        if self.untried > 0 {
            judge.add_gap(Gap::new(Rule::Coverage, "the budget ended before every setting was tried"));
        }
        match self.winner() {
            Some(winner) => {
                judge.add_measurement(&Vec::from_iter(self.tried[winner].runs()), self.checks_replies)
            }
            None if self.untried == 0 => judge.add_failure("no setting served a request within the SLOs"),
            None => {}
        }
        judge.decide()
    }

    /// The gate's verdict on the goodput of the setting `other`, with `winner` as its base.
    pub fn verdict(&self, winner: usize, other: usize) -> Verdict {
        let sides = [winner, other].map(|setting| side(&self.tried[setting].confirmations));
        let options =
            Options { gate_on: vec![GOODPUT.metric().name], no_reply_check: true, ..Options::default() };
        Diff::between(&sides, &options).map_or(Verdict::Inconclusive, |diff| diff.verdict())
    }

    /// The finalists take turns, and each round runs them in the opposite order to the last.
    fn confirmations(&self) -> Vec<Trial> {
        let mut finalists = self.ranked();
        let best = finalists.first().and_then(|&setting| self.tried[setting].sound_goodput()).unwrap_or(0.0);
        finalists.retain(|&setting| {
            self.tried[setting]
                .sound_goodput()
                .is_some_and(|goodput| goodput > 0.0 && goodput >= CONTENDER * best)
        });
        finalists.truncate((self.grid.len() / SETTINGS_FOR_A_FINALIST).max(2));
        let mut trials = Vec::new();
        for round in 1..=CONFIRMATIONS {
            trials.extend(finalists.iter().map(|&setting| Trial { setting, round }));
            finalists.reverse();
        }
        trials.reverse();
        trials
    }

    fn drop_unsound_settings(&mut self) {
        let fault = |tried: &Tried| tried.left_out.clone().or_else(|| self.fault_beside_reference(tried));
        let faults: Vec<_> = self.tried.iter().map(fault).collect();
        for (tried, fault) in self.tried.iter_mut().zip(faults) {
            tried.left_out = fault;
        }
    }

    /// Why the judge would not take `run` as evidence at all.
    fn fault_alone(&self, run: &Run) -> Option<String> {
        let mut judge = Judge::default();
        judge.add_measurement(&[run], self.checks_replies);
        judge.decide().gaps().first().map(|gap| format!("out: {gap}"))
    }

    /// A broken setting is often the fastest, so its runs are held against the reference as `ab` would hold them: on
    /// their failures, their replies and their work.
    fn fault_beside_reference(&self, tried: &Tried) -> Option<String> {
        let reference = self.reference()?;
        let first = tried.first.as_ref()?;
        let runs = match &tried.confirmations[..] {
            [] if first.id == reference.id => return None,
            [] => std::slice::from_ref(first),
            confirmations => confirmations,
        };
        let gate_on = vec![FAILURE_RATE.metric().name];
        let options = Options { gate_on, no_reply_check: !self.checks_replies, ..Options::default() };
        let diff = match Diff::between(&[side([reference]), side(runs)], &options) {
            Ok(diff) => diff,
            Err(error) => return Some(format!("out: {error:#}")),
        };
        if diff.verdict().is_alarm() {
            return Some(format!("out: {}", in_mid_sentence(&diff.headline())));
        }
        let mut gaps = diff.gaps().into_iter();
        gaps.find(|gap| gap.rule == Rule::EqualWork).map(|gap| format!("out: {gap}"))
    }

    /// The first run of the setting with the fewest failures and bad replies, among those whose replies are about as
    /// long as any.
    fn reference(&self) -> Option<&Run> {
        const AS_LONG: f64 = 0.98;
        let sound = || {
            self.tried
                .iter()
                .filter(|tried| tried.left_out.is_none())
                .filter_map(|tried| tried.first.as_ref())
        };
        let length =
            |run: &Run| run.metric(OUTPUT_TOKENS).unwrap_or(0.0) / run.metric(COMPLETED).unwrap_or(1.0);
        let longest = sound().map(length).fold(0.0, f64::max);
        let faults = |run: &Run| {
            [FAILURE_RATE.metric(), BAD_REPLY_RATE.metric()]
                .iter()
                .filter_map(|rate| run.metric(rate))
                .sum::<f64>()
        };
        sound().filter(|run| length(run) >= AS_LONG * longest).min_by(|a, b| faults(a).total_cmp(&faults(b)))
    }
}

impl Tried {
    /// The median goodput of its confirmations, unless it is out.
    pub fn confirmed(&self) -> Option<f64> {
        if self.left_out.is_some() {
            return None;
        }
        median(self.confirmations.iter().map(goodput))
    }

    pub fn first_goodput(&self) -> Option<f64> {
        self.first.as_ref().map(goodput)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.first.iter().chain(&self.confirmations)
    }

    fn out(reason: String) -> Self {
        Self { left_out: Some(reason), ..Self::default() }
    }

    fn sound_goodput(&self) -> Option<f64> {
        if self.left_out.is_some() { None } else { self.first_goodput() }
    }

    fn screened(&self) -> Screened {
        self.sound_goodput().map_or(Screened::Out, Screened::Goodput)
    }
}

fn goodput(run: &Run) -> f64 {
    run.metric(GOODPUT).unwrap_or(0.0)
}

fn side<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Side {
    let runs = runs.into_iter().map(|run| RunData { run: run.clone(), records: Vec::new() });
    Side { runs: runs.collect(), ..Side::default() }
}

#[cfg(test)]
mod tests {
    use reports::compare::Exit;

    use super::super::grid::Axis;
    use super::*;

    /// What one setting's runs show: its goodput, its output tokens in 100 replies, and how many of those loop.
    type Server = (f64, f64, f64);

    /// Tunes these servers, with time for `budget` starts.
    fn tune(servers: &[Server], budget: usize) -> Ranking {
        let names: Vec<_> = (0..servers.len()).map(|index| format!("s{index}")).collect();
        let axis = Axis::parse(&format!("a={}", names.join(","))).unwrap();
        let mut ranking = Ranking::new(Grid::new(&[axis], "{a}").unwrap(), true);
        while let Some(trial) = ranking.next_trial(ranking.starts < budget) {
            let (goodput, tokens, looping) = servers[trial.setting];
            let figures = [
                ("request_goodput", goodput),
                ("total_output_tokens", tokens),
                ("looping_replies", looping),
                ("bad_reply_rate", looping),
                ("empty_replies", 0.0),
                ("completed", 100.0),
                ("failed", 0.0),
            ];
            let metrics = figures.into_iter().map(|(name, value)| (name.into(), Some(value))).collect();
            ranking.record(trial, Ok(Run { id: ranking.starts.to_string(), metrics, ..Run::default() }));
        }
        ranking
    }

    #[test]
    fn only_the_leaders_are_confirmed() {
        let ranking = tune(&[(5.0, 800.0, 0.0), (10.0, 800.0, 0.0), (9.0, 800.0, 0.0)], usize::MAX);
        let confirmations: Vec<_> = ranking.tried.iter().map(|tried| tried.confirmations.len()).collect();
        assert_eq!(confirmations, [0, 3, 3]);
        assert_eq!(ranking.winner(), Some(1));
        assert_eq!(ranking.decision().exit(), Exit::Pass);
    }

    #[test]
    fn a_setting_that_is_fast_because_it_is_broken_does_not_win_wherever_it_stands_in_the_grid() {
        let healthy = (5.0, 800.0, 0.0);
        for broken in [(50.0, 800.0, 100.0), (50.0, 800.0, 60.0), (50.0, 400.0, 0.0)] {
            assert_eq!(tune(&[healthy, broken], usize::MAX).winner(), Some(0), "{broken:?}");
            assert_eq!(tune(&[broken, healthy], usize::MAX).winner(), Some(1), "{broken:?}");
        }
    }

    #[test]
    fn a_winner_among_only_some_of_the_settings_is_no_pass() {
        let ranking = tune(&[(5.0, 800.0, 0.0), (10.0, 800.0, 0.0)], 1);
        assert_eq!(ranking.winner(), Some(0));
        assert_eq!(ranking.decision().exit(), Exit::CannotTell);
    }
}
