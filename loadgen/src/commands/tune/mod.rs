//! `loadgen tune`: finds the server's settings with the most goodput.
//!
//! Each setting gets one run, unless its neighbours show it to be hopeless. The best of many single runs is partly
//! lucky, so the leaders then take turns on fresh starts, and only those runs count towards the answer.

mod answer;
mod grid;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use formats::tell;
use reports::compare::Exit;
use reports::render::{Format, print};
use runs::metrics::GOODPUT;
use runs::{Pair, Run};

use crate::interrupt::Interrupted;
use crate::run::{Need, Runner};
use crate::server::DidNotStart;
use crate::spec::setting::{repeated, settings, value};
use crate::spec::{BenchSpec, ServerCommand, ServerSource, parse};
use grid::{Axis, Grid, Screened};

/// A setting whose first run has less than this share of the best goodput is out.
const CONTENDER: f64 = 0.8;
/// One setting in so many may be a finalist, so that the search takes half the runs that three for each would.
const SETTINGS_FOR_A_FINALIST: usize = 6;
const CONFIRMATIONS: usize = 3;

settings! {
    pub struct TuneSettings under "Tuning" {
        /// The shell command that starts the server, with {port} and a {name} for each axis of the grid
        server_cmd: Option<String> = value("COMMAND", parse::any),
        /// A placeholder and its values, such as seqs=16,64,256. Give one for each setting to tune
        grid: Vec<Axis> = repeated("NAME=V,V", Axis::parse),
        /// Try no new setting after this long, such as 20m or 1h30m. The leaders are still confirmed
        budget: Option<Duration> = value("DURATION", parse::duration),
        /// How long a server may take to answer, in seconds or with units
        startup_timeout: Duration = value("DURATION", parse::duration).or(Duration::from_secs(600)),
    }
}

/// What is known of one setting.
#[derive(Default)]
struct Tried {
    first: Option<Run>,
    /// Why it has no first run.
    left_out: Option<String>,
    confirmations: Vec<Run>,
}

struct Tuner<'a> {
    grid: Grid,
    template: &'a str,
    startup_timeout: Duration,
    runner: Runner,
    /// What the runs' labels begin with.
    name: String,
    tried: Vec<Tried>,
    starts: usize,
}

pub fn run(settings: &TuneSettings, mut spec: BenchSpec, format: Format) -> Result<Exit> {
    let template = settings.server_cmd.as_deref().context("give the server's command with --server-cmd")?;
    spec.server.check_command(template)?;
    spec.check_unsharded("tuning")?;
    spec.check_featureless("tune")?;
    ensure!(spec.slos().is_some(), "goodput needs SLOs; add some, as in --goodput ttft:300 tpot:40");
    ensure!(
        spec.server.base_url.is_none() && spec.server.engine_args.is_none() && spec.output.repeats == 1,
        "tune starts each server itself, as often as it needs; remove --base-url, --engine-args and --repeats"
    );
    spec.fix_reply_lengths();
    let mut tuner = Tuner {
        grid: Grid::new(&settings.grid, template)?,
        template,
        startup_timeout: settings.startup_timeout,
        name: spec.output.label.clone().unwrap_or_else(|| format!("tune-{}", runs::random_id())),
        runner: Runner::new(spec)?,
        tried: Vec::new(),
        starts: 0,
    };
    tuner.screen(settings.budget.map(|budget| Instant::now() + budget))?;
    tuner.confirm()?;
    let answer = answer::Answer::of(&tuner);
    print(&answer.render(format)?)?;
    Ok(Exit::new(!answer.has_winner(), false))
}

impl Tuner<'_> {
    fn screen(&mut self, budget_ends: Option<Instant>) -> Result<()> {
        let (mut screened, series) = (Vec::new(), runs::random_id());
        for setting in 0..self.grid.len() {
            let (result, tried) = if setting > 0 && budget_ends.is_some_and(|end| end < Instant::now()) {
                (Screened::Skipped, Tried::left_out("not tried: the budget ended".into()))
            } else if self.grid.next_is_hopeless(&screened) {
                (Screened::Skipped, Tried::left_out("skipped: goodput collapsed at a smaller value".into()))
            } else {
                match self.measure(setting, Pair { series: series.clone(), number: setting, looks: 1 })? {
                    Ok(run) => {
                        (Screened::Goodput(goodput(&run)), Tried { first: Some(run), ..Tried::default() })
                    }
                    Err(reason) => (Screened::Failed, Tried::left_out(reason)),
                }
            };
            screened.push(result);
            self.tried.push(tried);
        }
        let reason = self.tried[0].left_out.as_deref().unwrap_or_default();
        ensure!(
            self.tried.iter().any(|tried| tried.first.is_some()),
            "no setting could be measured; the first {reason}"
        );
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        let mut ranked: Vec<_> = (0..)
            .zip(&self.tried)
            .filter_map(|(setting, tried)| Some((setting, goodput(tried.first.as_ref()?))))
            .collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let contenders = ranked.iter().filter(|(_, own)| *own > 0.0 && *own >= CONTENDER * ranked[0].1);
        let most = (self.grid.len() / SETTINGS_FOR_A_FINALIST).max(2);
        let (mut finalists, series): (Vec<_>, _) =
            (contenders.take(most).map(|&(setting, _)| setting).collect(), runs::random_id());
        for number in 0..CONFIRMATIONS {
            for &setting in &finalists {
                match self.measure(setting, Pair { series: series.clone(), number, looks: 1 })? {
                    Ok(run) => self.tried[setting].confirmations.push(run),
                    Err(reason) => self.tried[setting].left_out = Some(reason),
                }
            }
            finalists.retain(|&setting| self.tried[setting].left_out.is_none());
            finalists.reverse();
        }
        Ok(())
    }

    /// Makes a run on a fresh start, or says why the server failed. Its `pair` keeps the run out of histories.
    fn measure(&mut self, setting: usize, pair: Pair) -> Result<Result<Run, String>> {
        self.starts += 1;
        tell!("Start {}: {}", self.starts, self.grid.name(setting));
        let line = self.grid.command(setting, self.template);
        let source = ServerSource::Command(ServerCommand {
            line,
            folder: None,
            variables: None,
            startup_timeout: self.startup_timeout,
        });
        let label = format!("{}-{setting}", self.name);
        let measured = self.runner.measure(&source, |run| (run.label, run.pair) = (label, Some(pair)));
        let run = match measured {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) if error.is::<DidNotStart>() => return Ok(Err(format!("did not start: {error}"))),
            Err(error) => return Ok(Err(format!("failed: {error:#}"))),
            Ok(measurement) => measurement.check(Need::Stored)?.0,
        };
        Ok(if run.cut_short.is_some() {
            Err("failed: the server went down during the run".into())
        } else {
            Ok(run)
        })
    }
}

impl Tried {
    fn left_out(reason: String) -> Self {
        Self { left_out: Some(reason), ..Self::default() }
    }
}

fn goodput(run: &Run) -> f64 {
    run.metric(GOODPUT).unwrap_or(0.0)
}
