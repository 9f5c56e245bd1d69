//! Where the level of a series moves: at once, or over many values.
//!
//! Lone spikes are set aside. Binary segmentation proposes steps generously, and the weakest are then
//! dropped until each that is left passes a t-test against its neighbours, corrected for every place
//! where it could have been. Steps that a straight slope explains better become that slope.

use std::ops::Range;

use runs::sample::median;

use super::Estimate;

/// One value alone is a bad night, not a new level.
const MIN_LEVEL: usize = 2;
/// A shorter slope cannot be told from a step.
const MIN_SLOPE: usize = 10;
/// How many places are tried for each end of a slope.
const SLOPE_GRID: usize = 24;
/// In standard deviations: a step that is worth testing, and a spike.
const PROPOSED: f64 = 2.5;
const SPIKE: f64 = 3.5;
/// In variances: by how much a slope must fit better than one step, and what each further step costs.
const SLOPE_MARGIN: f64 = 4.0;
const STEP_COST: f64 = 8.0;
/// The least noise that is assumed, so that figures that repeat exactly do not make any move certain.
pub const MIN_SPREAD: f64 = 1e-3;

/// A move from one level to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    /// The first value that is off the old level.
    pub first: usize,
    /// The first value on the new level: `first` for a step.
    pub settled: usize,
    pub before: f64,
    pub after: f64,
}

/// A series as levels, shifts between them, and noise.
#[derive(Clone, Debug, Default)]
pub struct Fit {
    pub shifts: Vec<Shift>,
    /// The fitted level under each value.
    pub levels: Vec<f64>,
    /// Each value's distance from its level. A spike counts as no more than the limit for one, and
    /// at either end not at all, since it may be all that is seen of another level.
    pub residuals: Vec<f64>,
}

/// Fits `values`, which are logarithms. A flat series shows a shift with a chance of about `error_rate`.
pub fn fit(values: &[f64], error_rate: f64) -> Fit {
    let rough = rough_spread(values);
    let sums = Sums::of(&without_spikes(values, rough));
    let mut cuts = vec![0];
    sums.propose(0..values.len(), rough, &mut cuts);
    cuts.push(values.len());
    let level = error_rate / 2.0 / values.len().max(1) as f64;
    sums.prune(&mut cuts, level);
    let shifts = sums.with_slopes(&cuts, level);
    let levels = levels(&shifts, &sums);
    let limit = SPIKE * rough.max(sums.variance(&cuts).sqrt());
    let distances = values.iter().zip(&levels).map(|(value, level)| value - level).enumerate();
    let counted = distances
        .filter(|&(place, distance)| distance.abs() <= limit || (1..values.len() - 1).contains(&place));
    Fit { residuals: counted.map(|(_, distance)| distance.clamp(-limit, limit)).collect(), shifts, levels }
}

/// The noise, from the differences between neighbours, which few steps and spikes reach.
fn rough_spread(values: &[f64]) -> f64 {
    const MEDIAN_DIFFERENCE: f64 = 0.954;
    let typical = median(values.windows(2).map(|pair| (pair[1] - pair[0]).abs())).unwrap_or(0.0);
    (typical / MEDIAN_DIFFERENCE).max(MIN_SPREAD)
}

fn without_spikes(values: &[f64], spread: f64) -> Vec<f64> {
    let calmed = |(place, &value): (usize, &f64)| {
        let start = place.saturating_sub(1).min(values.len().saturating_sub(3));
        let middle = median(values.iter().skip(start).take(3).copied()).unwrap_or(value);
        if (value - middle).abs() > SPIKE * spread { middle } else { value }
    };
    values.iter().enumerate().map(calmed).collect()
}

fn levels(shifts: &[Shift], sums: &Sums) -> Vec<f64> {
    let mut level = shifts.first().map_or_else(|| sums.mean(0..sums.len()), |first| first.before);
    let mut levels = Vec::new();
    for shift in shifts {
        levels.resize(shift.first, level);
        let length = (shift.settled - shift.first + 1) as f64;
        let at = |done: usize| level + (shift.after - level) * done as f64 / length;
        levels.extend((1..=shift.settled - shift.first).map(at));
        level = shift.after;
    }
    levels.resize(sums.len(), level);
    levels
}

/// Running totals of x, x² and place × x, which give any stretch's fit in constant time.
struct Sums(Vec<[f64; 3]>);

/// A shift, and how much of a stretch's squared error it explains.
type Scored = (Shift, f64);

impl Sums {
    fn of(values: &[f64]) -> Self {
        let totals = values.iter().zip(0..).scan([0.0; 3], |totals, (&x, place)| {
            *totals = [totals[0] + x, totals[1] + x * x, totals[2] + f64::from(place) * x];
            Some(*totals)
        });
        Self(std::iter::once([0.0; 3]).chain(totals).collect())
    }

    fn len(&self) -> usize {
        self.0.len() - 1
    }

