//! Text, numbers and dates as editors, terminals and spreadsheets leave them.

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use formats::{Encoding, pattern};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Results and logs compress about 10 to 1. Gzip can reach 1,000 to 1, and the whole text is held in memory.
const MAX_COMPRESSION_RATIO: usize = 200;
/// A file that unpacks to no more than this is exempt from that limit.
const SMALL_BYTES: usize = 8 << 20;
/// The years 2000 to 2099, in seconds since 1970.
const CENTURY: Range<f64> = 946_684_800.0..4_102_444_800.0;

/// A file's text, unpacked, decoded and cleaned. An invalid byte gives a `formats::InvalidText` error.
pub fn text(bytes: &[u8], encoding: Encoding) -> Result<String> {
    let (mut decoded, limit) =
        (Vec::new(), bytes.len().saturating_mul(MAX_COMPRESSION_RATIO).max(SMALL_BYTES));
    let mut reader = encoding.decode(bytes)?.take(limit as u64 + 1);
    reader.read_to_end(&mut decoded).context("its gzip data is damaged")?;
    ensure!(
        decoded.len() <= limit,
        "it unpacks to over {MAX_COMPRESSION_RATIO} times its size; if that is right, unpack it first"
    );
    Ok(clean(&encoding.validate(decoded, 1)?))
}

/// Normalises line endings and spaces, and removes what a terminal or Markdown added.
pub fn clean(text: &str) -> String {
    let plain = text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{a0}', '\u{202f}'], " ");
    // Colour codes, also where a paste has lost or spelt out their escape character, and Markdown fences.
    let decoration = pattern!(
        r"(?m)\x1b\[[0-9;?]*[A-Za-z]|(?:\^\[|␛|\\(?:u001b|x1b|033))?\[[0-9]{1,2}(?:;[0-9]{1,3})*m|^[ \t]*(?:```|~~~)\w*"
    );
    decoration.replace_all(&plain.replace(['\u{feff}', '\u{200b}', '\u{1a}'], ""), "").into_owned()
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
        for (bytes, encoding) in
            [("5 µs".as_bytes(), "utf-8"), (b"5 \xb5s", "latin1"), (b"\xff\xfe5\0 \0\xb5\0s\0", "utf-8")]
        {
            assert_eq!(text(&gzip(bytes), encoding.parse().unwrap()).unwrap(), "5 µs");
        }
    }

    #[test]
    fn a_small_file_does_not_unpack_without_end() {
        let mebibyte = gzip(&vec![b' '; 1 << 20]);
        assert_eq!(text(&mebibyte.repeat(8), Encoding::default()).unwrap().len(), 8 << 20);
        assert!(
            text(&mebibyte.repeat(9), Encoding::default())
                .unwrap_err()
                .to_string()
                .contains("unpack it first")
        );
    }
}
