//! The parts of an OpenAI streaming chunk that bear on timing. Text stays unparsed until it is needed.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub struct Chunk<'a> {
    #[serde(borrow)]
    pub choices: Option<Vec<Choice<'a>>>,
    pub usage: Option<Usage>,
    error: Option<IgnoredAny>,
    #[serde(borrow)]
    object: Option<Text<'a>>,
}

#[derive(Deserialize)]
pub struct Choice<'a> {
    #[serde(borrow)]
    text: Option<Text<'a>>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow)]
    refusal: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning_content: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning: Option<Text<'a>>,
    tool_calls: Option<Vec<Value>>,
    function_call: Option<Value>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Usage {
    pub prompt_tokens: Option<u32>,
    pub completion_tokens: Option<u32>,
    pub prompt_tokens_details: Option<Details>,
    pub completion_tokens_details: Option<Details>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Details {
    pub cached_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
}

/// A JSON string, or a list of parts that each have a `text`.
#[derive(Clone, Copy, Deserialize)]
struct Text<'a>(#[serde(borrow)] &'a RawValue);

impl Chunk<'_> {
    /// Old vLLM marks an error with `object`, the others with `error`.
    pub fn is_error(&self) -> bool {
        self.error.is_some() || self.object.is_some_and(|object| object.0.get() == "\"error\"")
    }
}

impl<'a> Choice<'a> {
    /// The answer's text, which may be present and empty.
    pub fn answer(&self) -> Option<Cow<'a, str>> {
        let delta = self.delta.as_ref();
        fullest([self.text, delta.and_then(|d| d.content), delta.and_then(|d| d.refusal)])
    }

    pub fn reasoning(&self) -> Option<Cow<'a, str>> {
        self.delta.as_ref().and_then(|delta| fullest([delta.reasoning_content, delta.reasoning]))
    }

    /// The names and arguments in its tool calls, if it has any calls.
    pub fn tool_calls(&self) -> Option<String> {
        let delta = self.delta.as_ref()?;
        let functions =
            delta.tool_calls.iter().flatten().map(|call| &call["function"]).chain(&delta.function_call);
        let text =
            |function: &Value| ["name", "arguments"].map(|key| function[key].as_str().unwrap_or("")).concat();
        functions.map(text).reduce(|all, next| all + &next)
    }

    /// TGI sends an empty one until the end.
    pub fn finish_reason(&self) -> Option<&str> {
        self.finish_reason.as_deref().filter(|reason| !reason.is_empty())
    }
}

fn fullest<const N: usize>(texts: [Option<Text<'_>>; N]) -> Option<Cow<'_, str>> {
    texts.into_iter().flatten().map(Text::decode).max_by_key(|text| text.len())
}

impl<'a> Text<'a> {
    fn decode(self) -> Cow<'a, str> {
        let raw = self.0.get();
        if let Some(plain) = raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
            && !plain.contains('\\')
        {
            return plain.into();
        }
        match serde_json::from_str(raw) {
            Ok(Value::String(text)) => text.into(),
            Ok(Value::Array(parts)) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            // Half of a surrogate pair is output all the same.
            _ => char::REPLACEMENT_CHARACTER.to_string().into(),
        }
    }
}
