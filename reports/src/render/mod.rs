//! A [`Diff`] as text. Each format only renders the value; none decides anything.

mod data;
mod document;
mod markup;

use anyhow::Result;
use clap::ValueEnum;

use crate::compare::Diff;
use document::Block;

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
}

impl Format {
    /// `diff` in this format.
    pub fn render(self, diff: &Diff) -> Result<String> {
        match self {
            Self::Table => Ok(markup::terminal(&document::of(diff))),
            Self::Markdown => Ok(markup::markdown(&document::of(diff))),
            Self::Json => Ok(format!("{:#}\n", data::json(diff))),
            Self::Csv => data::csv(diff),
        }
    }

    /// An answer that is not a comparison's, above a table. CSV holds only the table.
    pub fn listing(
        self,
        (word, answer): (&str, &str),
        header: &[&str],
        rows: Vec<Vec<String>>,
    ) -> Result<String> {
        let header = header.iter().map(|&title| title.into()).collect();
        if self == Self::Csv {
            return data::plain_csv([header].into_iter().chain(rows));
        }
        let blocks = [Block::Answer(word.into(), answer.into()), Block::Table(header, rows)];
        Ok(if self == Self::Markdown { markup::markdown(&blocks) } else { markup::terminal(&blocks) })
    }
}
