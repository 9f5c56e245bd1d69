//! Runs the built commands in a folder of their own.
#![allow(dead_code, reason = "each test file uses a part")]

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// An empty working folder.
pub struct Folder(TempDir);

/// A command that has ended.
pub struct Ran {
    /// The exit code, or 128 plus the signal that ended the command.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A simulated server, which is killed when this is dropped.
pub struct Engine {
    process: Child,
    pub port: u16,
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.file(name).parent().unwrap()).unwrap();
        fs::write(self.file(name), content).unwrap();
    }

    /// The text of a file, which is empty if the file is missing.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// A command that finds our binaries on its PATH, and has no network, key or setting of the user's.
    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_loadgen")).parent().unwrap().display();
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.path()).env_clear();
        command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
        command.env("HOME", self.path()).env("HF_HOME", self.file("hub")).env("HF_HUB_OFFLINE", "1");
        command
    }

    pub fn shell(&self, line: &str) -> Command {
        self.command("sh", &["-c", line])
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(self.shell(line))
    }

    /// Runs `line`, which must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        self.run(line).exits(0)
    }

    /// The exit code of `line` when nobody reads what it prints.
    pub fn code_with_stdout_closed(&self, line: &str) -> i32 {
        let (_, writer) = std::io::pipe().unwrap();
        self.shell(line).stdout(writer).stderr(Stdio::null()).status().unwrap().code().unwrap()
    }

    pub fn report(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command("report", arguments))
    }

    /// Runs git, and returns what it printed.
    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        self.ok(&format!("git -c user.name=Test -c user.email= {arguments}")).stdout.trim().into()
    }

    /// Starts the engine's `sim` device with more `flags`, and waits until it is ready.
    pub fn engine(&self, flags: &str) -> Engine {
        let mut command = self.shell(&format!("exec engine serve --device sim --port 0 {flags}"));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut said = serde_json::Deserializer::from_reader(process.stdout.take().unwrap()).into_iter();
        let ready: Value = said.next().unwrap().unwrap();
        Engine { process, port: ready["url"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap() }
    }

    /// The stored runs, oldest first.
    pub fn runs(&self) -> Vec<runs::StoredRun> {
        runs::Store::new(self.file("runs")).list().unwrap().runs
    }

    pub fn last_run(&self) -> runs::Run {
        self.runs().pop().unwrap().run
    }
}

impl Engine {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), stdout, stderr }
    }
}

impl Ran {
    pub fn of(mut command: Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert_says(&format!("{}{}", self.stdout, self.stderr), part);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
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

/// The command of a simulated server whose TTFT is 20 ms and `delay` more.
pub fn sim(delay: &str) -> String {
    format!("engine serve --device sim --port {{port}} --sim-step-ms 20 --sim-request-ms {delay}")
}

#[track_caller]
pub fn wait_until(what: &str, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
