//! A [`Diff`], a history or a night's check as text or as pages. Each format only renders the value;
//! none decides anything.

mod alerts;
mod answer;
mod blocks;
mod causes;
mod check;
mod csv;
mod differences;
mod document;
mod history;
mod html;
mod hunt;
mod json;
mod links;
mod markup;
mod notice;
mod profiles;
mod side_by_side;
mod site;

use std::io::{ErrorKind, Write, stdout};

use anyhow::{Result, bail};
use formats::tell;
use runs::Run;

pub(crate) use blocks::{Block, Card};
pub(crate) use links::{Caller, Links};
pub(crate) use markup::{markdown, terminal};
pub(crate) use notice::Notice;
pub(crate) use site::Site;

use crate::charts;
use crate::compare::Diff;
use crate::compare::hunt::Hunt;
use crate::compare::side_by_side::SideBySide;
use crate::history::History;
use crate::nightly::{Check, Regression};
use crate::profiles::ProfileDiff;
use crate::text::distinct;
use blocks::Detail;
use json::{AlertJson, AlertsJson, CheckJson, DiffJson, HistoryJson, HuntJson};
use markup::terminal_with_details;

/// How to print a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`cli/values.rs` describes each")]
pub enum Format {
    Table,
    Full,
    Markdown,
    Json,
    Csv,
    Html,
}

/// Prints a comparison to stdout. CSV has no room for its warnings and causes, so they go to stderr.
pub fn print_diff(diff: &Diff, format: Format) -> Result<()> {
    if format == Format::Csv {
        for warning in distinct(diff.comparisons.iter().flat_map(|one| &one.warnings)) {
            tell!("warning: {}", warning);
        }
        diff.explanation().iter().flat_map(|found| &found.causes).for_each(|cause| tell!("cause: {cause}"));
    }
    print(&format.render(diff)?)
}

/// Prints `text` to stdout. A reader that leaves early, such as `head`, must not change the exit code.
pub fn print(text: &str) -> Result<()> {
    match stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

pub(crate) fn diff_blocks(diff: &Diff) -> Vec<Block> {
    document::blocks(diff, Detail::Text)
}

pub(crate) fn check_blocks(night: &Check, links: &Links) -> Vec<Block> {
    check::blocks(night, Detail::Text, links)
}

/// The JSON Schema of a comparison.
pub(crate) fn diff_schema() -> serde_json::Value {
    json::schema::<DiffJson>()
}

/// The JSON Schema of a night's check.
pub(crate) fn check_schema() -> serde_json::Value {
    json::schema::<CheckJson>()
}

impl Format {
    /// `diff` in this format.
    pub fn render(self, diff: &Diff) -> Result<String> {
        match self {
            Self::Json => json::text(&DiffJson::new(diff)),
            Self::Csv => csv::diff(diff),
            _ => self.for_people(&diff.headline(), &document::blocks(diff, self.detail())),
        }
    }

    pub(crate) fn history(self, all: &History, alerts: &[Regression]) -> Result<String> {
        match self {
            Self::Json => json::text(&HistoryJson::new(all, alerts)),
            Self::Csv => csv::history(all),
            _ => self.for_people("History", &history::blocks(all, alerts, self.detail())),
        }
    }

    pub(crate) fn check(self, night: &Check, links: &Links) -> Result<String> {
        match self {
            Self::Json => json::text(&CheckJson::new(night)),
            Self::Csv => bail!("a check is more than one table; use --format json, or `report diff`"),
            _ => self.for_people(&night.night.label, &check::blocks(night, self.detail(), links)),
        }
    }

    pub(crate) fn alerts(self, all: &[Regression], links: &Links) -> Result<String> {
        match self {
            Self::Json => json::text(&AlertsJson { alerts: all.iter().map(AlertJson::new).collect() }),
            Self::Csv => bail!("an alert is more than one row; use --format json"),
            _ => {
                let cards: Vec<_> = all.iter().rev().map(|alert| alerts::current(alert, links)).collect();
                self.for_people("Alerts", &cards).map(|text| text.trim_start().into())
            }
        }
    }

    pub(crate) fn side_by_side(self, all: &SideBySide) -> Result<String> {
        match self {
            Self::Json => json::text(all),
            Self::Csv => csv::table(side_by_side::rows(all)),
            _ => self
                .for_people("Side by side", &side_by_side::blocks(all, self.detail()))
                .map(|text| text.trim_start().into()),
        }
    }

    pub(crate) fn profile_diffs(self, all: &[ProfileDiff]) -> Result<String> {
        match self {
            Self::Json => json::text(&profiles::ProfilesJson::new(all)),
            Self::Csv => csv::table(profiles::csv_rows(all)),
            _ => self.for_people("Profiles", &profiles::blocks(all, self.detail())),
        }
    }

    /// The answer of a hunt. A page also has its map.
    pub fn hunt(self, found: &Hunt) -> Result<String> {
        match self {
            Self::Json => json::text(&HuntJson { hunt: found, headline: hunt::headline(found) }),
            Self::Csv => bail!("a hunt is more than one table; use --format json"),
            _ => self.for_people(&hunt::headline(found), &hunt::blocks(found, self.detail())),
        }
    }

    /// A sweep's table above its `notes`. A page also has its charts.
    pub fn sweep(
        self,
        runs: &[Run],
        (header, rows): (Vec<String>, Vec<Vec<String>>),
        notes: Vec<String>,
    ) -> Result<String> {
        let mut blocks = vec![Block::Table(header, rows), Block::List(notes)];
        if self == Self::Html
            && let Some(run) = runs.first()
        {
            // A page is read apart from the command that made it, and its conclusion belongs at the top.
            blocks.reverse();
            let mark = runs::Simulated::of(runs.iter()).mark();
            blocks.insert(0, Block::Title(format!("Sweep of {}{mark}", run.label)));
        }
        blocks.extend(self.detail().charts(|| {
            let frontier = charts::frontiers(runs.iter().map(|run| (&run.label, run)));
            frontier.into_iter().chain(charts::against_load(runs)).collect()
        }));
        self.for_people("Sweep", &blocks)
    }

    fn detail(self) -> Detail {
        if self == Self::Html { Detail::Charts } else { Detail::Text }
    }

    fn for_people(self, title: &str, blocks: &[Block]) -> Result<String> {
        match self {
            Self::Html => html::page(title, blocks),
            Self::Markdown => Ok(markdown(blocks)),
            Self::Full => Ok(terminal_with_details(blocks)),
            _ => Ok(terminal(blocks)),
        }
    }

    /// An answer that is not a comparison's, above a table and the comparison behind it. CSV holds
    /// only the table.
    pub fn listing(
        self,
        (word, answer): (&str, &str),
        (header, rows): (&[&str], Vec<Vec<String>>),
        diff: Option<&Diff>,
    ) -> Result<String> {
        let header = header.iter().map(|&title| title.into()).collect();
        if self == Self::Csv {
            return csv::table([header].into_iter().chain(rows));
        }
        let mut blocks = vec![Block::Answer(word.into(), answer.into()), Block::Table(header, rows)];
        if let Some(diff) = diff {
            blocks.push(Block::Title("The last comparison".into()));
            blocks.extend(document::blocks(diff, self.detail()));
        }
        self.for_people(answer, &blocks)
    }
}
