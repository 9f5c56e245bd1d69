//! Goes through a text, keeps each word that is known to be harmless, and puts a digest in place of the others.

use std::path::Path;

use formats::{Captures, pattern};

use super::digest::digest;
use super::vocabulary::{Place, is_harmless};

/// `name` is that of the flag or the setting whose value `text` is, or else empty.
pub fn keep_harmless(text: &str, name: &str) -> String {
    let text = without_quoted_prose(text);
    let words = pattern!(r#"(<redacted>|<hidden(?::\d{7})?>)|([^\s,;&?|'"`()\[\]{}<>=\\]+)(=|['"]:)?"#);
    let mut follows_model_name = names_a_model(name);
    let keep = |found: &Captures| {
        let Some(word) = found.get(2).map(|word| word.as_str()) else {
            follows_model_name = false;
            return found[0].to_owned();
        };
        let is_model = follows_model_name && pattern!(r"^[\w.~/][\w./+-]*(:[\w.-]+)?$").is_match(word);
        let after_name = found.get(3).map_or("", |sign| sign.as_str());
        let is_name = !after_name.is_empty() || word.starts_with("--");
        // `vllm serve` takes its model with no flag.
        follows_model_name = (is_name && names_a_model(word)) || ["serve", "-m", "-hf"].contains(&word);
        if is_model {
            return found[0].to_owned();
        }
        keep_word(word, if is_name { Place::Name } else { Place::Value }) + after_name
    };
    words.replace_all(&text, keep).into_owned()
}

/// Whether a flag or a setting names a model or a version. A run is known by those, so they are stored anyway.
fn names_a_model(name: &str) -> bool {
    pattern!(concat!(
        r"^(-m|-hf|--alias)$|(^|^--|\.)",
        r"((served[_-])?model([_-](name|path|id|alias|tag))?|tokenizer([_-]path)?|revision|version|build_info)$",
    ))
    .is_match(name)
}

/// Whether `text` reads as a sentence. It could then be a prompt, even if each of its words is a known one.
pub fn is_prose(text: &str) -> bool {
    let has_settings = pattern!(r"=|(^|\s)--?[A-Za-z]|^[\[{]").is_match(text);
    !has_settings && pattern!(r"(?:^|\s)(?:\p{L}+[,.:]? ){3}\p{L}").is_match(text)
}

fn without_quoted_prose(text: &str) -> String {
    let hide = |found: &Captures| {
        let quote = &found[0][..1];
        let inside = &found[0][1..found[0].len() - 1];
        if is_prose(inside) { format!("{quote}{}{quote}", digest(inside)) } else { found[0].to_owned() }
    };
    let text = pattern!(r#""[^"]*""#).replace_all(text, hide);
    // An apostrophe has a letter before it, and an opening quote has none.
    pattern!(r"(?-u:\B)'[^']*'(?-u:\B)").replace_all(&text, hide).into_owned()
}

/// A word may be a URL or a list of paths, whose parts are judged one by one.
pub fn keep_word(word: &str, place: Place) -> String {
    if is_harmless(word, place) {
        return word.to_owned();
    }
    pattern!("[^:@]+").replace_all(word, |found: &Captures| keep_path(&found[0])).into_owned()
}

/// The name of a file or a folder that exists on this machine is no key.
fn keep_path(path: &str) -> String {
    let existing = Path::new(path).ancestors().find(|ancestor| ancestor.exists());
    let (kept, rest) = path.split_at(existing.map_or(0, |ancestor| ancestor.as_os_str().len()));
    let keep_part = |found: &Captures| {
        let part = &found[0];
        if is_harmless(part, Place::Value) { part.to_owned() } else { digest(part) }
    };
    format!("{kept}{}", pattern!("[^/]+").replace_all(rest, keep_part))
}
