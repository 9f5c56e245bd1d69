//! Descriptive statistics, defined as numpy defines them so that figures match vLLM's.

use std::time::Duration;

use hdrhistogram::Histogram;

/// A duration in milliseconds.
pub fn ms(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

/// An HDR histogram of microseconds, to three significant digits.
pub(crate) fn histogram(latencies: impl Iterator<Item = Duration>) -> Histogram<u64> {
    let mut histogram = Histogram::new(3).expect("three digits are allowed");
    for latency in latencies {
        record_latency(&mut histogram, latency);
    }
    histogram
}

pub(crate) fn record_latency(histogram: &mut Histogram<u64>, latency: Duration) {
    let micros = latency.as_micros().min(1 << 50) as u64;
    histogram.record(micros).expect("the histogram grows to hold any value below 2^62");
}

/// One or more numbers, sorted.
#[derive(Clone, Debug)]
pub struct Sample(Vec<f64>);

impl Sample {
    /// `None` if there are no values.
    pub fn new(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_unstable_by(f64::total_cmp);
        (!values.is_empty()).then_some(Self(values))
    }

    /// The arithmetic mean.
    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// The population standard deviation.
    pub fn std(&self) -> f64 {
        let mean = self.mean();
        (self.0.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / self.0.len() as f64).sqrt()
    }

    /// The percentile from 0 to 100, interpolated between the two nearest values.
    pub fn percentile(&self, percent: f64) -> f64 {
        let rank = (percent / 100.0).clamp(0.0, 1.0) * (self.0.len() - 1) as f64;
        let (below, above) = (self.0[rank.floor() as usize], self.0[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    /// The 50th percentile.
    pub fn median(&self) -> f64 {
        self.percentile(50.0)
    }
}

/// The median of `values`, if there are any.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    Sample::new(values).map(|sample| sample.median())
}
