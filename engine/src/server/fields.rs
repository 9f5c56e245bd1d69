//! A request's JSON object, read one field at a time so that each error names its field.

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::ApiError;

/// Options that would change a reply and are not implemented, each with the JSON value that turns it
/// off. Ignoring them would let a benchmark claim work that was never done.
const UNIMPLEMENTED: &[(&str, &str)] = &[
    ("add_generation_prompt", "true"),
    ("allowed_token_ids", "null"),
    ("bad_words", "[]"),
    ("chat_template", "null"),
    ("chat_template_kwargs", "{}"),
    ("continue_final_message", "false"),
    ("early_stopping", "false"),
    ("echo", "false"),
    ("frequency_penalty", "0"),
    ("functions", "[]"),
    ("guided_choice", "null"),
    ("guided_grammar", "null"),
    ("guided_json", "null"),
    ("guided_regex", "null"),
    ("include_stop_str_in_output", "false"),
    ("logit_bias", "{}"),
    ("min_p", "0"),
    ("presence_penalty", "0"),
    ("prompt_logprobs", "null"),
    ("repetition_penalty", "1"),
    ("response_format", r#"{"type":"text"}"#),
    ("skip_special_tokens", "true"),
    ("structured_outputs", "null"),
    ("suffix", r#""""#),
    ("tools", "[]"),
    ("truncate_prompt_tokens", "null"),
];

/// serde's names for what it expected, and JSON's.
const TYPE_NAMES: &[(&str, &str)] = &[
    ("usize", "a whole number, 0 or more"),
    ("u32", "a token id"),
    ("i64", "a whole number"),
    ("i128", "a whole number"),
    ("f32", "a number"),
    ("f64", "a number"),
    ("a sequence", "a list"),
    ("a map", "an object"),
];

pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, ApiError> {
        let mut fields = serde_json::from_slice(body).map(Self).map_err(|error| {
            ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {error}"))
        })?;
        fields.refuse_unimplemented()?;
        Ok(fields)
    }

    fn refuse_unimplemented(&mut self) -> Result<(), ApiError> {
        for &(name, off) in UNIMPLEMENTED {
            let Some(value) = self.0.remove(name).filter(|value| !value.is_null()) else { continue };
            let off: Value = off.parse().expect("the table holds JSON");
            if value != off && off.as_f64().is_none_or(|off| value.as_f64() != Some(off)) {
                let message = format!("{name} is not implemented; leave it out, or set it to {off}");
                return Err(ApiError::invalid(name, message));
            }
        }
        Ok(())
    }

    /// A `null` counts as absent.
    pub fn take<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>, ApiError> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default()).map_err(|error| {
            let message = format!("{name}: {error}");
            let plain = |&(rust, json): &(&str, &str)| Some(format!("{}{json}", message.strip_suffix(rust)?));
            ApiError::invalid(name, TYPE_NAMES.iter().find_map(plain).unwrap_or_else(|| message.clone()))
        })
    }

    /// Replaces the object `name` by its own fields, as `name.field`.
    pub fn flatten(&mut self, name: &'static str) -> Result<(), ApiError> {
        let inner: Map<String, Value> = self.take(name)?.unwrap_or_default();
        self.0.extend(inner.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)));
        Ok(())
    }

    /// The names of the fields that have a value, and were never taken.
    pub fn unused(self) -> Vec<String> {
        self.0.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name).collect()
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<T, ApiError> {
        self.take(name)?.ok_or_else(|| ApiError::invalid(name, format!("{name} is required")))
    }

    /// Like [`Self::take`], for a value that must pass `valid`, which `rule` puts in words.
    pub fn take_valid<T: DeserializeOwned>(
        &mut self,
        name: &'static str,
        rule: &str,
        valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>, ApiError> {
        match self.take(name)? {
            Some(value) if !valid(&value) => Err(ApiError::invalid(name, format!("{name} must be {rule}"))),
            value => Ok(value),
        }
    }
}
