//! `loadgen` as a user runs it: against a scripted server, and against the engine's `sim` device.

mod bad_input;
mod built_in;
mod client_faults;
mod commands;
mod durability;
mod failures;
mod formats;
mod mock;
mod servers;
mod shards;

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// An empty working folder, with no network and no key.
struct Folder(TempDir);

/// A command that has ended.
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `line` is split as a shell would, and may use `loadgen` and `report`.
    fn command(&self, line: &str) -> Command {
        let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_loadgen")).parent().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(&self.0).env_clear();
        command.env("PATH", format!("{}:/usr/bin:/bin", binaries.display()));
        command.env("HF_HOME", self.path("hub")).env("HF_HUB_OFFLINE", "1");
        command
    }

    fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// Runs `line`, which must succeed.
    #[track_caller]
    fn ok(&self, line: &str) -> Ran {
        let ran = self.run(line);
        assert_eq!(ran.code, Some(0), "{line}\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// The stored runs, oldest first.
    fn runs(&self) -> Vec<runs::StoredRun> {
        runs::Store::new(self.path("runs")).list().unwrap().runs
    }

    fn last_run(&self) -> runs::Run {
        self.runs().pop().unwrap().run
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

#[track_caller]
fn assert_metric(run: &runs::Run, name: &str, range: std::ops::RangeInclusive<f64>) {
    assert!(
        run.metric(name).is_some_and(|value| range.contains(&value)),
        "{name} is {:?}, not {range:?}",
        run.metric(name)
    );
}
