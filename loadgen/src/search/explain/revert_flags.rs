//! The flags and defaults in which two servers differ, and the flags that give the candidate the base's values.

use formats::pattern;
use reports::causes::{Cause, CauseKind, Suspicion, suspicion};
use reports::compare::Difference;
use reports::compare::SideId::{self, Base, Candidate};
use runs::redact;

use super::servers::Inspected;
use crate::server::Flag;

/// The settings whose flags have other names.
const FLAG_OF_SETTING: [(&str, &str); 3] =
    [("total_slots", "--parallel"), ("n_ctx", "--ctx-size"), ("max_seq_len", "--max-model-len")];

/// One flag that differs.
pub struct FlagRevert {
    pub cause: Cause,
    /// The candidate's own flags, which are taken out.
    pub removed: Vec<Flag>,
    pub added: Vec<Flag>,
}

/// The flag that would set a setting, such as `--max-num-seqs` for `scheduler_config.max_num_seqs`.
pub fn flag_of_setting(key: &str) -> String {
    let name = key.rsplit('.').next().unwrap_or(key);
    match FLAG_OF_SETTING.iter().find(|(setting, _)| *setting == name) {
        Some((_, flag)) => (*flag).into(),
        None => format!("--{}", name.replace('_', "-")),
    }
}

/// The flags that the sides were given differently, then those whose settings differ, and then those whose
/// defaults do or that are new.
pub fn all(sides: &[Inspected; 2], differences: &[Difference]) -> Vec<FlagRevert> {
    let help = &sides[Candidate].help;
    let settings: Vec<_> =
        differences.iter().filter(|found| found.kind == Some(CauseKind::Setting)).collect();
    let mut names = Vec::new();
    for side in [Candidate, Base] {
        names.extend(sides[side].launch.flags.iter().map(|flag| flag.name().to_owned()));
    }
    names.extend(
        settings.iter().map(|found| flag_of_setting(&found.key)).filter(|name| help.entry(name).is_some()),
    );
    names.extend(help.entries().iter().map(|entry| entry.name().to_owned()));

    let mut keys = Vec::new();
    for key in names.iter().map(|name| key_of_flag(name, sides)) {
        if !keys.contains(&key) && !redact::is_secret(&key) {
            keys.push(key);
        }
    }
    keys.iter().filter_map(|key| revert(key, sides, &settings).or_else(|| new_switch(key, sides))).collect()
}

/// A switch that only the candidate has, and that turns off what the candidate does by default. The base could not
/// have been given it, so no value of the two sides differs.
fn new_switch(key: &str, sides: &[Inspected; 2]) -> Option<FlagRevert> {
    let [base, candidate] = sides;
    let is_new = !base.help.entries().is_empty() && base.help.entry(key).is_none();
    let is_given = candidate.launch.flags.iter().any(|flag| key_of_flag(flag.name(), sides) == key);
    let guards_the_server = pattern!("auth|ssl|tls|cert|secur|verif|sandbox|trust|redact").is_match(key);
    if !is_new || is_given || guards_the_server || suspicion(CauseKind::Flag, key) == Suspicion::Low {
        return None;
    }
    let switch = candidate.help.entry(key)?.turning_off()?;
    Some(FlagRevert { cause: Cause::new_feature(switch.name()), removed: Vec::new(), added: vec![switch] })
}

fn revert(key: &str, sides: &[Inspected; 2], settings: &[&Difference]) -> Option<FlagRevert> {
    let written = sides.each_ref().map(|side| {
        let flags = side.launch.flags.iter().filter(|flag| key_of_flag(flag.name(), sides) == key);
        flags.cloned().collect::<Vec<_>>()
    });
    let given = written.each_ref().map(|flags| flags.last().map(|flag| value_of(flag, key)));
    let in_help = sides.each_ref().map(|side| side.help.entry(key).and_then(|entry| entry.default.clone()));
    let default_changed = match &in_help {
        [Some(base), Some(candidate)] => !is_one_value(base, candidate),
        _ => false,
    };
    // What a server reports is truer than its help, whose default may be `auto`.
    let reported = settings
        .iter()
        .filter(|found| flag_of_setting(&found.key) == key)
        .find(|found| found.base.is_some() && found.candidate.is_some());
    let defaults = reported.map_or(in_help, |found| [found.base.clone(), found.candidate.clone()]);

    let is_written_once = written.iter().all(|flags| flags.len() == 1);
    let added = match &given {
        [Some(base), Some(candidate)] if base == candidate && is_written_once => return None,
        [Some(_), _] => written[Base].clone(),
        [None, Some(_)] if !default_changed => Vec::new(),
        // A default such as the host or a folder is left alone, since the base's could be unsafe.
        [None, None] if suspicion(CauseKind::Flag, key) == Suspicion::Low => return None,
        [None, None] if reported.is_none() && !default_changed => return None,
        [None, _] => Vec::from_iter(sides[Candidate].help.entry(key)?.set_to(defaults[Base].as_ref()?)),
    };
    if added == written[Candidate] {
        return None;
    }
    let values = SideId::BOTH.map(|side| {
        let value = given[side].as_ref().or(defaults[side].as_ref())?;
        Some(sides[side].secrets.setting(key, value))
    });
    let [_, removed] = written;
    Some(FlagRevert { cause: Cause::suspected(CauseKind::Flag, key, values), removed, added })
}

fn is_one_value(a: &str, b: &str) -> bool {
    a == b || a.parse::<f64>().is_ok_and(|number| b.parse() == Ok(number))
}

/// The one name for all the ways to write a flag.
fn key_of_flag(name: &str, sides: &[Inspected; 2]) -> String {
    let listed = sides[Candidate].help.entry(name).or(sides[Base].help.entry(name));
    listed.map_or(name, |entry| entry.name()).replace('_', "-")
}

/// The value that `flag` gives to the flag `key`, which it may negate.
fn value_of(flag: &Flag, key: &str) -> String {
    if flag.name().starts_with("--no-") && !key.starts_with("--no-") { "off".into() } else { flag.value() }
}
