//! A server's `--help`, which tells its flags' other names and their defaults.

use std::time::Duration;

use anyhow::Result;
use formats::pattern;

use super::emulation::Hook;
use super::launch::{Flag, Launch};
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
            anyhow::Ok(String::from_utf8_lossy(&launch.output_within(timeout, hook.as_ref())?).into_owned())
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

    /// The switch that turns its feature off, if that feature is on by default or may be.
    pub fn turning_off(&self) -> Option<Flag> {
        let is_negation =
            |name: &&String| pattern!(r"^--(no|disable|skip|without)[-_]|legacy").is_match(name);
        let default = self.default.as_deref().unwrap_or_default().to_lowercase();
        let switch = if is_negation(&&self.name().to_owned()) {
            // Such a flag's default is that of the flag, unless it is the only form that a feature's flag has.
            let is_in_force = default == "true" && !self.name().starts_with("--no-");
            Some(self.name()).filter(|_| !is_in_force)
        } else {
            // vLLM gives `None` for a feature that it turns on wherever it can.
            let may_be_on = ["true", "enabled", "on", "none", "auto"].contains(&&*default);
            self.names.iter().find(is_negation).filter(|_| may_be_on).map(String::as_str)
        };
        switch.filter(|_| !self.takes_value).map(|name| Flag(vec![name.into()]))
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

    #[test]
    fn only_a_switch_that_undoes_a_default_turns_a_feature_off() {
        let help = Help::parse(
            "  --disable-async-output-proc
                        Disable async output processing.
  --async-scheduling, --no-async-scheduling
                        (default: None)
  --disable-cascade-attn, --no-disable-cascade-attn
                        (default: True)
  --disable-hybrid-cache, --no-disable-hybrid-cache
                        (default: False)
  --enable-sleep-mode, --no-enable-sleep-mode
                        (default: False)
  --enable-auto-tool-choice
  --disable-endpoints NAMES",
        );
        let switches: Vec<_> =
            help.entries().iter().filter_map(HelpEntry::turning_off).flat_map(|flag| flag.0).collect();
        assert_eq!(
            switches,
            ["--disable-async-output-proc", "--no-async-scheduling", "--disable-hybrid-cache"]
        );
    }
}
