//! The sequential test: pairs of runs in balanced order, until the verdict is settled.

use std::time::Instant;

use anyhow::Result;
use reports::compare::SideId::Base;
use reports::compare::{Diff, Gap, Options, Rule, Schedule, Side, SideId};
use reports::text::count;
use runs::Pair;

use super::Experiment;
use super::arm::Arm;
use super::pairs::PairMaker;
use crate::machine::random_seed;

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
        let settings = self.pairs.clone();
        if settings.resident {
            Self::check_side_by_side(arms, "--resident")?;
        }
        let schedule = Schedule::up_to(settings.max_pairs, random_seed());
        let series = runs::random_id();
        let mut sides = arms.each_ref().map(|arm| Side { name: arm.name.clone(), ..Side::default() });
        let mut maker = PairMaker::new(self, arms, options);
        let mut pairs = 0;
        loop {
            maker.experiment.say(format!("Pair {} of at most {}", pairs + 1, settings.max_pairs));
            let began = Instant::now();
            let pair = Pair { series: series.clone(), number: pairs, looks: schedule.looks() };
            let order = schedule.order(pairs);
            let mut runs = if settings.resident {
                maker.side_by_side(&pair, order)?
            } else {
                maker.in_turn(&pair, order)?
            };
            maker.experiment.last_pair_took = Some(began.elapsed());
            pairs += 1;
            for side in SideId::BOTH {
                sides[side].runs.append(&mut runs[side]);
            }
            sides[Base].warnings = maker.warnings();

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
