//! A reply's bytes go in, each with its time of arrival; chunk times, usage and an outcome come out.
//! Nothing here does I/O.

mod chunk;
mod reply;
mod sse;
#[cfg(test)]
mod tests;

use runs::{Cause, redact};
use serde_json::Value;

pub use reply::Reply;

/// How much of what a server says about a failure is kept.
const MAX_MESSAGE_CHARS: usize = 300;

/// Why a request failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

impl Failure {
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        let line = message.as_ref().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { cause, message: redact::text(&line).chars().take(MAX_MESSAGE_CHARS).collect() }
    }

    /// A reply whose status is not a success.
    pub fn http(status: u16, body: &[u8]) -> Self {
        let cause = match status {
            429 => Cause::RateLimited,
            500.. => Cause::ServerError,
            _ => Cause::Rejected,
        };
        let said = error_message(&String::from_utf8_lossy(body));
        Self::new(cause, format!("HTTP {status} {said}"))
    }
}

/// The words in an error body, wherever this server puts them.
fn error_message(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let places = [&json["error"]["message"], &json["message"], &json["error"], &json["detail"]];
    places.iter().find_map(|place| place.as_str()).unwrap_or(body).to_owned()
}
