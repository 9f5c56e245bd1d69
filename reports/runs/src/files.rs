//! How the store's files are named, and written so that no reader sees half of one.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

pub(crate) const RUN_FILE: &str = "run.json";
pub(crate) const RECORDS_FILE: &str = "requests.jsonl";
/// Stands in place of the records of a run that was pruned.
pub(crate) const PRUNED_FILE: &str = "pruned";
/// The extension of whatever is still being written, or never was finished.
pub(crate) const UNFINISHED: &str = "partial";
/// File systems allow 255 bytes in a name.
const MAX_FOLDER_NAME: usize = 240;

/// A label as one harmless path component: what is not plain is escaped as in a URL.
pub(crate) fn folder_name(label: &str) -> Result<String> {
    ensure!(!label.trim().is_empty(), "the label is empty; name the version, such as --label v1.2.0");
    let hides = |place: usize| place == 0 || label[place..] == format!(".{UNFINISHED}");
    let escape = |(place, byte): (usize, u8)| match byte {
        b'.' if hides(place) => "%2E".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let name: String = label.bytes().enumerate().map(escape).collect();
    ensure!(name.len() <= MAX_FOLDER_NAME, "the label is too long for a folder's name; shorten it");
    Ok(name)
}

/// Writes `value` in place of the file at `path`, all at once or not at all. Of two writers, the later wins.
pub fn replace_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace_file(path, |file| {
        serde_json::to_writer_pretty(&mut *file, value)?;
        file.write_all(b"\n")
    })
}

/// Replaces the file at `path` with what `write` writes, all at once or not at all.
pub fn replace_file<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<(), E>,
) -> Result<(), E> {
    // A pipe or a device such as /dev/stdout is written in place, and a link keeps its target.
    if path.exists() && !path.is_file() {
        let file = File::create(path)?;
        let mut file = BufWriter::new(&file);
        return write(&mut file).and_then(|()| Ok(file.flush()?));
    }
    let path = path.canonicalize().unwrap_or(path.into());
    // As for any other file, the umask decides who may read it.
    let temporary = tempfile::Builder::new()
        .suffix(&format!(".{UNFINISHED}"))
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(".".as_ref()))?;
    let mut file = BufWriter::with_capacity(1 << 16, temporary.as_file());
    write(&mut file)?;
    file.into_inner().map_err(io::Error::from)?.sync_all()?;
    temporary.persist(path).map_err(io::Error::from)?;
    Ok(())
}

pub(crate) fn is_unfinished(folder: &Path) -> bool {
    folder.extension().is_some_and(|extension| extension == UNFINISHED)
}

/// Waits for other writers of `folder`, and keeps them out while the result lives. Some file systems have no locks.
pub(crate) fn lock(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|folder| folder.lock().is_ok())
}
