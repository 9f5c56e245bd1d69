//! Numbers as spreadsheets write them.

/// A whole number: `1234`, `1234.0`, `1,234`, `1.234`, `1 234` or `1.234e3`.
pub fn count(text: &str) -> Option<u32> {
    let text = text.trim();
    // A count has no fraction, so three digits after a lone separator are thousands.
    let groups: Vec<_> = text.split(['.', ',']).collect();
    let is_grouped = groups[1..].iter().all(|group| group.len() == 3) && (1..=3).contains(&groups[0].len());
    let grouped = groups.concat().parse().ok().filter(|_| is_grouped && !text.starts_with('0'));
    grouped.or_else(|| whole(decimal(text)?))
}

pub fn whole(number: f64) -> Option<u32> {
    (number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number)).then_some(number as u32)
}

/// A number with a decimal point or comma, and perhaps grouped digits: `1.5`, `1,5` or `1.234,5`.
pub fn decimal(text: &str) -> Option<f64> {
    let text: String = text.chars().filter(|c| !c.is_whitespace() && !"'’".contains(*c)).collect();
    let last = text.rfind(['.', ',']).map(|at| text.split_at(at));
    let plain = match last {
        Some((before, after)) if before.contains(&after[..1]) => text.replace(['.', ','], ""),
        Some((before, after)) => format!("{}.{}", before.replace(['.', ','], ""), &after[1..]),
        None => text.clone(),
    };
    plain.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Whether a cell says that it has no value.
pub fn means_missing(text: &str) -> bool {
    ["na", "n/a", "#n/a", "nan", "null", "none", "-"].contains(&text.trim().to_lowercase().as_str())
}
