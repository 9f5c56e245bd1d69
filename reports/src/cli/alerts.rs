//! `report alerts`, `report acknowledge` and `report accept`.

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Args;
use formats::tell;
use jiff::Timestamp;
use runs::{Listing, Store, legacy};

use super::posting::{LinkFlags, NoticeFlags};
use super::print;
use super::select;
use crate::compare::Options;
use crate::history::NightRuns;
use crate::nightly::{Check, Event, NightRef, Regression, State, read_alerts, update_alert};
use crate::render::Format;
use crate::store::listing;
use crate::text::count;

#[derive(Args)]
pub struct List {
    /// Also those that were accepted, recovered or cleared
    #[arg(long)]
    all: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    links: LinkFlags,
}

#[derive(Args)]
pub struct Acknowledge {
    /// An alert, such as A-7
    alert: String,
    #[command(flatten)]
    answer: AnswerFlags,
}

#[derive(Args)]
pub struct Accept {
    /// An alert, such as A-7; or a version, for all the regressions that it has
    #[arg(value_name = "ALERT|LABEL")]
    name: String,
    #[command(flatten)]
    answer: AnswerFlags,
}

#[derive(Args)]
struct AnswerFlags {
    /// Why, for whoever finds it later
    #[arg(long, default_value = "no reason given", hide_default_value = true)]
    reason: String,
    /// Who says so [default: GITHUB_ACTOR, GITLAB_USER_LOGIN, git's user.name or USER]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Open it again
    #[arg(long, conflicts_with = "reason")]
    undo: bool,
    #[command(flatten)]
    notices: NoticeFlags,
}

pub fn list(store: &Store, flags: &List) -> Result<ExitCode> {
    let mut shown = read(store, &listing(store)?)?;
    shown.retain(|alert| flags.all || alert.is_unresolved());
    if shown.is_empty() {
        tell!("No alert {} {}.", if flags.all { "is in" } else { "is open in" }, store.root().display());
    }
    print(&flags.format.alerts(&shown, &flags.links.links())?).map(|()| ExitCode::SUCCESS)
}

pub fn acknowledge(store: &Store, Acknowledge { alert, answer }: &Acknowledge) -> Result<ExitCode> {
    let all = read(store, &listing(store)?)?;
    let alert = find(&all, alert)
        .with_context(|| format!("there is no alert {alert:?}; `report alerts` lists them"))?;
    answer.give_to_one(store, alert, State::Acknowledged)
}

pub fn accept(store: &Store, Accept { name, answer }: &Accept) -> Result<ExitCode> {
    let stored = listing(store)?;
    let all = read(store, &stored)?;
    if let Some(alert) = find(&all, name) {
        return answer.give_to_one(store, alert, State::Accepted);
    }
    let runs = select::named(name, &stored.runs);
    let newest = runs.iter().rfind(|stored| !stored.run.purpose.is_experiment()).or(runs.last());
    let newest = newest.with_context(|| {
        format!(
            "there is no alert {name:?}, and no run has the label in {}; `report alerts` and `report list` show them",
            store.root().display()
        )
    })?;
    let night = NightRuns::new(vec![newest]).reference();
    for stored in &runs {
        stored.annotate(|notes| notes.accepted = answer.reason())?;
    }
    let state =
        if answer.undo { "no longer accepted" } else { "accepted, and later nights are held to its speed" };
    tell!("{name} ({}) is {state}.", count(runs.len(), "run"));

    let is_affected = |alert: &&Regression| {
        if answer.undo {
            let accepted_label = alert.last_event().night.as_ref().map(|night| &night.label);
            alert.state() == State::Accepted && accepted_label == Some(&night.label)
        } else {
            alert.is_unresolved() && alert.first_bad.date <= night.date
        }
    };
    let affected: Vec<_> = all.iter().filter(is_affected).collect();
    answer.give(store, &affected, State::Accepted, Some(night))
}

impl AnswerFlags {
    fn reason(&self) -> Option<String> {
        if self.undo { None } else { Some(self.reason.clone()) }
    }

    fn user(&self) -> String {
        if let Some(name) = &self.by {
            return name.clone();
        }
        let variable = |name| std::env::var(name).ok();
        let of_git = Command::new("git").args(["config", "user.name"]).output().ok();
        let of_git = of_git.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
        let names = [variable("GITHUB_ACTOR"), variable("GITLAB_USER_LOGIN"), of_git, variable("USER")];
        names.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or("an unnamed user".into())
    }

    fn give_to_one(&self, store: &Store, alert: &Regression, state: State) -> Result<ExitCode> {
        let id = alert.id();
        let now = alert.state();
        if self.undo {
            ensure!(now == state, "{id} is {now} and not {state}, so there is nothing to undo");
        } else {
            ensure!(alert.is_unresolved(), "{id} is already {now}; `report alerts` lists the open ones");
        }
        self.give(store, &[alert], state, None)
    }

    /// Puts the alerts in `state`, prints them, and sends the news. `night` is the one whose label was accepted.
    fn give(
        &self,
        store: &Store,
        chosen: &[&Regression],
        state: State,
        night: Option<NightRef>,
    ) -> Result<ExitCode> {
        let event = Event {
            state: if self.undo { State::Open } else { state },
            at: Timestamp::now(),
            night,
            by: Some(self.user()),
            reason: self.reason(),
            sent_to: Vec::new(),
        };
        let mut answered = Vec::new();
        for alert in chosen {
            answered.push(update_alert(store, alert.number, |alert| alert.events.push(event.clone()))?);
        }
        let links = self.notices.links.links();
        print(&Format::Table.alerts(&answered, &links)?)?;
        self.notices.destinations().notify(store, &links)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn find<'a>(all: &'a [Regression], id: &str) -> Option<&'a Regression> {
    all.iter().find(|alert| alert.id().eq_ignore_ascii_case(id.trim()))
}

/// The store's alerts. An alarm that the first release left on the newest night becomes one here.
fn read(store: &Store, stored: &Listing) -> Result<Vec<Regression>> {
    let newest = select::named("latest", &stored.runs);
    if newest.iter().any(|stored| legacy::may_hold_unrecorded_alarm(&stored.notes)) {
        let _lock = store.lock();
        Check::new(store, stored, None, &Options::default())?.save_alerts(store)?;
    }
    read_alerts(store)
}
