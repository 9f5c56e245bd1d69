//! The tokenizer for a server's model, and the conversations drawn with it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use datasets::{Dataset, Draw, Drawn, Filler, Outline, Source, Tokenizer};
use hub::Hub;
use runs::Record;

use crate::cli::flags::{Flags, TargetFlags};
use crate::send::Exchanged;

pub struct Prompts {
    /// The names that the tokenizer was looked for under.
    candidates: Vec<String>,
    pub tokenizer: Tokenizer,
    pub filler: Filler,
    /// Why there is no tokenizer, if one was looked for.
    pub problem: Option<String>,
    drawn: Option<(Limits, Selection)>,
}

/// A [`Drawn`] whose conversations each run's plan can share.
pub struct Selection {
    pub outlines: Arc<[Outline]>,
    pub dropped: usize,
    pub notes: Vec<String>,
}

/// What a draw depends on in the server.
#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    pub context: Option<u32>,
    pub overhead: u32,
}

impl Prompts {
    /// Loads `--tokenizer`, else the first of `--model` and the server's `names` that loads. `earlier`
    /// is reused if it was found the same way.
    pub fn load(flags: &TargetFlags, names: Vec<String>, earlier: Option<Self>) -> Result<Self> {
        // A bare name such as "gpt-4o" is the server's own word, and means nothing to the hub.
        let is_loadable = |name: &String| {
            !flags.skip_tokenizer_init
                && (name.contains('/') || Path::new(name).join("tokenizer.json").is_file())
        };
        let mut candidates: Vec<_> = flags.model.iter().cloned().chain(names).filter(is_loadable).collect();
        candidates.dedup();
        if let Some(earlier) = earlier.filter(|earlier| earlier.candidates == candidates) {
            return Ok(earlier);
        }
        let hub = Hub::from_env();
        let found = match &flags.tokenizer {
            Some(name) => Some(Ok(Tokenizer::load(&hub, name).context("cannot load --tokenizer")?)),
            None => candidates.iter().fold(None, |found, name| match found {
                Some(Ok(_)) => found,
                Some(Err(first)) => Some(Tokenizer::load(&hub, name).map_err(|_| first)),
                None => Some(Tokenizer::load(&hub, name)),
            }),
        };
        let (tokenizer, problem) = match found.transpose() {
            Ok(tokenizer) => (tokenizer.unwrap_or_else(Tokenizer::estimating), None),
            Err(error) => (Tokenizer::estimating(), Some(format!("{error:#}"))),
        };
        Ok(Self { candidates, filler: Filler::new(&tokenizer)?, tokenizer, problem, drawn: None })
    }

    /// Draws the conversations, unless they have been drawn for these limits.
    pub fn draw(&mut self, dataset: &Dataset, source: &Source, flags: &Flags, limits: Limits) -> Result<()> {
        if self.drawn.as_ref().is_none_or(|(earlier, _)| *earlier != limits) {
            let draw = Draw {
                count: flags.load.num_prompts,
                seed: flags.load.seed,
                shuffle: !flags.data.disable_shuffle,
                // `random` has taken it as its mean.
                output_len: flags.data.output_len.filter(|_| !matches!(source, Source::Random(_))),
                context: limits.context,
                overhead: limits.overhead,
                tokenizer: &self.tokenizer,
                filler: &self.filler,
            };
            let Drawn { conversations, dropped, notes } = dataset.outline(&draw)?;
            self.drawn = Some((limits, Selection { outlines: conversations.into(), dropped, notes }));
        }
        Ok(())
    }

    pub fn drawn(&self) -> &Selection {
        &self.drawn.as_ref().expect("`draw` comes first").1
    }

    /// The record, with our count of its output if the server gave none.
    pub fn counted(&self, Exchanged { mut record, uncounted }: Exchanged) -> Record {
        if let Some(text) = uncounted {
            let (tokens, chunks) = (self.tokenizer.count(&text), record.chunks.len() as u32);
            // With no tokenizer, one token a chunk is the better guess, unless the text is far too long for that.
            let is_better = self.tokenizer.name().is_some() || tokens > chunks + chunks / 2;
            record.tokens.output = if is_better { tokens } else { chunks };
        }
        record
    }
}
