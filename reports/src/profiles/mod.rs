//! Profiles go in, from `perf`, `py-spy` or a Chrome trace, and a [`ProfileDiff`] comes out.

mod diff;
mod flame;
mod folded;
mod owners;
mod trace;
mod tree;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;
use runs::{Attachment, Profile, StoredRun};

pub use diff::{FunctionChange, ProfileDiff, Trend, Unit};
pub use folded::from_perf_script;

/// The source of a profile that was read from folded stacks. Its values are the file's own counts.
pub const FOLDED: &str = "folded stacks";
/// The source of a trace's events on the GPU.
pub const GPU_TRACE: &str = "GPU kernels";
/// The source of a trace's other events.
pub const HOST_TRACE: &str = "host trace";

/// The profiles that are stored with `runs`.
pub fn of_runs(runs: &[&StoredRun]) -> Result<Vec<Profile>> {
    let each = runs.iter().map(|one| <Vec<Profile>>::read(&one.folder)).collect::<Result<Vec<_>>>()?;
    Ok(each.into_iter().flatten().flatten().collect())
}

/// The profiles in a Chrome trace or a file of folded stacks, which may be gzipped. A trace gives milliseconds in all.
pub fn read_file(path: &Path) -> Result<Vec<Profile>> {
    let open = || {
        let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
        if file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
            read(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(file)))
        } else {
            read(file)
        }
    };
    open().with_context(|| format!("cannot read the profile {}", path.display()))
}

/// The same for bytes that are not compressed.
pub fn read<R: std::io::Read>(mut text: BufReader<R>) -> Result<Vec<Profile>> {
    if text.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        text.consume(3);
    }
    // A stack may begin with a bracket too, as in `[unknown];main 3`.
    let start = String::from_utf8_lossy(text.fill_buf()?);
    if formats::pattern!(r#"^\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))"#).is_match(&start) {
        trace::read(text)
    } else {
        Ok(vec![Profile { source: FOLDED.into(), stacks: folded::read(text)? }])
    }
}

/// Adds up the `parts` of one pass that have one source, such as the traces of several ranks, and multiplies the
/// sums by `factor`.
pub fn summed(parts: impl IntoIterator<Item = Profile>, factor: f64) -> Vec<Profile> {
    let mut sums: Vec<Profile> = Vec::new();
    for Profile { source, stacks } in parts {
        let place = sums.iter().position(|sum| sum.source == source).unwrap_or_else(|| {
            sums.push(Profile { source, ..Profile::default() });
            sums.len() - 1
        });
        for (stack, value) in stacks {
            *sums[place].stacks.entry(stack).or_default() += value * factor;
        }
    }
    sums
}
