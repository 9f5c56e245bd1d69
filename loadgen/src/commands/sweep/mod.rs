//! `loadgen sweep`: serving runs along one axis, or a search for the highest rate within the SLOs.

mod axis;
mod capacity;
mod table;

use anyhow::{Context, Result, ensure};
use formats::tell;
use reports::compare::Exit;
use reports::render::print;
use runs::metrics::{INTENDED_SLO_ATTAINMENT, REQUEST_THROUGHPUT, SLO_ATTAINMENT};
use runs::sample::median;
use runs::{Amount, Run};

pub use axis::{Point, SweepSettings};

use crate::run::{Need, Runner, output};
use crate::spec::BenchSpec;
use capacity::{Capacity, Trial, TrialResult};

/// More concurrency has stopped paying when throughput gains less than this share of the concurrency's rise.
const MIN_RETURN: f64 = 0.05;

/// Runs and stores the repeats at one point, and adds them to the runs so far.
pub type MeasurePoint<'a> = dyn FnMut(Point, &mut Vec<Run>) -> Result<()> + 'a;

/// What a sweep found beyond its table.
pub struct Conclusion {
    pub text: String,
    /// Whether it searched for a capacity and found none.
    pub failed: bool,
}

struct Sweep<'a> {
    measure: &'a mut MeasurePoint<'a>,
    runs: &'a mut Vec<Run>,
}

pub fn run(settings: &SweepSettings, spec: &BenchSpec) -> Result<Exit> {
    settings.check(spec)?;
    let dated = || jiff::Timestamp::now().strftime("sweep-%Y%m%d-%H%M%S.csv").to_string().into();
    let csv = spec.output.in_result_dir(settings.csv.clone().unwrap_or_else(dated));
    output::check_writable(&csv)?;
    let (source, mut runner, mut runs) = (spec.server.source()?, None::<Runner>, Vec::new());
    let conclusion = explore(settings, spec, &mut runs, &mut |point, runs| {
        let runner = match &mut runner {
            Some(runner) => runner.set_spec(point.apply_to(spec)).map(|()| runner)?,
            None => runner.insert(Runner::new(point.apply_to(spec))?),
        };
        let need = need_after(runs);
        (0..spec.output.repeats).try_for_each(|_| {
            let measurement = runner.measure(&source, |_| {})?;
            runs.push(measurement.run.clone());
            measurement.check(need).map(drop)
        })
    });
    // What was measured is reported however the sweep ended.
    if !runs.is_empty() {
        table::write_csv(&runs, &csv).with_context(|| output::unwritable(&csv))?;
        tell!("Wrote {}", csv.display());
        print(&table::text(&runs))?;
    }
    let Some(Conclusion { text, failed }) = conclusion? else { return Ok(Exit::Pass) };
    print(&format!("{text}\n"))?;
    Ok(Exit::new(failed, false))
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
    } else {
        Ok(sweep
            .walk(&settings.points(spec), settings.keep_going)?
            .map(|text| Conclusion { text, failed: false }))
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

    fn find_capacity(&mut self, first_rate: f64, settings: &SweepSettings) -> Result<Conclusion> {
        let found = capacity::search(first_rate, |trial| self.try_out(trial, settings))?;
        let simulated = self.runs.iter().any(|run| run.server.is_simulated());
        let text = found.describe(settings.slo_attainment, simulated);
        ensure!(!matches!(found, Capacity::Unknown { .. }), text);
        Ok(Conclusion { text, failed: !matches!(found, Capacity::Found { .. }) })
    }

    fn try_out(&mut self, trial: Trial, settings: &SweepSettings) -> Result<TrialResult> {
        let (point, attainment) = match trial {
            Trial::Short(rate) => (Point::Rate(Amount(rate)), settings.slo_attainment),
            Trial::Long(rate) => (settings.long_run(rate), settings.slo_attainment),
            // So few requests settle it only if none of them meets the SLOs.
            Trial::Idle => (Point::Idle, f64::MIN_POSITIVE),
        };
        let runs = self.measure(point)?;
        let passed = most(runs, |run| {
            run.metric(INTENDED_SLO_ATTAINMENT).or(run.metric(SLO_ATTAINMENT)) >= Some(attainment)
                && !run.is_overloaded()
        });
        let doubt = if passed {
            most(runs, |run| run.analysis.as_ref().is_some_and(|found| found.backlog.is_burst()))
                .then_some("the requests were one short burst; raise --num-prompts")
        } else {
            most(runs, |run| run.client_bottleneck().is_some())
                .then_some("the client was the bottleneck; give it a core of its own")
        };
        let throughput = median(runs.iter().filter_map(|run| run.metric(REQUEST_THROUGHPUT))).unwrap_or(0.0);
        Ok(TrialResult { passed, throughput, doubt })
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