    fn total(&self, which: usize, span: &Range<usize>) -> f64 {
        self.0[span.end][which] - self.0[span.start][which]
    }

    fn mean(&self, span: Range<usize>) -> f64 {
        self.total(0, &span) / span.len() as f64
    }

    fn error(&self, span: Range<usize>) -> f64 {
        self.total(1, &span) - self.total(0, &span).powi(2) / span.len() as f64
    }

    /// `cuts` are the bounds of levels, with both ends of the series among them.
    fn error_within(&self, cuts: &[usize]) -> f64 {
        cuts.windows(2).map(|ends| self.error(ends[0]..ends[1])).sum()
    }

    fn degrees_of_freedom(&self, cuts: &[usize]) -> f64 {
        (self.len() + 1).saturating_sub(cuts.len()).max(1) as f64
    }

    fn variance(&self, cuts: &[usize]) -> f64 {
        (self.error_within(cuts) / self.degrees_of_freedom(cuts)).max(MIN_SPREAD.powi(2))
    }

    fn step(&self, span: &Range<usize>, at: usize) -> Scored {
        let (before, after) = (self.mean(span.start..at), self.mean(at..span.end));
        let weight = ((at - span.start) * (span.end - at)) as f64 / span.len() as f64;
        (Shift { first: at, settled: at, before, after }, weight * (after - before).powi(2))
    }

    fn best_step(&self, span: &Range<usize>) -> Option<Scored> {
        best((span.start + MIN_LEVEL..(span.end + 1).saturating_sub(MIN_LEVEL)).map(|at| self.step(span, at)))
    }

    /// Windows of halving widths find a short dip, whose two steps cancel in the whole stretch.
    fn propose(&self, span: Range<usize>, spread: f64, cuts: &mut Vec<usize>) {
        let widths =
            std::iter::successors(Some(span.len()), |&width| (width >= 4 * MIN_LEVEL).then_some(width / 2));
        let windows = widths.flat_map(|width| {
            let starts = (span.start..span.end - width).step_by(width.div_ceil(2).max(1));
            starts.chain([span.end - width]).map(move |start| start..start + width)
        });
        let found = best(windows.filter_map(|window| self.best_step(&window)));
        if let Some((step, _)) = found.filter(|(_, gain)| gain.sqrt() > PROPOSED * spread) {
            self.propose(span.start..step.first, spread, cuts);
            cuts.push(step.first);
            self.propose(step.first..span.end, spread, cuts);
        }
    }

    fn is_significant(&self, gain: f64, cuts: &[usize], level: f64) -> bool {
        let standard_error = self.variance(cuts).sqrt();
        Estimate { value: gain.sqrt(), standard_error, degrees_of_freedom: self.degrees_of_freedom(cuts) }
            .p_above(0.0)
            <= level
    }

    fn prune(&self, cuts: &mut Vec<usize>, level: f64) {
        loop {
            let gains = cuts.windows(3).map(|ends| self.step(&(ends[0]..ends[2]), ends[1]).1);
            let weakest = (1..).zip(gains).min_by(|a, b| a.1.total_cmp(&b.1));
            let Some((place, _)) = weakest.filter(|&(_, gain)| !self.is_significant(gain, cuts, level))
            else {
                let all = 1..cuts.len();
                return self.settle(cuts, all);
            };
            cuts.remove(place);
            self.settle(cuts, place - 1..place + 1);
        }
    }

    /// Moves each of these cuts to the best place between its neighbours.
    fn settle(&self, cuts: &mut [usize], places: Range<usize>) {
        for place in places.start.max(1)..places.end.min(cuts.len() - 1) {
            let found = self.best_step(&(cuts[place - 1]..cuts[place + 1]));
            cuts[place] = found.map_or(cuts[place], |(step, _)| step.first);
        }
    }

    /// The least-squares fit of a level, a straight climb from `first` to `settled`, and a level.
    fn slope(&self, span: &Range<usize>, first: usize, settled: usize) -> Scored {
        let (count, length) = (span.len() as f64, (settled - first + 1) as f64);
        let (climb, top) = (first..settled, (span.end - settled) as f64);
        // The regressor is 0 before the climb, k / length at its k-th value, and 1 after it.
        let sum = (length - 1.0) / 2.0 + top;
        let squares = (length - 1.0) * (2.0 * length - 1.0) / (6.0 * length) + top;
        let product = (self.total(2, &climb) - (first as f64 - 1.0) * self.total(0, &climb)) / length
            + self.total(0, &(settled..span.end));
        let (mean, spread) = (self.mean(span.clone()), squares - sum * sum / count);
        let rise = (product - sum * mean) / spread;
        let before = mean - rise * sum / count;
        (Shift { first, settled, before, after: before + rise }, rise * rise * spread)
    }

    fn best_slope(&self, span: &Range<usize>) -> Option<Scored> {
        let stride = span.len().div_ceil(SLOPE_GRID).max(1);
        let ends = (span.start + 1..span.end).step_by(stride).flat_map(|first| {
            (first + MIN_SLOPE - 1..span.end).rev().step_by(stride).map(move |settled| (first, settled))
        });
        best(ends.map(|(first, settled)| self.slope(span, first, settled)))
    }

