//! Turns a request's prompt or messages into token ids.

use serde_json::{Map, Value};

use super::Served;
use super::api::Api;
use super::error::ApiError;
use super::fields::Fields;
use crate::model::ModelInfo;
use crate::sampling::Token;

pub fn tokens(api: Api, fields: &mut Fields, served: &Served) -> Result<Vec<Token>, ApiError> {
    let (model, context) = (&served.model, served.max_model_len);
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
    if let Prompt::Text(text) = &prompt
        && model.tokenizer.is_far_longer_than(context, text).map_err(invalid)?
    {
        return Err(too_long(api, context, "more than that in the prompt alone"));
    }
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

/// Clients look for OpenAI's opening words.
pub fn too_long(api: Api, context: usize, requested: &str) -> ApiError {
    let message = format!(
        "This model's maximum context length is {context} tokens. However, you requested {requested}. Shorten \
         the prompt, or lower max_tokens."
    );
    ApiError::invalid(api.prompt_field(), message).with_code("context_length_exceeded")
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
