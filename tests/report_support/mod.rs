//! Runs the built commands in a folder of their own.
#![allow(dead_code, reason = "each test file uses a part")]

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub struct Desk(TempDir);

pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.path())
            .env_remove("SERVEMARK_STORE")
            .env("HF_HUB_OFFLINE", "1");
        command
    }

    pub fn report(&self, arguments: &[&str]) -> Ended {
        Ended::of(self.command(env!("CARGO_BIN_EXE_report"), arguments))
    }

    /// `loadgen` with the small load, and a gate so wide that a busy machine cannot move a verdict.
    pub fn loadgen(&self, arguments: &[&str]) -> Command {
        let gate = ["--gate-on", "median_ttft_ms", "--threshold", "60", "--force", "--format", "json"];
        self.command(
            env!("CARGO_BIN_EXE_loadgen"),
            &[&arguments[..1], &LOAD, &gate, &arguments[1..]].concat(),
        )
    }

    /// The stored runs, in the order of their labels and dates.
    pub fn runs(&self) -> Vec<runs::StoredRun> {
        let mut runs = runs::Store::new(self.path().join("runs")).list().unwrap().runs;
        runs.sort_by(|a, b| a.run.label.cmp(&b.run.label));
        runs
    }
}

impl Ended {
    pub fn of(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(
            self.stdout.contains(part) || self.stderr.contains(part),
            "no {part:?} in {}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

/// A summary as vLLM prints it.
pub fn summary(ttft: f64, tpot: f64) -> String {
    format!(
        "============ Serving Benchmark Result ============
Successful requests:                     40
Benchmark duration (s):                  20.00
Total input tokens:                      12000
Total generated tokens:                  5000
Request throughput (req/s):              2.00
Output token throughput (tok/s):         250.00
Peak output token throughput (tok/s):    999.00
---------------Time to First Token----------------
Median TTFT (ms):                        {ttft:.2}
-----Time per Output Token (excl. 1st token)------
Median TPOT (ms):                        {tpot:.2}
==================================================
"
    )
}

/// A small load, under which a run takes a fraction of a second.
pub const LOAD: [&str; 10] = [
    "--dataset-name",
    "random",
    "--input-len",
    "16",
    "--output-len",
    "1",
    "--num-prompts",
    "5",
    "--max-concurrency",
    "1",
];

/// The command of a simulated server whose TTFT is 20 ms and `delay` more.
pub fn sim(delay: &str) -> String {
    let engine = env!("CARGO_BIN_EXE_engine");
    format!("'{engine}' serve --device sim --port {{port}} --sim-step-ms 20 --sim-request-ms {delay}")
}

#[track_caller]
pub fn wait_until(what: &str, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
