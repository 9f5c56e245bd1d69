//! A server's `--help`, which tells its flags' other names and their defaults.

use std::time::Duration;

use anyhow::Result;
use formats::pattern;

use super::emulation::Hook;
use super::launch::{Flag, Launch};
use super::process::{Process, free_port};
use crate::spec::ServerSettings;

#[derive(Default)]
pub struct Help(Vec<HelpEntry>);

pub struct HelpEntry {
    names: Vec<String>,
    takes_value: bool,
    pub default: Option<String>,
}

impl Help {
    /// Asks the server for its help. One that ignores the flag and serves is stopped after `timeout`.
    pub fn of(launch: &Launch, timeout: Duration, settings: &ServerSettings) -> Result<Self> {
        // vLLM needs a device even to print its help.
        let hook = Hook::new(settings)?;
        let ask = |flag: &str| {
            let mut launch = launch.clone();
            launch.flags.push(Flag(vec![flag.into()]));
            let command = Hook::added_to(hook.as_ref(), &launch.command(timeout)?)?;
            let mut process = Process::server(&command, free_port()?)?;
            process.wait_at_most(timeout)?;
            anyhow::Ok(String::from_utf8_lossy(process.output()).into_owned())
        };
        let text = ask("--help")?;
        // vLLM lists only its groups of flags, unless it is asked for all.
        Ok(Self::parse(&if text.contains("--help=all") { ask("--help=all")? } else { text }))
    }

    /// Reads the layouts of argparse, clap and llama.cpp.
    fn parse(text: &str) -> Self {
        let lines: Vec<_> = text.lines().collect();
        let begins_entry = |line: &str| pattern!(r"^ {0,8}--?[A-Za-z]").is_match(line);
        let entry = |lines: &[&str]| {
            let first = pattern!(r",\s+").replace_all(lines[0].trim(), ", ");
            let (usage, name) = (first.split("  ").next()?, pattern!(r"(?:^|, )(--?[A-Za-z][\w.-]*)"));
            let text = lines.iter().flat_map(|line| line.split_whitespace()).collect::<Vec<_>>().join(" ");
            let default = pattern!(r#"[(\[]default: ?['"]?([^\s,)\]'"]+)['"]?[,)\]]"#).captures(&text);
            Some(HelpEntry {
                names: name.captures_iter(usage).map(|found| found[1].into()).collect(),
                takes_value: !name.replace_all(usage, "").trim().is_empty(),
                default: default.map(|found| found[1].into()),
            })
        };
        let entries = lines.chunk_by(|_, next| !begins_entry(next)).filter(|lines| begins_entry(lines[0]));
        Self(entries.filter_map(entry).collect())
    }

    pub fn entries(&self) -> &[HelpEntry] {
        &self.0
    }

    /// The entry that has this name, with dashes or underscores.
    pub fn entry(&self, name: &str) -> Option<&HelpEntry> {
        let dashed = |name: &str| name.replace('_', "-");
        self.0.iter().find(|entry| entry.names.iter().any(|own| dashed(own) == dashed(name)))
    }
}

impl HelpEntry {
    /// Its first long name that is no negation, if it has one.
    pub fn name(&self) -> &str {
        let rank = |name: &&String| (!name.starts_with("--"), name.starts_with("--no-"));
        self.names.iter().min_by_key(rank).map_or("", String::as_str)
    }

    /// The flag that gives it this value, if there is one.
    pub fn set_to(&self, value: &str) -> Option<Flag> {
        let is_on = match &*value.to_lowercase() {
            "none" | "null" => return None,
            _ if self.takes_value => return Some(Flag(vec![self.name().into(), value.into()])),
            "true" | "enabled" | "on" => true,
            "false" | "disabled" | "off" => false,
            _ => return None,
        };
        // The default of a flag that is only a negation may be that of the flag, or that of the feature.
        let fits = |name: &&String| name.starts_with("--") && name.starts_with("--no-") != is_on;
        self.names
            .iter()
            .find(fits)
            .filter(|_| !self.name().starts_with("--no-"))
            .map(|name| Flag(vec![name.clone()]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_defaults_are_read_from_each_common_layout() {
        let help = Help::parse(
            "usage: serve [options]
-np,   --parallel N                     how many slots (default: -1, -1 = auto)
--mmap, --no-mmap                       whether to map the model (default:
                                        enabled)
  --max-num-seqs MAX_NUM_SEQS, -s MAX_NUM_SEQS
                        How many sequences. (default: 256)
      --dtype <DTYPE>
          The weights' type [default: auto]
-tb,   --threads-batch N                threads (default: same as --threads)",
        );
        let read: Vec<_> =
            help.entries().iter().map(|entry| (entry.name(), entry.default.as_deref())).collect();
        let defaults = [Some("-1"), Some("enabled"), Some("256"), Some("auto"), None];
        let names = ["--parallel", "--mmap", "--max-num-seqs", "--dtype", "--threads-batch"];
        assert_eq!(read, names.into_iter().zip(defaults).collect::<Vec<_>>());
        let set = |name, value| help.entry(name).unwrap().set_to(value).map(|flag| flag.0.join(" "));
        assert_eq!(set("-np", "1").unwrap(), "--parallel 1");
        assert_eq!(set("--mmap", "False").unwrap(), "--no-mmap");
        assert_eq!(set("--max_num_seqs", "None"), None);
    }
}
