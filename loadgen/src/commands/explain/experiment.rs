//! Runs the candidate with differences put back: first in search of leads, and then in rounds that prove or refute them.

use anyhow::Result;
use formats::tell;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use reports::causes::proof::{Rounds, Share};
use reports::causes::search::{Search, Trials};
use reports::causes::{Cause, Explanation};
use reports::compare::Side;
use reports::text::{count, number, some_of};
use runs::Run;
use runs::metrics::{BAD_REPLY_RATE, COMPLETED, Metric, OUTPUT_TOKENS, REPLY_AGREEMENT, Total};

use super::journal::Journal;
use super::reversal::Reversal;
use super::sides::Sides;
use crate::machine::random_seed;
use crate::server::Launch;

/// A run must do this share of the work of the comparison's runs. One that does less is faster for the wrong reason.
const MIN_WORK: f64 = 0.9;
/// Its bad replies may be this many points above theirs.
const MAX_MORE_BAD_REPLIES: f64 = 10.0;
const LISTED_NAMES: usize = 8;

pub struct Experiment<'a, 'b> {
    pub sides: &'a mut Sides<'b>,
    pub journal: &'a mut Journal,
    pub launches: [Launch; 2],
    pub reversals: Vec<Reversal>,
    pub metric: &'a Metric,
    /// The runs of the comparison that showed the loss.
    pub confirmed: &'a [Side; 2],
}

#[derive(Default)]
pub struct Outcome {
    /// How much of the loss the proven causes explain together.
    pub explained_percent: f64,
    /// The names of the differences that were put back.
    pub tested: Vec<String>,
    /// The base, and the candidate with the proven causes put back, unless they cannot be started so.
    pub launches: Option<[Launch; 2]>,
}

impl Experiment<'_, '_> {
    /// Adds its causes and notes to `found`, even if it ends in an error.
    pub fn run(&mut self, found: &mut Explanation) -> Result<Outcome> {
        if self.reversals.is_empty() || *self.metric == REPLY_AGREEMENT.metric() {
            let why = match self.reversals.len() {
                0 => "the sides differ in no flag, default, variable or Python package",
                _ => "only a comparison measures the agreement of replies",
            };
            found.notes.push(format!("No difference was put back, since {why}."));
            return Ok(Outcome { launches: Some(self.launches.clone()), ..Outcome::default() });
        }
        let all: Vec<_> = (0..self.reversals.len()).collect();
        tell!("{} can be put back: {}", count(all.len(), "difference"), self.names(&all));
        let costs = self
            .confirmed
            .each_ref()
            .map(|side| side.runs.iter().filter_map(|data| self.cost_of(&data.run)).collect());
        let mut search = Search::new(all.len(), costs);
        let starts_again = search.run(self);
        found.causes = search.leads.iter().map(|&lead| self.reversals[lead].cause.clone()).collect();
        if !starts_again? {
            let why = "the candidate's process does not work without the command that started it";
            found.notes.push(format!("No difference was put back, since {why}."));
            return Ok(Outcome::default());
        }
        if !search.unusable.is_empty() {
            found.notes.push(format!(
                "The candidate does not work with these put back: {}.",
                self.names(&search.unusable)
            ));
        }
        let (proven, explained_percent) = self.prove(&search.leads, found)?;

        let tested: Vec<_> = all.into_iter().filter(|index| !search.unusable.contains(index)).collect();
        let is_cause =
            |&index: &usize| found.causes.iter().any(|cause| cause.name == self.reversals[index].cause.name);
        let harmless: Vec<_> = tested.iter().copied().filter(|index| !is_cause(index)).collect();
        if !harmless.is_empty() {
            found.notes.push(format!(
                "Putting these back showed no gain beyond the noise: {}.",
                self.names(&harmless)
            ));
        }
        Ok(Outcome {
            explained_percent,
            tested: tested.iter().map(|&index| self.reversals[index].cause.name.clone()).collect(),
            launches: Some([self.launches[0].clone(), self.candidate_with(&proven)]),
        })
    }

    /// Tests each lead alone, and all together. Returns the proven ones, and the percentage that they explain.
    fn prove(&mut self, leads: &[usize], found: &mut Explanation) -> Result<(Vec<usize>, f64)> {
        let mut arms: Vec<_> = leads.iter().map(|&lead| vec![lead]).collect();
        arms.extend((leads.len() > 1).then(|| leads.to_vec()));
        let (mut rounds, mut shares) = (Vec::new(), Vec::new());
        let is_settled = |shares: &[Share]| {
            shares.iter().all(|share| share.is_proven || share.is_refuted(&shares[..leads.len()]))
        };
        for round in (1..=self.sides.runner.max_pairs().max(3)).take_while(|_| !leads.is_empty()) {
            rounds.extend(self.round(round, &arms)?);
            let Some(new) = Rounds(&rounds).shares() else { continue };
            shares = new;
            found.causes = self.causes(leads, &shares);
            if is_settled(&shares) {
                break;
            }
        }
        let proven: Vec<_> = leads.iter().zip(&shares).filter(|(_, share)| share.is_proven).collect();
        let mut explained = (
            proven.iter().map(|(lead, _)| **lead).collect(),
            proven.iter().map(|(_, share)| share.value).sum(),
        );
        if let Some(Share { value, interval: Some([low, high]), is_proven: true }) = shares.get(leads.len())
            && (proven.len() != 1 || *low > proven[0].1.interval.map_or(0.0, |[_, high]| high))
        {
            let (names, [percent, low, high]) =
                (self.names(leads), [value, low, high].map(|share| 100.0 * share));
            found.notes.push(format!(
                "Together, {names} explain {percent:.0}% of the loss ({low:.0}% to {high:.0}%)."
            ));
            explained = (leads.to_vec(), *value);
        }
        if !rounds.is_empty() {
            found.notes.push(format!("The shares come from {} of new runs.", count(rounds.len(), "round")));
        }
        Ok((explained.0, 100.0 * explained.1))
    }

