//! Reads one file of either format: a Chrome trace or folded stacks.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result};
use formats::{Encoding, pattern, tell};
use runs::Profile;

use super::repair::Repaired;
use super::{FOLDED, folded, trace};

/// This much of a file tells its format, and holds what a trace says of itself.
const HEAD_BYTES: u64 = 64 << 10;

/// The profiles in a Chrome trace or a file of folded stacks, which may be gzipped. A trace gives milliseconds in all.
pub fn read_file(path: &Path) -> Result<Vec<Profile>> {
    let profiles = match open(path).and_then(|text| read_named(text, &path.display().to_string())) {
        // A pipe cannot be read twice.
        Err(error) if error.is::<trace::BrokenJson>() && path.is_file() => read_repaired(path),
        profiles => profiles,
    };
    profiles.with_context(|| format!("cannot read the profile {}", path.display()))
}

/// The same for text in UTF-8 that is not compressed.
pub fn read(text: impl BufRead) -> Result<Vec<Profile>> {
    read_named(text, "the trace")
}

fn read_named(mut text: impl BufRead, name: &str) -> Result<Vec<Profile>> {
    let head = head(&mut text)?;
    // A stack may begin with a bracket too, as in `[unknown];main 3`.
    let is_trace =
        pattern!(r#"^\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))"#).is_match(&String::from_utf8_lossy(&head));
    let text = Cursor::new(head).chain(text);
    if is_trace {
        trace::read(text, name)
    } else {
        Ok(vec![Profile { source: FOLDED.into(), stacks: folded::read(text)? }])
    }
}

/// The rank that PyTorch states at the start of a trace.
pub(super) fn stated_rank(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let head = head(&mut open(path).ok()?).ok()?;
    let head = String::from_utf8_lossy(&head);
    let found = pattern!(r#""distributedInfo":\s*\{[^{}]*?"rank":\s*(\d+)"#).captures(&head)?;
    Some(found[1].to_owned())
}

fn read_repaired(path: &Path) -> Result<Vec<Profile>> {
    let profiles = trace::read(Repaired::new(open(path)?), &path.display().to_string())?;
    tell!(
        "warning: {} is not valid JSON, and was read with its broken names and values repaired. If its list of events \
         has no end, it may have been cut short.",
        path.display()
    );
    Ok(profiles)
}

fn open(path: &Path) -> Result<impl BufRead + use<>> {
    let text = Encoding::default().decode(BufReader::new(File::open(path)?))?;
    Ok(BufReader::with_capacity(1 << 16, text))
}

fn head(text: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    text.take(HEAD_BYTES).read_to_end(&mut head).context("it is cut short or damaged; fetch it again")?;
    Ok(head)
}
