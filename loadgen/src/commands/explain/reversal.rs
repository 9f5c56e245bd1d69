//! The differences between two servers that can be put back on the candidate, and how to do that.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use reports::causes::{Cause, CauseKind, Suspicion, suspicion};
use reports::compare::Difference;
use runs::{Snapshot, redact};

use super::sides::Inspected;
use crate::server::{Flag, Help, Launch, is_of_shell};

/// The settings whose flags have other names.
const FLAG_OF_SETTING: [(&str, &str); 3] =
    [("total_slots", "--parallel"), ("n_ctx", "--ctx-size"), ("max_seq_len", "--max-model-len")];

/// One difference, and the change to the candidate that undoes it.
pub struct Reversal {
    pub cause: Cause,
    change: Change,
}

enum Change {
    /// Takes the first flags out, and puts the second in.
    Flags(Vec<Flag>, Vec<Flag>),
    Variable(String, Option<String>),
    Cpus(BTreeSet<u32>),
    /// Puts this folder, which links to the base's package, first on Python's path.
    Overlay(PathBuf),
}

impl Reversal {
    pub fn apply_to(&self, launch: &mut Launch) {
        match &self.change {
            Change::Flags(old, new) => {
                // The new flags take the old ones' place, since `docker run` reads only those before its image.
                let place =
                    launch.flags.iter().position(|flag| old.contains(flag)).unwrap_or(launch.flags.len());
                launch.flags.retain(|flag| !old.contains(flag));
                launch.flags.splice(place..place, new.iter().cloned());
            }
            Change::Variable(name, Some(value)) => _ = launch.variables.insert(name.clone(), value.clone()),
            Change::Variable(name, None) => _ = launch.variables.remove(name),
            Change::Cpus(cpus) => launch.cpus.clone_from(cpus),
            Change::Overlay(folder) => {
                let path = launch.variables.entry("PYTHONPATH".into()).or_default();
                *path = format!("{}:{path}", folder.display()).trim_end_matches(':').into();
            }
        }
    }
}

/// Every reversal, the most suspicious first. The overlays go into `folder`, and `notes` says what has none.
pub fn all(
    sides: &[Inspected; 2],
    differences: &[Difference],
    folder: &Path,
    notes: &mut Vec<String>,
) -> Vec<Reversal> {
    let snapshots = sides.each_ref().map(|side| side.info.snapshot.as_deref().cloned().unwrap_or_default());
    let [base, candidate] = sides.each_ref().map(|side| &side.launch);
    let mut all = flags(sides, differences);
    all.extend(variables([base, candidate], &snapshots));
    all.extend((base.cpus != candidate.cpus).then(|| Reversal {
        cause: Cause::suspected(
            CauseKind::Setting,
            "cpus",
            [base, candidate].map(|side| Some(side.cpu_list())),
        ),
        change: Change::Cpus(base.cpus.clone()),
    }));
    all.extend(packages(sides, &snapshots, folder, notes));
    all.sort_by_key(|one| suspicion(one.cause.kind, &one.cause.name));
    all
}

/// The flag that would set a setting, such as `--max-num-seqs` for `scheduler_config.max_num_seqs`.
pub fn flag_of_setting(key: &str) -> String {
    let name = key.rsplit('.').next().unwrap_or(key);
    let known = FLAG_OF_SETTING.iter().find(|(setting, _)| *setting == name);
    known.map_or_else(|| format!("--{}", name.replace('_', "-")), |(_, flag)| (*flag).into())
}

/// The flags that the sides were given differently, then those whose settings differ, and then those whose defaults do.
fn flags([base, candidate]: &[Inspected; 2], differences: &[Difference]) -> Vec<Reversal> {
    let key = |name: &str| key_of_flag(name, [&candidate.help, &base.help]);
    let given = candidate.launch.flags.iter().chain(&base.launch.flags).map(|flag| key(flag.name()));
    let settings = differences.iter().filter(|found| found.kind == Some(CauseKind::Setting));
    let of_settings =
        settings.map(|found| flag_of_setting(&found.key)).filter(|name| candidate.help.entry(name).is_some());
    let mut keys = Vec::new();
    for key in given
        .chain(of_settings.map(|name| key(&name)))
        .chain(candidate.help.entries().iter().map(|entry| key(entry.name())))
    {
        keys.extend((!keys.contains(&key) && !redact::is_secret(&key)).then_some(key));
    }
    let reversal = |name: String| {
        let [new, old] = [base, candidate].map(|side| {
            side.launch.flags.iter().filter(|flag| key(flag.name()) == name).cloned().collect::<Vec<_>>()
        });
        let given = [&new, &old].map(|flags| flags.last().map(|flag| value_of(flag, &name)));
        // What a server reports is truer than its help, whose default may be `auto`.
        let is_its = |found: &&Difference| {
            found.kind == Some(CauseKind::Setting) && flag_of_setting(&found.key) == name
        };
        let reported = differences
            .iter()
            .filter(is_its)
            .find_map(|found| found.base.clone().zip(found.candidate.clone()));
        let [in_base, in_candidate] =
            [base, candidate].map(|side| side.help.entry(&name).and_then(|entry| entry.default.clone()));
        let default_changed =
            in_base.as_ref().zip(in_candidate.as_ref()).is_some_and(|(a, b)| !is_one_value(a, b));
        let defaults = reported
            .clone()
            .map_or([in_base, in_candidate], |(base, candidate)| [Some(base), Some(candidate)]);
        let new = match &given {
            [Some(_), _] if given[0] == given[1] && new.len() == 1 && old.len() == 1 => return None,
            [Some(_), _] => new,
            [None, Some(_)] if !default_changed => new,
            // A default such as the host or a folder is left alone, since the base's could be unsafe.
            [None, None] if suspicion(CauseKind::Flag, &name) == Suspicion::Low => return None,
            [None, None] if reported.is_none() && !default_changed => return None,
            [None, _] => Vec::from_iter(candidate.help.entry(&name)?.set_to(defaults[0].as_ref()?)),
        };
        let values = [0, 1].map(|side| {
            given[side]
                .as_ref()
                .or(defaults[side].as_ref())
                .map(|value| [base, candidate][side].secrets.setting(&name, value))
        });
        (new != old).then(|| Reversal {
            cause: Cause::suspected(CauseKind::Flag, &name, values),
            change: Change::Flags(old, new),
        })
    };
    keys.into_iter().filter_map(reversal).collect()
}

