//! The sequential test: pairs of runs in balanced order, until the verdict is settled.

use std::time::Instant;

use anyhow::Result;
use reports::compare::SideId::Base;
use reports::compare::{Diff, Gap, Options, Rule, Schedule, Side, SideId, Verdict};
use reports::text::count;
use runs::Pair;

use super::arm::{Arm, OnSide};
use super::pairs::PairMaker;
use super::resume::{Attempt, is_same_server};
use super::{Experiment, Journal};
use crate::interrupt::Interrupted;

/// The runs of an interleaved comparison, and what they say.
pub struct Comparison {
    pub sides: [Side; 2],
    pub diff: Diff,
    /// Whether the budget ended the comparison.
    pub out_of_time: bool,
}

impl Experiment {
    /// Compares the candidate of `arms` with the base.
    pub fn compare(&mut self, arms: &[Arm; 2], options: &Options) -> Result<Comparison> {
        self.add_pairs(arms, options, None, None)
    }

    /// The same, going on from the pairs of an attempt that was interrupted or ran out of pairs, unless `restart` is set.
    pub fn compare_or_resume(
        &mut self,
        arms: &[Arm; 2],
        options: &Options,
        restart: bool,
    ) -> Result<Comparison> {
        let mut journal = self.journal("ab", arms, options, restart)?;
        let earlier = Attempt::resumed(self, arms, &journal)?;
        match &earlier {
            Some((attempt, _)) => {
                self.say(format!("Resuming after {}; --restart begins anew", count(attempt.pairs, "pair")));
                for arm in arms {
                    self.starts.get_mut().entry(arm.name.clone()).or_default().succeeded += attempt.pairs;
                }
            }
            None => journal.clear()?,
        }
        let comparison = match self.add_pairs(arms, options, earlier, Some(&mut journal)) {
            Err(error) if error.is::<OnSide>() && !error.is::<Interrupted>() && journal.len() > 0 => {
                self.say("The pairs so far are kept. Run the same command to go on.");
                return Err(error);
            }
            compared => compared?,
        };
        let is_open = matches!(comparison.diff.verdict(), Verdict::Inconclusive | Verdict::Suspected);
        let can_go_on = comparison.out_of_time || (is_open && comparison.diff.is_comparable());
        if !can_go_on {
            journal.clear()?;
        }
        Ok(comparison)
    }

    fn add_pairs(
        &mut self,
        given_arms: &[Arm; 2],
        options: &Options,
        earlier: Option<(Attempt, [Side; 2])>,
        mut journal: Option<&mut Journal>,
    ) -> Result<Comparison> {
        let settings = self.pairs.clone();
        if let Some(flag) = settings.side_by_side_flag() {
            Self::check_side_by_side(given_arms, flag)?;
        }
        let no_runs = given_arms.each_ref().map(|arm| Side { name: arm.name.clone(), ..Side::default() });
        let (mut attempt, mut sides) = earlier.unwrap_or_else(|| (Attempt::new(self), no_runs));
        let arms = &attempt.labelled(given_arms);
        let schedule = attempt.schedule();
        let series = attempt.series.clone();
        let mut maker = PairMaker::new(self, arms, options);
        maker.go_on_from(&attempt, &sides[Base].runs);
        // An image that cannot be pulled must not show only after the other's start.
        for side in SideId::BOTH {
            let deployment = &arms[side].deployment;
            if deployment.has_dear_starts() && deployment.abilities().can_run_beside_others {
                maker.prepare(side)?;
            }
        }
        let resumed_at = attempt.pairs;
        let mut pairs = resumed_at;
        loop {
            maker.experiment.say(format!("Pair {} of at most {}", pairs + 1, settings.max_pairs));
            let began = Instant::now();
            let pair = Pair { series: series.clone(), number: pairs, looks: schedule.looks() };
            let is_dear = maker.start_plan.is_some_and(|plan| plan.is_dear);
            let order = if is_dear { schedule.order_of_dear_starts(pairs) } else { schedule.order(pairs) };
            let mut runs = if settings.side_by_side_flag().is_some() {
                maker.side_by_side(&pair, order)?
            } else {
                maker.in_turn(&pair, order)?
            };
            maker.experiment.last_pair_took = Some(began.elapsed());
            if pairs == resumed_at
                && SideId::BOTH.iter().any(|&side| !is_same_server(&sides[side].runs, &runs[side]))
            {
                self.say("A server has changed since the last attempt, so the comparison begins anew");
                return self.add_pairs(given_arms, options, None, journal);
            }
            pairs += 1;
            for side in SideId::BOTH {
                sides[side].runs.append(&mut runs[side]);
            }
            sides[Base].warnings = maker.warnings();
            let [base_image, candidate_image] =
                sides.each_ref().map(|side| Some(&side.runs.first()?.run.server.image.as_ref()?.digest));
            if base_image.is_some() && base_image == candidate_image {
                sides[Base].warnings.push("Both sides ran one image, with one digest.".into());
            }
            attempt.pairs = pairs;
            attempt.start_plan = maker.start_plan;
            attempt.not_tried.clone_from(&maker.not_tried);
            if let Some(journal) = &mut journal {
                attempt.save(&sides, journal)?;
            }

            let diff = Diff::between(&sides, options)?;
            if schedule.stops_after(pairs, &diff) {
                return Ok(Comparison { sides, diff, out_of_time: false });
            }
            if !maker.experiment.has_time_for_a_pair() {
                return cut_short(sides, pairs, &schedule, options);
            }
        }
    }

    /// The budget always has room for the first pair.
    pub fn has_time_for_a_pair(&self) -> bool {
        self.last_pair_took.is_none_or(|time| self.budget.has_room_for(time))
    }
}

/// The comparison of so many `pairs`, after which the budget ended.
fn cut_short(
    mut sides: [Side; 2],
    pairs: usize,
    schedule: &Schedule,
    options: &Options,
) -> Result<Comparison> {
    let made = count(pairs, "pair");
    let fewest = schedule.fewest_pairs();
    if pairs < fewest {
        sides[Base]
            .warnings
            .push(format!("The budget ended after {made}, and a pass takes {fewest}. Raise --budget."));
        sides[Base].gaps.push(Gap::new(Rule::Coverage, format!("the budget ended after {made}")));
    } else {
        sides[Base].warnings.push(format!("The budget ended after {made}."));
    }
    let diff = Diff::between(&sides, options)?;
    Ok(Comparison { sides, diff, out_of_time: true })
}
