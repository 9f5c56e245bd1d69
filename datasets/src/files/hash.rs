//! Identifies a dataset file by its contents. Stored runs hold this hash, so it must never change.

use std::hash::Hasher;
use std::io::{self, BufRead, ErrorKind, Write};

use anyhow::{Context, Result};
use twox_hash::XxHash64;

use super::{DataFile, PARQUET_MAGIC};

impl DataFile {
    /// The XXH64 of a text file as UTF-8 with LF line endings, or of a Parquet file's bytes.
    pub fn content_hash(&self) -> Result<String> {
        let mut file = self.open()?;
        let is_text = !file.fill_buf()?.starts_with(PARQUET_MAGIC);
        let mut sink = ContentHasher { hasher: XxHash64::with_seed(0), is_text, after_cr: false };
        let copied = match is_text {
            true => {
                io::copy(&mut io::BufReader::with_capacity(1 << 16, self.encoding.decode(file)?), &mut sink)
            }
            false => io::copy(&mut file, &mut sink),
        };
        // A truncated gzip file is sampled up to the cut, so it is hashed up to the cut.
        if !copied.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof) {
            copied.with_context(|| format!("{} is damaged; fetch it again", self.path.display()))?;
        }
        Ok(format!("{:016x}", sink.hasher.finish()))
    }
}

/// Hashes what is written to it. In text, CRLF and a lone CR both count as LF.
struct ContentHasher {
    hasher: XxHash64,
    is_text: bool,
    after_cr: bool,
}

impl Write for ContentHasher {
    /// Takes the bytes up to and including the first CR.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let start = usize::from(self.after_cr && bytes.starts_with(b"\n"));
        let cr = memchr::memchr(b'\r', bytes).filter(|_| self.is_text);
        self.hasher.write(&bytes[start..cr.unwrap_or(bytes.len())]);
        self.after_cr = cr.is_some();
        if self.after_cr {
            self.hasher.write(b"\n");
        }
        Ok(cr.map_or(bytes.len(), |at| at + 1))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
