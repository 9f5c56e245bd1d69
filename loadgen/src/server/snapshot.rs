//! Collects what a server is made of, before any request is sent to it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use formats::{pattern, tell};
use runs::{Snapshot, redact};

use super::launch::Launch;
use super::procfs::{self, Pid};
use super::{LiveServer, packages, startup_log};
use crate::spec::ServerSettings;

/// Stands for the value of a variable that could be a secret.
const HIDDEN: &str = "<hidden>";
/// A start-up log ends long before this.
const MAX_LOG_BYTES: u64 = 8 << 20;
/// Replacing a shorter secret would garble the log.
const MIN_SECRET_LEN: usize = 6;

/// The processes of a server on this machine.
pub struct Processes {
    /// The one that listens on the server's port.
    pub main: Pid,
    /// That one and its helpers.
    pub all: Vec<Pid>,
}

impl LiveServer {
    /// Looks into a server that we started, as the processes in `family`. `command` is what the user wrote.
    pub(super) fn inspect_started(&mut self, family: Vec<Pid>, command: &str, log: &[u8]) {
        let port = self.socket.port();
        let listener = family.iter().copied().find(|pid| pid.listens_on(port));
        // `docker run` does not listen itself, but its arguments end in the server's.
        let names_port = |pid: &Pid| pid.words().iter().any(|word| word.contains(&port.to_string()));
        let main = listener.or_else(|| family.iter().copied().rfind(names_port));
        self.launch = main.and_then(|main| Launch::of(main, &family, port));
        self.processes = listener.map(|main| Processes { main, all: family });
        self.take_snapshot(command, log);
    }

    /// Looks into a server that was already running, as far as `--server-pid` and `--server-log` allow.
    pub(super) fn inspect_running(&mut self, settings: &ServerSettings) -> Result<()> {
        if let Some(root) = settings.server_pid {
            let (all, port) = (procfs::descendants(Pid(root)), self.socket.port());
            ensure!(!all.is_empty(), "there is no process {root} on this machine; correct --server-pid");
            // A container's server listens on another port than the one that we reach it by.
            let main = all.iter().copied().find(|pid| pid.listens_on(port)).unwrap_or(all[0]);
            let launch = Launch::of(main, &all, port);
            self.launch = Some(launch.with_context(|| {
                format!("the process {root} cannot be read; run as its user, or leave out --server-pid")
            })?);
            self.processes = Some(Processes { main, all });
        }
        let mut log = Vec::new();
        if let Some(path) = &settings.server_log {
            use std::io::Read;
            std::fs::File::open(path)
                .and_then(|file| file.take(MAX_LOG_BYTES).read_to_end(&mut log))
                .with_context(|| format!("cannot read {}; correct --server-log", path.display()))?;
        }
        self.take_snapshot("", &log);
        Ok(())
    }

    fn take_snapshot(&mut self, command: &str, log: &[u8]) {
        let (mut snapshot, mut secrets) = (Snapshot::default(), self.http.secrets());
        if let Some(launch) = &self.launch {
            for flag in &launch.flags {
                let (name, value) = (redact::text(flag.name()), flag.value());
                snapshot.flags.insert(name, redact::setting(flag.name(), &value));
                secrets.extend(value.split(' ').filter(|_| redact::is_secret(flag.name())).map(String::from));
            }
            let keys = launch.variables.iter().filter(|(name, _)| redact::is_secret(name));
            secrets.extend(keys.map(|(_, value)| value.clone()));
            (snapshot.variables, snapshot.cpus) = (variables(launch, command), Some(launch.cpu_list()));
        }
        if let Some((launch, Processes { main, all })) = self.launch.as_ref().zip(self.processes.as_ref()) {
            snapshot.libraries = packages::libraries(all);
            // Listing the packages runs the server's Python, which must not be another user's code.
            if main.is_python() && main.is_of_our_user() {
                let listed = launch.python_packages();
                let warn = |error: &anyhow::Error| {
                    tell!("warning: cannot list the server's Python packages: {error:#}")
                };
                snapshot.packages = listed.inspect_err(warn).unwrap_or_default();
            }
        }
        secrets.retain(|secret| secret.len() >= MIN_SECRET_LEN);
        snapshot.log = startup_log::lines(log, &secrets);
        reports::describe_from_log(&mut self.info, log);
        self.info.snapshot = (snapshot != Snapshot::default()).then(|| snapshot.into());
    }
}

/// The variables that are safe to store. Any name can hold a secret, so a value is kept only if servers are known to
/// read its variable, if it is a small number or a switch, or if it stands in the `command`, which is stored anyway.
fn variables(launch: &Launch, command: &str) -> BTreeMap<String, String> {
    let tunes_servers = pattern!(concat!(
        "^(VLLM|SGLANG|SGL|LLAMA|GGML|TLLM|TRTLLM|OLLAMA|SERVEMARK_KERNEL|CUDA|CUBLAS|CUDNN|NCCL|HIP|ROCM|HSA|TORCH|PYTORCH",
        "|TRITON|FLASHINFER|TOKENIZERS|OMP|GOMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|RAYON|MALLOC|GLIBC_TUNABLES|LD_|PYTHON)"
    ));
    let is_plain = pattern!(r"(?i)^(-?\d{1,5}(\.\d+)?|true|false|on|off|yes|no|auto|none|)$");
    let stored = |(name, value): (&String, &String)| {
        let is_known = tunes_servers.is_match(name);
        if !is_known && (is_of_shell(name) || std::env::var(name).is_ok_and(|ours| ours == *value)) {
            return None;
        }
        let is_typed = command.contains(&format!("{name}=")) && command.contains(value.as_str());
        let is_shown = is_known || is_typed || is_plain.is_match(value);
        Some((name.clone(), if is_shown { redact::setting(name, value) } else { HIDDEN.into() }))
    };
    launch.variables.iter().filter_map(stored).collect()
}

/// Whether a variable only says where programs are, or is the shell's own.
pub fn is_of_shell(name: &str) -> bool {
    pattern!("^(_|PWD|OLDPWD|SHLVL|PATH|PS1|PYTHON(PATH|HOME)|VIRTUAL_ENV.*|CONDA_.*|UV(_.*)?)$")
        .is_match(name)
}
