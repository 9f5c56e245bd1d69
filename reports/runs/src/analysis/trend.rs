//! Whether a figure climbs steadily over a run.

use crate::sample::median;

/// Points are pooled into at most this many groups, which bounds the cost of a trend.
const MAX_GROUPS: usize = 100;
/// The normal quantile of a one-sided test at 1%.
const Z_AT_ONE_PERCENT: f64 = 2.33;

/// Seconds since the start with a figure at that time, in order of time.
pub(super) type Series = [(f64, f64)];

/// Theil and Sen's slope of a series, if it climbs steadily by Kendall's test at 1%.
pub(super) fn steady_slope(series: &Series) -> Option<f64> {
    let mut points = Vec::new();
    for group in series.chunks(series.len().div_ceil(MAX_GROUPS).max(1)) {
        let time = median(group.iter().map(|point| point.0))?;
        let value = median(group.iter().map(|point| point.1))?;
        points.push((time, value));
    }
    let mut slopes = Vec::new();
    for (place, earlier) in points.iter().enumerate() {
        for later in points[place + 1..].iter().filter(|later| later.0 > earlier.0) {
            slopes.push((later.1 - earlier.1) / (later.0 - earlier.0));
        }
    }
    let rises_less_falls: f64 =
        slopes.iter().filter(|&&slope| slope != 0.0).map(|slope| slope.signum()).sum();
    let n = points.len() as f64;
    let spread_by_chance = (n * (n - 1.0) * (2.0 * n + 5.0) / 18.0).sqrt();
    if rises_less_falls > Z_AT_ONE_PERCENT * spread_by_chance { median(slopes) } else { None }
}
