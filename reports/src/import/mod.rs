//! Other tools' result files go in, and runs come out, with the figures that those tools gave.
//!
//! A file is known by its content, never by its name. Each format's reader fills a `Draft`, which
//! then derives what is missing, drops what only looks like a figure, and removes secrets.

mod action_benchmark;
mod aiperf;
mod arguments;
mod draft;
mod guidellm;
mod identity;
mod json;
mod plain;
mod printed;
mod requests;
mod server_log;
mod sweep;
mod titles;
mod vllm;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use formats::{Encoding, InvalidText};
use jiff::Timestamp;
use runs::{Cut, RunData, Server, Status, Store, StoredRun};

pub use plain::date;

use crate::accounts::Accounts;
use crate::text::{count, distinct, some_of};
use draft::Draft;
use identity::Identity;
use server_log::Copies;

const FORMATS: &str = "give the output of vLLM, SGLang, GuideLLM (benchmarks.json), AIPerf (profile_export_aiperf.json) \
     or github-action-benchmark (data.js). Of servers' logs, only vLLM's and SGLang's are read";
/// Commands that read result files without storing them have no `--encoding`, so this names the one that has.
const ENCODING_ADVICE: &str = "save it as UTF-8, or name its encoding with `report import --encoding`, such as \
     windows-1252 or utf-16le";
/// A result file is held in memory several times over while it is read.
const MAX_FILE_BYTES: u64 = 512 << 20;
/// Deep enough for the folders that sweeps and AIPerf make, and no deeper.
const MAX_DEPTH: usize = 3;
/// The limit on a name that is given once and copied many times, such as a suite's into each of its runs.
const MAX_NAME_BYTES: usize = 256;

/// What a set of files holds.
#[derive(Default)]
pub struct Imported {
    /// Their `id`s follow from their content, and only those of a history have a label.
    pub runs: Vec<RunData>,
    pub warnings: Vec<String>,
    /// For each run's id: its index in `runs` when it was read, and what its id in a store follows from.
    identities: BTreeMap<String, (usize, Identity)>,
}

/// Reads files and folders that describe one version. A file with no result in it, such as a
/// server's log or the output of `collect_env`, describes the server of all the others.
pub fn read(paths: &[PathBuf]) -> Result<Imported> {
    read_encoded(paths, Encoding::default())
}

/// Like [`read`], for files in `encoding`.
pub fn read_encoded(paths: &[PathBuf], encoding: Encoding) -> Result<Imported> {
    let (mut drafts, mut servers, mut skipped, mut not_text) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (file, named) in files(paths)? {
        let (found, server) = match read_file(&file, encoding) {
            // A folder of results may hold pictures too.
            Err(error) if error.is::<InvalidText>() && !named => {
                not_text.push(file_name(&file));
                continue;
            }
            Err(error) if error.is::<InvalidText>() => {
                bail!("cannot read {}: {error}; {ENCODING_ADVICE}", file.display())
            }
            read => read.with_context(|| format!("cannot read {}", file.display()))?,
        };
        match (found.is_empty(), server == Server::default()) {
            (false, _) => drafts.extend(found),
            (true, false) => servers.push(server),
            (true, true) if named => bail!("found no benchmark result in {}; {FORMATS}", file.display()),
            (true, true) => skipped.push(file_name(&file)),
        }
    }
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    let mut imported = Imported::default();
    if !not_text.is_empty() {
        let listed = some_of(&not_text, 3);
        let warning =
            format!("Skipped what is not {encoding} text: {listed}. If one is a result, {ENCODING_ADVICE}.");
        ensure!(!drafts.is_empty(), "found no benchmark result in {}. {warning}", some_of(&names, 3));
        imported.warnings.push(warning);
    }
    ensure!(!drafts.is_empty(), "found no benchmark result in {}; {FORMATS}", some_of(&names, 3));
    if !skipped.is_empty() {
        let (how_many, listed) = (count(skipped.len(), "file"), some_of(&skipped, 3));
        imported.warnings.push(format!("Skipped {how_many} with no result: {listed}."));
    }
    let unread = distinct(drafts.iter_mut().flat_map(|draft| std::mem::take(&mut draft.unread)));
    if !unread.is_empty() {
        imported
            .warnings
            .push(format!("Skipped what is neither a time nor a rate: {}.", some_of(&unread, 3)));
    }
    imported.warnings.extend(drafts.iter_mut().flat_map(|draft| std::mem::take(&mut draft.warnings)));
    let server = server_log::merged(&servers);
    Copies::default().count(&server, drafts.len())?;
    drafts.into_iter().for_each(|draft| imported.add(draft.date, draft.finish(&server)));
    Ok(imported)
}

