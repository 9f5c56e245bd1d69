//! Keeps what a start has compiled or measured, in the user's cache folder, for later starts.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// The bytes that are kept under `key`. If there are none, it keeps what `make` gives.
pub fn get_or_make(key: &[&str], make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let name = format!("{:x}", Sha256::digest(key.join("\0")));
    let Some(file) = folder().map(|folder| folder.join(name)) else { return make() };
    if let Some(bytes) = read_checked(&file) {
        return Ok(bytes);
    }
    let bytes = make()?;
    // A cache that cannot be written only makes the next start slower.
    let _ = write_checked(&file, &bytes);
    Ok(bytes)
}

fn folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("servemark/kernels"))
}

/// The driver is not told an image's length, so a damaged one could crash it. A hash follows each.
fn read_checked(file: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(file).ok()?;
    let hash = bytes.split_off(bytes.len().checked_sub(Sha256::output_size())?);
    (Sha256::digest(&bytes)[..] == hash).then_some(bytes)
}

fn write_checked(file: &Path, bytes: &[u8]) -> Result<()> {
    let folder = file.parent().context("the cache has no folder")?;
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&[bytes, &Sha256::digest(bytes)[..]].concat())?;
    draft.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_image_that_was_cut_short_is_not_used() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("new/image");
        write_checked(&file, &[7; 100]).unwrap();
        assert_eq!(read_checked(&file), Some(vec![7; 100]));
        for length in [90, 5] {
            fs::File::options().write(true).open(&file).unwrap().set_len(length).unwrap();
            assert_eq!(read_checked(&file), None);
        }
    }
}