    /// The costs of the base, the candidate and each arm, unless one of them did not work.
    fn round(&mut self, round: usize, arms: &[Vec<usize>]) -> Result<Option<Vec<f64>>> {
        let (mut order, mut costs) = (Vec::from_iter(0..arms.len() + 2), vec![None; arms.len() + 2]);
        order.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(random_seed()));
        for place in order {
            let set = match place {
                0 => None,
                1 => Some(&[][..]),
                _ => Some(&arms[place - 2][..]),
            };
            costs[place] = self.measure(&format!("Proof, round {round}"), set)?;
        }
        Ok(costs.into_iter().collect())
    }

    /// The leads that were not refuted, the proven first. Leads that help only together are all kept.
    fn causes(&self, leads: &[usize], shares: &[Share]) -> Vec<Cause> {
        let help_only_together = shares[..leads.len()].iter().all(|share| !share.is_proven)
            && shares.get(leads.len()).is_some_and(|together| together.is_proven);
        let mut kept: Vec<_> = leads
            .iter()
            .zip(shares)
            .filter(|(_, share)| help_only_together || !share.is_refuted(&shares[..leads.len()]))
            .collect();
        kept.sort_by(|a, b| b.1.is_proven.cmp(&a.1.is_proven).then(b.1.value.total_cmp(&a.1.value)));
        let cause = |(&lead, share): (&usize, &Share)| Cause {
            explains_percent: share.interval.map(|_| 100.0 * share.value),
            interval_percent: share.interval.map(|ends| ends.map(|end| 100.0 * end)),
            proven: share.is_proven,
            ..self.reversals[lead].cause.clone()
        };
        kept.into_iter().map(cause).collect()
    }

    /// The cost of the candidate with `set` put back or, with no set, of the base.
    fn measure(&mut self, stage: &str, set: Option<&[usize]>) -> Result<Option<f64>> {
        let what = match set {
            None => "the base".into(),
            Some([]) => "the candidate".into(),
            Some(set) => format!("the candidate with {} put back", self.names(set)),
        };
        let all_names =
            set.map(|set| set.iter().map(|&index| &self.reversals[index].cause.name).collect::<Vec<_>>());
        let (name, launch) = (format!("{stage} {all_names:?}"), set.map(|set| self.candidate_with(set)));
        let Self { sides, journal, metric, confirmed, .. } = self;
        journal.cost(name, || {
            tell!("{stage}: {what}");
            let run = sides.measure(usize::from(set.is_some()), launch.as_ref())?;
            let value =
                run.filter(|run| does_the_work(run, confirmed)).and_then(|run| run.metric(&metric.name));
            let figure = value.map_or("not comparable".into(), |value| {
                format!("{} {}", number(value, metric.unit), metric.unit)
            });
            tell!("{}: {figure}", metric.title);
            Ok(value.map(|value| metric.cost(value)))
        })
    }

    fn cost_of(&self, run: &Run) -> Option<f64> {
        run.metric(&self.metric.name).map(|value| self.metric.cost(value))
    }

    fn candidate_with(&self, set: &[usize]) -> Launch {
        let mut launch = self.launches[1].clone();
        set.iter().for_each(|&index| self.reversals[index].apply_to(&mut launch));
        launch
    }

    fn names(&self, set: &[usize]) -> String {
        some_of(
            &set.iter().map(|&index| self.reversals[index].cause.name.clone()).collect::<Vec<_>>(),
            LISTED_NAMES,
        )
    }
}

impl Trials for Experiment<'_, '_> {
    fn cost(&mut self, set: &[usize], number: usize) -> Result<Option<f64>> {
        self.measure(&format!("Search, run {}", number + 1), Some(set))
    }
}

fn does_the_work(run: &Run, confirmed: &[Side; 2]) -> bool {
    let figures = |total: Total| {
        confirmed.iter().flat_map(|side| &side.runs).filter_map(move |data| data.run.metric(total))
    };
    let did_enough = |total: Total| {
        run.metric(total).unwrap_or(0.0) >= MIN_WORK * figures(total).reduce(f64::min).unwrap_or(0.0)
    };
    let most_bad = figures(BAD_REPLY_RATE).fold(0.0, f64::max) + MAX_MORE_BAD_REPLIES;
    did_enough(COMPLETED)
        && did_enough(OUTPUT_TOKENS)
        && run.metric(BAD_REPLY_RATE).is_none_or(|bad| bad <= most_bad)
}
