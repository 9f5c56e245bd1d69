//! Numbers as spreadsheets write them in any country.

/// Reads a number whose thousands may be grouped by spaces, apostrophes, or whichever of the point and
/// the comma is not its decimal mark. `inf` and `nan` are numbers too.
pub fn parse(text: &str, decimal_comma: bool) -> Option<f64> {
    let (text, mark) = (text.trim(), if decimal_comma { ',' } else { '.' });
    let (integer, fraction) = text.split_at(text.find(mark).unwrap_or(text.len()));
    let separator = integer.chars().find(|c| c.is_whitespace() || ".,'’".contains(*c));
    let groups: Vec<_> = integer.split(|c| Some(c) == separator).collect();
    let first = groups[0].trim_start_matches(['-', '+']);
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let plain = groups.concat() + &fraction.replacen(mark, ".", 1);
    plain.parse().ok().filter(|_| separator.is_none() || is_grouped)
}

/// Whether `text` can only be a number with a decimal comma, such as `27,01` or `1.234,5`.
pub fn has_decimal_comma(text: &str) -> bool {
    text.trim_end_matches([',', ' ']).contains(',')
        && parse(text, false).is_none()
        && parse(text, true).is_some()
}

/// Reads a number that has no column to show its decimal mark. A comma groups thousands if it can.
pub fn parse_alone(text: &str) -> Option<f64> {
    parse(text, has_decimal_comma(text))
}

/// Whether a table's cell is blank, or says that it has no value.
pub fn is_missing(cell: &str) -> bool {
    ["", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"]
        .contains(&cell.trim().to_lowercase().as_str())
}

#[test]
fn a_comma_is_a_decimal_mark_only_where_it_cannot_group_thousands() {
    for text in ["1234.5", "1,234.5", "1.234,5", "1\u{a0}234,500", "1'234.5", "1234,500", "1.2345e3"] {
        assert_eq!(parse_alone(text), Some(1234.5), "{text}");
    }
    assert_eq!(["1,234", "-1,234", "0,234"].map(parse_alone), [Some(1234.0), Some(-1234.0), Some(0.234)]);
    assert_eq!(["1,23,4", "1 2", "12,", ""].map(parse_alone), [None; 4]);
}
