//! Folded stacks, as `py-spy record --format raw` and the flame graph tools write them: `main;work;sort 12`.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use formats::pattern;
use inferno::collapse::{Collapse, perf};

use super::tree::CallTree;

const MAX_LINE_BYTES: u64 = 1 << 20;
/// Counts above this could add up to infinity.
const MAX_COUNT: f64 = 1e20;

/// The count at the top of each stack.
pub fn read(mut text: impl BufRead) -> Result<BTreeMap<String, f64>> {
    let (mut tree, mut bytes) = (CallTree::default(), Vec::new());
    for number in 1_u64.. {
        bytes.clear();
        let length = text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64;
        ensure!(length < MAX_LINE_BYTES, "line {number} is over 1 MiB; give folded stacks or a Chrome trace");
        let line = String::from_utf8_lossy(&bytes);
        if length == 0 {
            break;
        } else if line.trim().is_empty() || line.starts_with('#') {
            continue;
        }
        let (stack, count) = line.trim().rsplit_once([' ', '\t']).unwrap_or(("", line.trim()));
        let count = count.parse().ok().filter(|count| (0.0..MAX_COUNT).contains(count)).with_context(|| {
            format!(
                "line {number} does not end in a count; give folded stacks such as `main;work 12`, or a Chrome \
                 trace, in UTF-8"
            )
        })?;
        // py-spy begins a stack with its process's id and command line, and gives each frame a line number.
        // None of them is the same in another version, and the command line may hold a key.
        let stack = pattern!(r#"(?s)^process \d+:".*"(;|$)"#).replace(stack, "");
        let stack = pattern!(r"\.py:\d+\)").replace_all(&stack, ".py)");
        let mut node = None;
        for frame in stack.split(';').map(str::trim).filter(|frame| !frame.is_empty()) {
            let name = tree.name(frame)?;
            node = tree.child(node, name)?;
        }
        tree.add(node, count);
    }
    Ok(tree.stacks())
}

/// The nanoseconds at the top of each stack, in what `perf script` prints for the event `cpu-clock`.
pub fn from_perf_script(script: impl BufRead) -> Result<BTreeMap<String, f64>> {
    let mut folded = Vec::new();
    perf::Folder::default().collapse(script, &mut folded)?;
    // Each stack begins with its thread's name, which often holds a number that differs between starts.
    let folded = String::from_utf8_lossy(&folded);
    read(pattern!(r"(?m)^[^;\n]*;").replace_all(&folded, "").as_bytes())
}