    fn with_slopes(&self, cuts: &[usize], level: f64) -> Vec<Shift> {
        if let [start, end] = *cuts {
            let found = self.best_slope(&(start..end));
            return Vec::from_iter(
                found.filter(|found| self.is_significant(found.1, cuts, level)).map(|found| found.0),
            );
        }
        let (variance, mut shifts) = (self.variance(cuts), Vec::<Shift>::new());
        let steps: Vec<_> = cuts.windows(3).map(|ends| self.step(&(ends[0]..ends[2]), ends[1]).0).collect();
        let mut next = 0;
        while let Some(&step) = steps.get(next) {
            let start = shifts.last().map_or(0, |last| last.settled.max(cuts[next]));
            let one_way =
                steps[next..].iter().take_while(|s| (s.after > s.before) == (step.after > step.before));
            let replacements = (1..=one_way.count()).filter_map(|taken| {
                let mut bounds = cuts[next..=next + taken + 1].to_vec();
                bounds[0] = start;
                let span = start..bounds[taken + 1];
                let (slope, gain) = self.best_slope(&span)?;
                let saved = self.error_within(&bounds) - (self.error(span) - gain);
                Some(((slope, taken), saved / variance + STEP_COST * (taken - 1) as f64))
            });
            let (shift, taken) =
                best(replacements).filter(|found| found.1 > SLOPE_MARGIN).map_or((step, 1), |found| found.0);
            // After a slope, the old level is where that ended.
            let before = shifts
                .last()
                .filter(|last| last.settled > last.first)
                .map_or(shift.before, |last| last.after);
            shifts.push(Shift { before, ..shift });
            next += taken;
        }
        shifts
    }
}

fn best<T>(scored: impl Iterator<Item = (T, f64)>) -> Option<(T, f64)> {
    scored.max_by(|a, b| a.1.total_cmp(&b.1))
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;
    use rand_distr::StandardNormal;

    use super::*;

    const HISTORIES: usize = 400;

    /// How many seeded histories of 60 nights with 3% noise pass `test`. Each has a night of its own.
    fn passing(level: impl Fn(usize, usize) -> f64, test: impl Fn(&[Shift], usize) -> bool) -> usize {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let passes = |_: &usize| {
            let at = random.random_range(5..=55);
            let value = |night| level(night, at).ln() + 0.03 * random.sample::<f64, _>(StandardNormal);
            test(&fit(&(0..60).map(value).collect::<Vec<_>>(), 0.02).shifts, at)
        };
        (0..HISTORIES).filter(passes).count()
    }

    #[test]
    fn a_step_of_a_tenth_is_placed_within_a_night_nine_times_in_ten() {
        let is_placed =
            |shifts: &[Shift], at: usize| matches!(shifts, [step] if step.first.abs_diff(at) <= 1);
        let placed = passing(|night, at| if night >= at { 1.1 } else { 1.0 }, is_placed);
        assert!(10 * placed >= 9 * HISTORIES, "{placed}");
    }

    #[test]
    fn at_most_one_flat_history_in_twenty_shifts_even_with_a_spike() {
        for spike in [1.0, 1.5] {
            let shifted =
                passing(|night, at| if night == at { spike } else { 1.0 }, |shifts, _| !shifts.is_empty());
            assert!(20 * shifted <= HISTORIES, "{shifted} with a spike of {spike}");
        }
    }

    #[test]
    fn a_steady_climb_is_always_seen_and_mostly_as_one_slope() {
        let climb = |night, _| 1.0 + 0.2 * night as f64 / 60.0;
        assert_eq!(passing(climb, |shifts, _| shifts.iter().any(|up| up.after > up.before)), HISTORIES);
        let is_slope = |shifts: &[Shift], _| matches!(shifts, [slope] if slope.settled > slope.first + 20);
        let slopes = passing(climb, is_slope);
        assert!(10 * slopes >= 7 * HISTORIES, "{slopes}");
    }

    #[test]
    fn any_short_series_has_a_level_under_every_value_and_shifts_in_order() {
        let mut random = ChaCha8Rng::seed_from_u64(2);
        for length in (1..60).cycle().take(2000) {
            let walk = (0..length).scan(0.0, |level: &mut f64, _| {
                *level += f64::from(random.random_range(-1..3) * random.random_range(0..2));
                Some(*level)
            });
            let Fit { shifts, levels, .. } = fit(&walk.collect::<Vec<_>>(), 0.02);
            assert!(levels.len() == length && levels.iter().all(|level| level.is_finite()));
            assert!(shifts.is_sorted_by(|a, b| a.settled < b.first), "{shifts:?}");
            assert!(shifts.iter().all(|shift| shift.first > 0 && shift.settled < length));
        }
    }
}
