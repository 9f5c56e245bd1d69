//! Serving runs along one axis, or a search for the highest load within the SLOs. The caller makes each run.

mod axis;
mod capacity;
mod trials;
mod users;

use anyhow::Result;
use reports::text::count;
use runs::metrics::{FAILURE_RATE, OUTPUT_THROUGHPUT};
use runs::sample::median;
use runs::{Purpose, Run};

pub use axis::{Point, SweepSettings, least_time};

use crate::experiment::stop;
use crate::run::Need;
use crate::spec::BenchSpec;

/// More concurrency has stopped paying when throughput gains less than this share of the concurrency's rise.
const MIN_RETURN: f64 = 0.05;

/// Makes the repeats at one point, and adds them to the runs so far.
pub type MeasurePoint<'a> = dyn FnMut(Point, &mut Vec<Run>) -> Result<()> + 'a;

/// What a sweep found beyond its table.
pub struct Conclusion {
    /// This is empty if there is nothing to add to the table.
    pub text: String,
    pub ending: Ending,
}

pub enum Ending {
    /// A sweep along an axis went as far as was worth going.
    Walked,
    /// A search found this capacity, as a run that is yet to be stored.
    Capacity(Box<Run>),
    NoCapacity,
    OutOfTime,
}

struct Sweep<'a> {
    measure: &'a mut MeasurePoint<'a>,
    runs: &'a mut Vec<Run>,
    /// The purpose of a search's answer.
    purpose: Purpose,
    bracket: Bracket,
}

/// What a search knows so far.
#[derive(Default)]
struct Bracket {
    passed: Vec<f64>,
    lowest_fail: Option<f64>,
}

/// Once the server has answered at an `earlier` point, a run in which every request fails is a finding.
pub fn need_after(earlier: &[Run]) -> Need {
    if earlier.is_empty() { Need::Success } else { Need::LiveServer }
}

/// Measures the points that `settings` ask for. `purpose` is that of the whole sweep.
pub fn explore<'a>(
    settings: &SweepSettings,
    spec: &BenchSpec,
    purpose: Purpose,
    runs: &'a mut Vec<Run>,
    measure: &'a mut MeasurePoint<'a>,
) -> Result<Conclusion> {
    let mut sweep = Sweep { measure, runs, purpose, bracket: Bracket::default() };
    let explored = if settings.find_capacity {
        sweep.find_capacity(axis::first_rate(spec), settings)
    } else if settings.find_concurrency {
        sweep.find_concurrency(spec.load.max_concurrency.unwrap_or(1), settings)
    } else {
        sweep.walk(&settings.points(spec), settings.keep_going)
    };
    if let Some(conclusion) = stop::within_budget(explored)? {
        return Ok(conclusion);
    }
    let known = sweep.bracket.in_words(if settings.find_capacity { "req/s" } else { "users" });
    Ok(Conclusion {
        text: format!("The budget ended before the sweep did.{known}"),
        ending: Ending::OutOfTime,
    })
}

impl Bracket {
    fn note(&mut self, load: f64, passed: bool) {
        if passed {
            self.passed.push(load);
        } else {
            self.lowest_fail = Some(self.lowest_fail.map_or(load, |lowest| lowest.min(load)));
        }
    }

    /// Sentences that each begin with a space.
    fn in_words(&self, unit: &str) -> String {
        let below_fail =
            self.passed.iter().copied().filter(|&load| self.lowest_fail.is_none_or(|fail| load < fail));
        let mut words = String::new();
        if let Some(pass) = below_fail.reduce(f64::max) {
            words += &format!(
                " The highest load that passed was {pass} {unit}, which is not confirmed as the capacity."
            );
        }
        if let Some(fail) = self.lowest_fail {
            words += &format!(" The capacity is below {fail} {unit}.");
        }
        words
    }
}

impl Sweep<'_> {
    /// Measures the points in order, and says why if it stops early.
    fn walk(&mut self, points: &[Point], keep_going: bool) -> Result<Conclusion> {
        let mut previous = None;
        for (done, &point) in (1..).zip(points) {
            let runs = self.measure(point)?;
            let throughput =
                median(runs.iter().filter_map(|run| run.metric(OUTPUT_THROUGHPUT))).unwrap_or(0.0);
            let left = points.len() - done;
            if let Some(reason) = why_saturated(runs, (point, throughput), previous)
                && !keep_going
                && left > 0
            {
                let others = count(left, "point");
                let text =
                    format!("Stopped past saturation, since {reason}; --keep-going runs the other {others}.");
                return Ok(Conclusion { text, ending: Ending::Walked });
            }
            previous = Some((point, throughput));
        }
        Ok(Conclusion { text: String::new(), ending: Ending::Walked })
    }

    fn measure(&mut self, point: Point) -> Result<&[Run]> {
        let first = self.runs.len();
        (self.measure)(point, self.runs)?;
        Ok(&self.runs[first..])
    }
}

/// Whether more than half of a point's repeats pass `test`.
fn most(runs: &[Run], test: impl Fn(&Run) -> bool) -> bool {
    2 * runs.iter().filter(|run| test(run)).count() > runs.len()
}

/// Why a higher load would show nothing new, given the `runs` at a point, and its throughput and the last point's.
fn why_saturated(
    runs: &[Run],
    (point, throughput): (Point, f64),
    previous: Option<(Point, f64)>,
) -> Option<&'static str> {
    // A cap that is too small causes overload itself, so a sweep of caps goes on past it.
    if !matches!(point, Point::Concurrency(_)) && most(runs, Run::is_overloaded) {
        return Some("the server was overloaded");
    }
    if most(runs, |run| run.metric(FAILURE_RATE) > Some(50.0)) {
        return Some("most requests failed");
    }
    if let (Some((Point::Concurrency(before), earlier)), Point::Concurrency(now)) = (previous, point) {
        let rise = (now as f64 / before as f64 - 1.0).min(1.0);
        if throughput / earlier - 1.0 < MIN_RETURN * rise {
            return Some("throughput had stopped rising");
        }
    }
    None
}
