//! Parses and validates the body of an OpenAI request.

use std::time::Instant;

use axum::http::StatusCode;
use rand::Rng;
use serde::Deserialize;

use super::api::Api;
use super::error::ApiError;
use super::fields::Fields;
use super::{Served, choices, prompt};
use crate::model::ModelInfo;
use crate::output::OutputOptions;
use crate::sampling::{Sampler, Sampling, Token};
use crate::scheduler::{Request, Search};

/// OpenAI's default for completions. A chat may fill the context.
const DEFAULT_MAX_TOKENS: usize = 16;
/// This is limited because each stop string is searched for after every token.
const MAX_STOPS: usize = 64;
/// Each sequence has its own copy, and a search costs as much as the string is long.
const MAX_STOP_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub enum Delivery {
    Whole,
    Stream { include_usage: bool, continuous_usage: bool },
}

/// The form of a reply.
#[derive(Clone, Copy)]
pub struct Format {
    pub api: Api,
    pub delivery: Delivery,
    /// How many choices it has.
    pub n: usize,
    pub token_ids: bool,
}

pub struct Job {
    pub request: Request,
    pub options: OutputOptions,
    pub format: Format,
    /// The fields that have no effect.
    pub ignored: Vec<String>,
}

impl Job {
    pub fn parse(api: Api, body: &[u8], served: &Served) -> Result<Self, ApiError> {
        let mut all = Fields::parse(body)?;
        let fields = &mut all;
        check_model(fields, &served.name)?;
        let ((n, search), logprobs) = (choices::search(fields)?, choices::logprobs(api, fields)?);
        let sampler = match search {
            // `best_of` ranks sequences by their logprobs, even if the client has not asked for those.
            Search::Samples(width) => {
                sampler(fields, served)?.with_logprobs(logprobs.or((width > n).then_some(0)))
            }
            Search::Beams { .. } => Sampler::new(Sampling::GREEDY, 0),
        };
        let token_ids = fields.take("return_token_ids")?.unwrap_or(false);
        let format = Format { api, delivery: delivery(fields)?, n, token_ids };
        let options = OutputOptions { n, stop_strings: stop_strings(fields)?, logprobs: logprobs.is_some() };
        let prompt = prompt::tokens(api, fields, served)?;
        let max_tokens = max_tokens(api, fields, prompt.len(), served.max_model_len)?;
        let stop_tokens = stop_tokens(fields, &served.model, max_tokens)?;
        let cache_salt = fields.take("cache_salt")?;
        let request =
            Request { prompt, max_tokens, stop_tokens, sampler, search, cache_salt, arrival: Instant::now() };
        choices::check(&request, options.logprobs || !options.stop_strings.is_empty(), &served.limits)?;
        Ok(Self { request, options, format, ignored: all.unused() })
    }
}

fn check_model(fields: &mut Fields, served: &str) -> Result<(), ApiError> {
    match fields.take::<String>("model")? {
        Some(asked) if asked != served => {
            let message = format!("the model {asked:?} does not exist here; ask for {served:?}");
            Err(ApiError::new(StatusCode::NOT_FOUND, message).with_code("model_not_found"))
        }
        _ => Ok(()),
    }
}

fn sampler(fields: &mut Fields, served: &Served) -> Result<Sampler, ApiError> {
    let temperature = fields.take_valid("temperature", "0 or more", |t| (0.0..=f32::MAX).contains(t))?;
    let top_p = fields.take_valid("top_p", "above 0 and at most 1", |&p| p > 0.0 && p <= 1.0)?;
    let top_k = fields.take_valid("top_k", "positive, or 0 or -1 for no limit", |&k: &i64| k >= -1)?;
    let seed = fields.take::<i128>("seed")?;
    let sampling = Sampling {
        temperature: temperature.unwrap_or(1.0),
        top_p: top_p.unwrap_or(1.0),
        top_k: top_k.filter(|&k| k > 0).map(|k| k as usize),
    };
    let next_seed = || served.seeds.lock().expect("nothing panics under this lock").random();
    Ok(Sampler::new(sampling, seed.map_or_else(next_seed, |seed| seed as u64)))
}

fn delivery(fields: &mut Fields) -> Result<Delivery, ApiError> {
    fields.flatten("stream_options")?;
    let include_usage = fields.take("stream_options.include_usage")?.unwrap_or(false);
    let continuous_usage = fields.take("stream_options.continuous_usage_stats")?.unwrap_or(false);
    let stream = fields.take("stream")?.unwrap_or(false);
    Ok(if stream { Delivery::Stream { include_usage, continuous_usage } } else { Delivery::Whole })
}

fn stop_strings(fields: &mut Fields) -> Result<Vec<String>, ApiError> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string, or a list of strings")]
    enum Stop {
        One(String),
        Many(Vec<String>),
    }
    let stops = match fields.take("stop")? {
        None => Vec::new(),
        Some(Stop::One(stop)) => vec![stop],
        Some(Stop::Many(stops)) => stops,
    };
    if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        let message =
            format!("give at most {MAX_STOPS} stop strings, of at most {MAX_STOP_BYTES} bytes each");
        return Err(ApiError::invalid("stop", message));
    }
    Ok(stops)
}

fn stop_tokens(fields: &mut Fields, model: &ModelInfo, max_tokens: usize) -> Result<Vec<Token>, ApiError> {
    let rule = format!("at most {MAX_STOPS} ids");
    let tokens = fields.take_valid("stop_token_ids", &rule, |ids: &Vec<Token>| ids.len() <= MAX_STOPS)?;
    let mut tokens = tokens.unwrap_or_default();
    if fields.take("ignore_eos")? != Some(true) {
        tokens.extend(&model.vocabulary.eos);
    }
    // Benchmarks send `min_tokens` with `ignore_eos`, where it changes nothing.
    let met = |&least: &usize| least == 0 || (tokens.is_empty() && least <= max_tokens);
    fields.take_valid("min_tokens", "0, since it is not implemented; use ignore_eos", met)?;
    Ok(tokens)
}

fn max_tokens(api: Api, fields: &mut Fields, prompt: usize, context: usize) -> Result<usize, ApiError> {
    let mut limit = |name| fields.take_valid(name, "at least 1", |&count: &usize| count > 0);
    let asked = limit("max_completion_tokens")?.or(limit("max_tokens")?);
    let room = context.saturating_sub(prompt);
    let least = asked.unwrap_or(1);
    if least > room {
        return Err(prompt::too_long(
            api,
            context,
            &format!("{prompt} in the prompt and {least} for the completion"),
        ));
    }
    Ok(asked.unwrap_or(if api == Api::Chat { room } else { room.min(DEFAULT_MAX_TOKENS) }))
}
