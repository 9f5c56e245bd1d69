//! The kinds of fault, and a folder in which one of them is planted.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::{Folder, Ran, wait_until};

/// The command that starts `{version}` of `server.py`.
pub const SERVER: &str = "exec $HOME/planted -S $HOME/server.py {port} {version}";
/// The healthy version that every candidate is compared with.
pub const BASE: &str = "base";
pub const LOAD: &str = "--input-len 16 --output-len 6 --num-prompts 4 --max-concurrency 2";
/// The same load, as a suite.
pub const SUITE: &str = "
input_len = 16
output_len = 6
num_prompts = 4
max_concurrency = 2
repeats = 2

[servers.planted]
command = 'SERVER'

[scenarios.short]

[scenarios.long]
input_len = 32
";
/// The faults are several times this, and a busy machine's jitter is far below it. Start-up is no part of the table.
pub const THRESHOLD: &str = "50,startup_s=10000";

/// The interpreter itself, since a version manager's shim takes ten times as long to start.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let asked = Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"]).output();
    String::from_utf8(asked.unwrap().stdout).unwrap()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The control, which must pass.
    None,
    SlowerTtft,
    SlowerTpot,
    SlowerOnSomeStarts,
    WorkAfterReply,
    Failures,
    BrokenReplies,
    LessWork,
    /// The server does not start or, where a command judges a store, a scenario's runs are gone.
    MissingRun,
    /// The server goes down in a run or, where a command judges a store, a run's file is cut short.
    DamagedRun,
    /// `--budget` ends at once or, for a night, the job is stopped after its first run.
    ShortBudget,
}

pub struct Scene {
    pub folder: Folder,
    pub fault: Fault,
}

impl Fault {
    /// Every fault, without the control.
    pub const ALL: [Self; 10] = [
        Self::SlowerTtft,
        Self::SlowerTpot,
        Self::SlowerOnSomeStarts,
        Self::WorkAfterReply,
        Self::Failures,
        Self::BrokenReplies,
        Self::LessWork,
        Self::MissingRun,
        Self::DamagedRun,
        Self::ShortBudget,
    ];
}

impl Scene {
    pub fn new(fault: Fault) -> Self {
        let folder = Folder::new();
        folder.write("server.py", include_str!("server.py"));
        folder.write("serving.py", include_str!("../support/serving.py"));
        symlink(&*PYTHON, folder.file("planted")).unwrap();
        Self { folder, fault }
    }

    /// A scene with the same files, for a command that may change them.
    pub fn copy(&self) -> Self {
        let folder = Folder::new();
        folder.ok(&format!("cp -a {}/. .", self.folder.path().display()));
        Self { folder, fault: self.fault }
    }

    /// The version of `server.py` that has the fault.
    pub fn candidate(&self) -> &'static str {
        match self.fault {
            Fault::None | Fault::ShortBudget => "healthy",
            Fault::SlowerTtft => "slow-ttft",
            Fault::SlowerTpot => "slow-tpot",
            Fault::SlowerOnSomeStarts => "slow-starts",
            Fault::WorkAfterReply => "late-work",
            Fault::Failures => "failures",
            Fault::BrokenReplies => "broken-replies",
            Fault::LessWork => "less-work",
            Fault::MissingRun => "no-start",
            Fault::DamagedRun => "crash",
        }
    }

    pub fn budget(&self) -> &'static str {
        if self.fault == Fault::ShortBudget { "1ms" } else { "3m" }
    }

    /// The flags that name the base and the candidate.
    pub fn versions(&self) -> String {
        format!("--versions {BASE},{} --server-cmd '{SERVER}'", self.candidate())
    }

    /// Writes `suite.toml`, with more `keys` at its top.
    pub fn write_suite(&self, keys: &str, server: &str) {
        self.folder.write("suite.toml", format!("{keys}\n{}", SUITE.replace("SERVER", server)));
    }

    /// Measures a night of `version`.
    pub fn night(&self, version: &str) -> Ran {
        let line = format!("exec loadgen suite suite.toml --label {version}");
        if self.fault != Fault::ShortBudget || version == BASE {
            return self.folder.run(&line);
        }
        let job = self.folder.shell(&line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let starts = || self.folder.read(&format!("starts-of-{version}")).len();
        wait_until("the night's second run begins", || starts() >= 2);
        self.folder.ok(&format!("kill {}", job.id()));
        job.wait_with_output().unwrap().into()
    }

    /// The label of the second of the two nights.
    pub fn second_night(&self) -> &'static str {
        let is_fault_of_store = matches!(self.fault, Fault::MissingRun | Fault::DamagedRun);
        if is_fault_of_store { "healthy" } else { self.candidate() }
    }

    /// Stores a night of the base, and then one of the candidate.
    pub fn store_two_nights(&self) {
        self.write_suite(&format!("threshold = '{THRESHOLD}'"), SERVER);
        self.night(BASE).exits(0);
        self.night(self.second_night());

        let stored = self.folder.runs();
        let last_scenario = &stored[stored.len() - 2..];
        if self.fault == Fault::MissingRun {
            for run in last_scenario {
                fs::remove_dir_all(&run.folder).unwrap();
            }
        } else if self.fault == Fault::DamagedRun {
            fs::write(last_scenario[0].folder.join("run.json"), "{\"schema\": 1,").unwrap();
        }
    }
}
