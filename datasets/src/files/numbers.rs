//! Numbers as spreadsheets write them.

/// A whole number: `1234`, `1234.0`, `1,234`, `1.234`, `1 234` or `1.234e3`.
pub fn count(text: &str) -> Option<u32> {
    // A count has no fraction, so of two readings of `1.000` the larger is meant.
    ['.', ','].into_iter().filter_map(|mark| whole(decimal(text, mark)?)).max()
}

pub fn whole(number: f64) -> Option<u32> {
    (number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number)).then_some(number as u32)
}

/// A number whose decimal mark is `mark`. The other of point and comma may group its thousands.
pub fn decimal(text: &str, mark: char) -> Option<f64> {
    let text: String = text.chars().filter(|c| !c.is_whitespace() && !"'’".contains(*c)).collect();
    let (integer, fraction) =
        text.split_once(mark).map_or((&*text, None), |(integer, fraction)| (integer, Some(fraction)));
    let groups: Vec<_> = integer.split(['.', ',']).collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !text.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let plain = groups.concat() + &fraction.map_or(String::new(), |fraction| format!(".{fraction}"));
    plain.parse().ok().filter(|number: &f64| number.is_finite() && (groups.len() == 1 || is_grouped))
}

/// Whether a cell says that it has no value.
pub fn means_missing(text: &str) -> bool {
    ["na", "n/a", "#n/a", "nan", "null", "none", "-"].contains(&text.trim().to_lowercase().as_str())
}
