//! What is stored of the reason why a request failed.
//!
//! A server's error can repeat the request, and a prompt can be made of any words. So only whole phrases are kept.

use formats::pattern;

use super::allow_list::keep_harmless;
use super::digest::{before_digest, digest};
use crate::Cause;

const MAX_PHRASES: usize = 3;

/// The `message` of a failure, fit to be stored.
pub fn failure(cause: Cause, message: &str) -> String {
    if let Some(kept) = before_digest(message)
        && harmless_part(cause, kept) == kept
    {
        return message.to_owned();
    }
    let kept = harmless_part(cause, message);
    let is_whole = kept == message.trim() || !quotes_the_server(cause);
    if is_whole { kept } else { format!("{kept} {}", digest(message)).trim_start().to_owned() }
}

/// The causes that are listed have messages of our own or of the system's. Any other may quote the server.
fn quotes_the_server(cause: Cause) -> bool {
    use Cause::{Aborted, ClientLimit, Connect, Filtered, Overrun, Timeout, Truncated};
    !matches!(cause, Aborted | ClientLimit | Connect | Filtered | Overrun | Timeout | Truncated)
}

fn harmless_part(cause: Cause, message: &str) -> String {
    if cause == Cause::Malformed {
        // Our own words come first, and the reply is quoted after them.
        let ours = message.split([':', '(']).next().unwrap_or_default();
        keep_harmless(ours.trim(), "")
    } else if quotes_the_server(cause) {
        known_phrases(message)
    } else {
        keep_harmless(message, "")
    }
}

/// The HTTP status, and the phrases by which servers, proxies and other clients say what went wrong.
fn known_phrases(message: &str) -> String {
    let known = pattern!(concat!(
        r"(?i-u)\b(maximum context length is \d{1,8} tokens|context (length|size|window)|too long|out of memory",
        r"|overloaded|over capacity|at capacity|queue is full|queue full|too many requests|rate limit(ed)?|slow down|quota|busy",
        r"|no slots? available|(service|temporarily) unavailable|loading model|shutting down|try again later",
        r"|bad gateway|gateway timeout|timed out|timeout(error)?|internal (server )?error|bad request|unauthorized",
        r"|forbidden|invalid api key|not found|does not exist|not supported|not implemented|redirect",
        r"|validation (error|failed)|unknown field|extra inputs are not permitted|cuda error|engine ?dead(error)?",
        r"|aborted|connection (refused|reset)|server ?disconnected(error)?|clientpayloaderror|no output",
        r"|the reply has no status|the finish reason was)\b",
    ));
    let mut phrases = Vec::new();
    for phrase in known.find_iter(message).map(|found| found.as_str()) {
        if phrases.len() < MAX_PHRASES && !phrases.contains(&phrase) {
            phrases.push(phrase);
        }
    }
    let status = pattern!(r"^HTTP [0-9]{3}\b").find(message).map_or("", |status| status.as_str());
    format!("{status} {}", phrases.join("; ")).trim().to_owned()
}
