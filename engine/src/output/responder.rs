//! One request's tokens in; deltas of text out, each counted once as it goes.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::metrics::{Metrics, RequestMetrics, Usage};
use crate::sampling::{Sample, Token};
use crate::scheduler::{Finish, Output, Request, Search};
use crate::text::{Detokenizer, StopStrings, Tokenizer};

/// What a client wants made of its tokens.
pub struct OutputOptions {
    /// How many continuations it gets. If more are sampled, they are the likeliest, token for token.
    pub n: usize,
    pub stop_strings: Vec<String>,
    pub logprobs: bool,
}

/// What one token adds to a reply.
pub struct Delta {
    /// Which choice it belongs to.
    pub index: usize,
    pub token: Token,
    /// Empty while a character or a stop string may be under way.
    pub text: String,
    pub logprobs: Option<Box<Sample>>,
    pub finish: Option<Finish>,
    /// Set on the last delta of the whole reply.
    pub usage: Option<Usage>,
}

struct Continuation {
    detokenizer: Detokenizer,
    stops: StopStrings,
    /// Tokens can follow a stop string, since the engine hears of it a step or two late.
    finished: bool,
    /// Its deltas, if they must wait until the best continuations are known.
    held: Vec<Delta>,
    logprob: f64,
}

pub struct Responder {
    tokenizer: Arc<Tokenizer>,
    continuations: Vec<Continuation>,
    n: usize,
    logprobs: bool,
    metrics: RequestMetrics,
    /// Unbounded so that a slow reader never holds up a step. `max_tokens` bounds it in practice.
    deltas: UnboundedSender<Result<Delta>>,
}

impl Responder {
    pub fn new(
        request: &Request,
        OutputOptions { n, stop_strings, logprobs }: OutputOptions,
        tokenizer: Arc<Tokenizer>,
        metrics: Metrics,
    ) -> Result<(Self, UnboundedReceiver<Result<Delta>>)> {
        let (detokenizer, stops) =
            (Detokenizer::new(&tokenizer, &request.prompt)?, StopStrings::new(stop_strings));
        let continuation = |_| Continuation {
            detokenizer: detokenizer.clone(),
            stops: stops.clone(),
            finished: false,
            held: Vec::new(),
            logprob: 0.0,
        };
        let count = if let Search::Samples(count) = request.search { count } else { n };
        let continuations = (0..count).map(continuation).collect();
        let (metrics, (deltas, receiver)) = (RequestMetrics::new(metrics, request, n), unbounded_channel());
        Ok((Self { tokenizer, continuations, n, logprobs, metrics, deltas }, receiver))
    }

    /// True if the token's continuation has reached a stop string, and need not be computed any further.
    pub fn push(&mut self, output: &Output) -> bool {
        let &Output { index, ref sample, finish, admission } = output;
        let (ranked, token) = (self.continuations.len() > self.n, sample.chosen.token);
        let continuation = &mut self.continuations[index];
        if continuation.finished || self.deltas.is_closed() {
            return false;
        }
        let text = match finish {
            Some(Finish::Stop) => Ok(String::new()),
            _ => continuation.detokenizer.push(&self.tokenizer, token),
        };
        // The reader answers an error by cancelling the request.
        let Ok(text) = text.map_err(|error| self.deltas.send(Err(error))) else { return false };
        let (text, stopped) = continuation.stops.push(&text, finish.is_some());
        let finish = if stopped { Some(Finish::Stop) } else { finish };
        continuation.finished = finish.is_some();
        let logprobs = self.logprobs.then(|| Box::new(*sample));
        let delta = Delta { index, token, text, logprobs, finish, usage: None };
        let ready = if ranked {
            continuation.logprob += f64::from(sample.chosen.logprob);
            continuation.held.push(delta);
            self.best()
        } else {
            vec![delta]
        };
        for mut delta in ready {
            delta.usage = self.metrics.count(delta.index, delta.finish, admission);
            let _ = self.deltas.send(Ok(delta));
        }
        stopped
    }

    /// The deltas of the `n` best continuations, once all have finished.
    fn best(&mut self) -> Vec<Delta> {
        if !self.continuations.iter().all(|continuation| continuation.finished) {
            return Vec::new();
        }
        let mean = |continuation: &Continuation| continuation.logprob / continuation.held.len() as f64;
        self.continuations.sort_by(|a, b| mean(b).total_cmp(&mean(a)));
        let ranks = self.continuations.iter_mut().take(self.n).enumerate();
        ranks
            .flat_map(|(index, best)| best.held.drain(..).map(move |delta| Delta { index, ..delta }))
            .collect()
    }
}
