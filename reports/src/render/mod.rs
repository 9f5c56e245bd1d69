//! A [`Diff`], a history or a night's check as text or as pages. Each format only renders the value;
//! none decides anything.

mod alerts;
mod blocks;
mod causes;
mod check;
mod data;
mod document;
mod history;
mod html;
mod hunt;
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
use serde_json::json;

pub(crate) use blocks::{Block, Card};
pub(crate) use links::Links;
pub(crate) use markup::{markdown, terminal};
pub(crate) use notice::Notice;
pub(crate) use site::Site;

use crate::charts;
use crate::compare::Diff;
use crate::compare::hunt::Hunt;
use crate::compare::side_by_side::SideBySide;
use crate::history::History;
use crate::nightly::Check;
use crate::nightly::alerts::Regression;
use crate::profiles::ProfileDiff;
use crate::text::distinct;
use blocks::Detail;

/// How to print a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`cli/values.rs` describes each")]
pub enum Format {
    Table,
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
    document::of(diff, Detail::Text)
}

pub(crate) fn check_blocks(night: &Check, links: &Links) -> Vec<Block> {
    check::of(night, Detail::Text, links)
}

impl Format {
    /// `diff` in this format.
    pub fn render(self, diff: &Diff) -> Result<String> {
        match self {
            Self::Json => Ok(format!("{:#}\n", data::json(diff))),
            Self::Csv => data::csv(diff),
            _ => self.for_people(&diff.headline(), &document::of(diff, self.detail())),
        }
    }

    pub(crate) fn history(self, all: &History) -> Result<String> {
        match self {
            Self::Json => Ok(format!("{:#}\n", history::json(all))),
            Self::Csv => history::csv(all),
            _ => self.for_people("History", &history::of(all, self.detail())),
        }
    }

    pub(crate) fn check(self, night: &Check, links: &Links) -> Result<String> {
        match self {
            Self::Json => Ok(format!("{:#}\n", check::json(night))),
            Self::Csv => bail!("a check is more than one table; use --format json, or `report diff`"),
            _ => self.for_people(&night.night.label, &check::of(night, self.detail(), links)),
        }
    }

    pub(crate) fn alerts(self, all: &[Regression], links: &Links) -> Result<String> {
        match self {
            Self::Json => {
                Ok(format!("{:#}\n", json!({"alerts": all.iter().map(alerts::json).collect::<Vec<_>>()})))
            }
            Self::Csv => bail!("an alert is more than one row; use --format json"),
            _ => {
                let cards: Vec<_> = all.iter().rev().map(|alert| alerts::current(alert, links)).collect();
                self.for_people("Alerts", &cards).map(|text| text.trim_start().into())
            }
        }
    }

    pub(crate) fn side_by_side(self, all: &SideBySide) -> Result<String> {
        match self {
            Self::Json => Ok(format!("{:#}\n", json!(all))),
            Self::Csv => data::plain_csv(side_by_side::rows(all)),
            _ => self
                .for_people("Side by side", &side_by_side::of(all, self.detail()))
                .map(|text| text.trim_start().into()),
        }
    }

    pub(crate) fn profile_diffs(self, all: &[ProfileDiff]) -> Result<String> {
        match self {
            Self::Json => Ok(format!("{:#}\n", profiles::json(all))),
            Self::Csv => data::plain_csv(profiles::csv_rows(all)),
            _ => self.for_people("Profiles", &profiles::of(all, self.detail())),
        }
    }

    /// The answer of a hunt. A page also has its map.
    pub fn hunt(self, found: &Hunt) -> Result<String> {
        match self {
            Self::Json => {
                let mut answer = json!(found);
                answer["headline"] = hunt::headline(found).into();
                Ok(format!("{answer:#}\n"))
            }
            Self::Csv => bail!("a hunt is more than one table; use --format json"),
            _ => self.for_people(&hunt::headline(found), &hunt::of(found, self.detail())),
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
            return data::plain_csv([header].into_iter().chain(rows));
        }
        let mut blocks = vec![Block::Answer(word.into(), answer.into()), Block::Table(header, rows)];
        if let Some(diff) = diff {
            blocks.push(Block::Title("The last comparison".into()));
            blocks.extend(document::of(diff, self.detail()));
        }
        self.for_people(answer, &blocks)
    }
}
