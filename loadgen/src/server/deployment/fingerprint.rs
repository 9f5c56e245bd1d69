//! A hash of what shell commands would run: their text, the files that they name, and the environment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use formats::pattern;
use runs::redact;
use serde_json::json;

/// The hash changes when a script is edited, a program is rebuilt, or a variable is set.
pub fn of_commands(lines: &[&str]) -> String {
    let files: Vec<_> = lines.iter().map(|line| named_files(line)).collect();
    runs::short_hash(json!([of_text(lines), files, variables()]).to_string())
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
    for word in pattern!(r"[\w./+@-]+").find_iter(line).map(|found| found.as_str()) {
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
}
