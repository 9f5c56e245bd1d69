//! Parses and validates the body of an OpenAI request.

use std::time::Instant;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::ApiError;
use super::fields::Fields;
use super::{Served, choices};
use crate::model::ModelInfo;
use crate::output::OutputOptions;
use crate::sampling::{Sampler, Sampling, Token};
use crate::scheduler::Request;

/// OpenAI's default for completions. A chat may fill the context.
const DEFAULT_MAX_TOKENS: usize = 16;
/// This is limited because each stop string is searched for after every token.
const MAX_STOPS: usize = 64;
/// Each sequence has its own copy, and a search costs as much as the string is long.
const MAX_STOP_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Completions,
    Chat,
}

impl Api {
    fn prompt_field(self) -> &'static str {
        match self {
            Self::Completions => "prompt",
            Self::Chat => "messages",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Delivery {
    Whole,
    Stream { include_usage: bool },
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
}

impl Job {
    pub fn parse(api: Api, body: &[u8], served: &Served) -> Result<Self, ApiError> {
        let fields = &mut Fields::parse(body)?;
        check_model(fields, &served.name)?;
        let ((n, search), logprobs) = (choices::search(fields)?, choices::logprobs(api, fields)?);
        // `best_of` ranks sequences by their logprobs, even if the client has not asked for those.
        let sampler = sampler(fields)?.with_logprobs(logprobs.or((search.width() > n).then_some(0)));
        let token_ids = fields.take("return_token_ids")?.unwrap_or(false);
        let format = Format { api, delivery: delivery(fields)?, n, token_ids };
        let options = OutputOptions { n, stop_strings: stop_strings(fields)?, logprobs: logprobs.is_some() };
        let prompt = prompt(api, fields, &served.model)?;
        let max_tokens = max_tokens(api, fields, prompt.len(), served.max_model_len)?;
        let stop_tokens = stop_tokens(fields, &served.model, max_tokens)?;
        let request = Request { prompt, max_tokens, stop_tokens, sampler, search, arrival: Instant::now() };
        choices::check(&request, options.logprobs || !options.stop_strings.is_empty(), &served.limits)?;
        Ok(Self { request, options, format })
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

fn sampler(fields: &mut Fields) -> Result<Sampler, ApiError> {
    let temperature = fields.take_valid("temperature", "0 or more", |t| (0.0..=f32::MAX).contains(t))?;
    let top_p = fields.take_valid("top_p", "above 0 and at most 1", |&p| p > 0.0 && p <= 1.0)?;
    let top_k = fields.take_valid("top_k", "positive, or 0 or -1 for no limit", |&k: &i64| k >= -1)?;
    let seed = fields.take::<i128>("seed")?;
    let sampling = Sampling {
        temperature: temperature.unwrap_or(1.0),
        top_p: top_p.unwrap_or(1.0),
        top_k: top_k.filter(|&k| k > 0).map(|k| k as usize),
    };
    Ok(Sampler::new(sampling, seed.map(|seed| seed as u64)))
}

fn delivery(fields: &mut Fields) -> Result<Delivery, ApiError> {
    #[derive(Deserialize)]
    struct StreamOptions {
        include_usage: Option<bool>,
    }
    let options = fields.take::<StreamOptions>("stream_options")?;
    let include_usage = options.and_then(|options| options.include_usage).unwrap_or(false);
    let stream = fields.take("stream")?.unwrap_or(false);
    Ok(if stream { Delivery::Stream { include_usage } } else { Delivery::Whole })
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

fn prompt(api: Api, fields: &mut Fields, model: &ModelInfo) -> Result<Vec<Token>, ApiError> {
    // A chat template writes its own special tokens.
    let add_special_tokens = fields.take("add_special_tokens")?.unwrap_or(api == Api::Completions);
    let param = api.prompt_field();
    let invalid = |error: anyhow::Error| ApiError::invalid(param, format!("{error:#}"));
    let prompt = match api {
        Api::Completions => Prompt::from_json(fields.require(param)?).ok_or_else(|| {
            ApiError::invalid(
                param,
                "prompt: expected a string or a list of token ids, and one prompt a request",
            )
        })?,
        Api::Chat => Prompt::Text(model.template.render(&messages(fields)?).map_err(invalid)?),
    };
    prompt.into_tokens(model, add_special_tokens).map_err(invalid)
}

enum Prompt {
    Text(String),
    Tokens(Vec<Token>),
}

impl Prompt {
    /// A prompt, or a list of one. An untagged enum would copy the value at each level of such lists.
    fn from_json(value: Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(Self::Text(text)),
            Value::Array(mut list) if matches!(&list[..], [only] if !only.is_number()) => {
                Self::from_json(list.pop()?)
            }
            tokens => serde_json::from_value(tokens).ok().map(Self::Tokens),
        }
    }

    fn into_tokens(self, model: &ModelInfo, add_special_tokens: bool) -> anyhow::Result<Vec<Token>> {
        let tokens = match self {
            Self::Text(text) => model.tokenizer.encode(&text, add_special_tokens)?,
            Self::Tokens(tokens) => tokens,
        };
        let size = model.vocabulary.size;
        match tokens.iter().max() {
            None => anyhow::bail!("the prompt is empty; give at least one token"),
            Some(&id) if id as usize >= size => {
                anyhow::bail!("token {id} is outside the vocabulary of {size}")
            }
            Some(_) => Ok(tokens),
        }
    }
}

/// The messages, each with its content as one string, which is what templates expect.
fn messages(fields: &mut Fields) -> Result<Vec<Map<String, Value>>, ApiError> {
    let invalid = |message: &str| ApiError::invalid("messages", message);
    let mut messages: Vec<Map<String, Value>> = fields.require("messages")?;
    if messages.is_empty() {
        return Err(invalid("messages is empty; give at least one"));
    }
    for message in &mut messages {
        if !message.get("role").is_some_and(Value::is_string) {
            return Err(invalid("each message needs a role"));
        }
        // An assistant's message that only calls tools has no content.
        let has_none = message["role"] == "assistant" && message.get("content").is_none_or(Value::is_null);
        let text = if has_none { Some(String::new()) } else { message.get("content").and_then(text_of) };
        let text = text.ok_or_else(|| invalid("content must be a string, or a list of text parts"))?;
        message.insert("content".into(), text.into());
    }
    Ok(messages)
}

fn text_of(content: &Value) -> Option<String> {
    let Value::Array(parts) = content else { return content.as_str().map(str::to_owned) };
    let texts = parts.iter().map(|part| part["text"].as_str().filter(|_| part["type"] == "text"));
    Some(texts.collect::<Option<Vec<_>>>()?.join("\n"))
}

fn max_tokens(api: Api, fields: &mut Fields, prompt: usize, context: usize) -> Result<usize, ApiError> {
    let mut limit = |name| fields.take_valid(name, "at least 1", |&count: &usize| count > 0);
    let asked = limit("max_completion_tokens")?.or(limit("max_tokens")?);
    let room = context.saturating_sub(prompt);
    let least = asked.unwrap_or(1);
    if least > room {
        // Clients look for OpenAI's opening words.
        let message = format!(
            "This model's maximum context length is {context} tokens. However, you requested {prompt} in \
             the prompt and {least} for the completion. Shorten the prompt, or lower max_tokens."
        );
        return Err(ApiError::invalid(api.prompt_field(), message).with_code("context_length_exceeded"));
    }
    Ok(asked.unwrap_or(if api == Api::Chat { room } else { room.min(DEFAULT_MAX_TOKENS) }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_prompt_in_nested_lists_is_not_copied() {
        let nested = (0..100).fold(json!(vec![7; 10_000]), |inner, _| Value::Array(vec![inner]));
        let mut prompt = None;
        let cost = allocation_counter::measure(|| prompt = Prompt::from_json(nested));
        assert!(matches!(prompt, Some(Prompt::Tokens(tokens)) if tokens == [7; 10_000]));
        assert!(cost.bytes_total < 4 * size_of::<[Token; 10_000]>() as u64, "{cost:?}");
    }
}
