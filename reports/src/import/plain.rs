//! Text, numbers and dates as editors, terminals and spreadsheets leave them.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Results and logs pack to a tenth or so. Gzip can reach a thousandth, and all is held in memory.
const MAX_PACKING: usize = 200;
/// Up to this size, a file may be packed as tightly as it likes.
const SMALL_BYTES: usize = 8 << 20;
/// The years 2000 to 2099, in seconds since 1970.
const CENTURY: Range<f64> = 946_684_800.0..4_102_444_800.0;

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
    let bytes = &*unpacked(bytes)?;
    let decoded = match bytes {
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

fn unpacked(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes.into());
    }
    let (mut unpacked, limit) = (Vec::new(), bytes.len().saturating_mul(MAX_PACKING).max(SMALL_BYTES));
    let mut decoder = MultiGzDecoder::new(bytes).take(limit as u64 + 1);
    decoder.read_to_end(&mut unpacked).context("its gzip data is damaged")?;
    ensure!(
        unpacked.len() <= limit,
        "it unpacks to over {MAX_PACKING} times its size; if that is right, unpack it first"
    );
    Ok(unpacked.into())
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

/// `number` without its fraction, if it can be a count of tokens or requests.
pub fn count(number: f64) -> Option<u32> {
    (0.0..=f64::from(u32::MAX)).contains(&number).then_some(number as u32)
}

/// Seconds, milliseconds, microseconds or nanoseconds since 1970: at most one gives a date in this century.
pub fn epoch(number: f64) -> Option<Timestamp> {
    let per_second = [1.0, 1e3, 1e6, 1e9].into_iter().find(|unit| CENTURY.contains(&(number / unit)))?;
    Timestamp::from_millisecond((number * (1e3 / per_second)).round() as i64).ok()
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn packed_text_may_be_in_any_encoding() {
        for bytes in ["5 µs".as_bytes(), b"5 \xb5s", b"\xff\xfe5\0 \0\xb5\0s\0"] {
            assert_eq!(text(&gzip(bytes)).unwrap(), "5 µs");
        }
    }

    #[test]
    fn a_small_file_does_not_unpack_without_end() {
        let mebibyte = gzip(&vec![b' '; 1 << 20]);
        assert_eq!(unpacked(&mebibyte.repeat(8)).unwrap().len(), 8 << 20);
        assert!(text(&mebibyte.repeat(9)).unwrap_err().to_string().contains("unpack it first"));
    }
}
