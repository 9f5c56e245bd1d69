//! The tokenizer for a server's model, and the conversations drawn with it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use datasets::{Dataset, Draw, Drawn, Filler, Outline, Tokenizer};
use hub::Hub;

use crate::spec::{AtKey, BenchSpec, ServerSettings};

pub struct Prompts {
    /// The names that the tokenizer was looked for under.
    candidates: Vec<String>,
    pub tokenizer: Arc<Tokenizer>,
    pub filler: Filler,
    /// Why there is no tokenizer, if one was looked for.
    pub tokenizer_error: Option<String>,
    drawn: Option<(Limits, Selection)>,
}

/// The conversations of a draw, which the plans of several runs can share.
#[derive(Clone)]
pub struct Selection {
    /// Turning the `Vec` into a slice would copy it, and a large draw would be in memory twice.
    pub outlines: Arc<Vec<Outline>>,
    /// The number of prompts that did not fit the server's context.
    pub dropped: usize,
    pub notes: Vec<String>,
}

/// The properties of a server that change which prompts are drawn.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Limits {
    pub context_len: Option<u32>,
    pub max_input_len: Option<u32>,
    /// The tokens that the server adds to a prompt.
    pub overhead: u32,
}

impl Prompts {
    /// Loads `--tokenizer`, or else the first of `--model` and the server's `names` that has one. `earlier` is
    /// reused if it was looked for under the same names.
    pub fn load(settings: &ServerSettings, names: Vec<String>, earlier: Option<Self>) -> Result<Self> {
        // A bare name such as "gpt-4o" is the server's own, and means nothing to the hub.
        let is_loadable = |name: &String| {
            !settings.skip_tokenizer_init
                && (name.contains('/') || Path::new(name).join("tokenizer.json").is_file())
        };
        let mut candidates: Vec<_> =
            settings.model.iter().cloned().chain(names).filter(is_loadable).collect();
        candidates.dedup();
        if let Some(earlier) = earlier.filter(|earlier| earlier.candidates == candidates) {
            return Ok(earlier);
        }
        let (hub, mut tokenizer_error) = (Hub::from_env(), None);
        let mut try_load = |name: &String| {
            Tokenizer::load(&hub, name)
                .map_err(|error| _ = tokenizer_error.get_or_insert(format!("{error:#}")))
                .ok()
        };
        let tokenizer = match &settings.tokenizer {
            Some(name) => {
                Tokenizer::load(&hub, name).context("cannot load --tokenizer").at_key("tokenizer")?
            }
            None => candidates.iter().find_map(&mut try_load).unwrap_or_else(Tokenizer::estimating),
        };
        let filler = Filler::new(&tokenizer)?;
        Ok(Self { candidates, filler, tokenizer: tokenizer.into(), tokenizer_error, drawn: None })
    }

    pub fn forget_draw(&mut self) {
        self.drawn = None;
    }

    /// Draws the conversations, unless they have been drawn for these limits before.
    pub fn draw(&mut self, dataset: &Dataset, spec: &BenchSpec, limits: Limits) -> Result<Selection> {
        if let Some((_, selection)) = self.drawn.as_ref().filter(|(earlier, _)| *earlier == limits) {
            return Ok(selection.clone());
        }
        let draw = Draw {
            count: spec.prompt_count(),
            seed: spec.load.seed,
            shuffle: !spec.data.disable_shuffle,
            output_len: spec.data.fixed_output_len(&spec.dataset()?),
            context: limits.context_len,
            max_input_len: limits.max_input_len,
            overhead: limits.overhead,
            tokenizer: &self.tokenizer,
            filler: &self.filler,
        };
        let Drawn { conversations, dropped, notes, .. } = dataset.outline(&draw).at_key(spec.data.key())?;
        let selection = Selection { outlines: conversations.into(), dropped, notes };
        self.drawn = Some((limits, selection.clone()));
        Ok(selection)
    }
}
