//! Folded stacks, as `py-spy record --format raw` and the flame graph tools write them: `main;work;sort 12`.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

use anyhow::{Context, Result, ensure};
use formats::pattern;
use inferno::collapse::{Collapse, perf};

use super::ranks::{MAX_RANKS, slowest};
use super::tree::CallTree;

const MAX_LINE_BYTES: usize = 1 << 20;
/// Counts above this could add up to infinity.
const MAX_COUNT: f64 = 1e20;

/// The count at the top of each stack. Of the processes of a server's ranks, the slowest counts.
pub fn read(mut text: impl BufRead) -> Result<BTreeMap<String, f64>> {
    let mut of_ranks = BTreeMap::<String, CallTree>::new();
    let mut of_others = CallTree::default();
    let mut bytes = Vec::new();
    for number in 1_u64.. {
        if !read_line(&mut text, &mut bytes)? {
            break;
        }
        ensure!(
            bytes.len() < MAX_LINE_BYTES,
            "line {number} is over 1 MiB; give folded stacks or a Chrome trace"
        );
        let line = String::from_utf8_lossy(&bytes);
        // Joined files keep each one's byte-order mark, and old Windows tools end a file with 0x1a.
        let line = line.trim_matches(['\u{feff}', '\u{1a}']);
        if line.trim().is_empty() || line.starts_with('#') {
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
        let processes =
            pattern!(r#"(?s)^process \d+:".*"(;|$)"#).find(stack).map_or("", |found| found.as_str());
        let stack = &stack[processes.len()..];
        // vLLM and SGLang put a worker's rank in its title, as in `VLLM::Worker_TP3`.
        let tree = match pattern!(r"::\w*?_((?:DP\d+_)?)(?:PP\d+_)?(TP\d+)").captures(processes) {
            Some(rank) => {
                ensure!(of_ranks.len() < MAX_RANKS, "it has over {MAX_RANKS} ranks");
                of_ranks.entry(format!("{}{}", &rank[1], &rank[2])).or_default()
            }
            None => &mut of_others,
        };
        let stack = pattern!(r"\.py:\d+\)").replace_all(stack, ".py)");
        let mut node = None;
        for frame in stack.split(';').map(str::trim).filter(|frame| !frame.is_empty()) {
            let name = tree.name(frame)?;
            node = tree.child(node, name)?;
        }
        tree.add(node, count);
    }
    let mut stacks = of_others.stacks();
    let ranks: Vec<_> = of_ranks.values().map(CallTree::stacks).collect();
    for (stack, count) in slowest(&ranks) {
        *stacks.entry(stack).or_default() += count;
    }
    Ok(stacks)
}

/// Reads a line that ends in LF, CRLF or CR, or its start if it is too long. Returns whether there was one.
fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    while line.len() < MAX_LINE_BYTES {
        let bytes = text.fill_buf()?;
        if bytes.is_empty() {
            return Ok(!line.is_empty());
        }
        let end = bytes.iter().position(|byte| b"\r\n".contains(byte));
        let length = end.unwrap_or(bytes.len());
        let ends_in_cr = bytes.get(length) == Some(&b'\r');
        line.extend(&bytes[..length]);
        text.consume(length + usize::from(end.is_some()));
        if ends_in_cr && text.fill_buf()?.starts_with(b"\n") {
            text.consume(1);
        }
        if end.is_some() {
            break;
        }
    }
    Ok(true)
}

/// The nanoseconds at the top of each stack, in what `perf script` prints for the event `cpu-clock`.
pub fn from_perf_script(script: impl BufRead) -> Result<BTreeMap<String, f64>> {
    let mut folded = Vec::new();
    perf::Folder::default().collapse(script, &mut folded)?;
    // Each stack begins with its thread's name, which often holds a number that differs between starts.
    let folded = String::from_utf8_lossy(&folded);
    read(pattern!(r"(?m)^[^;\n]*;").replace_all(&folded, "").as_bytes())
}