/// Adds to `server` what its log says: the version, the engine's arguments and the size of the KV cache.
pub fn describe_from_log(server: &mut Server, log: &[u8]) {
    let mut read = server_log::ServerLog::default();
    for line in plain::clean(&String::from_utf8_lossy(log)).lines() {
        read.read(line);
    }
    for (name, value) in
        std::mem::take(&mut read.server.settings).into_iter().filter(|(name, _)| Server::is_setting(name))
    {
        let value = runs::redact::setting_without_keys(&name, &value);
        server.settings.entry(name).or_insert(value);
    }
    server_log::fill(server, &Server { environment: Default::default(), ..read.server });
}

impl From<Vec<RunData>> for Imported {
    fn from(runs: Vec<RunData>) -> Self {
        Self { runs, ..Self::default() }
    }
}

impl Imported {
    /// A copy is left out, because it would pass for a repeat with no noise.
    fn add(&mut self, date: Option<Timestamp>, mut data: RunData) {
        let identity = Identity::new(&data.run, date);
        if let Some(earlier) =
            identity.assign(&mut data.run, |id| Some(&self.runs[self.identities.get(id)?.0].run))
        {
            let [source, earlier] =
                [&data.run, earlier].map(|run| run.imported_from.clone().unwrap_or_default());
            self.warnings.push(format!("Left out a result in {source} that is a copy of one in {earlier}."));
        } else {
            self.identities.insert(data.run.id.clone(), (self.runs.len(), identity));
            self.runs.push(data);
        }
    }

    /// Saves the runs that are not among `stored` yet. Those with no label of their own get `label` and `date`.
    /// Returns, for each run, the label under which it was already stored.
    pub fn save(
        &mut self,
        store: &Store,
        stored: &[StoredRun],
        label: &str,
        date: Option<Timestamp>,
    ) -> Result<Vec<Option<String>>> {
        let finished = stored.iter().map(|one| &one.run).filter(|run| run.cut_short != Some(Cut::Unfinished));
        let mut by_id: BTreeMap<_, _> = finished.map(|run| (run.id.as_str(), run)).collect();
        let mut known_as = Vec::new();
        for RunData { run, records } in &mut self.runs {
            let mut identity = self.identities[&run.id].1.clone();
            if run.label.is_empty() {
                identity = identity.labelled(label, date);
                (run.label, run.started_at) = (label.into(), date.unwrap_or(run.started_at));
            }
            let known = identity.assign(run, |id| by_id.get(id).copied());
            known_as.push(known.map(|known| known.label.clone()));
            if known.is_none() {
                store.save(run, records)?;
                by_id.insert(&run.id, run);
            }
        }
        Ok(known_as)
    }

    /// Drops the runs that were interrupted, and says so.
    pub fn without_partial(mut self) -> Self {
        for data in self.runs.extract_if(.., |data| data.run.status == Status::Partial) {
            self.warnings.push(format!(
                "Left out a partial run in {}.",
                data.run.imported_from.unwrap_or(data.run.id)
            ));
        }
        self
    }
}

/// Each file, and whether the user named it.
fn files(paths: &[PathBuf]) -> Result<Vec<(PathBuf, bool)>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(within(path, MAX_DEPTH)?.into_iter().map(|file| (file, false)));
        } else {
            files.push((path.clone(), true));
        }
    }
    Ok(files)
}

fn within(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    let mut files = Vec::new();
    for path in paths.into_iter().filter(|path| !file_name(path).starts_with('.')) {
        if path.is_file() {
            files.push(path);
        } else if path.is_dir() && depth > 1 {
            files.extend(within(&path, depth - 1)?);
        }
    }
    remove_repeats(folder, &mut files);
    Ok(files)
}

