//! Finds the server's settings with the most goodput. `ranking` chooses each run, and this file has it made.

mod grid;
mod ranking;

use std::rc::Rc;

use anyhow::{Result, ensure};
use runs::{Pair, Run};

pub use grid::{Axis, Grid};
pub use ranking::{Ranking, Tried};

use crate::experiment::{Arm, Experiment, stop};
use crate::run::{Need, Reference};
use crate::server::DidNotStart;
use crate::spec::ServerCommand;

/// Runs the settings of `grid`, each of which fills the placeholders of `template`.
pub fn run(
    experiment: &mut Experiment,
    grid: Grid,
    template: &ServerCommand,
    checks_replies: bool,
) -> Result<Ranking> {
    let name =
        experiment.spec().output.label.clone().unwrap_or_else(|| format!("tune-{}", runs::random_id()));
    let series = runs::random_id();
    let mut ranking = Ranking::new(grid, checks_replies);
    let mut reference = Reference::default();
    while let Some(trial) = ranking.next_trial(!experiment.budget().is_spent()) {
        let command =
            ServerCommand { line: ranking.grid.command(trial.setting, &template.line), ..template.clone() };
        let arm =
            Arm::new(ranking.grid.name(trial.setting), format!("{name}-{}", trial.setting), Rc::new(command));
        experiment.say(format!("Start {}: {}", ranking.starts + 1, arm.name));
        let round = Pair { series: series.clone(), number: trial.round, looks: 1 };
        let reference = if checks_replies && trial.round == 0 { Some(&mut reference) } else { None };
        ranking.record(trial, measure(experiment, &arm, round, reference)?);
    }
    ensure!(
        ranking.tried.iter().any(|tried| tried.first.is_some()),
        "no setting could be measured; the first {}",
        ranking.tried[0].left_out.as_deref().unwrap_or_default()
    );
    Ok(ranking)
}

/// Makes a run on a fresh start. The inner error says why the server failed.
fn measure(
    experiment: &mut Experiment,
    arm: &Arm,
    round: Pair,
    reference: Option<&mut Reference>,
) -> Result<Result<Run, String>> {
    let measurement = match stop::unless_stopped(experiment.measure_in_round(arm, round, reference))? {
        Ok(measurement) => measurement,
        Err(error) if error.is::<DidNotStart>() => return Ok(Err(format!("did not start: {error}"))),
        Err(error) => return Ok(Err(format!("failed: {error:#}"))),
    };
    let (run, _) = measurement.check(Need::Stored)?;
    if run.cut_short.is_some() {
        return Ok(Err("failed: the server went down during the run".into()));
    }
    Ok(Ok(run))
}
