//! `loadgen sweep`: serving runs along one axis, or a search for the highest rate within the SLOs.

mod axis;
mod capacity;
mod search;
mod table;
mod users;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use formats::tell;
use reports::compare::Exit;
use reports::render::{Format, print};
use runs::Run;
use runs::sample::median;

pub use axis::{Point, SweepSettings};

use crate::run::{Need, Runner, output};
use crate::spec::BenchSpec;

/// More concurrency has stopped paying when throughput gains less than this share of the concurrency's rise.
const MIN_RETURN: f64 = 0.05;

/// Runs and stores the repeats at one point, and adds them to the runs so far.
pub type MeasurePoint<'a> = dyn FnMut(Point, &mut Vec<Run>) -> Result<()> + 'a;

/// What a sweep found beyond its table.
pub struct Conclusion {
    pub text: String,
    /// Whether it searched for a capacity and found none.
    pub failed: bool,
    /// The capacity that it found, as a run that is yet to be stored.
    pub capacity: Option<Run>,
}

/// The error that ends a sweep whose `--budget` is spent.
#[derive(Debug)]
struct OutOfTime;

struct Sweep<'a> {
    measure: &'a mut MeasurePoint<'a>,
    runs: &'a mut Vec<Run>,
}

/// No point is begun once `budget` is spent.
pub fn run(
    settings: &SweepSettings,
    spec: &BenchSpec,
    budget: Option<Duration>,
    format: Format,
) -> Result<Exit> {
    settings.check(spec)?;
    spec.check_featureless("a sweep")?;
    let dated = || jiff::Timestamp::now().strftime("sweep-%Y%m%d-%H%M%S.csv").to_string().into();
    let csv = spec.output.in_result_dir(settings.csv.clone().unwrap_or_else(dated));
    output::check_writable(&csv)?;
    let (source, mut runner, mut runs, began) =
        (spec.server.source()?, None::<Runner>, Vec::new(), Instant::now());
    let conclusion = explore(settings, spec, &mut runs, &mut |point, runs| {
        if !runs.is_empty() && budget.is_some_and(|budget| began.elapsed() >= budget) {
            bail!(OutOfTime);
        }
        let runner = match &mut runner {
            Some(runner) => runner.set_spec(point.apply_to(spec)).map(|()| runner)?,
            None => runner.insert(Runner::new(point.apply_to(spec))?),
        };
        let need = need_after(runs);
        (0..spec.output.repeats).try_for_each(|_| {
            let measurement = runner.measure(&source, |run| run.capacity_trial = settings.searches())?;
            runs.push(measurement.run.clone());
            measurement.check(need).map(drop)
        })
    });
    let conclusion = conclusion.or_else(|error| {
        let text = error.downcast::<OutOfTime>()?.to_string();
        anyhow::Ok(Some(Conclusion { text, failed: settings.searches(), capacity: None }))
    });
    // What was measured is reported however the sweep ended.
    if !runs.is_empty() {
        output::replace(&csv, &table::csv(&runs)?).with_context(|| output::unwritable(&csv))?;
        tell!("Wrote {}", csv.display());
        print(&table::render(&runs, conclusion.as_ref().ok().and_then(Option::as_ref), format)?)?;
    }
    let Some(Conclusion { failed, capacity, .. }) = conclusion? else { return Ok(Exit::Pass) };
    capacity.map(|run| spec.output.store().save(&run, &[])).transpose()?;
    Ok(Exit::new(failed, false))
}

impl std::fmt::Display for OutOfTime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("The budget ended before the sweep did.")
    }
}

/// Once the server has answered at an `earlier` point, a run in which every request fails is a finding.
pub fn need_after(earlier: &[Run]) -> Need {
    if earlier.is_empty() { Need::Success } else { Need::Whole }
}

/// Measures the points that `settings` ask for, and returns the sweep's conclusion if it has one.
pub fn explore<'a>(
    settings: &SweepSettings,
    spec: &BenchSpec,
    runs: &'a mut Vec<Run>,
    measure: &'a mut MeasurePoint<'a>,
) -> Result<Option<Conclusion>> {
    let mut sweep = Sweep { measure, runs };
    if settings.find_capacity {
        sweep.find_capacity(axis::first_rate(spec), settings).map(Some)
    } else if settings.find_concurrency {
        sweep.find_concurrency(spec.load.max_concurrency.unwrap_or(1), settings).map(Some)
    } else {
        Ok(sweep.walk(&settings.points(spec), settings.keep_going)?.map(|text| Conclusion {
            text,
            failed: false,
            capacity: None,
        }))
    }
}

impl Sweep<'_> {
    /// Measures the points in order, and says why if it stops early.
    fn walk(&mut self, points: &[Point], keep_going: bool) -> Result<Option<String>> {
        let mut previous = None;
        for (done, &point) in (1..).zip(points) {
            let runs = self.measure(point)?;
            let throughput =
                median(runs.iter().filter_map(|run| run.metric("output_throughput"))).unwrap_or(0.0);
            let is_flat = match (previous.replace((point, throughput)), point) {
                (Some((Point::Concurrency(before), base)), Point::Concurrency(now)) => {
                    throughput / base - 1.0 < MIN_RETURN * (now as f64 / before as f64 - 1.0).min(1.0)
                }
                _ => false,
            };
            // A cap that is too small causes overload itself, so a sweep of caps goes on past it.
            let can_overload = !matches!(point, Point::Concurrency(_));
            let reasons = [
                (can_overload && most(runs, Run::is_overloaded), "the server was overloaded"),
                (most(runs, |run| run.metric("failure_rate") > Some(50.0)), "most requests failed"),
                (is_flat, "throughput had stopped rising"),
            ];
            if let Some((_, reason)) =
                reasons.iter().find(|(applies, _)| *applies && !keep_going && done < points.len())
            {
                let left = reports::text::count(points.len() - done, "point");
                return Ok(Some(format!(
                    "Stopped past saturation, since {reason}; --keep-going runs the other {left}."
                )));
            }
        }
        Ok(None)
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
