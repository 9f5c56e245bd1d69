//! The sequential test: pairs of runs in balanced order, until the verdict is settled.

use anyhow::Result;
use reports::compare::SideId::Base;
use reports::compare::{Diff, Gap, Options, Rule, Schedule, Side, SideId, Verdict};
use reports::text::count;

use super::arm::{Arm, OnSide};
use super::pairs::PairMaker;
use super::resume::{Attempt, are_same_servers};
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

    /// Adds pairs to those of an `earlier` attempt, if there is one, until the schedule or the budget ends.
    fn add_pairs(
        &mut self,
        arms: &[Arm; 2],
        options: &Options,
        earlier: Option<(Attempt, [Side; 2])>,
        mut journal: Option<&mut Journal>,
    ) -> Result<Comparison> {
        if let Some(flag) = self.pairs.side_by_side_flag() {
            Self::check_side_by_side(arms, flag)?;
        }
        let no_runs = arms.each_ref().map(|arm| Side { name: arm.name.clone(), ..Side::default() });
        let (mut attempt, mut sides) = earlier.unwrap_or_else(|| (Attempt::new(self), no_runs));
        let labelled_arms = attempt.labelled(arms);
        let schedule = attempt.schedule();
        let resumed_at = attempt.pairs;
        let mut maker = PairMaker::new(self, &labelled_arms, options);
        maker.go_on_from(&attempt, &sides[Base].runs);
        maker.prepare_dear_starts()?;
        loop {
            let mut runs = maker.next_pair(&attempt, &schedule)?;
            if attempt.pairs == resumed_at && !are_same_servers(&sides, &runs) {
                self.say("A server has changed since the last attempt, so the comparison begins anew");
                return self.add_pairs(arms, options, None, journal);
            }
            for side in SideId::BOTH {
                sides[side].runs.append(&mut runs[side]);
            }
            sides[Base].warnings = maker.warnings().into_iter().chain(warning_of_one_image(&sides)).collect();
            maker.count_pair_in(&mut attempt);
            if let Some(journal) = &mut journal {
                attempt.save(&sides, journal)?;
            }

            let diff = Diff::between(&sides, options)?;
            if schedule.stops_after(attempt.pairs, &diff) {
                return Ok(Comparison { sides, diff, out_of_time: false });
            }
            if !maker.experiment.has_time_for_a_pair() {
                return cut_short(sides, attempt.pairs, &schedule, options);
            }
        }
    }

    /// The budget always has room for the first pair.
    pub fn has_time_for_a_pair(&self) -> bool {
        self.last_pair_took.is_none_or(|time| self.budget.has_room_for(time))
    }
}

/// Two tags of one image would always compare as equal, which is seldom what the user meant to ask.
fn warning_of_one_image(sides: &[Side; 2]) -> Option<String> {
    let [base, candidate] =
        sides.each_ref().map(|side| Some(&side.runs.first()?.run.server.image.as_ref()?.digest));
    (base? == candidate?).then(|| "Both sides ran one image, with one digest.".into())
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
