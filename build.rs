//! Finds the commit that `--version` names.

use std::path::Path;
use std::process::Command;

fn main() {
    // A build from an archive has no repository, so it can be told.
    println!("cargo::rerun-if-env-changed=SERVEMARK_COMMIT");
    let told = std::env::var("SERVEMARK_COMMIT").ok().filter(|commit| !commit.is_empty());
    let commit = told.or_else(checked_out).unwrap_or_else(|| "unknown commit".into());
    println!("cargo::rustc-env=SERVEMARK_COMMIT={commit}");
}

fn checked_out() -> Option<String> {
    // Else git would name the commit of whatever repository the source was unpacked in.
    if !Path::new(".git").exists() {
        return None;
    }
    for file in ["HEAD", "logs/HEAD"] {
        let path = git(&["rev-parse", "--git-path", file]).filter(|path| Path::new(path).exists());
        path.inspect(|path| println!("cargo::rerun-if-changed={path}"));
    }
    git(&["rev-parse", "--short=12", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}
