//! Numbers and tables as a terminal shows them.

use comfy_table::{CellAlignment, Table, presets};
pub use formats::printable;

/// A figure with as many decimals as its size deserves. Counts, whose unit is empty, have none.
pub fn number(value: f64, unit: &str) -> String {
    let decimals = match value.abs() {
        _ if unit.is_empty() && value.fract() == 0.0 => 0,
        size if size == 0.0 || size >= 1.0 => 2,
        size if size >= 0.1 => 3,
        size => (2.0 - size.log10().floor()).clamp(4.0, 12.0) as usize,
    };
    format!("{value:.decimals$}")
}

/// Milliseconds for use in a sentence: "0.25 ms", "31 ms" or "4.2 s".
pub fn span(ms: f64) -> String {
    match ms {
        1000.0.. => format!("{:.1} s", ms / 1e3),
        10.0.. => format!("{ms:.0} ms"),
        _ => format!("{ms:.2} ms"),
    }
}

/// A limit in percent, such as "5%" or "24.71%". One that was computed can have many decimals.
pub(crate) fn percent(value: f64) -> String {
    format!("{}%", (100.0 * value).round() / 100.0)
}

/// "1 run" or "2 runs".
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `text` as a CSV cell that a spreadsheet will not run as a formula.
pub(crate) fn escape_csv_formula(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// A table with no borders. Columns in which every cell starts like a number are aligned right.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    let is_numeric =
        |cell: &String| cell.trim_end_matches('%').parse::<f64>().is_ok() || ["", "-"].contains(&&**cell);
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if place > 0 && rows.iter().filter_map(|row| row.get(place)).all(is_numeric) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

/// A series as one line of bars, scaled from zero to its peak.
pub fn sparkline(values: &[f64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let peak = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    values.iter().map(|value| BARS[(value / peak * 7.0).round() as usize]).collect()
}

/// "27.0 → 31.5 ms": two figures to three significant digits.
pub(crate) fn from_to(from: f64, to: f64, unit: &str) -> String {
    let smallest = [from, to].into_iter().filter(|&value| value > 0.0).reduce(f64::min).unwrap_or(100.0);
    let decimals = (2.0 - smallest.log10().floor()).clamp(0.0, 12.0) as usize;
    let space = if ["", "%"].contains(&unit) { "" } else { " " };
    format!("{from:.decimals$} → {to:.decimals$}{space}{unit}")
}

/// The distinct items in their first order.
pub fn distinct<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    distinct_by(items, T::clone)
}

/// Like [`distinct`], for items that are told apart by a key.
pub(crate) fn distinct_by<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(key(item))).collect()
}

/// "a, b, c and 4 more".
pub fn some_of(items: &[String], most: usize) -> String {
    match items.len().checked_sub(most) {
        Some(more @ 2..) => format!("{} and {more} more", items[..most].join(", ")),
        _ => items.join(", "),
    }
}

/// Without its capital, unless that belongs to a name such as P99.
pub fn in_mid_sentence(text: &str) -> String {
    match text.split_at_checked(1) {
        Some((first, rest)) if rest.starts_with(char::is_lowercase) => first.to_lowercase() + rest,
        _ => text.into(),
    }
}

/// At most so many characters of `text`, of which the last is an ellipsis if it was cut.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    let is_long = text.chars().count() > most;
    text.chars().take(most - usize::from(is_long)).chain(is_long.then_some('…')).collect()
}

/// The same for a function's name, whose end tells as much as its start.
pub(crate) fn shortened_in_middle(text: &str, most: usize) -> String {
    let letters: Vec<_> = text.chars().collect();
    let (head, tail) = (most / 3, most - most / 3 - 1);
    if letters.len() <= most {
        return text.into();
    }
    letters[..head].iter().chain(&['…']).chain(&letters[letters.len() - tail..]).collect()
}
