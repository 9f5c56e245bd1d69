//! Prometheus metrics, under vLLM's names so that existing dashboards work.

mod gpu;
mod request;
mod speculation;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::scheduler::{Finish, Limits, Policy, SchedulerStats};
pub use request::{RequestMetrics, Usage};
use speculation::SpeculationMetrics;

/// Clones share their values.
#[derive(Clone)]
pub struct Metrics(Arc<Values>);

pub struct Values {
    registry: Registry,
    running: Gauge,
    waiting: Gauge,
    swapped: Gauge,
    cache_usage: Gauge<f64, AtomicU64>,
    swap_usage: Gauge<f64, AtomicU64>,
    preemptions: Counter,
    prompt_tokens: Counter,
    cached_tokens: Counter,
    generation_tokens: Counter,
    stops: Counter,
    lengths: Counter,
    aborts: Counter,
    pub rejections: Counter,
    queue_time: Histogram,
    ttft: Histogram,
    itl: Histogram,
    tpot: Histogram,
    e2e: Histogram,
    request_prompt_tokens: Histogram,
    request_generation_tokens: Histogram,
    max_tokens: Histogram,
    n: Histogram,
    best_of: Histogram,
    pub speculation: Option<SpeculationMetrics>,
}

impl Deref for Metrics {
    type Target = Values;

    fn deref(&self) -> &Values {
        &self.0
    }
}

impl Metrics {
    pub fn new(model: &str, limits: Limits, policy: Policy, gpu: Option<::gpu::Monitor>) -> Self {
        // The encoder does not escape label values.
        let model = model.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let mut all = VllmRegistry(Registry::with_labels([("model_name".into(), model.into())].into_iter()));
        let config: Family<[(&str, String); 4], Gauge> =
            all.create("cache_config_info", "The KV cache's settings");
        let settings = [
            ("block_size", limits.block_size.to_string()),
            ("enable_prefix_caching", policy.prefix_caching.to_string()),
            ("num_cpu_blocks", limits.swap_blocks.to_string()),
            ("num_gpu_blocks", limits.num_blocks.to_string()),
        ];
        config.get_or_create(&settings).set(1);
        let successes: Family<[(&str, &str); 1], Counter> =
            all.create("request_success", "Finished requests");
        let reason = |reason| successes.get_or_create_owned(&[("finished_reason", reason)]);
        let values = Values {
            running: all.create("num_requests_running", "Requests that hold KV blocks"),
            waiting: all.create("num_requests_waiting", "Requests waiting to be computed or recomputed"),
            swapped: all.create("num_requests_swapped", "Requests whose blocks are in the swap space"),
            cache_usage: all.create("kv_cache_usage_perc", "Share of KV blocks in use, from 0 to 1"),
            swap_usage: all.create("cpu_cache_usage_perc", "Share of the swap space in use, from 0 to 1"),
            preemptions: all.create("num_preemptions", "Times that a request lost its KV blocks"),
            prompt_tokens: all.create("prompt_tokens", "Prompt tokens of requests that got a token"),
            cached_tokens: all.create("prefix_cache_hits", "Prompt tokens that the prefix cache had"),
            generation_tokens: all.create("generation_tokens", "Tokens generated for clients"),
            stops: reason("stop"),
            lengths: reason("length"),
            aborts: all.create("request_aborts", "Requests whose client left before they finished"),
            rejections: all.create("admission_rejections", "Requests refused because the queue was full"),
            queue_time: all.seconds("request_queue_time_seconds", "From arrival to the first step"),
            ttft: all.seconds("time_to_first_token_seconds", "From arrival to the first token"),
            itl: all.seconds("inter_token_latency_seconds", "Between two tokens of one choice"),
            tpot: all.seconds("request_time_per_output_token_seconds", "A request's mean gap between tokens"),
            e2e: all.seconds("e2e_request_latency_seconds", "From arrival to the last token"),
            request_prompt_tokens: all.counts("request_prompt_tokens", "Prompt tokens of a request", 6),
            request_generation_tokens: all.counts("request_generation_tokens", "Tokens of a reply", 6),
            max_tokens: all.counts("request_params_max_tokens", "A request's max_tokens", 6),
            n: all.counts("request_params_n", "A request's n", 2),
            best_of: all.counts("request_params_best_of", "A request's best_of, or its beams", 2),
            speculation: policy.speculation.map(|lookup| SpeculationMetrics::new(&mut all, lookup)),
            registry: Registry::default(),
        };
        // vLLM has renamed these two, and dashboards use either name.
        all.add("gpu_cache_usage_perc", "The older name of kv_cache_usage_perc", values.cache_usage.clone());
        all.add("time_per_output_token_seconds", "The older name of inter-token latency", values.itl.clone());
        let queries = if policy.prefix_caching { values.prompt_tokens.clone() } else { Counter::default() };
        all.add("prefix_cache_queries", "Prompt tokens looked up in the prefix cache", queries);
        if let Some(monitor) = gpu {
            all.0.register_collector(Box::new(gpu::GpuCollector(monitor)));
        }
        Self(Arc::new(Values { registry: all.0, ..values }))
    }

    pub fn observe(&self, stats: SchedulerStats) {
        self.cache_usage.set(stats.cache_usage);
        self.swap_usage.set(stats.swap_usage);
        self.preemptions.inc_by(stats.preemptions - self.preemptions.get());
        self.swapped.set(stats.swapped as i64);
        self.running.set(stats.running as i64);
        self.waiting.set(stats.waiting as i64);
    }

    fn successes(&self, finish: Finish) -> &Counter {
        match finish {
            Finish::Stop => &self.stops,
            Finish::Length => &self.lengths,
            Finish::Error => &self.aborts,
        }
    }

    /// The current values in Prometheus's own text format, which is the one that `promtool` reads.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode_registry(&mut text, &self.registry)
            .expect("a string takes any write");
        // The encoder writes OpenMetrics, whose HELP and TYPE lines omit a counter's `_total` suffix.
        let counter = |line: &str| Some(line.strip_prefix("# TYPE ")?.strip_suffix(" counter")?.to_owned());
        let counters: Vec<_> = text.lines().filter_map(counter).collect();
        counters
            .iter()
            .fold(text, |text, name| text.replace(&format!(" {name} "), &format!(" {name}_total ")))
    }
}

/// Registers metrics under vLLM's prefix.
struct VllmRegistry(Registry);

impl VllmRegistry {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(format!("vllm:{name}"), help, metric.clone());
        metric
    }

    fn create<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }

    /// A latency histogram, with buckets from a millisecond to two hours.
    fn seconds(&mut self, name: &str, help: &str) -> Histogram {
        let micros = decades(&[1000, 1500, 2000, 3000, 5000, 7500], 7);
        self.add(name, help, Histogram::new(micros.map(|micros| micros / 1e6)))
    }

    fn counts(&mut self, name: &str, help: &str, digits: u32) -> Histogram {
        self.add(name, help, Histogram::new(decades(&[1, 2, 5], digits)))
    }
}

fn decades(steps: &[u64], count: u32) -> impl Iterator<Item = f64> {
    (0..count).flat_map(move |decade| steps.iter().map(move |step| (step * 10u64.pow(decade)) as f64))
}
