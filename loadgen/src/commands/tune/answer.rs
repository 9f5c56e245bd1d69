//! What a search of the grid found, and how sure that is.

use anyhow::Result;
use reports::compare::{DEFAULT_THRESHOLD, Diff, Options, Side, Verdict};
use reports::render::Format;
use reports::text::{count, number};
use runs::metrics::{GOODPUT, SLO_ATTAINMENT};
use runs::sample::median;
use runs::{Run, RunData, redact};
use serde_json::{Map, Value, json};

use super::{Tried, Tuner, goodput};

pub struct Answer<'a> {
    tuner: &'a Tuner<'a>,
    /// The settings that were confirmed, the best first, and then the others by their first runs.
    ranked: Vec<usize>,
}

impl<'a> Answer<'a> {
    pub fn of(tuner: &'a Tuner) -> Self {
        let key = |&setting: &usize| {
            (tuner.tried[setting].confirmed(), tuner.tried[setting].first.as_ref().map(goodput))
        };
        let mut ranked: Vec<_> = (0..tuner.tried.len()).collect();
        ranked.sort_by(|a, b| key(b).partial_cmp(&key(a)).expect("goodputs are numbers"));
        Self { tuner, ranked }
    }

    pub fn has_winner(&self) -> bool {
        self.winner().confirmed() > Some(0.0)
    }

    pub fn render(&self, format: Format) -> Result<String> {
        let (Tuner { grid, tried, starts, template, .. }, best) = (self.tuner, self.ranked[0]);
        let command = redact::text(&grid.command(best, template));
        if format == Format::Json {
            let setting = |&setting: &usize| {
                let values: Map<_, _> =
                    grid.values(setting).map(|(name, value)| (name.into(), Value::from(value))).collect();
                let own = &tried[setting];
                json!({
                    "settings": values,
                    "first_goodput": own.first.as_ref().map(goodput),
                    "request_goodput": own.confirmed(),
                    "status": self.status(setting),
                    "runs": own.runs().map(|run| &run.id).collect::<Vec<_>>(),
                })
            };
            let answer = json!({
                "headline": self.headline(),
                "best": self.has_winner().then(|| setting(&best)),
                "command": self.has_winner().then_some(command),
                "starts": starts,
                "simulated": self.is_simulated(),
                "tried": self.ranked.iter().map(setting).collect::<Vec<_>>(),
            });
            return Ok(format!("{answer:#}\n"));
        }
        let row = |&setting: &usize| {
            let own = &tried[setting];
            let within = median(own.runs().filter_map(|run| run.metric(SLO_ATTAINMENT)));
            let figures =
                [(own.first.as_ref().map(goodput), "req/s"), (own.confirmed(), "req/s"), (within, "%")];
            let figures = figures.map(|(value, unit)| value.map_or("-".into(), |value| number(value, unit)));
            [grid.name(setting)].into_iter().chain(figures).chain([self.status(setting)]).collect()
        };
        let header = ["Setting", "First goodput (req/s)", "Confirmed", "In SLOs %", "Status"];
        let word = if self.has_winner() { "BEST" } else { "NONE" };
        format.listing((word, &self.headline()), (&header, self.ranked.iter().map(row).collect()), None)
    }

    fn headline(&self) -> String {
        let (Tuner { grid, tried, starts, .. }, winner) = (self.tuner, self.winner());
        let simulated = if self.is_simulated() { " [simulated]" } else { "" };
        let Some(best) = winner.confirmed().filter(|_| self.has_winner()) else {
            return format!(
                "no setting was confirmed to serve any request within the SLOs; lower the load, or loosen --goodput{simulated}"
            );
        };
        let mut parts = vec![format!(
            "{} gives {} req/s of goodput, on {}",
            grid.name(self.ranked[0]),
            number(best, "req/s"),
            count(winner.confirmations.len(), "fresh start")
        )];
        if let Some(&second) = self.ranked.get(1).filter(|&&second| tried[second].confirmed().is_some()) {
            let standing = match verdict(winner, &tried[second]) {
                Verdict::Regression | Verdict::Suspected => "is behind it".into(),
                Verdict::Unchanged | Verdict::Improved => format!("is within {DEFAULT_THRESHOLD}% of it"),
                Verdict::Inconclusive => "cannot be told from it".into(),
            };
            parts.push(format!("{} {standing}", grid.name(second)));
        }
        if winner.confirmations.iter().all(|run| {
            run.metric(SLO_ATTAINMENT) == Some(100.0)
                && run.scenario.request_rate.is_some_and(|rate| rate.0.is_finite())
        }) {
            parts.push(
                "it met the SLOs in every request, so a higher --request-rate may find a better setting"
                    .into(),
            );
        }
        parts.extend(
            winner
                .runs()
                .find_map(Run::client_bottleneck)
                .map(|reason| format!("the client was the bottleneck, since {reason}")),
        );
        format!(
            "{}; {} for {}{simulated}",
            parts.join("; "),
            count(*starts, "start"),
            count(grid.len(), "setting")
        )
    }

    fn status(&self, setting: usize) -> String {
        let own = &self.tuner.tried[setting];
        let is_close = own.first.as_ref().map(goodput)
            >= self.winner().confirmed().map(|best| best * (1.0 - DEFAULT_THRESHOLD / 100.0));
        own.left_out.clone().unwrap_or_else(|| {
            String::from(match own.confirmed() {
                Some(_) if setting == self.ranked[0] && self.has_winner() => "best",
                Some(_) => "finalist",
                None if is_close && self.has_winner() => "as good in one run",
                None => "behind in one run",
            })
        })
    }

    fn winner(&self) -> &Tried {
        &self.tuner.tried[self.ranked[0]]
    }

    fn is_simulated(&self) -> bool {
        self.tuner.tried.iter().flat_map(Tried::runs).any(|run| run.server.is_simulated())
    }
}

impl Tried {
    /// The median goodput of its confirmations, unless one of them failed.
    fn confirmed(&self) -> Option<f64> {
        median(self.confirmations.iter().map(goodput)).filter(|_| self.left_out.is_none())
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.first.iter().chain(&self.confirmations)
    }
}

/// The gate's verdict on the goodput of `second`, with the `winner` as its base.
fn verdict(winner: &Tried, second: &Tried) -> Verdict {
    let side = |tried: &Tried| {
        let runs = tried.confirmations.iter().map(|run| RunData { run: run.clone(), records: Vec::new() });
        Side { runs: runs.collect(), ..Side::default() }
    };
    let options =
        Options { gate_on: vec![GOODPUT.metric().name], no_reply_check: true, ..Options::default() };
    Diff::of(&side(winner), &[side(second)], &options).map_or(Verdict::Inconclusive, |diff| diff.verdict())
}
