//! Searches for workloads on which the candidate is slower. What it finds are leads, and no verdicts.
//!
//! It tries each property alone, which also shows the base's limits and pace. It then covers every pair of them, and
//! spends the rest of its time around the worst ratios.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::time::Duration;

use anyhow::{Result, bail};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reports::compare::hunt::Searched;

use super::cover::{self, Pair};
use super::shrink::shrink;
use super::trials::{Bench, Slowdown, Trials};
use super::workload::{Axis, Property, Workload};
use crate::spec::Feature;

/// The search ends at this many leads, among which the confirmation's chance of error is shared.
pub const MAX_LEADS: usize = 3;
/// A lead stands this many standard errors above zero, in this many trials.
const LEAD_ERRORS: f64 = 3.0;
const LEAD_TRIALS: usize = 3;
/// Once it is shrunk, as many new trials must stand this many above zero.
const HOLD_ERRORS: f64 = 2.0;
const MAX_REPEATS: usize = 8;
/// Each level of an axis is this many times the one before.
const LEVEL_STEP: u32 = 4;
/// One side of a trial may take this share of the search's time.
const TRIAL_SHARE: f64 = 0.02;
/// While it has no lead to confirm, the search may go on covering until this many times its time.
const COVER_OVERTIME: f64 = 1.55;
/// A lead that is found late may be shrunk until this many times the search's time.
const SHRINK_OVERTIME: f64 = 1.2;
/// So many properties are added to a pair in one trial. Each refusal halves that.
const ROOM: usize = 6;

pub struct Search<'a> {
    trials: Trials<'a>,
    time: Duration,
    /// The smallest slowdown that is a lead, as a logarithm.
    floor: f64,
    properties: Vec<Property>,
    pub leads: Vec<(Workload, Slowdown)>,
    /// Workloads whose slowdown turned out to be that of a lead.
    explained: Vec<Workload>,
    /// Workloads whose slowdown did not hold.
    dismissed: Vec<Workload>,
    /// Workloads that showed a slowdown when there was no time to repeat them.
    cut_short: Vec<Workload>,
    /// The properties that the survey had no time for.
    pub unreached: Vec<Property>,
    /// Whether plain requests were so much slower that the search ended there.
    pub is_slow_everywhere: bool,
}

impl<'a> Search<'a> {
    pub fn new(bench: &'a mut dyn Bench, time: Duration, min_percent: f64) -> Self {
        let floor = (min_percent / 100.0).ln_1p();
        Self {
            trials: Trials::new(bench),
            time,
            floor,
            properties: Vec::new(),
            leads: Vec::new(),
            explained: Vec::new(),
            dismissed: Vec::new(),
            cut_short: Vec::new(),
            unreached: Vec::new(),
            is_slow_everywhere: false,
        }
    }

