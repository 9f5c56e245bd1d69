//! How a server's own process was started, whatever scripts led to it. That is enough to start it again with a change.
//!
//! A launch holds secrets, so it is never stored or printed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use formats::{Regex, pattern};

use super::emulation::Hook;
use super::process::MARK_PREFIX;
use super::procfs::Pid;
use crate::spec::{PORT_PLACEHOLDER, ServerCommand};

/// The server's port is written as `{port}` throughout.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The words before the first flag, such as `python -m app` or `vllm serve MODEL`.
    pub program: Vec<String>,
    pub flags: Vec<Flag>,
    pub variables: BTreeMap<String, String>,
    pub folder: PathBuf,
    pub cpus: BTreeSet<u32>,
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
        })
    }

    /// The command that starts it.
    pub fn command(&self, startup_timeout: Duration) -> Result<ServerCommand> {
        let pinned = ["taskset".into(), "-c".into(), self.cpu_list()];
        let pinned = pinned.iter().filter(|_| self.cpus != Pid::own().cpus());
        let words = pinned.chain(&self.program).chain(self.flags.iter().flat_map(|flag| &flag.0));
        Ok(ServerCommand {
            line: shlex::try_join(words.map(String::as_str))?,
            folder: Some(self.folder.clone()),
            variables: Some(self.variables.clone()),
            startup_timeout,
        })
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

fn split(mut words: Vec<String>) -> (Vec<String>, Vec<Flag>) {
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
