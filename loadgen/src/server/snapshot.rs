//! Collects what a server is made of, before any request is sent to it.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use formats::tell;
use runs::Snapshot;

use super::docker::Container;
use super::launch::{Flag, Launch, is_python};
use super::procfs::{self, Pid, Processes};
use super::secrets::Secrets;
use super::{LiveServer, in_container, packages, startup_log};
use crate::spec::{Image, ServerSettings};

/// A start-up log ends long before this.
const MAX_LOG_BYTES: u64 = 8 << 20;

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
            let (all, port) = (procfs::with_descendants(&[Pid(root)]), self.socket.port());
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
            std::fs::File::open(path)
                .and_then(|file| file.take(MAX_LOG_BYTES).read_to_end(&mut log))
                .with_context(|| format!("cannot read {}; correct --server-log", path.display()))?;
        }
        self.take_snapshot("", &log);
        Ok(())
    }

    /// Looks into the server that listens on `port` in a `container` of `image`.
    pub(super) fn inspect_container(
        &mut self,
        container: &Container,
        image: &Image,
        port: u16,
    ) -> Result<()> {
        let (launch, libraries) = in_container::read(container, image, port)?;
        let mut snapshot = Snapshot { libraries, ..Snapshot::default() };
        if is_python(&launch.program) {
            snapshot.packages = or_warn(launch.python_packages_in(container));
        }
        self.launch = Some(launch);
        self.processes = in_container::processes(container, port);
        self.keep_snapshot(
            snapshot,
            &format!("{} {}", image.docker_args, image.server_args),
            &container.log(),
        );
        Ok(())
    }

    pub(super) fn take_snapshot(&mut self, command: &str, log: &[u8]) {
        let mut snapshot = Snapshot::default();
        if let Some((launch, Processes { main, all })) = self.launch.as_ref().zip(self.processes.as_ref()) {
            snapshot.libraries = packages::libraries(all);
            // Listing the packages runs the server's Python, which must not be another user's code.
            if is_python(&launch.program) && main.is_of_our_user() {
                snapshot.packages = or_warn(launch.python_packages());
            }
        }
        self.keep_snapshot(snapshot, command, log);
    }

    /// Adds the launch and the `log` to `snapshot`, and keeps what is fit to be stored.
    fn keep_snapshot(&mut self, mut snapshot: Snapshot, command: &str, log: &[u8]) {
        self.secrets = Secrets::new(self.launch.as_ref(), command, self.http.secrets());
        if let Some(launch) = &self.launch {
            let flag = |flag: &Flag| {
                (self.secrets.remove_from(flag.name()), self.secrets.setting(flag.name(), &flag.value()))
            };
            snapshot.flags = launch.flags.iter().map(flag).collect();
            snapshot.variables = self.secrets.variables(launch, command);
            snapshot.cpus = Some(launch.cpu_list());
        }
        snapshot.log = startup_log::lines(log, &self.secrets);
        reports::describe_from_log(&mut self.info, log);
        for value in self.info.settings.values_mut() {
            *value = self.secrets.remove_keys_from(value);
        }
        if snapshot != Snapshot::default() {
            snapshot.redact();
            self.info.snapshot = Some(snapshot.into());
        }
    }
}

fn or_warn(packages: Result<BTreeMap<String, String>>) -> BTreeMap<String, String> {
    packages
        .inspect_err(|error| tell!("warning: cannot list the server's Python packages: {error:#}"))
        .unwrap_or_default()
}
