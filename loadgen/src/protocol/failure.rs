//! Why a request failed, in words that are fit for the terminal. `Record::redact` decides what is stored.

use runs::{Cause, redact};
use serde_json::Value;

/// How much of a server's error message is kept.
const MAX_MESSAGE_CHARS: usize = 300;

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: Cause,
    /// The HTTP status, if that was not a success.
    pub status: Option<u16>,
    /// One line, without known keys.
    pub message: String,
}

impl Failure {
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        let line = message.as_ref().split_whitespace().collect::<Vec<_>>().join(" ");
        Self {
            cause,
            status: None,
            message: redact::for_terminal(&line).chars().take(MAX_MESSAGE_CHARS).collect(),
        }
    }

    /// The failure that an error event reports under HTTP 200. `data` is the event's JSON.
    pub fn in_stream(data: &str) -> Self {
        let json: Value = serde_json::from_str(data).unwrap_or_default();
        let cause = if says_overloaded(&json) || says_overloaded(&json["error"]) {
            Cause::Shed
        } else {
            Cause::StreamError
        };
        Self::new(cause, error_message(data))
    }

    /// The failure of a reply whose status is not a success.
    pub fn http(status: u16, body: &[u8]) -> Self {
        let cause = match status {
            429 => Cause::RateLimited,
            500.. => Cause::ServerError,
            _ => Cause::Rejected,
        };
        let message = error_message(&String::from_utf8_lossy(body));
        Self { status: Some(status), ..Self::new(cause, format!("HTTP {status} {message}")) }
    }
}

/// Whether an error's code or type says that the server turned the request away. SGLang and vLLM give an HTTP status,
/// and Anthropic, OpenAI and TGI a word.
pub fn says_overloaded(error: &Value) -> bool {
    const SIGNS: [&str; 8] = [
        "429",
        "503",
        "529",
        "service_unavailable",
        "overloaded",
        "overloaded_error",
        "rate_limit_error",
        "rate_limit_exceeded",
    ];
    ["code", "type", "error_type"].into_iter().any(|key| {
        let value = error[key].to_string().to_lowercase();
        SIGNS.contains(&value.trim_matches('"'))
    })
}

/// The message in an error's body. Servers keep it under different keys, and some send plain text.
pub fn error_message(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let places = [&json["error"]["message"], &json["message"], &json["error"], &json["detail"]];
    places.iter().find_map(|place| place.as_str()).unwrap_or(body).to_owned()
}
