//! How a server's own process was started, whatever scripts led to it. That is enough to start it again with a change.
//!
//! A launch holds secrets, so it is never stored or printed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use formats::{Regex, pattern};

use super::docker::{Container, Overrides};
use super::emulation::Hook;
use super::process::{MARK_PREFIX, Process, free_port};
use super::procfs::Pid;
use crate::spec::{Image, PORT_PLACEHOLDER, Patience, ServerCommand};

/// The server's port is written as `{port}` throughout.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The words before the first flag, such as `python -m app` or `vllm serve MODEL`.
    pub program: Vec<String>,
    pub flags: Vec<Flag>,
    pub variables: BTreeMap<String, String>,
    pub folder: PathBuf,
    pub cpus: BTreeSet<u32>,
    /// The image that the paths and the program are of, if they are not this machine's.
    pub origin: Option<Origin>,
}

/// The container in which a launch was read.
#[derive(Clone, Debug)]
pub struct Origin {
    pub image: Image,
    /// The variables that the image and the user's arguments give a container.
    pub configured: BTreeMap<String, String>,
    /// Any other folder on a launch's `PYTHONPATH` is one of this machine.
    pub python_path: String,
}

/// A flag, and then each word up to the next flag.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag(pub Vec<String>);

impl Launch {
    /// The launch of the process `main`, which serves on `port`. `all` holds its helpers too.
    pub(super) fn of(main: Pid, all: &[Pid], port: u16) -> Option<Self> {
        let port = Regex::new(&format!(r"\b{port}\b")).ok()?;
        let mask = |text: String| port.replace_all(&text, PORT_PLACEHOLDER).into_owned();
        let (program, flags) = split(main.words().into_iter().map(mask).collect());
        let variables = main.variables().into_iter().filter(|(name, _)| !name.starts_with(MARK_PREFIX));
        let mut variables = variables.map(|(name, value)| (name, mask(value))).collect();
        Hook::remove_from(&mut variables);
        Some(Self {
            program,
            flags,
            variables,
            folder: main.folder()?,
            cpus: all.iter().skip_while(|&&pid| pid != main).flat_map(|pid| pid.cpus()).collect(),
            origin: None,
        })
    }

    /// The command that starts it.
    pub fn command(&self, patience: Patience) -> Result<ServerCommand> {
        let pinned = ["taskset".into(), "-c".into(), self.cpu_list()];
        let pinned = pinned.iter().filter(|_| self.cpus != Pid::own().cpus());
        let words = pinned.chain(&self.program).chain(self.flags.iter().flat_map(|flag| &flag.0));
        Ok(ServerCommand {
            line: shlex::try_join(words.map(String::as_str))?,
            folder: Some(self.folder.clone()),
            variables: Some(self.variables.clone()),
            patience,
        })
    }

    /// What makes a container of its `origin` run it.
    pub(super) fn overrides(&self, origin: &Origin) -> Overrides {
        let words = self.program.iter().chain(self.flags.iter().flat_map(|flag| &flag.0));
        let mut overrides = Overrides { command: Some(words.cloned().collect()), ..Overrides::default() };
        let mut variables = self.variables.clone();
        if let Some(path) = variables.get_mut("PYTHONPATH") {
            let mut folders: Vec<_> = path.split(':').map(String::from).collect();
            for folder in
                folders.iter_mut().filter(|folder| origin.python_path.split(':').all(|own| own != *folder))
            {
                let inside = format!("/servemark-overlay-{}", overrides.copies.len());
                overrides.copies.insert(inside.clone(), std::mem::replace(folder, inside).into());
            }
            *path = folders.join(":");
        }
        for (name, value) in
            variables.iter().filter(|(name, value)| origin.configured.get(*name) != Some(value))
        {
            overrides.options.push(format!("--env={name}={value}"));
        }
        overrides.unset =
            origin.configured.keys().filter(|name| !variables.contains_key(*name)).cloned().collect();
        overrides.options.push(format!("--workdir={}", self.folder.display()));
        // Docker may not be allowed to pin a container, so only one that was pinned is.
        if !self.cpus.is_empty() && origin.image.docker_args.contains("--cpuset-cpus") {
            overrides.options.push(format!("--cpuset-cpus={}", self.cpu_list()));
        }
        overrides
    }

    /// Runs it for at most `timeout`, and returns what it printed.
    pub(super) fn output_within(&self, timeout: Duration, hook: Option<&Hook>) -> Result<Vec<u8>> {
        if let Some(origin) = &self.origin {
            return Ok(Container::run(&origin.image, &self.overrides(origin), timeout)?.log());
        }
        let command = Hook::added_to(hook, &self.command(Patience::to_start(timeout))?)?;
        let mut process = Process::server(&command, free_port()?, &BTreeMap::new())?;
        process.wait_at_most(timeout)?;
        Ok(process.output().into())
    }

    /// Its CPUs as `taskset` takes them, such as `0-3,8`.
    pub fn cpu_list(&self) -> String {
        let cpus = Vec::from_iter(&self.cpus);
        let range = |run: &[&u32]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        cpus.chunk_by(|a, b| *a + 1 == **b).map(range).collect::<Vec<_>>().join(",")
    }
}

impl Flag {
    /// Its name as it was written.
    pub fn name(&self) -> &str {
        self.0[0].split('=').next().unwrap_or_default()
    }

    /// Its values, or `on` if it has none.
    pub fn value(&self) -> String {
        let joined = self.0[0].split_once('=').map(|(_, value)| value);
        let values: Vec<_> = joined.into_iter().chain(self.0[1..].iter().map(String::as_str)).collect();
        if values.is_empty() { "on".into() } else { values.join(" ") }
    }
}

/// Whether a command line begins with a Python interpreter. That of a process which has set its own title does not.
pub(super) fn is_python(words: &[String]) -> bool {
    words.first().is_some_and(|word| pattern!(r"(^|/)python[\d.]*$").is_match(word))
}

pub(super) fn split(mut words: Vec<String>) -> (Vec<String>, Vec<Flag>) {
    let is_flag = |word: &String| pattern!("^--?[A-Za-z]").is_match(word);
    // Python's own options stand before the script or the module, and belong to the program.
    let is_python = is_python(&words);
    let is_script = |&place: &usize| !is_flag(&words[place]) && !matches!(&*words[place - 1], "-X" | "-W");
    let script = (1..words.len()).find(is_script).filter(|_| is_python).unwrap_or(0);
    let first_flag = (script + 1..words.len()).find(|&place| is_flag(&words[place])).unwrap_or(words.len());
    let flags =
        words.split_off(first_flag).chunk_by(|_, next| !is_flag(next)).map(|own| Flag(own.into())).collect();
    (words, flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_splits_into_its_program_and_its_flags() {
        let words = "/env/bin/python3 -u -X dev -m app serve model --seed -1 --eager --tags a b --len=4";
        let (program, flags) = split(words.split(' ').map(String::from).collect());
        assert_eq!(program.join(" "), "/env/bin/python3 -u -X dev -m app serve model");
        let flags: Vec<_> = flags.iter().map(|flag| format!("{}: {}", flag.name(), flag.value())).collect();
        assert_eq!(flags, ["--seed: -1", "--eager: on", "--tags: a b", "--len: 4"]);
        assert_eq!(Launch { cpus: [0, 1, 2, 5].into(), ..Launch::default() }.cpu_list(), "0-2,5");
    }
}
