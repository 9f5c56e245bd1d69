//! What a document is made of, before it is given a markup.

use crate::charts::Chart;
use crate::profiles::ProfileDiff;

pub enum Block {
    /// The verdict, and the answer in words.
    Answer(String, String),
    /// Above headings.
    Title(String),
    Heading(String),
    /// Only our own words.
    Paragraph(String),
    Table(Vec<String>, Vec<Vec<String>>),
    List(Vec<String>),
    /// Lines to be pasted.
    Code(String),
    /// What few will read, under a title.
    Folded(String, Vec<Block>),
    /// The same, which a terminal shows only on request.
    Details(String, Vec<Block>),
    Card(Card),
    /// Only pages have these six.
    Link(Link),
    /// A table in which each row's first cell leads to a file.
    LinkedTable(Vec<String>, Vec<(String, Vec<String>)>),
    /// The same, in which the reader can tick rows and hide the others.
    PickableTable(Vec<String>, Vec<(String, Vec<String>)>),
    Charts(Vec<Chart>),
    Markup(maud::Markup),
    FlameGraph(Box<ProfileDiff>),
}

/// One alert, or one piece of news.
#[derive(Clone)]
pub struct Card {
    /// Its state in one word.
    pub word: String,
    pub title: String,
    pub lines: Vec<String>,
    pub links: Vec<Link>,
}

/// The text may be anyone's, but the address is one that we made.
#[derive(Clone)]
pub struct Link {
    pub text: String,
    pub address: String,
}

impl Link {
    pub fn new(text: &str, address: impl Into<String>) -> Self {
        Self { text: text.into(), address: address.into() }
    }
}

/// Whether a document is for a page, or will be shown as text.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Text,
    Charts,
}

impl Detail {
    pub fn charts(self, make: impl FnOnce() -> Vec<Chart>) -> Option<Block> {
        (self == Self::Charts).then(make).filter(|charts| !charts.is_empty()).map(Block::Charts)
    }
}
