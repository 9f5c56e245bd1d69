//! `loadgen tune`: its flags, and its answer in each format.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reports::compare::{DEFAULT_THRESHOLD, Verdict};
use reports::render::{Format, print};
use reports::text::{count, number};
use runs::metrics::SLO_ATTAINMENT;
use runs::sample::median;
use runs::{Amount, Purpose, Run, redact};
use serde_json::{Map, Value, json};

use super::progress;
use crate::experiment::{Budget, Experiment};
use crate::search::tune::{self, Axis, Grid, Ranking, Tried};
use crate::spec::setting::{repeated, settings, switch, value};
use crate::spec::{BenchSpec, ServerCommand, parse};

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
        /// Do not judge the replies, for settings that are meant to alter them
        no_reply_check: bool = switch(),
    }
}

pub fn run(settings: &TuneSettings, mut spec: BenchSpec, format: Format) -> Result<ExitCode> {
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
    let grid = Grid::new(&settings.grid, template)?;
    let mut experiment =
        Experiment::new(spec, Purpose::Tuning, Budget::from_now(settings.budget), progress::show)?;
    let command = ServerCommand::new(template, settings.startup_timeout);
    let ranking = tune::run(&mut experiment, grid, &command, !settings.no_reply_check)?;
    print(&if format == Format::Json { json(&ranking, template) } else { table(&ranking, format)? })?;
    Ok(ranking.decision().into())
}

fn json(ranking: &Ranking, template: &str) -> String {
    let describe = |setting: usize| {
        let values: Map<_, _> =
            ranking.grid.values(setting).map(|(name, value)| (name.into(), Value::from(value))).collect();
        let tried = &ranking.tried[setting];
        json!({
            "settings": values,
            "first_goodput": tried.first_goodput(),
            "request_goodput": tried.confirmed(),
            "status": status(ranking, setting),
            "runs": tried.runs().map(|run| &run.id).collect::<Vec<_>>(),
        })
    };
    let answer = json!({
        "headline": headline(ranking),
        "best": ranking.winner().map(describe),
        "command": ranking.winner().map(|winner| redact::for_terminal(&ranking.grid.command(winner, template))),
        "starts": ranking.starts,
        "simulated": simulated(ranking),
        "tried": ranking.ranked().into_iter().map(describe).collect::<Vec<_>>(),
        "gaps": ranking.decision().gaps(),
    });
    format!("{answer:#}\n")
}

fn table(ranking: &Ranking, format: Format) -> Result<String> {
    let figure = |value: Option<f64>, unit: &str| value.map_or("-".into(), |value| number(value, unit));
    let row = |setting: usize| {
        let tried = &ranking.tried[setting];
        vec![
            ranking.grid.name(setting),
            figure(tried.first_goodput(), "req/s"),
            figure(tried.confirmed(), "req/s"),
            figure(median(tried.runs().filter_map(|run| run.metric(SLO_ATTAINMENT))), "%"),
            status(ranking, setting),
        ]
    };
    let word = match ranking.winner() {
        _ if !ranking.decision().gaps().is_empty() => "UNFINISHED",
        Some(_) => "BEST",
        None => "NONE",
    };
    let header = ["Setting", "First goodput (req/s)", "Confirmed", "In SLOs %", "Status"];
    format.listing(
        (word, &headline(ranking)),
        (&header, ranking.ranked().into_iter().map(row).collect()),
        None,
    )
}

fn headline(ranking: &Ranking) -> String {
    let mut parts: Vec<_> = ranking.decision().gaps().iter().map(ToString::to_string).collect();
    match ranking.winner() {
        Some(winner) => parts.extend(about_winner(ranking, winner)),
        None if ranking.tried.iter().all(|tried| tried.left_out.is_some()) => {
            parts.push("every setting is out, for the reason that its status gives".into());
        }
        None => parts.push(
            "no setting was confirmed to serve any request within the SLOs; lower the load, or loosen --goodput".into(),
        ),
    }
    let simulated = simulated(ranking).mark();
    format!("{}{simulated}", parts.join("; "))
}

fn about_winner(ranking: &Ranking, winner: usize) -> Vec<String> {
    let tried = &ranking.tried[winner];
    let mut parts = vec![format!(
        "{} gives {} req/s of goodput, on {}",
        ranking.grid.name(winner),
        number(tried.confirmed().unwrap_or_default(), "req/s"),
        count(tried.confirmations.len(), "fresh start")
    )];
    if let Some(&second) = ranking.ranked().get(1)
        && ranking.tried[second].confirmed().is_some()
    {
        let name = ranking.grid.name(second);
        parts.push(match ranking.verdict(winner, second) {
            Verdict::Regression | Verdict::Suspected => format!("{name} is behind it"),
            Verdict::Unchanged | Verdict::Improved => format!("{name} is within {DEFAULT_THRESHOLD}% of it"),
            Verdict::Inconclusive => format!("{name} cannot be told from it"),
        });
    }
    let had_room = |run: &Run| {
        run.metric(SLO_ATTAINMENT) == Some(100.0)
            && run.scenario.request_rate.and_then(Amount::finite).is_some()
    };
    if tried.confirmations.iter().all(had_room) {
        parts.push(
            "it met the SLOs in every request, so a higher --request-rate may find a better setting".into(),
        );
    }
    if let Some(reason) = tried.runs().find_map(Run::client_bottleneck) {
        parts.push(format!("the client was the bottleneck, since {reason}"));
    }
    parts.push(format!("{} for {}", count(ranking.starts, "start"), count(ranking.grid.len(), "setting")));
    parts
}

fn status(ranking: &Ranking, setting: usize) -> String {
    let tried = &ranking.tried[setting];
    let best = ranking.winner().and_then(|winner| ranking.tried[winner].confirmed());
    let is_close =
        best.is_some_and(|best| tried.first_goodput() >= Some(best * (1.0 - DEFAULT_THRESHOLD / 100.0)));
    if let Some(reason) = &tried.left_out {
        reason.clone()
    } else if ranking.winner() == Some(setting) {
        "best".into()
    } else if tried.confirmed().is_some() {
        "finalist".into()
    } else if is_close {
        "as good in one run".into()
    } else {
        "behind in one run".into()
    }
}

fn simulated(ranking: &Ranking) -> runs::Simulated {
    runs::Simulated::of(ranking.tried.iter().flat_map(Tried::runs))
}
