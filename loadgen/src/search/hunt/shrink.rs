//! Removes a workload's properties, and narrows its levels, for as long as its slowdown stays.

use anyhow::Result;

use super::trials::{Slowdown, Trials};
use super::workload::{Axis, Property, Workload};
use crate::spec::Feature;

/// A slowdown stays if this share of it is left. Of a slowdown past the cap, that share of the cap is enough.
const STAYS: f64 = 0.5;
const CAP: f64 = 0.4;
/// A level is narrowed to within this factor.
const NARROW_TO: f64 = 1.3;
/// A trial settles a step by itself if it is this many standard errors from the bar.
const CLEAR: f64 = 2.5;
const MAX_TRIALS_A_STEP: usize = 3;

struct Shrinker<'a, 'b> {
    trials: &'a mut Trials<'b>,
    workload: Workload,
    slowdown: Slowdown,
    /// The smallest slowdown that is a lead at all.
    floor: f64,
    has_time: &'a dyn Fn(&Trials) -> bool,
}

/// Returns the smallest workload that was seen to keep the `slowdown`, and the slowdown that it has.
pub fn shrink(
    trials: &mut Trials,
    workload: Workload,
    slowdown: Slowdown,
    floor: f64,
    has_time: &dyn Fn(&Trials) -> bool,
) -> Result<(Workload, Slowdown)> {
    let mut shrinker = Shrinker { trials, workload, slowdown, floor, has_time };
    if !shrinker.take(Workload::default())? {
        shrinker.remove_properties()?;
        // What a feature needs, or what took its place, may be needless too.
        shrinker.remove_properties()?;
        shrinker.narrow_levels()?;
    }
    Ok((shrinker.workload, shrinker.slowdown))
}

impl Shrinker<'_, '_> {
    fn remove_properties(&mut self) -> Result<()> {
        self.take(self.workload.without_bursts())?;
        for (axis, _) in self.workload.raised() {
            self.take(self.workload.with(Property::Level(axis, axis.range().0)))?;
        }
        for feature in Feature::all().rev() {
            if !self.workload.features.leaves().any(|leaf| leaf == feature) {
                continue;
            }
            let without = self.workload.without(feature);
            // A feature may matter only by making the prompt longer, or the batch larger.
            let (axis, level) = match feature {
                Feature::N => (Axis::Concurrency, 2 * without.level(Axis::Concurrency)),
                _ => (Axis::InputLen, without.level(Axis::InputLen) + feature.added_tokens()),
            };
            if !self.take(without)? {
                self.take(without.with(Property::Level(axis, level)))?;
            }
        }
        Ok(())
    }

    fn narrow_levels(&mut self) -> Result<()> {
        for (axis, _) in self.workload.raised() {
            let mut clear = axis.range().0;
            loop {
                let level = self.workload.level(axis);
                let middle = (f64::from(clear) * f64::from(level)).sqrt().round() as u32;
                if f64::from(level) <= NARROW_TO * f64::from(clear) || [clear, level].contains(&middle) {
                    break;
                }
                if !self.take(self.workload.with(Property::Level(axis, middle)))? {
                    clear = middle;
                }
            }
        }
        Ok(())
    }

    /// Moves to `smaller` if the slowdown stays there, and tells whether it did.
    fn take(&mut self, smaller: Workload) -> Result<bool> {
        let bar = (STAYS * self.slowdown.size.min(CAP)).max(self.floor);
        let metric = self.slowdown.metric;
        let is_open = |trials: &Trials| {
            let count = trials.count(smaller);
            let slowdown = trials.slowdown(smaller, metric);
            // A step that is taken cannot be undone, so it needs two trials.
            let is_unsure = |slowdown: Slowdown| {
                (slowdown.size - bar).abs() < CLEAR * slowdown.error || (count == 1 && slowdown.size >= bar)
            };
            !trials.unsupported.contains_key(&smaller)
                && (count == 0 || (count < MAX_TRIALS_A_STEP && slowdown.is_some_and(is_unsure)))
        };
        while smaller != self.workload && is_open(self.trials) && (self.has_time)(self.trials) {
            self.trials.run(smaller)?;
        }
        let kept = self.trials.slowdown(smaller, metric).filter(|slowdown| slowdown.size >= bar);
        if let Some(slowdown) = kept {
            self.workload = smaller;
            self.slowdown = self.trials.worst(smaller).unwrap_or(slowdown);
        }
        Ok(kept.is_some())
    }
}
