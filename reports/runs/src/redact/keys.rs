//! Removes what is known to be a key or a password. That is enough for a terminal, and never for a file.
//!
//! These leave no digest, because a weak password could be guessed from one.

use serde_json::Value;

/// What stands in place of a secret.
pub const REDACTED: &str = "<redacted>";
/// vLLM takes every word up to the next flag as a key.
const KEY_LIST_FLAGS: [&str; 2] = ["--api-key", "--api_key"];

/// Whether a setting, flag, header or variable of this name holds a secret.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let telling = ["apikey", "secret", "passw", "credential", "authorization", "cookie", "signature"];
    telling.iter().any(|part| words.concat().contains(part))
        || match words[..] {
            // A model's special tokens, and costs per token, are not secrets.
            [.., "bos" | "eos" | "pad" | "unk" | "per", "token"] => false,
            [.., last] => last.ends_with("token") || ["key", "keys", "auth", "sig", "pwd"].contains(&last),
            [] => false,
        }
}

/// `text` with its secrets replaced: `--api-key X`, `token=X`, `Bearer X`, a URL's user and password,
/// and words that begin as API keys do.
pub fn for_terminal(text: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || ",&?;'\"[](){}".contains(c);
    let (mut secret_follows, mut in_key_list) = (false, false);
    let redact_piece = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        let separator = &piece[word.len()..];
        if word.is_empty() || word == ":" {
            return piece.to_owned();
        }
        let is_scheme = ["bearer", "basic"].contains(&word.to_lowercase().as_str());
        in_key_list &= !word.starts_with(['-', '<', '>', '|']);
        let is_value = (secret_follows || in_key_list) && !is_scheme && !word.starts_with("--");
        in_key_list = (in_key_list || KEY_LIST_FLAGS.contains(&word))
            && !separator.contains([';', '&', ')', ']', '\n']);
        let announces = (word.starts_with('-') && !word.contains('=')) || word.ends_with([':', '=']);
        secret_follows = word.eq_ignore_ascii_case("bearer")
            || (secret_follows && is_scheme)
            || ((announces || separator.starts_with(['"', '\''])) && !is_value && is_secret(word));
        let kept = if is_value { REDACTED.into() } else { one_word(word) };
        kept + separator
    };
    text.split_inclusive(is_separator).map(redact_piece).collect()
}

/// `text` without a `secret` that is known, also where the text was cut off in the middle of it.
pub fn without(text: &str, secret: &str) -> String {
    const MIN_PART: usize = 4;
    let text = text.replace(secret, REDACTED);
    let before_part = (MIN_PART..secret.len()).rev().find_map(|end| text.strip_suffix(secret.get(..end)?));
    before_part.map_or_else(|| text.clone(), |kept| format!("{kept}{REDACTED}"))
}

fn one_word(word: &str) -> String {
    if let Some((name, _)) = word.split_once('=').filter(|(name, value)| is_secret(name) && !value.is_empty())
    {
        return format!("{name}={REDACTED}");
    }
    if let Some((scheme, rest)) = word.split_once("://")
        && let Some(at) = rest.split('/').next().and_then(|authority| authority.rfind('@'))
    {
        return format!("{scheme}://{REDACTED}{}", &rest[at..]);
    }
    let looks_like_a_key = (word.starts_with("sk-") || word.starts_with("hf_"))
        && word.len() >= 20
        && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    if looks_like_a_key { REDACTED.into() } else { word.into() }
}

/// The value of the setting `name`, without the keys that are known by their names or their forms.
pub fn setting_without_keys(name: &str, value: &str) -> String {
    let unset = ["", "none", "null", "true", "false"].contains(&value.to_lowercase().as_str());
    if is_secret(name) && !unset { REDACTED.into() } else { for_terminal(value) }
}

/// The same for a JSON value.
pub fn json_without_keys<'a>(name: &str, value: &'a Value) -> Value {
    match value {
        Value::Null | Value::Bool(_) => value.clone(),
        Value::String(string) => setting_without_keys(name, string).into(),
        _ if is_secret(name) => REDACTED.into(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), json_without_keys(name, value))).collect()
        }
        Value::Array(items) => {
            // In a list of arguments, an item's name is the flag before it.
            let mut name = "";
            let redact_item = |item: &'a Value| {
                let flag = item.as_str().filter(|flag| flag.starts_with('-'));
                let redacted = json_without_keys(
                    if flag.is_some_and(|flag| flag.starts_with("--")) { "" } else { name },
                    item,
                );
                let goes_on = flag.is_none() && KEY_LIST_FLAGS.contains(&name);
                name = if goes_on { name } else { flag.filter(|flag| !flag.contains('=')).unwrap_or("") };
                redacted
            };
            items.iter().map(redact_item).collect()
        }
        Value::Number(_) => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn every_key_of_a_list_is_redacted_and_nothing_after_it() {
        let redacted = super::for_terminal("serve m --api-key one two --port 1; echo done");
        assert_eq!(redacted, "serve m --api-key <redacted> <redacted> --port 1; echo done");
        assert_eq!(
            super::for_terminal("serve --api-key one; echo done"),
            "serve --api-key <redacted>; echo done"
        );
        let words = super::json_without_keys("argv", &json!(["--api-key", "one", "two", "--port", "1"]));
        assert_eq!(words, json!(["--api-key", "<redacted>", "<redacted>", "--port", "1"]));
    }

    #[test]
    fn the_start_of_a_key_at_the_end_of_a_cut_message_is_redacted() {
        assert_eq!(
            super::without("no key swordfish or sword", "swordfish"),
            "no key <redacted> or <redacted>"
        );
    }
}
