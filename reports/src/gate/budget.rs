//! What a user allows: how much worse each metric may get, and fixed limits on any of them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use formats::pattern;
use runs::Run;
use runs::metrics::{LATENCIES, Metric, SERVER_CPU, Slack};
use runs::sample::median;

use crate::text::number;

/// The speeds that the servers of a duet have alone are noisy, so they are only watched for a regression of this size.
const DUET_LATENCY_PERCENT: f64 = 10.0;

/// What `--threshold` says, such as `5,median_ttft_ms=10`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thresholds {
    /// The threshold of the metrics that have none of their own, in percent.
    pub default: Option<f64>,
    /// By a metric's name, or by the key of a latency for all its metrics.
    pub by_metric: BTreeMap<String, f64>,
}

/// The smallest regression that matters in each metric of one scenario.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tolerance {
    pub percent: f64,
    pub by_metric: BTreeMap<String, f64>,
    pub min_change_ms: f64,
    /// Whether the CPU time was measured in a duet, and whether the speeds are then only watched.
    pub is_duet: bool,
    pub watches_speeds: bool,
}

/// A fixed limit on a metric, such as `p99_ttft_ms<500`.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// The metric that it holds.
    pub metric: Metric,
    /// The bound, in the metric's unit.
    pub value: f64,
    is_ceiling: bool,
    allows_equal: bool,
}

impl FromStr for Thresholds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut thresholds = Self::default();
        for item in text.split(',') {
            let (name, percent) = item.split_once('=').unwrap_or(("default", item));
            let name = name.trim().to_lowercase();
            let percent = match percent.trim().trim_end_matches('%').parse::<f64>() {
                Ok(percent) if percent.is_finite() && percent >= 0.0 => percent,
                _ => return Err("give a percentage of 0 or more, such as 5 or 5,median_ttft_ms=10".into()),
            };
            let is_speed = LATENCIES.iter().any(|latency| latency.key == name)
                || Metric::named(&name).is_some_and(|metric| metric.better.is_some() && !metric.is_counted());
            let earlier = match name.as_str() {
                "default" => thresholds.default.replace(percent),
                _ if is_speed => thresholds.by_metric.insert(name, percent),
                _ => {
                    return Err(format!(
                        "{name:?} is no latency, throughput or cost; name one such as median_ttft_ms or ttft"
                    ));
                }
            };
            if earlier.is_some() {
                return Err("give each threshold once, and write a fraction as 2.5".into());
            }
        }
        Ok(thresholds)
    }
}

impl fmt::Display for Thresholds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.by_metric.iter().map(|(name, percent)| format!("{name}={percent}"));
        f.write_str(&self.default.iter().map(f64::to_string).chain(named).collect::<Vec<_>>().join(","))
    }
}

impl Tolerance {
    /// The threshold in percent for `metric`, when its value was `base`.
    pub fn percent_for(&self, metric: &Metric, base: f64) -> f64 {
        let slack = match metric.slack() {
            Some(_) if self.is_duet && *metric == SERVER_CPU.metric() => Slack::default(),
            Some(slack) => slack,
            None if self.watches_speeds => Slack { percent: DUET_LATENCY_PERCENT, amount: 0.0 },
            None => Slack::default(),
        };
        // The most specific name wins: with its class, without it, and then its latency's.
        let latency_key = metric.of_latency.map(|(latency, _)| latency.key);
        let names = [Some(metric.name.as_str()), Some(metric.base_name()), latency_key];
        let given = names.into_iter().flatten().find_map(|name| self.by_metric.get(name));
        let percent = given.copied().unwrap_or(self.percent.max(slack.percent));

        let min_change = match metric.unit {
            "ms" => self.min_change_ms,
            "s" => self.min_change_ms / 1e3,
            _ => 0.0,
        };
        if base <= 0.0 {
            return percent;
        }
        percent.max((1e3 * min_change.max(slack.amount) / base).round() / 10.0)
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write a limit as 'p99_ttft_ms<500' or 'output_throughput>900', in quotes";
        let parts = pattern!(r"^\s*([\w.@-]+)\s*([<>])(=?)\s*(\S+)\s*$").captures(text).ok_or(FORM)?;
        let unknown = || format!("no metric is named {:?}; docs/metrics.md lists them", &parts[1]);
        Ok(Self {
            metric: Metric::named(&parts[1].to_lowercase()).ok_or_else(unknown)?,
            value: parts[4].parse().ok().filter(|value: &f64| value.is_finite()).ok_or(FORM)?,
            is_ceiling: &parts[2] == "<",
            allows_equal: !parts[3].is_empty(),
        })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_ceiling { "<" } else { ">" };
        let equal = if self.allows_equal { "=" } else { "" };
        write!(f, "{}{sign}{equal}{}", self.metric.name, self.value)
    }
}