/// Takes out the `files` of `folder` that only repeat, or break down, the results of others in it.
fn remove_repeats(folder: &Path, files: &mut Vec<PathBuf>) {
    // AIPerf exports each phase again, the warm-up too.
    if files.iter().any(|file| file.parent() == Some(folder) && file_name(file).ends_with("_aiperf.json")) {
        files.retain(|file| !file.starts_with(folder.join("phases")));
    }
    // `vllm bench sweep` sums its runs up beside them, and again above them.
    if files.iter().any(|file| file_name(file).starts_with("run=")) {
        files.retain(|file| file.with_extension("") != folder.join("summary"));
    }
}

/// A file's results, and what it says of the server.
fn read_file(path: &Path, encoding: Encoding) -> Result<(Vec<Draft>, Server)> {
    let text = plain::text(&formats::read_at_most(path, MAX_FILE_BYTES)?, encoding)?;
    let mut accounts = Accounts::default();
    let (mut drafts, server) = parse(&text, &mut accounts)?;
    // A file that gives no result at all is named as a whole.
    if let Some(first) = drafts.first_mut() {
        first.warnings.extend(accounts.warnings(&file_name(path)));
    }
    // UTF-16 with no byte-order mark is valid UTF-8 full of NULs. A rotated log can have NULs too, and still parses.
    if let Some(nul) = text.find('\0').filter(|_| drafts.is_empty() && server == Server::default()) {
        bail!(InvalidText { line: text[..=nul].lines().count(), encoding });
    }
    let modified = fs::metadata(path)?.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
    for draft in &mut drafts {
        draft.run.imported_from = Some(file_name(path));
        draft.file_date = modified;
    }
    if let [draft] = &mut drafts[..]
        && draft.run.tool.name == aiperf::TOOL
        && let Some(lines) =
            aiperf::requests_file(path).and_then(|path| formats::read_at_most(&path, MAX_FILE_BYTES).ok())
    {
        aiperf::add_requests(draft, &json::values(&plain::text(&lines, encoding)?).unwrap_or_default());
    }
    Ok((drafts, server))
}

fn parse(text: &str, accounts: &mut Accounts) -> Result<(Vec<Draft>, Server)> {
    if let Some(drafts) = action_benchmark::read(text, accounts)? {
        return Ok((drafts, Server::default()));
    }
    if json::start(text).is_some_and(|start| text[..start].trim().is_empty()) {
        let drafts = json_drafts(text, accounts);
        // A log may open with a line of JSON.
        if drafts.is_ok() || !printed::has_summary(text) {
            return Ok((drafts?, Server::default()));
        }
    }
    if let Some(drafts) = sweep::table(text, accounts)? {
        return Ok((drafts, Server::default()));
    }
    let (mut drafts, server) = printed::read(text, accounts)?;
    drafts.extend(sweep::log(text, accounts));
    if let Some(start) = json::start(text).filter(|_| drafts.is_empty()) {
        drafts = json_drafts(&text[start..], accounts).unwrap_or_default();
    }
    Copies::default().count(&server, drafts.len())?;
    drafts.iter_mut().for_each(|draft| server_log::fill(&mut draft.run.server, &server));
    Ok((drafts, server))
}

/// The results in a text of JSON. If it fails, it has counted nothing.
fn json_drafts(text: &str, accounts: &mut Accounts) -> Result<Vec<Draft>> {
    let mut drafts = Vec::new();
    let mut rows = 0;
    let mut unknown = 0;
    for value in &json::values(text)? {
        let own_rows = guidellm::benchmarks(value).len().max(1);
        let mut found = guidellm::read(value);
        if found.is_empty() {
            found.extend(vllm::read(value)?.or_else(|| aiperf::read(value)));
        }
        rows += own_rows;
        unknown += own_rows - found.len();
        drafts.extend(found);
    }
    accounts.expect(rows, "entries");
    accounts.count_used(drafts.len());
    accounts.leave_out(unknown, "those that hold no result");
    Ok(drafts)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}
