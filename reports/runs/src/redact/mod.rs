//! Storing is by allow-list: what is known to be harmless is kept, and a digest stands for the rest.
//!
//! No list of the forms of secrets is ever whole, so such a list (`keys`) serves only for the terminal, and as a first
//! step. Every function here can be applied twice with the same result. `docs/runs.md` has the rules.

mod allow_list;
mod digest;
mod failure;
mod keys;
mod run;
#[cfg(test)]
mod tests;
mod vocabulary;

use formats::pattern;
use serde_json::Value;

pub use digest::{digest, hides};
pub use failure::failure;
pub use keys::{REDACTED, for_terminal, is_secret, json_without_keys, setting_without_keys, without};

use allow_list::{is_prose, keep_harmless, keep_word};
use vocabulary::Place;

/// The strings that a request's field may keep. They are part of a scenario's identity, so this list must not change.
const FIELD_VALUES: [&str; 19] = [
    "",
    "auto",
    "none",
    "required",
    "minimal",
    "low",
    "medium",
    "high",
    "text",
    "json_object",
    "json_schema",
    "function",
    "object",
    "array",
    "string",
    "integer",
    "number",
    "float",
    "base64",
];

/// Free text, such as an error, fit to be stored.
pub fn text(text: &str) -> String {
    keep_harmless(&for_terminal(text), "")
}

/// A shell command, or a program's arguments, fit to be stored.
pub fn command(line: &str) -> String {
    text(line)
}

/// The name of a flag, a variable or a setting, fit to be stored. A key can pass for one, if it begins with a dash.
pub fn name(name: &str) -> String {
    if hides(name) { text(name) } else { keep_word(name, Place::Name) }
}

/// The value of the flag, variable, header or setting `name`, fit to be stored.
pub fn setting(name: &str, value: &str) -> String {
    let value = setting_without_keys(name, value);
    // These describe hardware, in words that no list could hold.
    if ["gpu", "cpu", "os"].contains(&name) {
        value
    } else if name != "command" && is_prose(&value) {
        digest(&value)
    } else {
        keep_harmless(&value, name)
    }
}

/// A value of `--metadata`, which the user asks to have stored. Only known keys are removed.
pub fn metadata(name: &str, value: &str) -> String {
    setting_without_keys(name, value)
}

/// A URL or a route, fit to be stored. It keeps its host, which tells one server from another.
pub fn url(url: &str) -> String {
    let url = for_terminal(url);
    let host_ends = pattern!(r"^(\w+://)?[^/?#]*").find(&url).map_or(0, |host| host.end());
    let (host, rest) = url.split_at(host_ends);
    format!("{host}{}", keep_harmless(rest, ""))
}

/// A line of a server's log, fit to be stored. A line with many unknown words is not one of the server's usual lines.
pub fn log_line(line: &str) -> String {
    let kept = text(line);
    let hidden = kept.matches("<hidden:").count();
    if hidden >= 3 && 3 * hidden > kept.split_whitespace().count() { digest(line) } else { kept }
}

/// The field `name` of a request's body, fit to be stored. Its numbers are kept, and its text is not.
pub fn json(name: &str, value: &Value) -> Value {
    let mut value = json_without_keys(name, value);
    if name != "model" {
        hide_strings(&mut value);
    }
    value
}

fn hide_strings(value: &mut Value) {
    match value {
        Value::String(string) => {
            let is_hidden = pattern!(r"^(<redacted>|<hidden:\d{7}>)$").is_match(string);
            if !is_hidden && !FIELD_VALUES.contains(&string.as_str()) {
                *string = digest(string);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(hide_strings),
        Value::Object(fields) => fields.values_mut().for_each(hide_strings),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
