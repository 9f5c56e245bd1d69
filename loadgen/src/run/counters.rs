//! How far each of the server's Prometheus counters rises during a run.

use std::collections::BTreeMap;
use std::time::Duration;

use runs::{Run, Tally};

use super::observer::{Observer, Sending};
use crate::server::{LiveServer, gauges};

/// How the counters of a part and of its whole end, in each server that has them.
const PREFIX_CACHE: [[&str; 2]; 4] = [
    [":prefix_cache_hits_total", ":prefix_cache_queries_total"],
    [":gpu_prefix_cache_hits_total", ":gpu_prefix_cache_queries_total"],
    ["sglang:cached_tokens_total", "sglang:prompt_tokens_total"],
    ["trtllm_prompt_cached_tokens_total", "trtllm_prompt_tokens_total"],
];
const SPECULATION: [[&str; 2]; 1] =
    [["spec_decode_num_accepted_tokens_total", "spec_decode_num_draft_tokens_total"]];

type Counters = BTreeMap<String, f64>;

pub struct CounterWatch<'a> {
    server: &'a LiveServer,
    /// Each worker's.
    before: Vec<Counters>,
    after: Option<Vec<Counters>>,
}

impl<'a> CounterWatch<'a> {
    /// Returns `None` if the server has no counters.
    pub fn new(server: &'a LiveServer) -> Option<Self> {
        let before = read(server).filter(|workers| workers.iter().any(|counters| !counters.is_empty()))?;
        Some(Self { server, before, after: None })
    }

    /// The rise of each counter, summed over the workers. One that fell belongs to a worker that restarted.
    fn rises(&self) -> Counters {
        let mut rises = Counters::new();
        for (before, after) in self.before.iter().zip(self.after.iter().flatten()) {
            for (name, value) in after {
                let rise = Some(value - before.get(name).unwrap_or(&0.0)).filter(|&rise| rise >= 0.0);
                *rises.entry(name.clone()).or_default() += rise.unwrap_or(f64::NAN);
            }
        }
        // SGLang has no series of cached tokens until its first hit.
        if rises.contains_key("sglang:prompt_tokens_total") {
            rises.entry("sglang:cached_tokens_total".into()).or_default();
        }
        rises.retain(|_, rise| rise.is_finite());
        rises
    }
}

impl Observer for CounterWatch<'_> {
    /// Reads the counters as soon as the sending is over, since the reply check would raise them too.
    fn watch(&mut self, sending: &Sending) {
        while sending.continues_after(Duration::from_secs(3600)) {}
        self.after = read(self.server);
    }

    fn finish(self: Box<Self>, run: &mut Run, tally: &Tally) {
        let rises = self.rises();
        let named = |end: &str| rises.iter().find(|(name, _)| name.ends_with(end)).map(|(_, rise)| *rise);
        let share =
            |names: &[[&str; 2]]| names.iter().find_map(|[part, whole]| Some([named(part)?, named(whole)?]));
        let totals = run.server.totals.get_or_insert_default();
        (totals.prefix_cache, totals.speculation) = (share(&PREFIX_CACHE), share(&SPECULATION));
        if self.after.is_none() && !self.server.exporters.is_empty() {
            run.workload.notes.push(
                "a worker gave no metrics after the run, so there are no totals of the workers.".into(),
            );
        }
        // A shard sent only a part of the requests that the server counted.
        let requests = tally.completed() as f64;
        if requests > 0.0 && run.shard.is_none() {
            run.server.snapshot.get_or_insert_default().counters =
                rises.into_iter().map(|(name, rise)| (name, rise / requests)).collect();
        }
    }
}

fn read(server: &LiveServer) -> Option<Vec<Counters>> {
    Some(server.metrics()?.iter().map(|text| gauges::counters(text)).collect())
}
