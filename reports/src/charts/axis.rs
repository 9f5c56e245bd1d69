//! An axis with the ticks and the words that we choose, in a form that plotters can draw.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

const MOST_TICKS: f64 = 6.0;
/// The share of its length that an axis reaches past its values.
const PADDING: f64 = 0.04;

#[derive(Clone)]
pub struct Axis {
    pub title: String,
    pub span: Range<f64>,
    pub ticks: Vec<(f64, String)>,
    logarithmic: bool,
}

impl Axis {
    /// Covers `values`, with ticks at round numbers.
    pub fn linear(title: &str, values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = ends(values);
        let length = if high > low { high - low } else { high.abs().max(1.0) };
        let span = if low == 0.0 { 0.0 } else { low - PADDING * length }..high + PADDING * length;
        let rough = (span.end - span.start) / MOST_TICKS;
        let power = 10f64.powf(rough.log10().floor());
        let step = power * [1.0, 2.0, 5.0].into_iter().find(|round| round * power >= rough).unwrap_or(10.0);
        let decimals = (-step.log10()).ceil().clamp(0.0, 9.0) as usize;
        // Adding zero turns -0 into 0.
        let rounds =
            (0..=MOST_TICKS as u32).map(|count| ((span.start / step).ceil() + f64::from(count)) * step + 0.0);
        let ticks = rounds.filter(|&at| at <= span.end).map(|at| (at, format!("{at:.decimals$}"))).collect();
        Self { title: title.into(), span, ticks, logarithmic: false }
    }

    /// From zero, or logarithmic if the values lie so far apart that the small ones would vanish.
    pub fn of_sizes(title: &str, values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = ends(values);
        if low <= 0.0 || high < 30.0 * low {
            return Self::linear(title, [0.0, high].into_iter());
        }
        let span = low / 1.2..high * 1.2;
        let rounds: &[f64] = if high < 1e3 * low { &[1.0, 3.0] } else { &[1.0] };
        let powers = span.start.log10().floor() as i32..=span.end.log10() as i32;
        let ticks = powers.flat_map(|power| {
            let decimals = (-power).clamp(0, 9) as usize;
            rounds
                .iter()
                .map(move |round| round * 10f64.powi(power))
                .map(move |at| (at, format!("{at:.decimals$}")))
        });
        let ticks = ticks.filter(|(at, _)| span.contains(at)).collect();
        Self { title: format!("{title}, log scale"), span, ticks, logarithmic: true }
    }

    pub fn with_ticks(title: &str, span: Range<f64>, ticks: Vec<(f64, String)>) -> Self {
        Self { title: title.into(), span, ticks, logarithmic: false }
    }
}

fn ends(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let pairs = values.filter(|value| value.is_finite()).map(|value| (value, value));
    pairs.reduce(|(low, high), (value, _)| (low.min(value), high.max(value))).unwrap_or((0.0, 1.0))
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let [start, end, value] =
            [self.span.start, self.span.end, *value].map(|at| if self.logarithmic { at.ln() } else { at });
        from + (((value - start) / (end - start)).clamp(0.0, 1.0) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().map(|tick| tick.0).filter(|_| !hint.weight().allow_light_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.span.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|tick| tick.0 == *value).map(|tick| tick.1.clone()).unwrap_or_default()
    }
}
