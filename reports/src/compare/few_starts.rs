//! The evidence of a comparison whose starts are dear. It is also judged after two pairs and after three, when the
//! differences within pairs are too few to show their noise. So the noise is that between the starts of each side, and
//! that which earlier comparisons of the scenario have left in the store.

use std::collections::BTreeMap;

use runs::metrics::Metric;
use runs::sample::median;
use runs::{Run, RunData, StartNoise, Status};

use super::SideId::Base;
use super::{Sides, all_runs};
use crate::stats::{Estimate, mean, variance};

/// The numbers of pairs after which such a comparison has checks that others lack.
pub const EARLY_CHECKS: std::ops::RangeInclusive<usize> = 2..=3;
/// The level of the first early check. It is the higher of the two, since its noise rests on only two degrees of
/// freedom, and since it can never end in a pass.
const FIRST_LEVEL: f64 = 0.03;
const SECOND_LEVEL: f64 = 0.02;
/// The share of its usual level that each later check keeps.
const SHARE_OF_LATER_LEVEL: f64 = 0.25;
/// The store's noise is used only if it rests on this many degrees of freedom, and rests on the newest so many.
const KNOWN_DEGREES: std::ops::RangeInclusive<usize> = 4..=30;
/// If today's starts vary by more than this many times the store's variance, the machine has changed, and the store's
/// noise is not used.
const MAX_VARIANCE_RATIO: f64 = 4.0;

#[derive(Clone, Debug)]
pub struct FewStarts {
    /// How many starts each side has.
    pub pairs: usize,
    pub runs_per_start: usize,
    known: BTreeMap<String, StartNoise>,
}

impl FewStarts {
    /// `None` unless the `sides`, which are pairs in step, are of such a comparison.
    pub fn of(sides: &Sides) -> Option<Self> {
        if all_runs(sides).any(|run| run.dear_start.is_none()) {
            return None;
        }
        let pairs = by_start(&sides[Base]).count();
        let mut known = sides[Base][0].run.dear_start.as_ref()?.known_noise.clone();
        known.retain(|_, noise| {
            EARLY_CHECKS.contains(&pairs) && noise.spread > 0.0 && noise.spread.is_finite()
        });
        let ratio_of = |(name, noise): (&String, &StartNoise)| {
            let [base, candidate] = sides.each_ref().map(|side| {
                let logs = by_start(side).map(|start| mean_log(start.iter().map(|data| &data.run), name));
                logs.collect::<Option<Vec<_>>>()
            });
            Some(variance(&base?).midpoint(variance(&candidate?)) / noise.spread.powi(2))
        };
        match median(known.iter().filter_map(ratio_of)) {
            Some(ratio) if ratio <= MAX_VARIANCE_RATIO => {
                known.values_mut().for_each(|noise| noise.spread *= ratio.max(1.0).sqrt());
            }
            _ => known.clear(),
        }
        Some(Self { pairs, runs_per_start: sides[Base].len().div_ceil(pairs), known })
    }

    pub fn is_early(&self) -> bool {
        EARLY_CHECKS.contains(&self.pairs)
    }

    pub fn uses_known_noise(&self) -> bool {
        !self.known.is_empty()
    }

    /// The level of this check, where that of another comparison would be `usual`.
    pub fn level(&self, usual: f64) -> f64 {
        if self.pairs == *EARLY_CHECKS.start() {
            FIRST_LEVEL
        } else if self.is_early() {
            SECOND_LEVEL
        } else {
            SHARE_OF_LATER_LEVEL * usual
        }
    }

    /// The difference of two means, of two or more starts each. `metric` is given if the values are its logarithms.
    pub fn estimate(&self, metric: Option<&str>, before: &[f64], after: &[f64]) -> Estimate {
        let starts = before.len() as f64;
        let mut start_variance = variance(before).midpoint(variance(after));
        let mut degrees_of_freedom = 2.0 * (starts - 1.0);
        if let Some(known) = metric.and_then(|name| self.known.get(name)) {
            start_variance = start_variance.max(known.spread.powi(2));
            degrees_of_freedom += known.degrees_of_freedom as f64;
        }
        let standard_error = (2.0 * start_variance / starts).sqrt();
        Estimate { value: mean(after) - mean(before), standard_error, degrees_of_freedom }
    }
}

/// The runs of each of a side's starts.
pub fn by_start<'a, 'b>(side: &'a [&'b RunData]) -> impl Iterator<Item = &'a [&'b RunData]> {
    side.chunk_by(|a, b| a.run.dear_start.is_some() && a.run.pair == b.run.pair)
}

/// The noise between starts that the `stored` runs show, oldest first, for the scenario, server and machine of `run`.
pub fn known_noise(run: &Run, stored: &[Run]) -> BTreeMap<String, StartNoise> {
    let is_alike = |other: &&Run| {
        other.dear_start.is_some()
            && other.status == Status::Complete
            && other.scenario.is_same_work(&run.scenario)
            && other.server.name == run.server.name
            && other.server.testbed == run.server.testbed
            && other.server.is_simulated() == run.server.is_simulated()
            && other.machine.cpu == run.machine.cpu
    };
    // Each side of each comparison is one server. The newest comes first.
    let mut servers: Vec<(_, BTreeMap<usize, Vec<&Run>>)> = Vec::new();
    for other in stored.iter().rev().filter(is_alike) {
        let Some(pair) = &other.pair else { continue };
        let key = (&pair.series, &other.label);
        let place = servers.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            servers.push((key, BTreeMap::new()));
            servers.len() - 1
        });
        servers[place].1.entry(pair.number).or_default().push(other);
    }
    let newest = stored.iter().rfind(is_alike).into_iter().flat_map(|other| other.metrics.keys());
    let speeds = newest.filter(|name| {
        Metric::named(name).is_some_and(|metric| metric.better.is_some() && !metric.is_counted())
    });
    let mut known = BTreeMap::new();
    for name in speeds {
        let mut squares = 0.0;
        let mut degrees_of_freedom = 0;
        for (_, starts) in &servers {
            let logs: Vec<_> =
                starts.values().filter_map(|runs| mean_log(runs.iter().copied(), name)).collect();
            if logs.len() > 1 && degrees_of_freedom < *KNOWN_DEGREES.end() {
                squares += variance(&logs) * (logs.len() - 1) as f64;
                degrees_of_freedom += logs.len() - 1;
            }
        }
        if degrees_of_freedom >= *KNOWN_DEGREES.start() {
            let spread = (squares / degrees_of_freedom as f64).sqrt();
            known.insert(name.clone(), StartNoise { spread, degrees_of_freedom });
        }
    }
    known
}

/// The mean logarithm of a metric, if each of the `runs` has a positive value of it.
fn mean_log<'a>(runs: impl Iterator<Item = &'a Run>, name: &str) -> Option<f64> {
    let logs: Option<Vec<_>> =
        runs.map(|run| run.metric(name).filter(|&value| value > 0.0).map(f64::ln)).collect();
    Some(mean(&logs?))
}
