//! Moves one file from the hub into the cache, resuming after cuts and checking what arrived.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use formats::tell;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use reqwest::StatusCode;
use sha2::{Digest, Sha256};

use crate::cache::{Cache, create_parent};
use crate::remote::{Described, FileInfo, Remote};

const MAX_ATTEMPTS_WITHOUT_PROGRESS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub fn fetch(remote: &Remote, cache: &Cache, file: &str) -> Result<Option<PathBuf>> {
    let Some(info) = describe(remote, cache, file)? else { return Ok(None) };
    let blob = cache.blob(&info.etag);
    let unwritable = || format!("cannot write {}; free some space, or set HF_HOME", blob.display());
    create_parent(&blob).with_context(unwritable)?;
    let lock = File::create(with_suffix(&blob, ".lock")).with_context(unwritable)?;
    lock.lock().with_context(unwritable)?;
    if !blob.is_file() {
        let path = with_suffix(&blob, ".incomplete");
        let mut partial =
            File::options().create(true).read(true).append(true).open(&path).with_context(unwritable)?;
        match transfer(remote, &info, &mut partial, &progress_bar(file, info.size)) {
            Err(Stop::Disk(error)) => return Err(error).with_context(unwritable),
            Err(Stop::Network(error)) => bail!("{error:#}; the same command will resume the download"),
            Ok(()) => {}
        }
        if !is_intact(&mut partial, &info)? {
            fs::remove_file(&path)?;
            bail!("the download does not match the hub's checksum, and was deleted; run the command again");
        }
        partial.sync_all().and_then(|()| fs::rename(&path, &blob)).with_context(unwritable)?;
    }
    cache.link(&info.commit, file, &info.etag).with_context(unwritable).map(Some)
}

/// Describes `file` at the commit that the cache's other files came from.
fn describe(remote: &Remote, cache: &Cache, file: &str) -> Result<Option<FileInfo>> {
    let pinned = cache.commit();
    let revision = pinned.clone().unwrap_or_else(|| cache.revision.replace('/', "%2F"));
    match remote.describe(&revision, file)? {
        Described::Found(info) => Ok(Some(info)),
        Described::Missing => {
            cache.remember_missing(file);
            Ok(None)
        }
        Described::NotFound => Ok(None),
        Described::NoRevision if pinned.is_none() => bail!("the hub has no {revision} of it; check the name"),
        // A model's files must all be of one commit.
        Described::NoRevision if cache.revision == "main" => {
            bail!(
                "the hub no longer has the cached commit; delete {} to get the newest",
                cache.root.display()
            )
        }
        // The hub squashes the history of its Parquet copies each time that it converts a dataset.
        Described::NoRevision => {
            cache.forget_commit().context("cannot write to the cache; set HF_HOME")?;
            describe(remote, cache, file)
        }
    }
}

enum Stop {
    Network(anyhow::Error),
    Disk(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

/// Appends to `partial` until it is whole, for as long as attempts get further.
fn transfer(remote: &Remote, info: &FileInfo, partial: &mut File, bar: &ProgressBar) -> Result<(), Stop> {
    let mut furthest = partial.metadata()?.len();
    let mut failures = 0;
    loop {
        let error = match attempt(remote, info, partial, bar) {
            Err(Stop::Network(error)) => error,
            done => return done,
        };
        let reached = partial.metadata()?.len();
        failures = if reached > furthest { 0 } else { failures + 1 };
        furthest = furthest.max(reached);
        if failures == MAX_ATTEMPTS_WITHOUT_PROGRESS {
            return Err(Stop::Network(error));
        }
        std::thread::sleep(RETRY_PAUSE * failures);
    }
}

fn attempt(remote: &Remote, info: &FileInfo, partial: &mut File, bar: &ProgressBar) -> Result<(), Stop> {
    let mut have = partial.metadata()?.len();
    if info.size.is_some_and(|size| have >= size) {
        return Ok(());
    }
    let mut body = remote.open(info, have).map_err(Stop::Network)?;
    if body.status() != StatusCode::PARTIAL_CONTENT {
        partial.set_len(0)?;
        have = 0;
    }
    bar.set_position(have);
    bar.reset_eta();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match body.read(&mut buffer) {
            Ok(0) if info.size.is_none_or(|size| have >= size) => return Ok(()),
            Ok(0) | Err(_) => return Err(Stop::Network(anyhow!("it was cut after {}", HumanBytes(have)))),
            Ok(count) => {
                partial.write_all(&buffer[..count])?;
                have += count as u64;
                bar.set_position(have);
            }
        }
    }
}

fn is_intact(file: &mut File, info: &FileInfo) -> io::Result<bool> {
    let length = file.metadata()?.len();
    if info.size.is_some_and(|size| size != length) {
        return Ok(false);
    }
    if info.etag.len() != 2 * Sha256::output_size() {
        return Ok(true);
    }
    let mut hasher = Sha256::new();
    file.rewind()?;
    io::copy(file, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()) == info.etag)
}

fn progress_bar(file: &str, size: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")
        .expect("the template is valid");
    let bar = ProgressBar::new(size.unwrap_or(0)).with_style(style).with_message(file.to_owned());
    if let Some(size) = size.filter(|&size| bar.is_hidden() && size > 1 << 20) {
        tell!("Downloading {file} ({})", HumanBytes(size));
    }
    bar
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
