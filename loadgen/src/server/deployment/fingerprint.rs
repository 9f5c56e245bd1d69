//! A hash of what shell commands would run: their text, the files and checkouts that they use, and the environment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use formats::pattern;
use runs::redact;
use serde_json::json;

use crate::server::git;

/// Compose reads these files although no command names them.
const COMPOSE_FILES: &str =
    "compose.yaml compose.yml compose.override.yaml docker-compose.yaml docker-compose.yml .env";

/// The hash changes when a script or a checkout is edited, a program is rebuilt, or a variable is set.
pub fn of_commands(lines: &[&str]) -> String {
    let files: Vec<_> = lines.iter().chain([&COMPOSE_FILES]).map(|line| named_files(line)).collect();
    // A server may load any file of a checkout that its commands use.
    let roots: BTreeSet<_> = folders(lines).iter().filter_map(|folder| git::checkout_root(folder)).collect();
    let checkouts: BTreeSet<_> = roots.iter().filter_map(|root| git::commit_and_edits(root)).collect();
    runs::short_hash(json!([of_text(lines), files, checkouts, variables()]).to_string())
}

/// The working directory, and the folder of each path that `lines` name.
fn folders(lines: &[&str]) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::from([PathBuf::from(".")]);
    for path in lines.iter().flat_map(|line| words(line)).map(Path::new) {
        if path.is_dir() {
            folders.insert(path.into());
        } else if path.is_file() {
            folders.insert(path.with_file_name("."));
        }
    }
    folders
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    pattern!(r"[\w./+@-]+").find_iter(line).map(|found| found.as_str())
}

/// A hash of the commands' text alone. No secret goes into it.
pub fn of_text(lines: &[&str]) -> String {
    let redacted: Vec<_> = lines.iter().map(|line| redact::for_terminal(line)).collect();
    runs::short_hash(json!(redacted).to_string())
}

/// The size and the time of each file or program that `line` names. A file that it writes to is left out.
fn named_files(line: &str) -> BTreeMap<&str, (u64, SystemTime)> {
    let redirections = pattern!(r">\s*([\w./+@-]+)").captures_iter(line);
    let written: BTreeSet<_> = redirections.map(|found| found[1].to_owned()).collect();
    let mut files = BTreeMap::new();
    for word in words(line) {
        if !written.contains(word)
            && let Some(file) = find_file(word)
            && let Ok(modified) = file.modified()
        {
            files.insert(word, (file.len(), modified));
        }
    }
    files
}

/// Looks in the working directory, and then along `PATH`.
fn find_file(word: &str) -> Option<fs::Metadata> {
    let mut places = vec![PathBuf::from(word)];
    if let Some(path) = env::var_os("PATH") {
        places.extend(env::split_paths(&path).map(|folder| folder.join(Path::new(word))));
    }
    places.iter().filter_map(|place| fs::metadata(place).ok()).find(fs::Metadata::is_file)
}

/// Our environment, without keys and without what differs between two logins or two jobs.
fn variables() -> BTreeMap<String, String> {
    let is_of_session = pattern!(concat!(
        "^(_|PWD|OLDPWD|SHLVL|HOSTNAME|DISPLAY|COLUMNS|LINES|STY|WINDOW\\w*|\\w*TERM\\w*|TMUX\\w*|TMPDIR|INVOCATION_ID",
        "|JOURNAL_STREAM|(SSH|XDG|DBUS|VSCODE|GITHUB|ACTIONS|RUNNER|CI|GITLAB|BUILD|BUILDKITE|JOB|SLURMD?|KUBERNETES",
        "|SERVEMARK_(JOB|PROCESS))_\\w+)$"
    ));
    let mut variables = BTreeMap::new();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy().into_owned();
        if !is_of_session.is_match(&name) && !redact::is_secret(&name) {
            variables.insert(name, value.to_string_lossy().into_owned());
        }
    }
    variables
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn an_edited_script_changes_the_hash_and_a_growing_log_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("serve.py");
        let log = folder.path().join("log");
        let line = format!("python3 {} --port {{port}} 2>> {}", script.display(), log.display());
        fs::write(&script, "slow").unwrap();
        let first = of_commands(&[&line]);
        fs::write(&log, "started").unwrap();
        assert_eq!(of_commands(&[&line]), first);
        fs::write(&script, "fixed").unwrap();
        assert_ne!(of_commands(&[&line]), first);
    }

    #[test]
    fn an_edit_to_a_checkout_changes_the_hash_though_no_command_names_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("scheduler.py");
        fs::write(&source, "slow").unwrap();
        let commit =
            "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm slow";
        assert!(Command::new("sh").args(["-c", commit]).current_dir(&folder).status().unwrap().success());
        let line = format!("cd {} && python3 -m server --port {{port}}", folder.path().display());
        let first = of_commands(&[&line]);
        fs::write(&source, "fixed").unwrap();
        assert_ne!(of_commands(&[&line]), first);
    }
}
