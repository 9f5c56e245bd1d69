//! The statistical tests. They know nothing of runs or metrics.

pub mod bootstrap;
pub mod shifts;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::function::factorial::ln_binomial;

/// A difference, candidate minus base, whose error follows Student's t.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub standard_error: f64,
    pub degrees_of_freedom: f64,
}

impl Estimate {
    /// The mean of two or more differences within pairs.
    pub fn paired(base: &[f64], candidate: &[f64]) -> Self {
        let differences: Vec<_> = candidate.iter().zip(base).map(|(after, before)| after - before).collect();
        let pairs = differences.len() as f64;
        let standard_error = (variance(&differences) / pairs).sqrt();
        Self { value: mean(&differences), standard_error, degrees_of_freedom: pairs - 1.0 }
    }

    /// The difference of two means, of two or more values each, whose variances need not be equal.
    pub fn welch(base: &[f64], candidate: &[f64]) -> Self {
        let [(error_a, df_a), (error_b, df_b)] =
            [base, candidate].map(|side| (variance(side) / side.len() as f64, side.len() as f64 - 1.0));
        let degrees_of_freedom =
            (error_a + error_b).powi(2) / (error_a.powi(2) / df_a + error_b.powi(2) / df_b);
        Self {
            value: mean(candidate) - mean(base),
            standard_error: (error_a + error_b).sqrt(),
            degrees_of_freedom: if degrees_of_freedom.is_finite() { degrees_of_freedom } else { df_a + df_b },
        }
    }

    /// Adds a bias of unknown sign with this standard deviation, which no number of runs averages out.
    pub fn with_floor(self, floor: f64) -> Self {
        const MANY: f64 = 1e4;
        let standard_error = self.standard_error.hypot(floor);
        // By Welch and Satterthwaite's rule, the part of the error that is known adds degrees of freedom.
        let degrees_of_freedom = self.degrees_of_freedom * (standard_error / self.standard_error).powi(4);
        Self { standard_error, degrees_of_freedom: degrees_of_freedom.min(MANY), ..self }
    }

    /// The same difference with its sign turned.
    pub fn negated(self) -> Self {
        Self { value: -self.value, ..self }
    }

    /// The one-sided p-value for "the true difference is above `null`".
    pub fn p_above(self, null: f64) -> f64 {
        let t = (self.value - null) / self.standard_error;
        if t.is_nan() { 0.5 } else { self.distribution().sf(t) }
    }

    /// How far the estimate overshoots the truth with probability `tail`.
    pub fn reach(self, tail: f64) -> f64 {
        self.distribution().inverse_cdf(1.0 - tail) * self.standard_error
    }

    /// What `factor` times as many runs would give, if the difference and the noise stayed as they are.
    pub fn with_more(self, factor: f64) -> Self {
        let degrees_of_freedom = (self.degrees_of_freedom + 1.0) * factor - 1.0;
        Self { standard_error: self.standard_error / factor.sqrt(), degrees_of_freedom, ..self }
    }

    fn distribution(self) -> StudentsT {
        StudentsT::new(0.0, 1.0, self.degrees_of_freedom).expect("two values give a degree of freedom")
    }
}

/// So many events in so many trials.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub events: u64,
    pub trials: u64,
}

impl Share {
    pub fn percent(self) -> f64 {
        100.0 * self.events as f64 / self.trials as f64
    }

    /// The sum of several shares.
    pub fn pooled(shares: &[Self]) -> Self {
        Self {
            events: shares.iter().map(|one| one.events).sum(),
            trials: shares.iter().map(|one| one.trials).sum(),
        }
    }

    /// The same share of `runs` times fewer trials.
    pub fn per_run(self, runs: usize) -> Self {
        let part = |count: u64| (count as f64 / runs as f64).round() as u64;
        Self { events: part(self.events), trials: part(self.trials) }
    }

    /// Fisher's exact test: the one-sided p-value for "events are likelier here than in `other`".
    pub fn p_above(self, other: Self) -> f64 {
        let events = self.events + other.events;
        let all_ways = ln_binomial(self.trials + other.trials, events);
        let chance = |here| {
            (ln_binomial(self.trials, here) + ln_binomial(other.trials, events - here) - all_ways).exp()
        };
        (self.events..=events.min(self.trials)).map(chance).sum::<f64>().min(1.0)
    }
}

/// Benjamini and Hochberg's correction: p-values that may each be held against the level meant for all
/// together. If nothing changed, it keeps that level for tests that move together, and unlike Holm's it
/// charges nothing for a test that only repeats another.
pub fn benjamini_hochberg(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut adjusted = vec![0.0; p_values.len()];
    let mut ceiling = 1.0_f64;
    for (rank, place) in order.into_iter().enumerate().rev() {
        ceiling = ceiling.min(p_values[place] * p_values.len() as f64 / (rank + 1) as f64);
        adjusted[place] = ceiling;
    }
    adjusted
}

/// The mean without the lowest fifth and the highest fifth of one or more values. Four values already lose one at
/// each end, so that a burst of noise in one slice of a short run does not decide its pair.
pub fn trimmed_mean(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let cut = (values.len() + 1) / 5;
    mean(&values[cut..values.len() - cut])
}

/// The two slopes of the least-squares plane through `y`. An `x` that adds nothing has a slope of 0.
pub fn plane([first, second]: [&[f64]; 2], y: &[f64]) -> [f64; 2] {
    let product = |a: &[f64], b: &[f64]| {
        let (centre_a, centre_b) = (mean(a), mean(b));
        a.iter().zip(b).map(|(a, b)| (a - centre_a) * (b - centre_b)).sum::<f64>()
    };
    let slope = |x: &[f64], y: &[f64]| {
        Some(product(x, x)).filter(|&spread| spread > 1e-6).map_or(0.0, |spread| product(x, y) / spread)
    };
    let overlap = slope(first, second);
    let apart: Vec<_> = second.iter().zip(first).map(|(second, first)| second - overlap * first).collect();
    let of_second = slope(&apart, y);
    [slope(first, y) - overlap * of_second, of_second]
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn variance(values: &[f64]) -> f64 {
    let centre = mean(values);
    values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (values.len() as f64 - 1.0)
}