    /// What it has learned outlasts an error.
    pub fn run(&mut self, seed: u64) -> Result<()> {
        self.survey()?;
        if self.is_slow_everywhere {
            return Ok(());
        }
        self.cover_pairs()?;
        self.revisit_the_worst(&mut ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn trials(&self) -> &Trials<'a> {
        &self.trials
    }

    fn survey(&mut self) -> Result<()> {
        let plain = Workload::default();
        // The first trial warms both servers, and says nothing of either.
        self.trials.run(plain)?;
        self.trials.results.clear();
        let Some(seconds) = self.trials.run(plain)? else {
            bail!("the base cannot serve plain requests: {}", self.trials.unsupported[&plain]);
        };
        self.trials.pace.learn(None, seconds);
        if let Some(slowdown) = self.huge_slowdown(plain)? {
            self.leads.push((plain, slowdown));
            self.is_slow_everywhere = true;
            return Ok(());
        }
        for feature in Feature::all() {
            self.try_alone(Property::Feature(feature))?;
        }
        for axis in Axis::ALL {
            let (mut level, most) = axis.range();
            while level < most && self.try_alone(Property::Level(axis, LEVEL_STEP * level))? {
                level *= LEVEL_STEP;
            }
        }
        self.try_alone(Property::Bursty)?;
        // The first few were tried before the noise was known.
        let tried: Vec<_> = self.trials.results.keys().copied().collect();
        tried.into_iter().try_for_each(|workload| self.follow(workload))
    }

    /// The slowdown of a workload that has had one trial, if it is twofold in that and in a second. So large a slowdown
    /// needs no estimate of the noise.
    fn huge_slowdown(&mut self, workload: Workload) -> Result<Option<Slowdown>> {
        let huge = |trials: &Trials| {
            let speeds = trials.slowdowns(workload).filter(|slowdown| slowdown.size >= LN_2);
            speeds.max_by(|a, b| a.size.total_cmp(&b.size))
        };
        if huge(&self.trials).is_none() {
            return Ok(None);
        }
        self.trials.run(workload)?;
        Ok(huge(&self.trials))
    }

    /// Tries one property, and tells whether the base has it and is quick enough at it.
    fn try_alone(&mut self, property: Property) -> Result<bool> {
        let workload = Workload::default().with(property);
        if !self.may_cover() {
            self.unreached.push(property);
            return Ok(false);
        }
        if matches!(property, Property::Level(..)) && !self.is_quick(workload) {
            return Ok(false);
        }
        let Some(seconds) = self.trials.run(workload)? else { return Ok(false) };
        self.trials.pace.learn(Some(property), seconds);
        self.properties.push(property);
        if self.trials.noise().is_some() {
            self.follow(workload)?;
        }
        Ok(true)
    }

    fn cover_pairs(&mut self) -> Result<()> {
        let mut open = cover::pairs(&self.properties);
        let mut refusals = BTreeMap::<Pair, usize>::new();
        while self.may_cover() {
            open.retain(|&pair| !self.is_covered(pair) && self.is_worth_a_trial(cover::of_pair(pair)));
            let Some(&seed) = open.first() else { break };
            let room = ROOM >> refusals.get(&seed).unwrap_or(&0).min(&ROOM);
            let workload =
                cover::grow(seed, &open, &self.properties, room, |next| self.is_worth_a_trial(next));
            match self.trials.run(workload)? {
                Some(_) => self.follow(workload)?,
                None => *refusals.entry(seed).or_default() += 1,
            }
            // Even the pair by itself can fail to cover it, if one of its features masks the other's metric.
            if workload == cover::of_pair(seed) {
                open.remove(&seed);
            }
        }
        Ok(())
    }

    /// Takes turns to measure the most suspicious workload again, and to try a new one beside it or anywhere.
    fn revisit_the_worst(&mut self, rng: &mut ChaCha8Rng) -> Result<()> {
        let mut misses = 0;
        while self.goes_on() && misses < 1000 {
            let suspicion = |&workload: &Workload| {
                self.trials.worst(workload).map_or(0.0, |slowdown| slowdown.size + slowdown.error)
            };
            let known = self.trials.results.keys().copied();
            let open =
                known.filter(|&known| self.trials.count(known) < MAX_REPEATS && self.is_worth_a_trial(known));
            let worst = open.max_by(|a, b| suspicion(a).total_cmp(&suspicion(b))).unwrap_or_default();
            let (start, added) = *[(worst, 0), (worst, 1), (Workload::default(), rng.random_range(3..=ROOM))]
                .choose(rng)
                .expect("there are three");
            let workload =
                self.properties.choose_multiple(rng, added).fold(start, |grown, &next| grown.with(next));
            misses += 1;
            if workload.features.is_possible()
                && self.is_worth_a_trial(workload)
                && self.trials.count(workload) < MAX_REPEATS
            {
                misses = 0;
                self.trials.run(workload)?;
                self.follow(workload)?;
            }
        }
        Ok(())
    }

    /// Repeats a workload for as long as it shows a slowdown. If that lasts, it is shrunk to a lead.
    fn follow(&mut self, workload: Workload) -> Result<()> {
        // A lead that is waiting needs the rest of the budget for its confirmation.
        let is_covering_late = self.leads.is_empty() && !self.goes_on();
        let overtime = if is_covering_late { COVER_OVERTIME } else { SHRINK_OVERTIME };
        let ends = self.time.mul_f64(overtime);
        let has_time = |trials: &Trials| trials.bench.elapsed() < ends;
        let slowdown = loop {
            let Some(slowdown) = self.unexplained_slowdown(workload) else { return Ok(()) };
            if self.trials.count(workload) >= LEAD_TRIALS {
                break slowdown;
            }
            if !has_time(&self.trials) {
                self.cut_short.push(workload);
                return Ok(());
            }
            if self.trials.run(workload)?.is_none() {
                return Ok(());
            }
        };
        let (smallest, slowdown) = shrink(&mut self.trials, workload, slowdown, self.floor, &has_time)?;
        if !self.holds_anew(smallest, slowdown.metric, &has_time)? {
            self.dismissed.push(workload);
            return Ok(());
        }
        if smallest == Workload::default() {
            for found in self.trials.slowdowns(smallest).collect::<Vec<_>>() {
                *self.trials.everywhere[found.metric].get_or_insert(0.0) += found.size.max(0.0);
            }
        }
        if self.leads.iter().all(|(lead, _)| !lead.is_like(smallest)) {
            self.leads.push((smallest, slowdown));
        }
        self.explained.extend([workload, smallest].into_iter().filter(|&known| known != Workload::default()));
        Ok(())
    }

    /// The slowdown of a workload, if it may become a lead: it is large, beyond its noise, and not yet accounted for.
    fn unexplained_slowdown(&self, workload: Workload) -> Option<Slowdown> {
        if self.is_explained(workload) || self.dismissed.contains(&workload) || self.leads.len() >= MAX_LEADS
        {
            return None;
        }
        let slowdown = self.trials.worst(workload)?;
        // The bar is that of a lead's trials, so that a first trial need only be on its way there.
        let count = self.trials.count(workload);
        let error_of_a_lead = slowdown.error * (count as f64 / count.max(LEAD_TRIALS) as f64).sqrt();
        if slowdown.size >= self.floor.max(LEAD_ERRORS * error_of_a_lead) { Some(slowdown) } else { None }
    }

    /// The worst workload that showed a slowdown when there was no time left to repeat it. It is in sight, so it
    /// must be confirmed or ruled out like a lead.
    pub fn unfollowed(&self) -> Option<(Workload, Slowdown)> {
        let slowdown_of = |&workload: &Workload| Some((workload, self.unexplained_slowdown(workload)?));
        self.cut_short.iter().filter_map(slowdown_of).max_by(|a, b| a.1.size.total_cmp(&b.1.size))
    }

    /// Whether new trials show the slowdown too. Shrinking keeps the workloads whose trials were high, if only by chance.
    fn holds_anew(
        &mut self,
        workload: Workload,
        metric: usize,
        has_time: &dyn Fn(&Trials) -> bool,
    ) -> Result<bool> {
        if has_time(&self.trials) {
            self.trials.results.remove(&workload);
            (0..LEAD_TRIALS).try_for_each(|_| self.trials.run(workload).map(drop))?;
        }
        Ok(self
            .trials
            .slowdown(workload, metric)
            .is_some_and(|slowdown| slowdown.size >= self.floor.max(HOLD_ERRORS * slowdown.error)))
    }

    fn goes_on(&self) -> bool {
        self.trials.bench.elapsed() < self.time && self.leads.len() < MAX_LEADS
    }

    fn may_cover(&self) -> bool {
        self.goes_on()
            || (self.leads.is_empty() && self.trials.bench.elapsed() < self.time.mul_f64(COVER_OVERTIME))
    }

    fn is_quick(&self, workload: Workload) -> bool {
        let limit =
            (TRIAL_SHARE * self.time.as_secs_f64()).max(4.0 * self.trials.pace.seconds(Workload::default()));
        self.trials.pace.seconds(workload) <= limit
    }

    fn is_explained(&self, workload: Workload) -> bool {
        self.explained.iter().any(|&known| workload.includes(known))
    }

    fn is_worth_a_trial(&self, workload: Workload) -> bool {
        let is_refused = self.trials.unsupported.keys().any(|&refused| workload.includes(refused));
        !is_refused && !self.is_explained(workload) && self.is_quick(workload)
    }

    /// A workload with a known slowdown in it would hide another.
    fn is_covered(&self, pair: Pair) -> bool {
        let may_be_explained = self.is_explained(cover::of_pair(pair));
        let mut tried = self.trials.results.keys();
        tried.any(|&workload| {
            cover::covers(workload, pair) && (may_be_explained || !self.is_explained(workload))
        })
    }

    pub fn searched(&self) -> Searched {
        let properties = &self.properties;
        let pairs = cover::pairs(properties);
        let ratio = |pair: Pair| {
            let with_both = self.trials.results.keys().filter(|&&workload| cover::covers(workload, pair));
            let slowdowns = with_both.filter_map(|&workload| self.trials.worst(workload));
            slowdowns
                .map(|slowdown| slowdown.size + self.trials.everywhere[slowdown.metric].unwrap_or(0.0))
                .min_by(|a, b| a.abs().total_cmp(&b.abs()))
                .map(f64::exp)
        };
        let row = |(place, &property): (usize, &Property)| {
            properties[..=place].iter().map(|&other| ratio([other, property])).collect()
        };
        let refusal = |feature: Feature| {
            let reason =
                self.trials.unsupported.get(&Workload::default().with(Property::Feature(feature)))?;
            Some((feature.name().into(), reason.clone()))
        };
        // A first trial is followed up from this size, and a true slowdown of two standard errors more nearly always reaches it.
        let visible =
            |noise: f64| self.floor.max(LEAD_ERRORS * noise / (LEAD_TRIALS as f64).sqrt()) + 2.0 * noise;
        Searched {
            trials: self.trials.made,
            properties: properties.iter().map(Property::to_string).collect(),
            not_tried: Feature::all().filter_map(refusal).collect(),
            pairs: pairs.len(),
            pairs_covered: pairs.into_iter().filter(|&pair| self.is_covered(pair)).count(),
            visible_percent: self.trials.noise().map(|noise| (100.0 * visible(noise).exp_m1()).ceil()),
            ratios: properties.iter().enumerate().map(row).collect(),
        }
    }
}
