//! JSON as Python writes it, or as a person leaves it after editing.

use std::borrow::Cow;

use regex::Captures;

use crate::pattern;

/// Rewrites what serde refuses. `NaN` and `-Infinity` become null, `Infinity` becomes `"inf"`, half of a
/// surrogate pair becomes U+FFFD, and a comma before a closing bracket is removed.
pub fn repair(text: &str) -> Cow<'_, str> {
    // A string need not close, or the search for its end would start again at each later quote.
    let token = pattern!(r#""(?:[^"\\]|\\.)*"?|-?Infinity|NaN|,\s*[\]}]"#);
    let escape = pattern!(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})|\\.");
    let repair_escape = |found: &Captures| found.get(1).map_or(&found[0], |_| "\u{fffd}").to_owned();
    token.replace_all(text, |found: &Captures| match &found[0] {
        "Infinity" => "\"inf\"".to_owned(),
        "-Infinity" | "NaN" => "null".to_owned(),
        string if string.contains("\\u") => escape.replace_all(string, repair_escape).into_owned(),
        other => other.trim_start_matches(',').to_owned(),
    })
}

#[test]
fn only_what_is_invalid_is_rewritten() {
    assert_eq!(repair("[NaN, Infinity, -Infinity, ]"), r#"[null, "inf", null ]"#);
    assert_eq!(repair(r#""\ud83d \ude00""#), "\"\u{fffd} \u{fffd}\"");
    let valid = r#"{"NaN, }": "\" NaN \ud83d\ude00 \\ud83d"}"#;
    assert_eq!(repair(valid), valid);
}
