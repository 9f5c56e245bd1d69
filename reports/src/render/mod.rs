//! A [`Diff`], a history or a night's check as text or as pages. Each format only renders the value;
//! none decides anything.

mod check;
mod data;
mod document;
mod history;
mod html;
mod markup;
mod site;

use anyhow::{Result, bail};
use clap::ValueEnum;

pub use data::inert;
pub use document::Block;
pub use markup::{markdown, terminal};
pub use site::pages as site;

use crate::check::Check;
use crate::compare::Diff;
use crate::history::History;
use document::Detail;

/// How to print a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For a terminal
    Table,
    /// For a pull request
    #[value(alias = "md")]
    Markdown,
    /// For scripts
    Json,
    /// For spreadsheets: one row a metric, with warnings on stderr
    Csv,
    /// One page with charts, which needs no other file and no network
    Html,
}

pub fn diff_blocks(diff: &Diff) -> Vec<Block> {
    document::of(diff, Detail::Text)
}

pub fn check_blocks(night: &Check) -> Vec<Block> {
    check::of(night, Detail::Text)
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

    pub(crate) fn check(self, night: &Check) -> Result<String> {
        match self {
            Self::Json => Ok(format!("{:#}\n", check::json(night))),
            Self::Csv => bail!("a check is more than one table; use --format json, or `report diff`"),
            _ => self.for_people(&night.label, &check::of(night, self.detail())),
        }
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
