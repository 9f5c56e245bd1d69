//! Runs the candidate with differences reverted: first in search of leads, and then in rounds that prove or refute them.

use anyhow::Result;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use reports::causes::proof::{Rounds, Share};
use reports::causes::search::{Search, Trials};
use reports::causes::{Cause, Explanation};
use reports::compare::Side;
use reports::compare::SideId::{Base, Candidate};
use reports::text::{count, number, some_of};
use runs::Run;
use runs::metrics::{BAD_REPLY_RATE, COMPLETED, Metric, OUTPUT_TOKENS, REPLY_AGREEMENT, Total};

use super::revert::Revert;
use super::revert_packages;
use super::servers::{Inspected, Servers};
use crate::experiment::Journal;
use crate::machine::random_seed;
use crate::server::Launch;

/// Once proven causes explain this much of a regression, nothing more is sought.
pub const ENOUGH_PERCENT: f64 = 75.0;
/// A run must do this share of the work of the comparison's runs. One that does less is faster for the wrong reason.
const MIN_WORK: f64 = 0.9;
/// Its bad replies may be this many points above theirs.
const MAX_MORE_BAD_REPLIES: f64 = 10.0;
/// A proof needs this many rounds, whatever `--max-pairs` says.
const MIN_ROUNDS: usize = 3;
const LISTED_NAMES: usize = 8;

/// A revert is known by its index in `reverts`.
pub struct Reverting<'a, 'b> {
    pub servers: &'a mut Servers<'b>,
    /// The search is a function of its runs' costs, so a second attempt takes the same steps and finds them here.
    pub journal: &'a mut Journal,
    pub sides: [Inspected; 2],
    pub reverts: Vec<Revert>,
    pub metric: &'a Metric,
    /// The runs of the comparison that showed the regression.
    pub confirmed: &'a [Side; 2],
}

#[derive(Default)]
pub struct Outcome {
    /// How much of the regression the proven causes explain together.
    pub explained_percent: f64,
    /// The names of the differences that were reverted, and of the packages that were never imported.
    pub ruled_on: Vec<String>,
    /// The base, and the candidate with the proven causes reverted, unless they cannot be started so.
    pub launches: Option<[Launch; 2]>,
}

/// The server of one run.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Base,
    /// The candidate, with these differences reverted.
    Candidate(&'a [usize]),
}

/// The leads that new runs have proven.
#[derive(Default)]
struct Proven {
    /// The leads that were put to the proof.
    among: Vec<usize>,
    leads: Vec<usize>,
    /// The share of the regression that they explain, from 0 to 1.
    share: f64,
    notes: Vec<String>,
}

impl Reverting<'_, '_> {
    /// Adds its causes and notes to `found`, even if it ends in an error.
    pub fn run(&mut self, found: &mut Explanation) -> Result<Outcome> {
        if *self.metric == REPLY_AGREEMENT.metric() {
            found.notes.push(nothing_reverted("only a comparison measures the agreement of replies"));
            return Ok(Outcome { launches: Some(self.launches_with(&[])), ..Outcome::default() });
        }
        let costs_of = |side: &Side| side.runs.iter().filter_map(|data| self.cost_of(&data.run)).collect();
        let mut search = Search::new(0, self.confirmed.each_ref().map(costs_of));
        let mut proven = Proven::default();
        let mut unused = Vec::new();

        // Packages come second, since there are many, and the candidate often does not start with one reverted.
        let mut starts_again = self.search(&mut search, found)?;
        if starts_again && 100.0 * search.undone() >= ENOUGH_PERCENT {
            proven = self.prove("Proof", &search.leads, found)?;
        }
        if starts_again && 100.0 * proven.share < ENOUGH_PERCENT {
            let packages = revert_packages::all(self.servers, &self.sides, &mut found.notes)?;
            self.reverts.extend(packages.reverts);
            unused = packages.unused;
            starts_again = self.search(&mut search, found)?;
            if starts_again && search.leads != proven.among {
                let stage = if proven.among.is_empty() { "Proof" } else { "Second proof" };
                proven = self.prove(stage, &search.leads, found)?;
            }
        }
        if !starts_again {
            found.notes.push(nothing_reverted(
                "the candidate's process does not work without the command that started it",
            ));
            return Ok(Outcome::default());
        }

        found.notes.append(&mut proven.notes);
        let tested: Vec<_> =
            (0..self.reverts.len()).filter(|index| !search.unusable.contains(index)).collect();
        self.note_the_rest(&search.unusable, &tested, found);
        Ok(Outcome {
            explained_percent: 100.0 * proven.share,
            ruled_on: [self.all_names(&tested), unused].concat(),
            launches: Some(self.launches_with(&proven.leads)),
        })
    }