fn is_one_value(a: &str, b: &str) -> bool {
    a == b || a.parse::<f64>().is_ok_and(|number| b.parse() == Ok(number))
}

/// The one name for all the ways to write a flag.
fn key_of_flag(name: &str, helps: [&Help; 2]) -> String {
    let listed = helps.into_iter().find_map(|help| help.entry(name));
    listed.map_or(name, |entry| entry.name()).replace('_', "-")
}

/// The value that `flag` gives to the flag `key`, which it may negate.
fn value_of(flag: &Flag, key: &str) -> String {
    if flag.name().starts_with("--no-") && !key.starts_with("--no-") { "off".into() } else { flag.value() }
}

fn variables([base, candidate]: [&Launch; 2], snapshots: &[Snapshot; 2]) -> Vec<Reversal> {
    let names: BTreeSet<_> = base.variables.keys().chain(candidate.variables.keys()).collect();
    let differs = |name: &&String| base.variables.get(*name) != candidate.variables.get(*name);
    let reversal = |name: &String| {
        // A snapshot has no value that is unsafe to show, and none that was only inherited.
        let values = [(base, &snapshots[0]), (candidate, &snapshots[1])].map(|(launch, snapshot)| {
            launch
                .variables
                .get(name)
                .map(|_| snapshot.variables.get(name).map_or("inherited", |own| own).into())
        });
        let change = Change::Variable(name.clone(), base.variables.get(name).cloned());
        Reversal { cause: Cause::suspected(CauseKind::Variable, name, values), change }
    };
    names
        .into_iter()
        .filter(differs)
        .filter(|name| !is_of_shell(name) && !redact::is_secret(name))
        .map(reversal)
        .collect()
}

/// The base's Python packages of which the candidate has another version, or none.
fn packages(
    sides: &[Inspected; 2],
    snapshots: &[Snapshot; 2],
    folder: &Path,
    notes: &mut Vec<String>,
) -> Vec<Reversal> {
    let [base, candidate] = snapshots.each_ref().map(|snapshot| &snapshot.packages);
    // Putting the server itself back would explain any loss, and tell nothing.
    let is_server = |name: &str| {
        let own = sides[1].info.name.as_deref().unwrap_or_default();
        let runs_it =
            |word: &String| word.rsplit('/').next().and_then(|file| file.split('.').next()) == Some(name);
        name.split('-').next() == Some(own) || sides[1].launch.program.iter().any(runs_it)
    };
    let changed =
        base.iter().filter(|(name, version)| candidate.get(*name) != Some(version) && !is_server(name));
    let names: Vec<_> = changed.map(|(name, _)| name.as_str()).collect();
    if names.is_empty() || candidate.is_empty() {
        return Vec::new();
    }
    let linked = sides[0].launch.link_packages(&names, folder).unwrap_or_else(|error| {
        notes.push(format!("The base's packages could not be linked: {error:#}."));
        Vec::new()
    });
    // If one build has replaced the other in place, the links lead to the candidate's files.
    let has_base_version = |name: &&String| {
        let mut launch = sides[1].launch.clone();
        launch.variables.insert("PYTHONPATH".into(), folder.join(name).to_string_lossy().into());
        launch.python_packages().is_ok_and(|found| found.get(*name) == base.get(*name))
    };
    let reversal = |name: &String| Reversal {
        cause: Cause::suspected(
            CauseKind::Package,
            name,
            [base, candidate].map(|side| side.get(name).cloned()),
        ),
        change: Change::Overlay(folder.join(name)),
    };
    linked.iter().filter(has_base_version).map(reversal).collect()
}
