//! Samples a server's Prometheus metrics during a run, from a thread of its own.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use runs::{Gauges, redact};

use super::http::Http;

const FIRST_PERIOD: Duration = Duration::from_millis(500);
/// A long run halves its samples, and doubles their period, whenever it has this many.
const MAX_SAMPLES: usize = 512;

const WAITING: &[&str] =
    &["vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred", "tgi_queue_size"];
const RUNNING: &[&str] = &[
    "vllm:num_requests_running",
    "sglang:num_running_reqs",
    "llamacpp:requests_processing",
    "tgi_batch_current_size",
];
const KV_USAGE: &[&str] = &[
    "vllm:kv_cache_usage_perc",
    "vllm:gpu_cache_usage_perc",
    "sglang:token_usage",
    "llamacpp:kv_cache_usage_ratio",
];
const PREEMPTIONS: &[&str] = &["vllm:num_preemptions_total", "sglang:num_retracted_requests_total"];

/// A server that has metrics, and its readings before the run.
pub struct Sampler<'a> {
    http: &'a Http,
    before: Gauges,
}

impl<'a> Sampler<'a> {
    /// `None` if the server has no metrics that we know.
    pub fn new(http: &'a Http) -> Option<Self> {
        let before = parse(&http.text("/metrics")?);
        (before != Gauges::default()).then_some(Self { http, before })
    }

    /// All that is taken from one page of metrics: the gauges, and the cache's settings.
    pub fn read(text: &str) -> (Gauges, Vec<(String, String)>) {
        (parse(text), cache_settings(text))
    }

    /// Samples until the sender of `stop` is dropped, and once more then.
    pub fn run(&self, stop: &Receiver<()>) -> Vec<Gauges> {
        let (start, mut period, mut samples) = (Instant::now(), FIRST_PERIOD, Vec::new());
        loop {
            let goes_on = stop.recv_timeout(period) == Err(RecvTimeoutError::Timeout);
            samples.extend(self.http.text("/metrics").map(|text| {
                let now = parse(&text);
                let preemptions =
                    now.preemptions.map(|total| (total - self.before.preemptions.unwrap_or(0.0)).max(0.0));
                Gauges { at_s: start.elapsed().as_millis() as f64 / 1e3, preemptions, ..now }
            }));
            if !goes_on {
                return samples;
            }
            if samples.len() == MAX_SAMPLES {
                samples = samples.into_iter().skip(1).step_by(2).collect();
                period *= 2;
            }
        }
    }
}

/// vLLM's cache settings, which it gives as the labels of one metric.
pub fn cache_settings(text: &str) -> Vec<(String, String)> {
    let labels = series(text, "vllm:cache_config_info").next().map_or("", |(labels, _)| labels);
    let setting = |label: &str| {
        let (name, value) = label.split_once("=\"")?;
        Some((name.to_owned(), redact::setting(name, value.trim_end_matches('"'))))
    };
    labels.split("\",").filter_map(setting).collect()
}

fn parse(text: &str) -> Gauges {
    // A server with several engines has a series for each.
    let combined = |names: &[&str], combine: fn(f64, f64) -> f64| {
        let of = |name: &&str| series(text, name).map(|(_, value)| value).reduce(combine);
        names.iter().find_map(of).filter(is_reading)
    };
    let total = |names| combined(names, |a, b| a + b);
    Gauges {
        at_s: 0.0,
        waiting: total(WAITING),
        running: total(RUNNING),
        kv_usage: combined(KV_USAGE, f64::max),
        preemptions: total(PREEMPTIONS),
        gpu_utilization: combined(&["servemark_gpu_utilization_ratio"], f64::max),
        gpu_clock_mhz: combined(&["servemark_gpu_clock_hertz"], f64::min).map(|hertz| hertz / 1e6),
    }
}

/// The labels and the value of each series of one metric.
fn series<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    text.lines().filter_map(move |line| {
        let rest = line.strip_prefix(name)?;
        let (labels, rest) = match rest.strip_prefix('{') {
            Some(labelled) => labelled.rsplit_once('}')?,
            None => ("", rest.strip_prefix(' ')?),
        };
        Some((labels, rest.split_whitespace().next()?.parse().ok().filter(is_reading)?))
    })
}

/// Every metric that we read is a count, a share or a frequency.
fn is_reading(value: &f64) -> bool {
    value.is_finite() && *value >= 0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    const METRICS: &str = r#"# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{engine="0",model_name="a} b"} 3.0
vllm:num_requests_waiting{engine="1",model_name="a} b"} 4.0 1700000000
vllm:num_requests_waiting_by_reason{reason="capacity"} 7.0
vllm:gpu_cache_usage_perc 0.25
vllm:num_preemptions_total NaN
servemark_gpu_clock_hertz{model_name="a"} 1980000000.0
vllm:cache_config_info{block_size="16",num_gpu_blocks="2048"} 1.0
"#;

    #[test]
    fn engines_add_up_and_what_is_absent_stays_absent() {
        assert_eq!(
            parse(METRICS),
            Gauges {
                waiting: Some(7.0),
                kv_usage: Some(0.25),
                gpu_clock_mhz: Some(1980.0),
                ..Gauges::default()
            }
        );
    }

    #[test]
    fn a_negative_reading_or_an_infinite_sum_is_absent() {
        let text =
            "tgi_queue_size 1e308\ntgi_queue_size 1e308\nsglang:token_usage -1\ntgi_batch_current_size 2";
        assert_eq!(parse(text), Gauges { running: Some(2.0), ..Gauges::default() });
    }

    #[test]
    fn the_cache_settings_come_from_labels() {
        assert_eq!(
            cache_settings(METRICS),
            [("block_size".into(), "16".into()), ("num_gpu_blocks".into(), "2048".into())]
        );
    }
}
