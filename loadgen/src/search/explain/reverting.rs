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
use super::servers::Servers;
use crate::experiment::Journal;
use crate::machine::random_seed;
use crate::server::Launch;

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
    pub launches: [Launch; 2],
    pub reverts: Vec<Revert>,
    pub metric: &'a Metric,
    /// The runs of the comparison that showed the regression.
    pub confirmed: &'a [Side; 2],
}

#[derive(Default)]
pub struct Outcome {
    /// How much of the regression the proven causes explain together.
    pub explained_percent: f64,
    /// The names of the differences that were reverted.
    pub tested: Vec<String>,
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
struct Proven {
    leads: Vec<usize>,
    /// The share of the regression that they explain, from 0 to 1.
    share: f64,
}

impl Reverting<'_, '_> {
    /// Adds its causes and notes to `found`, even if it ends in an error.
    pub fn run(&mut self, found: &mut Explanation) -> Result<Outcome> {
        if let Some(why) = self.why_nothing_is_reverted() {
            found.notes.push(format!("No difference was reverted, since {why}."));
            return Ok(Outcome { launches: Some(self.launches.clone()), ..Outcome::default() });
        }
        let all: Vec<_> = (0..self.reverts.len()).collect();
        self.say(format!("{} can be reverted: {}", count(all.len(), "difference"), self.names(&all)));

        let costs_of = |side: &Side| side.runs.iter().filter_map(|data| self.cost_of(&data.run)).collect();
        let mut search = Search::new(all.len(), self.confirmed.each_ref().map(costs_of));
        let starts_again = search.run(self);
        found.causes = search.leads.iter().map(|&lead| self.reverts[lead].cause.clone()).collect();
        if !starts_again? {
            let why = "the candidate's process does not work without the command that started it";
            found.notes.push(format!("No difference was reverted, since {why}."));
            return Ok(Outcome::default());
        }
        if !search.unusable.is_empty() {
            let names = self.names(&search.unusable);
            found.notes.push(format!("The candidate does not work with these reverted: {names}."));
        }
        let proven = self.prove(&search.leads, found)?;

        let tested: Vec<_> = all.into_iter().filter(|index| !search.unusable.contains(index)).collect();
        let mut harmless = tested.clone();
        harmless
            .retain(|&index| found.causes.iter().all(|cause| cause.name != self.reverts[index].cause.name));
        if !harmless.is_empty() {
            let names = self.names(&harmless);
            found.notes.push(format!("Reverting these showed no gain beyond the noise: {names}."));
        }
        Ok(Outcome {
            explained_percent: 100.0 * proven.share,
            tested: self.all_names(&tested),
            launches: Some([self.launches[Base].clone(), self.candidate_with(&proven.leads)]),
        })
    }

    fn why_nothing_is_reverted(&self) -> Option<&'static str> {
        if self.reverts.is_empty() {
            Some("the sides have no flag, default, variable or Python package that can be reverted")
        } else if *self.metric == REPLY_AGREEMENT.metric() {
            Some("only a comparison measures the agreement of replies")
        } else {
            None
        }
    }

    /// Tests each lead alone, and all of them together.
    fn prove(&mut self, leads: &[usize], found: &mut Explanation) -> Result<Proven> {
        if leads.is_empty() {
            return Ok(Proven { leads: Vec::new(), share: 0.0 });
        }
        let mut sets: Vec<_> = leads.iter().map(|&lead| vec![lead]).collect();
        if leads.len() > 1 {
            sets.push(leads.to_vec());
        }
        let mut rounds = Vec::new();
        let mut shares = Vec::new();
        for round in 1..=self.servers.experiment.pairs.max_pairs.max(MIN_ROUNDS) {
            rounds.extend(self.round(round, &sets)?);
            let Some(newest) = Rounds(&rounds).shares() else { continue };
            shares = newest;
            found.causes = self.causes(leads, &shares);
            if shares.iter().all(|share| share.is_proven || share.is_refuted(&shares[..leads.len()])) {
                break;
            }
        }
        let proven = self.proven(leads, &shares, &mut found.notes);
        if !rounds.is_empty() {
            found.notes.push(format!("The shares come from {} of new runs.", count(rounds.len(), "round")));
        }
        Ok(proven)
    }

    /// The leads that were proven alone, or all of them if together they explain more.
    fn proven(&self, leads: &[usize], shares: &[Share], notes: &mut Vec<String>) -> Proven {
        let alone: Vec<_> = leads.iter().zip(shares).filter(|(_, share)| share.is_proven).collect();
        if let Some(&Share { value, interval: Some([low, high]), is_proven: true }) = shares.get(leads.len())
        {
            let one_explains_as_much = match alone[..] {
                [(_, only)] => only.interval.is_some_and(|[_, most]| low <= most),
                _ => false,
            };
            if !one_explains_as_much {
                notes.push(format!(
                    "Together, {} explain {:.0}% of the regression ({:.0}% to {:.0}%).",
                    self.names(leads),
                    100.0 * value,
                    100.0 * low,
                    100.0 * high
                ));
                return Proven { leads: leads.to_vec(), share: value };
            }
        }
        Proven {
            leads: alone.iter().map(|(lead, _)| **lead).collect(),
            share: alone.iter().map(|(_, share)| share.value).sum(),
        }
    }

    /// The costs of the base, of the candidate, and of the candidate with each of `sets` reverted. They are measured in
    /// a random order. There are none if one of them did not work.
    fn round(&mut self, round: usize, sets: &[Vec<usize>]) -> Result<Option<Vec<f64>>> {
        let mut subjects = vec![Subject::Base, Subject::Candidate(&[])];
        subjects.extend(sets.iter().map(|set| Subject::Candidate(set)));
        let mut order: Vec<_> = (0..subjects.len()).collect();
        order.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(random_seed()));
        let mut costs = vec![None; subjects.len()];
        for place in order {
            costs[place] = self.cost_in(&format!("Proof, round {round}"), subjects[place])?;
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
        let mut launch = self.launches[Candidate].clone();
        for &index in set {
            self.reverts[index].apply_to(&mut launch);
        }
        launch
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
