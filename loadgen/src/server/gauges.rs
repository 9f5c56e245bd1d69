//! Reads a server's Prometheus metrics, under the names that vLLM, SGLang, TensorRT-LLM, llama.cpp and TGI give them.

use std::collections::BTreeMap;

use formats::pattern;
use runs::{Gauges, redact};

const WAITING: &[&str] = &[
    "vllm:num_requests_waiting",
    "sglang:num_queue_reqs",
    "llamacpp:requests_deferred",
    "tgi_queue_size",
    "trtllm_num_requests_waiting",
];
const RUNNING: &[&str] = &[
    "vllm:num_requests_running",
    "sglang:num_running_reqs",
    "llamacpp:requests_processing",
    "tgi_batch_current_size",
    "trtllm_num_requests_running",
];
const KV_USAGE: &[&str] = &[
    "vllm:kv_cache_usage_perc",
    "vllm:gpu_cache_usage_perc",
    "sglang:token_usage",
    "llamacpp:kv_cache_usage_ratio",
    "trtllm_kv_cache_utilization",
];
const PREEMPTIONS: &[&str] = &["vllm:num_preemptions_total", "sglang:num_retracted_requests_total"];

/// DCGM's count of millijoules.
pub const GPU_ENERGY: &str = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION";

/// DCGM's gauge of the mebibytes in use.
const GPU_MEMORY: &str = "DCGM_FI_DEV_FB_USED";

const MAX_COUNTERS: usize = 1000;

/// TensorRT-LLM's `/metrics` is a queue of JSON records, which reading empties.
pub fn route(server_name: Option<&str>) -> &'static str {
    if server_name == Some("tensorrt_llm") { "/prometheus/metrics" } else { "/metrics" }
}

/// vLLM's cache settings, which it gives as the labels of one metric.
pub fn cache_settings(text: &str) -> Vec<(String, String)> {
    let labels = series(text, "vllm:cache_config_info").next().map_or("", |(labels, _)| labels);
    let setting = |label: &str| {
        let (name, value) = label.split_once("=\"")?;
        Some((name.to_owned(), redact::setting_without_keys(name, value.trim_end_matches('"'))))
    };
    labels.split("\",").filter_map(setting).collect()
}

pub fn parse(text: &str) -> Gauges {
    // A server with several engines has a series for each.
    let combined = |names: &[&str], combine: fn(f64, f64) -> f64| {
        names.iter().find_map(|name| by_engine(text, name).into_values().reduce(combine)).filter(is_reading)
    };
    let total = |names| combined(names, |a, b| a + b);
    // SGLang has no count of retractions until its first.
    let none_yet = series(text, "sglang:num_running_reqs").next().map(|_| 0.0);
    Gauges {
        at_s: 0.0,
        waiting: total(WAITING),
        running: total(RUNNING),
        kv_usage: combined(KV_USAGE, f64::max),
        preemptions: total(PREEMPTIONS).or(none_yet),
        gpu_utilization: combined(&["servemark_gpu_utilization_ratio"], f64::max),
        gpu_clock_mhz: combined(&["servemark_gpu_clock_hertz"], f64::min).map(|hertz| hertz / 1e6),
    }
}

/// The gauges of several workers together.
pub fn of_workers(texts: &[String]) -> Gauges {
    let both = |a: Option<f64>, b: Option<f64>, combine: fn(f64, f64) -> f64| {
        a.into_iter().chain(b).reduce(combine).filter(is_reading)
    };
    let add = |a, b| a + b;
    texts.iter().map(|text| parse(text)).fold(Gauges::default(), |a, b| Gauges {
        at_s: 0.0,
        waiting: both(a.waiting, b.waiting, add),
        running: both(a.running, b.running, add),
        kv_usage: both(a.kv_usage, b.kv_usage, f64::max),
        preemptions: both(a.preemptions, b.preemptions, add),
        gpu_utilization: both(a.gpu_utilization, b.gpu_utilization, f64::max),
        gpu_clock_mhz: both(a.gpu_clock_mhz, b.gpu_clock_mhz, f64::min),
    })
}

