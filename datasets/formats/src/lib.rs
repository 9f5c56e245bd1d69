//! Reads text, JSON, tables and numbers as other programs save them, for datasets and imported results alike,
//! and makes such text safe to print.

pub mod json;
pub mod numbers;
pub mod table;
mod terminal;
mod text;

pub use terminal::printable;
pub use text::{Encoding, InvalidText, read_at_most};

/// A regular expression that is compiled once, on first use.
#[macro_export]
macro_rules! pattern {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<$crate::Regex> =
            std::sync::LazyLock::new(|| $crate::Regex::new($pattern).expect("the pattern is valid"));
        &*COMPILED
    }};
}
#[doc(hidden)]
pub use regex::{Captures, Regex};
