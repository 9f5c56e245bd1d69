//! Prometheus metrics, under vLLM's names so that existing dashboards work.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::scheduler::Load;

/// Clones share their values.
#[derive(Clone, Default)]
pub struct Metrics {
    running: Gauge,
    waiting: Gauge,
    cache_usage: Gauge<f64, AtomicU64>,
    preemptions: Counter,
    /// Tokens are counted as they are handed to clients, so the totals equal the usage that clients see.
    pub prompt_tokens: Counter,
    pub generation_tokens: Counter,
}

impl Metrics {
    pub fn observe(&self, load: Load) {
        self.cache_usage.set(load.cache_usage);
        self.preemptions.inc_by(load.preemptions - self.preemptions.get());
        self.running.set(load.running as i64);
        self.waiting.set(load.waiting as i64);
    }

    /// The current values, in the OpenMetrics text format.
    pub fn render(&self, model: &str) -> String {
        let Self { running, waiting, cache_usage, preemptions, prompt_tokens, generation_tokens } =
            self.clone();
        // The encoder writes a label's value as it is.
        let model = model.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let mut registry = Registry::with_labels([("model_name".into(), model.into())].into_iter());
        registry.register("vllm:num_requests_running", "Requests in the current batch", running);
        registry.register("vllm:num_requests_waiting", "Requests waiting to be scheduled", waiting);
        registry.register("vllm:kv_cache_usage_perc", "Share of KV blocks in use, from 0 to 1", cache_usage);
        registry.register("vllm:num_preemptions", "Times that a request lost its KV blocks", preemptions);
        registry.register("vllm:prompt_tokens", "Prompt tokens of requests that got a token", prompt_tokens);
        registry.register("vllm:generation_tokens", "Tokens generated for clients", generation_tokens);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any write");
        text
    }
}