/// The energy that a host's GPUs have used. DCGM repeats a GPU's count for each of its MIG instances and pods.
pub fn gpu_joules(text: &str) -> Option<f64> {
    let gpu = |labels| pattern!(r#"\bUUID="[^"]*""#).find(labels).map_or(labels, |found| found.as_str());
    let by_gpu: BTreeMap<_, _> =
        series(text, GPU_ENERGY).map(|(labels, millijoules)| (gpu(labels), millijoules / 1e3)).collect();
    by_gpu.into_values().reduce(|a, b| a + b)
}

/// The memory in use on a host's GPUs. DCGM repeats the figure of a GPU or a MIG instance for each of its pods.
pub fn gpu_memory_mb(text: &str) -> Option<f64> {
    let mut by_device = BTreeMap::new();
    for (labels, mebibytes) in series(text, GPU_MEMORY) {
        let ids = pattern!(r#"\b(?:gpu|UUID|GPU_I_ID)="[^"]*""#).find_iter(labels);
        by_device.insert(ids.map(|id| id.as_str()).collect::<String>(), mebibytes * 1.048576);
    }
    by_device.into_values().reduce(|a, b| a + b)
}

/// One metric, summed over its labels.
pub fn sum(text: &str, name: &str) -> Option<f64> {
    series(text, name).map(|(_, value)| value).reduce(|a, b| a + b)
}

/// Each counter, summed over its labels. Those that count time only repeat what a run measures, so they are left out.
pub fn counters(text: &str) -> BTreeMap<String, f64> {
    let mut counters = BTreeMap::new();
    for found in pattern!(r"(?m)^([A-Za-z_:][\w:]{0,200}_total)(?:\{.*\})? (\S+)").captures_iter(text) {
        if let Some(value) = found[2].parse().ok().filter(|value| (0.0..1e30).contains(value))
            && !pattern!("seconds|_time|_ms_|^python_gc_").is_match(&found[1])
            && counters.len() < MAX_COUNTERS
        {
            *counters.entry(found[1].to_owned()).or_default() += value;
        }
    }
    counters
}

/// One value for each engine. SGLang repeats an engine's value on each of its ranks, and breaks it down by priority.
fn by_engine<'a>(text: &'a str, name: &'a str) -> BTreeMap<String, f64> {
    let mut engines = BTreeMap::new();
    for (labels, value) in
        series(text, name).filter(|(labels, _)| !pattern!(r#"\bpriority="[^"]"#).is_match(labels))
    {
        let engine = pattern!(r#"\b(?:tp|pp|moe_ep)_rank="\d+""#).replace_all(labels, "");
        engines
            .entry(engine.into_owned())
            .and_modify(|most: &mut f64| *most = most.max(value))
            .or_insert(value);
    }
    engines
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
        let text = "tgi_queue_size{a=\"1\"} 1e308\ntgi_queue_size 1e308\nsglang:token_usage -1\ntgi_batch_current_size 2";
        assert_eq!(parse(text), Gauges { running: Some(2.0), ..Gauges::default() });
    }

    #[test]
    fn sglangs_ranks_and_priorities_count_once_and_its_retractions_start_at_zero() {
        let line = |(dp, tp, priority, value)| {
            format!(
                "sglang:num_running_reqs{{dp_rank=\"{dp}\",priority=\"{priority}\",tp_rank=\"{tp}\"}} {value}\n"
            )
        };
        let text = [(0, 0, "", 5), (0, 0, "1", 5), (0, 1, "", 5), (1, 2, "", 3)].map(line).concat();
        assert_eq!(parse(&text), Gauges { running: Some(8.0), preemptions: Some(0.0), ..Gauges::default() });
    }

    #[test]
    fn a_gpus_memory_counts_once_however_many_pods_share_it() {
        let line = |(uuid, pod, mebibytes)| {
            format!("DCGM_FI_DEV_FB_USED{{UUID=\"{uuid}\",pod=\"{pod}\"}} {mebibytes}\n")
        };
        let text = [("a", "x", 600), ("a", "y", 600), ("b", "x", 400)].map(line).concat();
        assert_eq!(gpu_memory_mb(&text).map(f64::round), Some(1049.0));
    }

    #[test]
    fn the_cache_settings_come_from_labels() {
        assert_eq!(
            cache_settings(METRICS),
            [("block_size".into(), "16".into()), ("num_gpu_blocks".into(), "2048".into())]
        );
    }
}
