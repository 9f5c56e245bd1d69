//! Counts one request's tokens, for both the Prometheus metrics and the reply's `usage`.
//!
//! Only tokens that are sent to the client count: not prefill chunks, recomputed tokens, discarded sequences
//! or tokens past a stop string.

use std::time::Instant;

use super::Metrics;
use crate::scheduler::{Admission, Finish, Request};

#[derive(Clone, Copy)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    /// Counts only the choices that the client gets.
    pub completion_tokens: usize,
}

pub struct RequestMetrics {
    metrics: Metrics,
    arrival: Instant,
    prompt_tokens: usize,
    max_tokens: usize,
    best_of: usize,
    tokens: usize,
    /// When each choice got its first token, and its latest.
    choices: Vec<Option<(Instant, Instant)>>,
    unfinished: usize,
    /// `Length` if any choice was cut short.
    finish: Finish,
}

impl RequestMetrics {
    pub fn new(metrics: Metrics, request: &Request, n: usize) -> Self {
        Self {
            metrics,
            arrival: request.arrival,
            prompt_tokens: request.prompt.len(),
            max_tokens: request.max_tokens,
            best_of: request.search.width(),
            tokens: 0,
            choices: vec![None; n],
            unfinished: n,
            finish: Finish::Stop,
        }
    }

    /// Counts a token of choice `index`. After the request's last, returns its usage.
    pub fn count(&mut self, index: usize, finish: Option<Finish>, admission: Admission) -> Option<Usage> {
        let (now, metrics) = (Instant::now(), &self.metrics);
        if self.tokens == 0 {
            metrics.prompt_tokens.inc_by(self.prompt_tokens as u64);
            metrics.cached_tokens.inc_by(admission.cached_tokens as u64);
            metrics.ttft.observe((now - self.arrival).as_secs_f64());
            metrics.queue_time.observe((admission.at - self.arrival).as_secs_f64());
        }
        self.tokens += 1;
        metrics.generation_tokens.inc();
        match &mut self.choices[index] {
            Some((_, latest)) => metrics.itl.observe((now - std::mem::replace(latest, now)).as_secs_f64()),
            first => *first = Some((now, now)),
        }
        if finish? == Finish::Length {
            self.finish = Finish::Length;
        }
        self.unfinished -= 1;
        (self.unfinished == 0).then(|| self.complete(now, admission))
    }

    fn complete(&self, now: Instant, Admission { cached_tokens, .. }: Admission) -> Usage {
        let (metrics, n) = (&self.metrics, self.choices.len());
        metrics.e2e.observe((now - self.arrival).as_secs_f64());
        if self.tokens > n {
            let decoding = self.choices.iter().flatten().map(|&(first, last)| (last - first).as_secs_f64());
            metrics.tpot.observe(decoding.sum::<f64>() / (self.tokens - n) as f64);
        }
        metrics.request_prompt_tokens.observe(self.prompt_tokens as f64);
        metrics.request_generation_tokens.observe(self.tokens as f64);
        metrics.max_tokens.observe(self.max_tokens as f64);
        metrics.n.observe(n as f64);
        metrics.best_of.observe(self.best_of as f64);
        metrics.successes(self.finish).inc();
        Usage { prompt_tokens: self.prompt_tokens, cached_tokens, completion_tokens: self.tokens }
    }
}

impl Drop for RequestMetrics {
    fn drop(&mut self) {
        if self.unfinished > 0 {
            self.metrics.aborts.inc();
        }
    }
}
