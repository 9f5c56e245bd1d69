//! Columns of token counts. `1.000` is one in America and a thousand in Europe, so the whole column decides.

use anyhow::{Context, Result, bail};
use formats::numbers;
use serde_json::Value;

/// Which character a file's numbers have before their fraction.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum DecimalMark {
    Point,
    Comma,
}

/// One cell, as each decimal mark would have it. A reading that is no whole number is `None`.
#[derive(Clone, Copy)]
pub struct TokenCount {
    with_point: Option<u32>,
    with_comma: Option<u32>,
}

/// What the cells of one column allow.
#[derive(Clone, Copy, Default)]
pub struct CountColumn {
    rules_out_point: bool,
    rules_out_comma: bool,
    has_plain_cell: bool,
    has_doubtful_cell: bool,
}

impl TokenCount {
    /// Returns `None` for a cell that says it has no value.
    pub fn parse(value: &Value) -> Result<Option<Self>> {
        let [with_point, with_comma] = match value {
            Value::String(text) if numbers::is_missing(text) => return Ok(None),
            Value::String(text) => [false, true].map(|comma| whole_number(numbers::parse(text, comma)?)),
            _ => [value.as_f64().and_then(whole_number); 2],
        };
        let count = with_point.or(with_comma).map(|_| Some(Self { with_point, with_comma }));
        count
            .with_context(|| format!("{value} is not a number of tokens; write a whole number, such as 1024"))
    }

    /// The count under the `mark` that its column gave. With none, a separator groups thousands.
    pub fn get(self, mark: Option<DecimalMark>) -> u32 {
        let reading = match mark {
            Some(DecimalMark::Point) => self.with_point,
            Some(DecimalMark::Comma) => self.with_comma,
            None => self.with_point.max(self.with_comma),
        };
        reading.unwrap_or_default()
    }
}

impl CountColumn {
    pub fn add(&mut self, TokenCount { with_point, with_comma }: TokenCount) {
        self.rules_out_point |= with_point.is_none();
        self.rules_out_comma |= with_comma.is_none();
        self.has_plain_cell |= with_point == with_comma;
        self.has_doubtful_cell |= with_point != with_comma;
    }

    /// The decimal mark that every cell fits. `what` names the column, and `given` is the user's choice.
    pub fn decimal_mark(self, what: &str, given: Option<DecimalMark>) -> Result<Option<DecimalMark>> {
        match (self.rules_out_point, self.rules_out_comma) {
            (true, true) => {
                bail!("the {what} are written in two ways, such as 1,200 and 1.200; write them as 1200")
            }
            (true, false) => Ok(Some(DecimalMark::Comma)),
            (false, true) => Ok(Some(DecimalMark::Point)),
            // A column that showed three decimals would show them in every cell.
            _ if given.is_some() || self.has_plain_cell || !self.has_doubtful_cell => Ok(given),
            _ => bail!(
                "cannot tell whether the {what} are in thousands or have three decimals; add --decimal-mark point or \
                 --decimal-mark comma"
            ),
        }
    }
}

pub fn whole_number(number: f64) -> Option<u32> {
    (number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number)).then_some(number as u32)
}