impl Limit {
    /// The median of its metric over `repeats`, if any of them measured it.
    pub fn measured_in<'a>(&self, repeats: impl IntoIterator<Item = &'a Run>) -> Option<f64> {
        median(repeats.into_iter().filter_map(|run| run.metric(&self.metric)))
    }

    /// Says how `value` misses the limit, if it does.
    pub fn missed_by(&self, value: f64) -> Option<String> {
        let holds =
            if value == self.value { self.allows_equal } else { (value < self.value) == self.is_ceiling };
        if holds {
            return None;
        }
        let Metric { title, unit, .. } = &self.metric;
        let figure = format!("{} {unit}", number(value, unit));
        Some(format!("{title} is {}, which misses {self}", figure.trim_end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metrics_threshold_is_its_own_then_its_latencys_then_the_default_and_at_least_the_least_change() {
        let Thresholds { default, by_metric } = "5%, TTFT=20,median_ttft_ms=10".parse().unwrap();
        let tolerance =
            Tolerance { percent: default.unwrap(), by_metric, min_change_ms: 2.0, ..Tolerance::default() };
        let of = |name, base| tolerance.percent_for(&Metric::named(name).unwrap(), base);
        assert_eq!(
            [of("median_ttft_ms", 100.0), of("p99_ttft_ms", 100.0), of("mean_tpot_ms", 100.0)],
            [10.0, 20.0, 5.0]
        );
        assert_eq!(
            [of("mean_tpot_ms", 4.0), of("avg_latency", 0.004), of("output_throughput", 4.0)],
            [50.0, 50.0, 5.0]
        );
        assert!(
            ["2,5", "tttf=5", "failure_rate=5", "-1", ""]
                .iter()
                .all(|text| text.parse::<Thresholds>().is_err())
        );
    }

    #[test]
    fn a_duet_holds_cpu_time_to_the_threshold_and_only_watches_latency() {
        let plain = Tolerance { percent: 2.0, ..Tolerance::default() };
        let duet = Tolerance { is_duet: true, watches_speeds: true, ..plain.clone() };
        let thresholds = |tolerance: &Tolerance| {
            ["server_cpu_ms_per_request", "median_tpot_ms", "peak_memory_mb"]
                .map(|name| tolerance.percent_for(&Metric::named(name).unwrap(), 100.0))
        };
        assert_eq!(thresholds(&plain), [25.0, 2.0, 50.0]);
        assert_eq!(thresholds(&duet), [2.0, 10.0, 50.0]);
    }

    #[test]
    fn a_limit_is_missed_on_its_wrong_side_and_at_its_bound_unless_that_is_allowed() {
        let misses = |text: &str| {
            [499.0, 500.0, 501.0].map(|value| text.parse::<Limit>().unwrap().missed_by(value).is_some())
        };
        assert_eq!(misses("p99_ttft_ms<500"), [false, true, true]);
        assert_eq!(misses("p99.9_ttft_ms <= 500"), [false, false, true]);
        assert_eq!(misses("output_throughput>500"), [true, true, false]);
        assert!(["p99_ttft_ms", "speed<5", "failed<few"].iter().all(|text| text.parse::<Limit>().is_err()));
    }
}
