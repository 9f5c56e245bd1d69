//! `--require`: fixed limits that a benchmark's figures must meet.

use anyhow::{Context, Result};
use reports::gate::Limit;
use runs::Run;
use runs::metrics::Statistic;

use super::setting::{list, settings};
use super::{BenchSpec, Features, parse};

settings! {
    pub struct LimitSettings under "Limits" {
        /// Exit with 1 unless these hold, such as 'p99_ttft_ms<500' 'output_throughput>900'
        require: Vec<Limit> = list("LIMIT", parse::any),
    }
}

impl LimitSettings {
    /// The limits that apply to the `repeats` of a scenario with these `features`. A feature may take a metric away.
    pub fn for_features(&self, features: Features, repeats: &[Run]) -> Self {
        let mut limits = self.clone();
        limits.require.retain(|limit| features.is_plain() || limit.measured_in(repeats).is_some());
        limits
    }

    /// Has `spec` work out every percentile that a limit names.
    pub fn add_percentiles(&self, spec: &mut BenchSpec) {
        for limit in &self.require {
            if let Some((_, Statistic::Percentile(percent))) = limit.metric.of_latency
                && !spec.output.metric_percentiles.contains(&percent)
            {
                spec.output.metric_percentiles.push(percent);
            }
        }
    }

    /// A sentence for each limit that the median of `repeats` misses. A limit that cannot be checked is an error.
    pub fn missed_by(&self, repeats: &[Run]) -> Result<Vec<String>> {
        let mut missed = Vec::new();
        for limit in &self.require {
            let name = &limit.metric.name;
            let value = limit.measured_in(repeats).with_context(|| {
                format!("{name} was not measured, so {limit} cannot be checked; remove that limit")
            })?;
            missed.extend(limit.missed_by(value));
        }
        Ok(missed)
    }
}
