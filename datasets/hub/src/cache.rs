//! One repository's folder in the standard cache: `blobs/<etag>`, `snapshots/<commit>/<file>` linking
//! to them, `refs/main` naming the commit, and `.no_exist/<commit>/<file>` for files known to be absent.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub struct Cache {
    pub root: PathBuf,
    pub revision: &'static str,
}

pub enum Lookup {
    Found(PathBuf),
    KnownMissing,
    Unknown,
}

impl Cache {
    pub fn new(root: PathBuf, revision: &'static str) -> Self {
        Self { root, revision }
    }

    /// The commit that earlier files came from. Later ones must come from it too.
    pub fn commit(&self) -> Option<String> {
        let commit = fs::read_to_string(self.root.join("refs").join(self.revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| crate::is_plain_name(commit))
    }

    /// Lets the next download choose the commit anew.
    pub fn forget_commit(&self) -> io::Result<()> {
        fs::remove_file(self.root.join("refs").join(self.revision))
    }

    pub fn look_up(&self, file: &str) -> Lookup {
        let Some(commit) = self.commit() else { return Lookup::Unknown };
        let path = self.root.join("snapshots").join(&commit).join(file);
        if path.is_file() {
            Lookup::Found(path)
        } else if self.root.join(".no_exist").join(commit).join(file).exists() {
            Lookup::KnownMissing
        } else {
            Lookup::Unknown
        }
    }

    /// The file in the cache's one snapshot. A download that was pinned to a commit leaves no `refs/main`.
    pub fn in_only_snapshot(&self, file: &str) -> Option<PathBuf> {
        let snapshots: Vec<_> = fs::read_dir(self.root.join("snapshots")).ok()?.flatten().collect();
        let [only] = &snapshots[..] else { return None };
        Some(only.path().join(file)).filter(|path| path.is_file())
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.root.join("blobs").join(etag)
    }

    /// Makes the finished blob `etag` the content of `file`, and returns the file's path.
    pub fn link(&self, commit: &str, file: &str, etag: &str) -> io::Result<PathBuf> {
        let path = self.root.join("snapshots").join(commit).join(file);
        create_parent(&path)?;
        let target = Path::new(&"../".repeat(file.split('/').count() + 1)).join("blobs").join(etag);
        match std::os::unix::fs::symlink(target, &path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        if self.commit().is_none() {
            let reference = self.root.join("refs").join(self.revision);
            create_parent(&reference)?;
            fs::write(reference, commit)?;
        }
        Ok(path)
    }

    /// Records that the hub has no such file. Failure is ignored, since a read-only cache still works.
    pub fn remember_missing(&self, file: &str) {
        if let Some(commit) = self.commit() {
            let marker = self.root.join(".no_exist").join(commit).join(file);
            let _ = create_parent(&marker).and_then(|()| fs::write(marker, ""));
        }
    }
}

pub fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