    /// Goes on with the `search`, among the reverts that are new to it too. Returns false if the candidate does not
    /// work even with nothing reverted.
    fn search(&mut self, search: &mut Search, found: &mut Explanation) -> Result<bool> {
        let new = Vec::from_iter(search.widen_to(self.reverts.len()));
        if new.is_empty() {
            return Ok(true);
        }
        self.say(format!("{} can be reverted: {}", count(new.len(), "difference"), self.names(&new)));
        let known = search.leads.clone();
        let starts_again = search.run(self);
        if search.leads != known {
            found.causes = search.leads.iter().map(|&lead| self.reverts[lead].cause.clone()).collect();
        }
        starts_again
    }

    /// Says what became of the differences that are no causes.
    fn note_the_rest(&self, unusable: &[usize], tested: &[usize], found: &mut Explanation) {
        if self.reverts.is_empty() {
            found.notes.push(nothing_reverted(
                "the sides have no flag, default, variable or Python package that can be reverted",
            ));
        }
        if !unusable.is_empty() {
            found
                .notes
                .push(format!("The candidate does not work with these reverted: {}.", self.names(unusable)));
        }
        let mut harmless = tested.to_vec();
        harmless
            .retain(|&index| found.causes.iter().all(|cause| cause.name != self.reverts[index].cause.name));
        if !harmless.is_empty() {
            let names = self.names(&harmless);
            found.notes.push(format!("Reverting these showed no gain beyond the noise: {names}."));
        }
    }

    /// Tests each lead alone, and all of them together.
    fn prove(&mut self, stage: &str, leads: &[usize], found: &mut Explanation) -> Result<Proven> {
        if leads.is_empty() {
            return Ok(Proven::default());
        }
        let mut sets: Vec<_> = leads.iter().map(|&lead| vec![lead]).collect();
        if leads.len() > 1 {
            sets.push(leads.to_vec());
        }
        let mut rounds = Vec::new();
        let mut shares = Vec::new();
        for round in 1..=self.servers.experiment.pairs.max_pairs.max(MIN_ROUNDS) {
            rounds.extend(self.round(&format!("{stage}, round {round}"), &sets)?);
            let Some(newest) = Rounds(&rounds).shares() else { continue };
            shares = newest;
            found.causes = self.causes(leads, &shares);
            if shares.iter().all(|share| share.is_proven || share.is_refuted(&shares[..leads.len()])) {
                break;
            }
        }
        let mut proven = Proven { among: leads.to_vec(), ..self.proven(leads, &shares) };
        if !rounds.is_empty() {
            proven.notes.push(format!("The shares come from {} of new runs.", count(rounds.len(), "round")));
        }
        Ok(proven)
    }

    /// The leads that were proven alone, or all of them if together they explain more.
    fn proven(&self, leads: &[usize], shares: &[Share]) -> Proven {
        let alone: Vec<_> = leads.iter().zip(shares).filter(|(_, share)| share.is_proven).collect();
        if let Some(&Share { value, interval: Some([low, high]), is_proven: true }) = shares.get(leads.len())
        {
            let one_explains_as_much = match alone[..] {
                [(_, only)] => only.interval.is_some_and(|[_, most]| low <= most),
                _ => false,
            };
            if !one_explains_as_much {
                let note = format!(
                    "Together, {} explain {:.0}% of the regression ({:.0}% to {:.0}%).",
                    self.names(leads),
                    100.0 * value,
                    100.0 * low,
                    100.0 * high
                );
                return Proven {
                    leads: leads.to_vec(),
                    share: value,
                    notes: vec![note],
                    ..Proven::default()
                };
            }
        }
        Proven {
            leads: alone.iter().map(|(lead, _)| **lead).collect(),
            share: alone.iter().map(|(_, share)| share.value).sum(),
            ..Proven::default()
        }
    }

