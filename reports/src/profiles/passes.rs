//! One pass of a load leaves a trace for each rank, stage and front end. This module finds those that belong
//! together, and joins them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use formats::{pattern, tell};
use runs::Profile;

use super::file::{read_file, stated_rank};
use super::ranks::{Stacks, slowest};
use super::{GPU_TRACE, summed};

/// The profiles of one pass.
///
/// Ranks work at the same time, so the slowest counts. Prefill and decode, the stages of a pipeline, and a front end
/// each add to a request's time, so they are added up.
pub fn read_pass(files: &[PathBuf]) -> Result<Vec<Profile>> {
    let mut of_others = Vec::new();
    let mut of_ranks = BTreeMap::<String, Vec<Profile>>::new();
    for path in files {
        let rank = rank(path);
        for profile in read_file(path)? {
            if rank.is_none() && profile.source != GPU_TRACE {
                of_others.push(profile);
            } else {
                of_ranks.entry(rank.clone().unwrap_or_else(|| file_name(path))).or_default().push(profile);
            }
        }
    }
    let mut by_source = BTreeMap::<String, Vec<Stacks>>::new();
    for profile in of_ranks.into_values().flat_map(|stages| summed(stages, 1.0)) {
        by_source.entry(profile.source).or_default().push(profile.stacks);
    }
    let joined = by_source.into_iter().map(|(source, ranks)| Profile { source, stacks: slowest(&ranks) });
    Ok(summed(joined.chain(of_others), 1.0))
}

/// The files of each pass in `path`. A folder within it is one pass, and so is a file whose name has no rank.
pub fn passes_in(path: &Path) -> Result<Vec<Vec<PathBuf>>> {
    let mut passes = BTreeMap::<String, Vec<PathBuf>>::new();
    let mut traces_of_process = BTreeMap::<_, usize>::new();
    for entry in entries(path)? {
        let name = file_name(&entry);
        // PyTorch names a trace by its process and its time, so a process's second trace is of the second pass.
        let pass = if let Some(found) = pattern!(r"^(.*)\.\d{10,}\.pt\.trace\.json").captures(&name) {
            // A process's id differs between starts, and its rank does not.
            let process = pattern!(r"_\d+\b").replace_all(&found[1], "").into_owned();
            let earlier = traces_of_process.entry((process, stated_rank(&entry))).or_default();
            *earlier += 1;
            format!("/{earlier}")
        } else {
            pattern!(r"(?i:(?:\b|_)(?:[tdpe]p|rank)[-_]?\d+)|-(?:EXTEND|PREFILL|DECODE)\b")
                .replace_all(&name, "")
                .into()
        };
        passes.entry(pass).or_default().extend(entries(&entry)?);
    }
    Ok(passes.into_values().collect())
}

/// What tells a file's rank from the others of its stage in a pipeline, if the file is a rank's.
fn rank(path: &Path) -> Option<String> {
    let name = file_name(path);
    let number = |kind: &str| {
        let mut tags = pattern!(r"(?i)(?:\b|_)([td]p|rank)[-_]?(\d+)").captures_iter(&name);
        tags.find(|tag| tag[1].eq_ignore_ascii_case(kind)).map(|tag| tag[2].to_owned())
    };
    match number("tp") {
        Some(tensor_rank) => Some(format!("{tensor_rank} of {:?}", number("dp"))),
        None => number("rank").or_else(|| stated_rank(path)),
    }
}

/// What is in the folder `path`, or else `path` itself.
fn entries(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listed = fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut paths: Vec<_> = listed.flatten().map(|entry| entry.path()).collect();
    // vLLM writes a table of its own beside its traces.
    paths.retain(|path| !file_name(path).starts_with('.') && !file_name(path).contains("profiler_out"));
    // SGLang can also merge the traces of its ranks into one.
    if paths.iter().any(|path| file_name(path).contains("-TP-")) {
        for merged in paths.extract_if(.., |path| file_name(path).starts_with("merged-")) {
            tell!("Left out {}, which repeats the traces of the ranks", merged.display());
        }
    }
    paths.sort();
    Ok(paths)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
