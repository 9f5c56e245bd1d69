//! A temporary folder for checkouts and builds, which is removed however we end.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::process::TEARDOWN_VARIABLE;

/// The janitor waits for its stdin to close, and for any teardown, which may need its files. A build that is being
/// stopped may still write, so it tries for a while.
const JANITOR: &str = r#"trap '' INT TERM HUP; read -r _
while grep -qsxzF "$2" /proc/[0-9]*/environ; do sleep 1; done
for _ in 1 2 3 4 5; do rm -rf "$1"; sleep 3; done; rm -rf "$1""#;

pub struct Scratch {
    folder: TempDir,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("servemark-suite-")
            .context("cannot make a temporary folder; check TMPDIR")?;
        let mut sh = Command::new("/bin/sh");
        sh.args(["-c", JANITOR, "janitor"]).arg(folder.path()).process_group(0);
        sh.arg(format!("{TEARDOWN_VARIABLE}={}", std::process::id()));
        let janitor = sh.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self { folder, janitor: janitor.context("cannot start /bin/sh")? })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Scratch {
    /// The folder removes itself when we end in good order, so the janitor is not needed.
    fn drop(&mut self) {
        let _ = self.janitor.kill().and_then(|()| self.janitor.wait());
    }
}
