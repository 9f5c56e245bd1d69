//! Settings as Python prints them: `a=1, b='x', c=Config(d=None), e={'f': [1, 2]}`.

use std::collections::BTreeMap;

use formats::pattern;

/// A setting that is nested deeper, or whose key is longer, stays whole as one value.
const MAX_DEPTH: usize = 4;
const MAX_KEY_BYTES: usize = 256;

/// Each setting up to the bracket that closes `text`'s list, with nested keys joined by dots.
pub fn settings(text: &str) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    add(text, "", &mut settings);
    settings
}

fn add(text: &str, prefix: &str, settings: &mut BTreeMap<String, String>) {
    let setting = pattern!(r#"(?s)^\s*(?:(\w+)=|['"]([\w.-]+)['"]:)\s*(.*?)\s*$"#);
    let nested = pattern!(r#"(?s)^(?:\w+\(|\{)(\s*(?:\w+=|['"][\w.-]+['"]:).*)"#);
    for found in items(text).into_iter().filter_map(|item| setting.captures(item)) {
        let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
        let (key, value) = (format!("{prefix}{name}"), &found[3]);
        let has_room = key.len() <= MAX_KEY_BYTES && key.split('.').count() < MAX_DEPTH;
        match nested.captures(value) {
            // A secret's parts would lose the name that marks them.
            Some(inner) if has_room && !runs::redact::is_secret(name) => {
                add(&inner[1], &format!("{key}."), settings);
            }
            _ => {
                let address = pattern!(r" at 0x[0-9a-f]+");
                settings.insert(key, address.replace_all(value.trim_matches(['\'', '"']), "").into_owned());
            }
        }
    }
}

/// Splits at the commas that are outside quotes and brackets.
fn items(text: &str) -> Vec<&str> {
    let (mut items, mut start, mut depth, mut quote) = (Vec::new(), 0, 0, None);
    let mut letters = text.char_indices();
    while let Some((place, letter)) = letters.next() {
        match (quote, letter) {
            (Some(_), '\\') => drop(letters.next()),
            (Some(open), _) => quote = Some(open).filter(|&open| open != letter),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') if depth == 0 => return [items, vec![&text[start..place]]].concat(),
            (None, ')' | ']' | '}') => depth -= 1,
            (None, ',') if depth == 0 => {
                items.push(&text[start..place]);
                start = place + 1;
            }
            _ => {}
        }
    }
    [items, vec![&text[start..]]].concat()
}
