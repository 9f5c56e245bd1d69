//! Detokenises one request's tokens into deltas of text, and counts them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::metrics::{Metrics, RequestMetrics, Usage};
use crate::quota::{Account, Charge};
use crate::sampling::{Sample, Token};
use crate::scheduler::{Finish, Output, Request, Search};
use crate::text::{Detokenizer, StopStrings, Tokenizer};

/// About what one log-probability takes as JSON.
const LOGPROB_BYTES: usize = 100;

/// A request's options for its output.
pub struct OutputOptions {
    /// How many choices the client gets. If `best_of` is larger, they are those with the highest mean
    /// logprob.
    pub n: usize,
    pub stop_strings: Vec<String>,
    pub logprobs: bool,
}

/// What one token adds to a reply.
pub struct Delta {
    /// Which choice it belongs to.
    pub index: usize,
    pub token: Token,
    /// Empty while a character or a possible stop string is incomplete.
    pub text: String,
    pub logprobs: Option<Box<Sample>>,
    pub finish: Option<Finish>,
    /// Set on the last delta of the whole reply.
    pub usage: Option<Usage>,
    /// Covers the delta and its JSON, until they have been sent.
    pub charge: Charge,
}

struct SequenceOutput {
    detokenizer: Detokenizer,
    stops: StopStrings,
    /// More tokens can arrive after a stop string, since the scheduler learns of it a step or two late.
    finished: bool,
    /// With `best_of` above `n`, deltas wait here until all sequences have finished and can be ranked.
    held: Vec<Delta>,
    logprob: f64,
}

pub struct Responder {
    tokenizer: Arc<Tokenizer>,
    sequences: Vec<SequenceOutput>,
    n: usize,
    logprobs: bool,
    metrics: RequestMetrics,
    unsent: Account,
    failed: bool,
    /// A slow reader must never hold up a step, so `unsent` is what bounds this channel.
    deltas: UnboundedSender<Result<Delta>>,
}

impl Responder {
    pub fn new(
        request: &Request,
        OutputOptions { n, stop_strings, logprobs }: OutputOptions,
        tokenizer: Arc<Tokenizer>,
        metrics: Metrics,
        unsent: Account,
    ) -> Result<(Self, UnboundedReceiver<Result<Delta>>)> {
        let (detokenizer, stops) =
            (Detokenizer::new(&tokenizer, &request.prompt)?, StopStrings::new(stop_strings));
        let sequence = |_| SequenceOutput {
            detokenizer: detokenizer.clone(),
            stops: stops.clone(),
            finished: false,
            held: Vec::new(),
            logprob: 0.0,
        };
        let count = if let Search::Samples(count) = request.search { count } else { n };
        let sequences = (0..count).map(sequence).collect();
        let (metrics, (deltas, receiver)) = (RequestMetrics::new(metrics, request, n), unbounded_channel());
        Ok((Self { tokenizer, sequences, n, logprobs, metrics, unsent, failed: false, deltas }, receiver))
    }

    /// Returns true if the token's sequence has reached a stop string, and can be aborted. After an error, that
    /// is true of every sequence.
    pub fn push(&mut self, output: &Output) -> bool {
        self.failed
            || self.try_push(output).unwrap_or_else(|error| {
                let _ = self.deltas.send(Err(error));
                self.failed = true;
                true
            })
    }

    fn try_push(&mut self, output: &Output) -> Result<bool> {
        let &Output { index, ref sample, finish, admission } = output;
        ensure!(
            finish != Some(Finish::Error),
            "the model computed a NaN or an infinity; check its weights, and try --dtype bfloat16"
        );
        let (ranked, token) = (self.sequences.len() > self.n, sample.chosen.token);
        let sequence = &mut self.sequences[index];
        if sequence.finished || self.deltas.is_closed() {
            return Ok(false);
        }
        let text = match finish {
            Some(Finish::Stop) => String::new(),
            _ => sequence.detokenizer.push(&self.tokenizer, token)?,
        };
        let (text, stopped) = sequence.stops.push(&text, finish.is_some());
        let finish = if stopped { Some(Finish::Stop) } else { finish };
        sequence.finished = finish.is_some();
        let logprobs = self.logprobs.then(|| Box::new(*sample));
        let logprob_bytes =
            logprobs.as_ref().map_or(0, |_| size_of::<Sample>() + (sample.top_len + 1) * LOGPROB_BYTES);
        let charge = self.unsent.charge(size_of::<Delta>() + 2 * text.len() + logprob_bytes).context(
            "too much of this reply is waiting to be sent; stream it and read it as it comes, or lower n, \
             max_tokens or logprobs",
        )?;
        let delta = Delta { index, token, text, logprobs, finish, usage: None, charge };
        let ready = if ranked {
            sequence.logprob += f64::from(sample.chosen.logprob);
            sequence.held.push(delta);
            self.best()
        } else {
            vec![delta]
        };
        for mut delta in ready {
            delta.usage = self.metrics.count(delta.index, delta.finish, admission);
            let _ = self.deltas.send(Ok(delta));
        }
        Ok(stopped)
    }

    /// The deltas of the `n` best sequences, once all have finished.
    fn best(&mut self) -> Vec<Delta> {
        if !self.sequences.iter().all(|sequence| sequence.finished) {
            return Vec::new();
        }
        let mean = |sequence: &SequenceOutput| sequence.logprob / sequence.held.len() as f64;
        self.sequences.sort_by(|a, b| mean(b).total_cmp(&mean(a)));
        let ranks = self.sequences.iter_mut().take(self.n).enumerate();
        ranks
            .flat_map(|(index, best)| best.held.drain(..).map(move |delta| Delta { index, ..delta }))
            .collect()
    }
}