    /// The costs of the base, of the candidate, and of the candidate with each of `sets` reverted. They are measured in
    /// a random order. There are none if one of them did not work.
    fn round(&mut self, stage: &str, sets: &[Vec<usize>]) -> Result<Option<Vec<f64>>> {
        let mut subjects = vec![Subject::Base, Subject::Candidate(&[])];
        subjects.extend(sets.iter().map(|set| Subject::Candidate(set)));
        let mut order: Vec<_> = (0..subjects.len()).collect();
        order.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(random_seed()));
        let mut costs = vec![None; subjects.len()];
        for place in order {
            costs[place] = self.cost_in(stage, subjects[place])?;
        }
        Ok(costs.into_iter().collect())
    }

    /// The leads that were not refuted, the proven first. Leads that help only together are all kept.
    fn causes(&self, leads: &[usize], shares: &[Share]) -> Vec<Cause> {
        let (alone, together) = shares.split_at(leads.len());
        let help_only_together =
            alone.iter().all(|share| !share.is_proven) && together.iter().any(|share| share.is_proven);
        let mut kept: Vec<_> = leads.iter().zip(alone).collect();
        kept.retain(|(_, share)| help_only_together || !share.is_refuted(alone));
        kept.sort_by(|(_, a), (_, b)| b.is_proven.cmp(&a.is_proven).then(b.value.total_cmp(&a.value)));
        let cause = |(&lead, share): (&usize, &Share)| Cause {
            explains_percent: share.interval.map(|_| 100.0 * share.value),
            interval_percent: share.interval.map(|ends| ends.map(|end| 100.0 * end)),
            proven: share.is_proven,
            ..self.reverts[lead].cause.clone()
        };
        kept.into_iter().map(cause).collect()
    }

    /// The cost of the `subject` in this `stage`, which is measured unless the journal has it.
    fn cost_in(&mut self, stage: &str, subject: Subject) -> Result<Option<f64>> {
        let key = match subject {
            Subject::Base => format!("{stage}: base"),
            Subject::Candidate(set) => format!("{stage}: {:?}", self.all_names(set)),
        };
        if let Some(cost) = self.journal.get(&key)? {
            return Ok(cost);
        }
        let cost = self.measure(stage, subject)?;
        self.journal.set(&key, &cost)?;
        Ok(cost)
    }

    fn measure(&mut self, stage: &str, subject: Subject) -> Result<Option<f64>> {
        self.say(match subject {
            Subject::Base => format!("{stage}: the base"),
            Subject::Candidate([]) => format!("{stage}: the candidate"),
            Subject::Candidate(set) => format!("{stage}: the candidate with {} reverted", self.names(set)),
        });
        let run = match subject {
            Subject::Base => self.servers.measure(Base, None)?,
            Subject::Candidate(set) => self.servers.measure(Candidate, Some(&self.candidate_with(set)))?,
        };
        let Metric { title, unit, .. } = self.metric;
        let value =
            run.filter(|run| does_the_work(run, self.confirmed)).and_then(|run| run.metric(self.metric));
        self.say(match value {
            Some(value) => format!("{title}: {} {unit}", number(value, unit)),
            None => format!("{title}: not comparable"),
        });
        Ok(value.map(|value| self.metric.cost(value)))
    }

    fn cost_of(&self, run: &Run) -> Option<f64> {
        run.metric(self.metric).map(|value| self.metric.cost(value))
    }

    fn candidate_with(&self, set: &[usize]) -> Launch {
        let mut launch = self.sides[Candidate].launch.clone();
        for &index in set {
            self.reverts[index].apply_to(&mut launch);
        }
        launch
    }

    /// The base, and the candidate with `set` reverted.
    fn launches_with(&self, set: &[usize]) -> [Launch; 2] {
        [self.sides[Base].launch.clone(), self.candidate_with(set)]
    }

    fn all_names(&self, set: &[usize]) -> Vec<String> {
        set.iter().map(|&index| self.reverts[index].cause.name.clone()).collect()
    }

    fn names(&self, set: &[usize]) -> String {
        some_of(&self.all_names(set), LISTED_NAMES)
    }

    fn say(&self, line: String) {
        self.servers.experiment.say(line);
    }
}

impl Trials for Reverting<'_, '_> {
    fn cost(&mut self, set: &[usize], number: usize) -> Result<Option<f64>> {
        self.cost_in(&format!("Search, run {}", number + 1), Subject::Candidate(set))
    }
}

fn nothing_reverted(why: &str) -> String {
    format!("No difference was reverted, since {why}.")
}

fn does_the_work(run: &Run, confirmed: &[Side; 2]) -> bool {
    let figures = |total: Total| {
        confirmed.iter().flat_map(|side| &side.runs).filter_map(move |data| data.run.metric(total))
    };
    let did_enough = |total: Total| {
        let least = figures(total).reduce(f64::min).unwrap_or(0.0);
        run.metric(total).unwrap_or(0.0) >= MIN_WORK * least
    };
    let most_bad = figures(BAD_REPLY_RATE).fold(0.0, f64::max) + MAX_MORE_BAD_REPLIES;
    did_enough(COMPLETED)
        && did_enough(OUTPUT_TOKENS)
        && run.metric(BAD_REPLY_RATE).is_none_or(|bad| bad <= most_bad)
}
