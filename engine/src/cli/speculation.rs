//! Reads vLLM's `--speculative-config`.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::scheduler::PromptLookup;

const EXAMPLE: &str =
    r#"'{"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_min": 2, "prompt_lookup_max": 5}'"#;
/// This is vLLM's default for both ends of the range of n-grams.
const DEFAULT_NGRAM: usize = 5;
const MAX_TOKENS: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(alias = "model")]
    method: String,
    num_speculative_tokens: usize,
    prompt_lookup_min: Option<usize>,
    prompt_lookup_max: Option<usize>,
}

pub fn parse(json: &str) -> Result<PromptLookup, String> {
    read(json).map_err(|error| format!("{error:#}; write, for example, {EXAMPLE}"))
}

fn read(json: &str) -> Result<PromptLookup> {
    let config: Config = serde_json::from_str(json).context("cannot read the JSON")?;
    ensure!(["ngram", "[ngram]"].contains(&config.method.as_str()), "the only method is ngram");
    // As in vLLM, one end of the range stands for both.
    let prompt_lookup_min = config.prompt_lookup_min.or(config.prompt_lookup_max).unwrap_or(DEFAULT_NGRAM);
    let prompt_lookup_max = config.prompt_lookup_max.unwrap_or(prompt_lookup_min);
    let num_speculative_tokens = config.num_speculative_tokens;
    for (name, value) in [
        ("num_speculative_tokens", num_speculative_tokens),
        ("prompt_lookup_min", prompt_lookup_min),
        ("prompt_lookup_max", prompt_lookup_max),
    ] {
        ensure!((1..=MAX_TOKENS).contains(&value), "{name} must be from 1 to {MAX_TOKENS}");
    }
    ensure!(prompt_lookup_min <= prompt_lookup_max, "prompt_lookup_min must not exceed prompt_lookup_max");
    Ok(PromptLookup { num_speculative_tokens, prompt_lookup_min, prompt_lookup_max })
}
