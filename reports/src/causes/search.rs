//! Finds the differences that carry a regression, by reverting them on the candidate in halves.
//!
//! With the differences in a row, the cost of the candidate falls as a longer and longer prefix of them is reverted.
//! It falls in a step at each cause, and bisection finds the steps. Causes that add up are then several steps.
//! Of two that help only together, the step is at the later one, and the other shows once that one is moved to the front.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use crate::stats::{mean, variance};

/// A step must be this share of the regression to be followed.
const MIN_SHARE: f64 = 0.15;
/// A step that is surely under this share is dropped without more runs.
const SMALL_SHARE: f64 = 0.4;
/// No set of differences is measured more often than this.
const MAX_RUNS: usize = 4;
/// The search ends after this many passes, since each can find several causes.
const MAX_PASSES: usize = 3;

/// Makes the runs of an experiment. A difference is known by its index, and a cost is that of
/// [`Metric::cost`](runs::metrics::Metric::cost).
pub trait Trials {
    /// The cost of the candidate in its run of this `number`, with the differences in `set` reverted. It is `None` if
    /// the candidate does not work like that.
    fn cost(&mut self, set: &[usize], number: usize) -> Result<Option<f64>>;
}

/// What a search has learned. It is kept up to date, so it still holds if a trial ends the search with an error.
#[derive(Debug)]
pub struct Search {
    /// The differences at which the cost fell. Only new runs can prove them.
    pub leads: Vec<usize>,
    /// The differences with which the candidate does not work.
    pub unusable: Vec<usize>,
    order: Vec<usize>,
    /// The costs of the base and of the candidate in the comparison that showed the regression.
    confirmed: [Vec<f64>; 2],
    costs: BTreeMap<Vec<usize>, Vec<f64>>,
}

/// Why a pass stopped early.
enum Stop {
    /// The candidate does not work with this many of the first differences reverted.
    Broken(usize),
    Failed(anyhow::Error),
}

impl Search {
    /// A search among `count` differences, of which the first is the most suspicious.
    pub fn new(count: usize, confirmed: [Vec<f64>; 2]) -> Self {
        Self {
            leads: Vec::new(),
            unusable: Vec::new(),
            order: (0..count).collect(),
            confirmed,
            costs: BTreeMap::new(),
        }
    }

    /// Takes in more differences, so that there are `count`, and returns the new ones. What was measured still counts.
    pub fn widen_to(&mut self, count: usize) -> Range<usize> {
        let new = self.order.len() + self.unusable.len()..count;
        self.order.extend(new.clone());
        new
    }

    /// The share of the regression that went away with every usable difference reverted, as far as the search's own
    /// runs tell. It is 0 while there is no lead.
    pub fn undone(&self) -> f64 {
        let sets = [Vec::new(), self.prefix(self.order.len())];
        let was_measured = sets.iter().all(|set| self.costs.get(set).is_some_and(|costs| !costs.is_empty()));
        if was_measured && !self.leads.is_empty() { self.step(&sets).0 } else { 0.0 }
    }

    /// Searches until the leads hold all that reverting can undo. Returns false if the candidate does not work
    /// even with nothing reverted.
    pub fn run(&mut self, trials: &mut impl Trials) -> Result<bool> {
        let mut passes = 0;
        while passes < MAX_PASSES {
            let known = self.leads.len();
            self.order.sort_by_key(|index| !self.leads.contains(index));
            match self.descend(known, self.order.len(), trials) {
                Ok(()) if self.leads.len() == known => break,
                Ok(()) => passes += 1,
                Err(Stop::Broken(0)) => return Ok(false),
                Err(Stop::Broken(length)) => self.drop_unusable(length, trials)?,
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        Ok(true)
    }

    /// Looks for steps between the prefixes of these two lengths.
    fn descend(&mut self, short: usize, long: usize, trials: &mut impl Trials) -> Result<(), Stop> {
        if short == long || !self.has_step([short, long], trials)? {
            return Ok(());
        }
        if long - short == 1 {
            self.leads.push(self.order[short]);
            return Ok(());
        }
        // The first differences are the likeliest causes, so the first part is the smaller one.
        let middle = short + ((long - short) / 3).max(1);
        self.descend(short, middle, trials)?;
        self.descend(middle, long, trials)
    }

    /// Measures both prefixes until it is plain whether the cost falls between them.
    fn has_step(&mut self, lengths: [usize; 2], trials: &mut impl Trials) -> Result<bool, Stop> {
        let sets = lengths.map(|length| self.prefix(length));
        loop {
            // The prefix with fewer runs gets the next one.
            let runs_of = |length: &usize| self.costs.get(&self.prefix(*length)).map_or(0, Vec::len);
            let length = lengths.into_iter().min_by_key(runs_of).expect("there are two");
            let runs = runs_of(&length);
            if runs > 0 {
                let (step, error) = self.step(&sets);
                let is_surely_large = step - 2.0 * error > MIN_SHARE;
                let is_surely_small = step + 2.0 * error < SMALL_SHARE;
                if is_surely_large || is_surely_small || runs == MAX_RUNS {
                    return Ok(step > MIN_SHARE.max(1.3 * error));
                }
            }
            let set = self.prefix(length);
            let cost = trials.cost(&set, runs).map_err(Stop::Failed)?;
            self.costs.entry(set).or_default().push(cost.ok_or(Stop::Broken(length))?);
        }
    }

    /// The fall in cost from the first set to the second and its standard error, as shares of the regression.
    fn step(&self, sets: &[Vec<usize>; 2]) -> (f64, f64) {
        let [base, candidate] = &self.confirmed;
        let regression = mean(candidate) - mean(base);
        let [before, after] = sets.each_ref().map(|set| &self.costs[set]);
        let variance_of_mean = |costs: &[f64]| (self.noise() * mean(costs)).powi(2) / costs.len() as f64;
        let fall = mean(before) - mean(after);
        let error = (variance_of_mean(before) + variance_of_mean(after)).sqrt();
        (fall / regression, error / regression)
    }

    /// The relative standard deviation of a run, from all that were repeated.
    fn noise(&self) -> f64 {
        let repeated = self.confirmed.iter().chain(self.costs.values()).filter(|costs| costs.len() > 1);
        let mut squares = 0.0;
        let mut degrees_of_freedom = 0.0;
        for costs in repeated {
            let weight = costs.len() as f64 - 1.0;
            squares += weight * variance(costs) / mean(costs).powi(2);
            degrees_of_freedom += weight;
        }
        (squares / f64::max(degrees_of_freedom, 1.0)).sqrt()
    }

    /// Finds the first difference that breaks the candidate, within a prefix of the length `broken`.
    fn drop_unusable(&mut self, mut broken: usize, trials: &mut impl Trials) -> Result<()> {
        let works =
            |length: &usize| self.costs.get(&self.prefix(*length)).is_some_and(|costs| !costs.is_empty());
        let mut working = (0..broken).rfind(works).unwrap_or(0);
        while broken - working > 1 {
            let middle = working.midpoint(broken);
            let set = self.prefix(middle);
            match trials.cost(&set, 0)? {
                Some(cost) => {
                    working = middle;
                    self.costs.insert(set, vec![cost]);
                }
                None => broken = middle,
            }
        }
        let culprit = self.order.remove(working);
        self.leads.retain(|&lead| lead != culprit);
        self.unusable.push(culprit);
        Ok(())
    }

    fn prefix(&self, length: usize) -> Vec<usize> {
        let mut set = self.order[..length].to_vec();
        set.sort_unstable();
        set
    }
}
