//! Samples a server's stacks from outside, with `perf` or `py-spy`.

use std::io::BufReader;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reports::profiles;
use runs::Profile;

use super::{Profiler, Recording};
use crate::server::{Process, Processes, Scratch};

/// How long a sampler may take to attach, and to write its file.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The exit status with which a shell says that a program is missing.
const NOT_FOUND: i32 = 127;

/// The error of a pass in which py-spy took fewer samples than it was to, so that each stands for an unknown time.
#[derive(Debug)]
pub struct FellBehind;

impl std::fmt::Display for FellBehind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("py-spy fell behind in sampling, so its times would be wrong; leave it a free core")
    }
}

pub struct Sampler {
    kind: Profiler,
    rate: u32,
    process: Process,
    output: PathBuf,
    _folder: Scratch,
}

pub fn start(kind: Profiler, server: &Processes, rate: u32) -> Result<Sampler> {
    let folder = Scratch::new()?;
    let output = folder.path().join("samples");
    let file = shlex::try_quote(&output.to_string_lossy())?.into_owned();
    let line = if kind == Profiler::Perf {
        // Release builds have no frame pointers, and virtual machines often have no cycle counter.
        let pids = server.all.iter().map(|pid| pid.0.to_string()).collect::<Vec<_>>().join(",");
        format!("exec perf record -N -B -e cpu-clock -F {rate} --call-graph dwarf,16384 -p {pids} -o {file}")
    } else {
        let (pid, idle) = (server.main.0, if kind == Profiler::PySpyIdle { " --idle" } else { "" });
        format!("exec py-spy record -p {pid} --subprocesses --nonblocking -r {rate} -f raw -o {file}{idle}")
    };
    let mut sampler = Sampler { kind, rate, process: Process::shell(&line, None)?, output, _folder: folder };
    sampler.wait_until_attached().map(|()| sampler)
}

impl Sampler {
    fn wait_until_attached(&mut self) -> Result<()> {
        let (began, mut has_begun) = (Instant::now(), false);
        // One more pause follows the first sign of life, in which the sampler starts its counters or fails.
        loop {
            std::thread::sleep(Duration::from_millis(200));
            if let Some(status) = self.process.exit_status()? {
                bail!(self.failure(status.code()));
            } else if has_begun {
                return Ok(());
            }
            ensure!(began.elapsed() < TIMEOUT, "{} did not attach within {TIMEOUT:?}", self.source());
            has_begun = match self.kind {
                Profiler::Perf => self.output.metadata().is_ok_and(|file| file.len() > 0),
                _ => String::from_utf8_lossy(self.process.output()).contains("Sampling process"),
            };
        }
    }

    fn source(&self) -> &'static str {
        match self.kind {
            Profiler::Perf => "perf",
            Profiler::PySpy | Profiler::PySpyShares => "py-spy",
            _ => "py-spy --idle",
        }
    }

    fn failure(&mut self, code: Option<i32>) -> String {
        let (name, install, allow) = match self.kind {
            Profiler::Perf => (
                "perf",
                "install linux-perf on Debian, or linux-tools-generic on Ubuntu",
                "it may need `sysctl kernel.perf_event_paranoid=1`, or CAP_PERFMON in a container",
            ),
            _ => (
                "py-spy",
                "get it with `pip install py-spy`",
                "it may need `sysctl kernel.yama.ptrace_scope=0`, or CAP_SYS_PTRACE in a container",
            ),
        };
        if code == Some(NOT_FOUND) {
            return format!("{name} is not on the PATH; {install}");
        }
        let said =
            String::from_utf8_lossy(self.process.output()).split_whitespace().collect::<Vec<_>>().join(" ");
        format!("{name} failed ({:.200}); {allow}", runs::redact::text(&said))
    }

    /// The nanoseconds of each stack. Naming inlined functions would take minutes.
    fn perf_stacks(&self) -> Result<Profile> {
        let mut perf = Command::new("perf");
        perf.args(["script", "--no-inline", "-F", "comm,pid,tid,time,period,event,ip,sym,dso", "-i"])
            .arg(&self.output);
        let mut script = perf.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let stacks =
            profiles::from_perf_script(BufReader::new(script.stdout.take().expect("stdout is piped")));
        ensure!(
            script.wait()?.success(),
            "`perf script` cannot read what perf recorded; make room in TMPDIR"
        );
        Ok(Profile { source: String::new(), stacks: stacks? })
    }
}

impl Recording for Sampler {
    fn stop(mut self: Box<Self>) -> Result<Vec<Profile>> {
        self.process.interrupt()?;
        let status = self.process.wait_at_most(TIMEOUT)?;
        let status = status.with_context(|| format!("{} did not stop within {TIMEOUT:?}", self.source()))?;
        ensure!(self.output.exists(), self.failure(status.code()));
        let fell_behind = String::from_utf8_lossy(self.process.output()).contains("behind in sampling");
        ensure!(!fell_behind || self.kind == Profiler::PySpyShares, FellBehind);
        let (read, ms_each) = match self.kind {
            Profiler::Perf => (vec![self.perf_stacks()?], 1e-6),
            _ => (profiles::read_file(&self.output)?, 1e3 / f64::from(self.rate)),
        };
        Ok(profiles::summed(
            read.into_iter().map(|one| Profile { source: self.source().into(), ..one }),
            ms_each,
        ))
    }
}
