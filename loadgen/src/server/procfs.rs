//! A server's processes, as Linux's `/proc` shows them. On another system there are none.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";
/// The kernel keeps so much of a process's name.
const NAME_BYTES: usize = 15;

/// The unit of the times in `/proc/PID/stat`, on every architecture that we build for.
const TICK: Duration = Duration::from_millis(10);

/// A process's id. Linux shows a thread in the same way, under the thread's id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pid(pub u32);

/// The resident memory of a process.
pub struct ProcessMemory {
    /// What it has allocated, with the part that is swapped out.
    pub private_mb: f64,
    /// The files and the shared memory that it maps.
    pub shared_mb: f64,
}

/// The processes of a server on this machine.
pub struct Processes {
    /// The one that listens on the server's port.
    pub main: Pid,
    /// That one and its helpers.
    pub all: Vec<Pid>,
}

/// The processes that are in `group`, or that have left it but have `mark` in their environment. The oldest is first.
pub fn family(group: u32, mark: &str) -> Vec<Pid> {
    let has_mark = |pid: &Pid| pid.strings("environ").iter().any(|variable| variable.starts_with(mark));
    all().into_iter().filter(|pid| pid.stat(5) == Some(group.into()) || has_mark(pid)).collect()
}

/// Those of `roots` that exist, and all their descendants.
pub fn with_descendants(roots: &[Pid]) -> Vec<Pid> {
    let mut found: Vec<Pid> = Vec::new();
    for pid in all() {
        let parent = pid.stat(4);
        if roots.contains(&pid) || found.iter().any(|other| parent == Some(other.0.into())) {
            found.push(pid);
        }
    }
    found
}

/// Reads a list of CPUs such as `0-3,8`.
pub fn parse_cpus(list: &str) -> BTreeSet<u32> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

fn status_field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

fn all() -> Vec<Pid> {
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids: Vec<_> =
        folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).map(Pid).collect();
    pids.sort_by_cached_key(|pid| (pid.stat(22), pid.0));
    pids
}

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// The program and its arguments.
    pub fn words(self) -> Vec<String> {
        self.strings("cmdline")
    }

    pub fn variables(self) -> BTreeMap<String, String> {
        let split = |entry: &String| entry.split_once('=').map(|(name, value)| (name.into(), value.into()));
        self.strings("environ").iter().filter_map(split).collect()
    }

    pub fn folder(self) -> Option<PathBuf> {
        fs::read_link(self.path("cwd")).ok()
    }

    /// Whether it runs in the container with this `id`.
    pub fn is_in_container(self, id: &str) -> bool {
        self.text("cgroup").contains(id)
    }

    pub fn is_python(self) -> bool {
        let program = fs::read_link(self.path("exe")).unwrap_or_default();
        program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
    }

    pub fn is_of_our_user(self) -> bool {
        use std::os::unix::fs::MetadataExt;
        let [owner, user] =
            [self, Self::own()].map(|pid| fs::metadata(pid.path("")).map(|own| own.uid()).ok());
        owner == user
    }

    pub fn listens_on(self, port: u16) -> bool {
        let tables = ["net/tcp", "net/tcp6"].map(|name| self.text(name)).concat();
        let socket = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let is_wanted = fields.get(1)?.ends_with(&format!(":{port:04X}")) && *fields.get(3)? == LISTENING;
            Some(PathBuf::from(format!("socket:[{}]", fields.get(9)?))).filter(|_| is_wanted)
        };
        let sockets: Vec<_> = tables.lines().filter_map(socket).collect();
        self.open_files().any(|file| sockets.contains(&file))
    }

    pub fn open_files(self) -> impl Iterator<Item = PathBuf> {
        self.entries("fd").filter_map(|link| fs::read_link(link).ok())
    }

    /// Its short name. The kernel cuts that off, so the rest is taken from the command line.
    pub fn name(self) -> String {
        let comm = self.text("comm");
        let cut = comm.trim_end();
        if cut.len() != NAME_BYTES {
            return cut.into();
        }
        let program = self.words().into_iter().next().unwrap_or_default();
        let whole = program.trim_end().rsplit('/').next();
        whole.filter(|whole| whole.starts_with(cut)).unwrap_or(cut).into()
    }

    pub fn threads(self) -> impl Iterator<Item = Self> {
        self.entries("task").filter_map(|folder| Some(Self(folder.file_name()?.to_str()?.parse().ok()?)))
    }

    /// Whether this thread runs, or waits for a core.
    pub fn is_runnable(self) -> bool {
        self.text("stat").rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('R'))
    }

    /// How long this thread has run, and how long it has waited for a core.
    pub fn run_and_wait(self) -> Option<[Duration; 2]> {
        let schedstat = self.text("schedstat");
        let mut times = schedstat.split(' ').map(|field| field.parse().ok().map(Duration::from_nanos));
        Some([times.next()??, times.next()??])
    }

    pub fn cpu_time_of_ended_children(self) -> Duration {
        let [user, system] = [16, 17].map(|field| self.stat(field).unwrap_or(0));
        TICK * (user + system) as u32
    }

    /// A process that has ended has none.
    pub fn memory(self) -> Option<ProcessMemory> {
        let status = self.text("status");
        let mb = |name: &str| {
            let kib: f64 = status_field(&status, name)?.trim_end_matches(" kB").parse().ok()?;
            Some(kib * 1024.0 / 1e6)
        };
        Some(ProcessMemory {
            private_mb: mb("RssAnon")? + mb("VmSwap").unwrap_or(0.0),
            shared_mb: mb("RssFile")? + mb("RssShmem")?,
        })
    }

    /// The CPUs that any of its threads may run on. A server may pin each of its threads to one of them.
    pub fn cpus(self) -> BTreeSet<u32> {
        self.threads().flat_map(Self::own_cpus).collect()
    }

    /// The CPUs that this thread may run on.
    pub fn own_cpus(self) -> BTreeSet<u32> {
        parse_cpus(status_field(&self.text("status"), "Cpus_allowed_list").unwrap_or(""))
    }

    /// The files that it has mapped into memory.
    pub fn mapped_files(self) -> BTreeSet<PathBuf> {
        self.text("maps").lines().filter_map(|line| Some(line[line.find('/')?..].into())).collect()
    }

    /// A field of `/proc/PID/stat`, by its number in proc(5). The second field is a name, which may hold anything.
    fn stat(self, field: usize) -> Option<u64> {
        self.text("stat").rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse().ok()
    }

    fn strings(self, file: &str) -> Vec<String> {
        self.text(file).split_terminator('\0').map(String::from).collect()
    }

    fn text(self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(file)).unwrap_or_default()).into()
    }

    fn entries(self, folder: &str) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.path(folder)).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }
}

#[test]
fn a_name_is_whole_and_is_not_taken_from_a_folder() {
    use std::io::Read;
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    let folder = tempfile::tempdir().unwrap();
    for (name, first_word) in [("VLLM::EngineCore", "VLLM::EngineCore"), ("vllm", "/vllm-0.18.1/bin/python")]
    {
        let program = folder.path().join(name);
        std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
        let mut shell = Command::new(program)
            .arg0(first_word)
            .args(["-c", "echo; read line"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        // The shell has its name and its command line by the time that it prints.
        shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let found = Pid(shell.id()).name();
        shell.wait().unwrap();
        assert_eq!(runs::redact::name(&found), name);
    }
}
