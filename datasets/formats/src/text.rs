//! Turns a file's bytes into text. The encoding comes from a byte-order mark or from the user, never from a guess.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::str::FromStr;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

/// The encoding of a file that has no byte-order mark. The default is UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

/// A file has bytes that are not text in its encoding.
#[derive(Debug, PartialEq)]
pub struct InvalidText {
    /// The line that has them, counted from 1.
    pub line: usize,
    /// The encoding that was tried.
    pub encoding: Encoding,
}

/// The bytes of a file, a pipe or a device, unless there are more than `limit`.
pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

impl Encoding {
    /// Streams a file as UTF-8, and unpacks it if it is gzipped. Pass what is read to [`Self::validate`].
    pub fn decode<'a>(self, mut file: impl BufRead + 'a) -> io::Result<impl Read + 'a> {
        let bytes: Box<dyn Read> = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
            _ => Box::new(file),
        };
        // UTF-8 passes through untouched, so that invalid bytes reach `validate` and are not replaced.
        let is_utf8 = self.0 == UTF_8;
        Ok(DecodeReaderBytesBuilder::new()
            .encoding((!is_utf8).then_some(self.0))
            .utf8_passthru(is_utf8)
            .bom_override(true)
            .strip_bom(true)
            .build(bytes))
    }

    /// Checks a piece of [`Self::decode`]'s output, which begins on the file's line `first_line`.
    pub fn validate(self, decoded: Vec<u8>, first_line: usize) -> Result<String, InvalidText> {
        let invalid_after = |valid: &[u8]| InvalidText {
            line: first_line + valid.iter().filter(|&&byte| byte == b'\n').count(),
            encoding: self,
        };
        let text = String::from_utf8(decoded)
            .map_err(|error| invalid_after(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?;
        // A legacy encoding has no U+FFFD of its own, so the decoder put it in place of invalid bytes.
        let is_legacy = ![UTF_8, UTF_16LE, UTF_16BE].contains(&self.0);
        match is_legacy.then(|| text.split_once('\u{fffd}')).flatten() {
            Some((valid, _)) => Err(invalid_after(valid.as_bytes())),
            None => Ok(text),
        }
    }
}

impl Default for Encoding {
    fn default() -> Self {
        Self(UTF_8)
    }
}

impl FromStr for Encoding {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        // Python's spellings, such as `latin-1` and `utf_16_le`, differ from the web's only in punctuation.
        [name.into(), name.replace('_', "-"), name.replace(['_', '-'], "").replace("utf16", "utf-16")]
            .iter()
            .find_map(|label: &String| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()))
            .map(Self)
            .ok_or_else(|| {
                format!("{name:?} is not a known encoding; give one such as windows-1252, utf-16le, gbk or shift_jis")
            })
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name().to_lowercase())
    }
}

impl fmt::Display for InvalidText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {} is not valid {} text", self.line, self.encoding.0.name())
    }
}

impl std::error::Error for InvalidText {}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8], encoding: &str) -> Result<String, String> {
        let (encoding, mut decoded) = (encoding.parse::<Encoding>()?, Vec::new());
        encoding.decode(bytes).unwrap().read_to_end(&mut decoded).unwrap();
        encoding.validate(decoded, 1).map_err(|error| error.to_string())
    }

    #[test]
    fn a_byte_order_mark_wins_over_the_named_encoding() {
        for bytes in [&b"\xef\xbb\xbf5\xc2\xb5"[..], b"\xff\xfe5\0\xb5\0", b"\xfe\xff\x005\0\xb5"] {
            assert_eq!([read(bytes, "utf-8"), read(bytes, "latin-1")], [Ok("5µ".into()), Ok("5µ".into())]);
        }
    }

    #[test]
    fn other_encodings_must_be_named_and_must_fit() {
        assert_eq!(read(b"a\n5\x80", "utf-8"), Err("line 2 is not valid UTF-8 text".into()));
        assert_eq!(read(b"a\n5\x80", "cp1252"), Ok("a\n5€".into()));
        assert_eq!(read(b"5\0\xb5\0", "utf_16_le"), Ok("5µ".into()));
        assert_eq!(read(b"\n\n\x81 ", "shift_jis"), Err("line 3 is not valid Shift_JIS text".into()));
        assert!(read(b"", "ansi").unwrap_err().contains("such as windows-1252"));
    }
}
