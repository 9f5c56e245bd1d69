//! Text, numbers and dates as editors, terminals and spreadsheets leave them.

use std::io::Read;

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is valid"));
        &*COMPILED
    }};
}
pub(crate) use pattern;

/// A file's content with plain line ends and spaces, and no decoration.
pub fn text(bytes: &[u8]) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    let decoded = match bytes {
        [0x1f, 0x8b, ..] => {
            let mut unpacked = Vec::new();
            MultiGzDecoder::new(bytes).read_to_end(&mut unpacked).context("its gzip data is damaged")?;
            String::from_utf8_lossy(&unpacked).into_owned()
        }
        [0xff, 0xfe, ..] | [1..=255, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, _, ..] => utf16(bytes, u16::from_be_bytes),
        // What is not UTF-8 is most likely a Windows code page, which Latin-1 is near enough to.
        _ => String::from_utf8(bytes.to_vec())
            .unwrap_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect()),
    };
    let plain = decoded.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{a0}', '\u{202f}'], " ");
    // Colour codes, also where a paste has lost or spelt out their escape character, and Markdown fences.
    let decoration = pattern!(
        r"(?m)\x1b\[[0-9;?]*[A-Za-z]|(?:\^\[|␛|\\(?:u001b|x1b|033))?\[[0-9]{1,2}(?:;[0-9]{1,3})*m|^[ \t]*(?:```|~~~)\w*"
    );
    Ok(decoration.replace_all(&plain.replace(['\u{feff}', '\u{200b}', '\u{1a}'], ""), "").into_owned())
}

/// Whether `text` can only be a number with a decimal comma, such as `27,01` or `1.234,5`.
pub fn has_decimal_comma(text: &str) -> bool {
    pattern!(r"^(?:[\d. ']*\d,(?:\d{1,2}|\d{4,})|0,\d+|\d+(?:\.\d{3})+,\d+)$").is_match(text.trim())
}

/// A number with or without separators between its thousands.
pub fn number(text: &str, decimal_comma: bool) -> Option<f64> {
    let (thousands, decimal) = if decimal_comma { ('.', ',') } else { (',', '.') };
    let text = text.trim();
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let groups: Vec<_> = whole.split([thousands, ' ', '\'', '’']).collect();
    let point = if fraction.is_empty() { "" } else { "." };
    let plain = format!("{}{point}{fraction}", groups.concat());
    groups[1..].iter().all(|group| group.len() == 3).then(|| plain.parse().ok()).flatten()
}

/// A date, or a date and a time, in UTC unless it says otherwise.
pub fn date(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    let spelt = ["%Y%m%d-%H%M%S", "%Y-%m-%d_%H:%M:%S"]
        .into_iter()
        .find_map(|form| DateTime::strptime(form, text).ok());
    let civil = spelt.or_else(|| text.parse().ok()).and_then(|civil| Offset::UTC.to_timestamp(civil).ok());
    text.parse().ok().filter(|_| spelt.is_none()).or(civil)
}
