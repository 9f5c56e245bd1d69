//! Every command that judges, against every kind of fault. No fault may pass, and a healthy server must.
//!
//! `commands.rs` has the table's rows, and `faults.rs` its columns. `default_gate.rs` repeats one column with no flag
//! that moves the gate.

mod commands;
mod default_gate;
mod faults;

use std::collections::BTreeSet;
use std::thread;

use crate::Folder;
use commands::Outcome;
use faults::{Fault, Scene};

type Judging = fn(&Scene) -> Outcome;

/// The commands that judge stored runs. Their rows share one pair of nights for each fault.
const OF_A_STORE: [(&str, Judging); 5] = [
    ("report diff", commands::diff),
    ("report post", commands::post),
    ("report check", commands::check),
    ("report history", commands::history),
    ("loadgen suite", commands::suite_confirm),
];

/// Declares a test for each command that starts its own servers, and lists those commands.
macro_rules! live_rows {
    ($($row:ident: $command:literal,)*) => {
        const LIVE: &[&str] = &[$($command),*];
        $(
            #[test]
            fn $row() {
                check_each_fault(|scene| vec![($command, commands::$row(scene))]);
            }
        )*
    };
}

live_rows! {
    ab: "loadgen ab",
    ab_resident: "loadgen ab",
    explain: "loadgen explain",
    bisect: "loadgen bisect",
    hunt: "loadgen hunt",
    tune: "loadgen tune",
    suite: "loadgen suite",
    suite_against: "loadgen suite",
}

/// These measure one server, or show or edit what is stored. None of them gives a verdict on a version.
const NOT_JUDGING: &[&str] = &[
    "loadgen completions",
    "loadgen latency",
    "loadgen serve-bench",
    "loadgen sweep",
    "loadgen throughput",
    "report accept",
    "report acknowledge",
    "report alerts",
    "report annotate",
    "report bundle",
    "report compare",
    "report completions",
    "report delete",
    "report exclude",
    "report export",
    "report html",
    "report import",
    "report list",
    "report merge",
    "report profile-diff",
    "report prune",
    "report redact",
    "report relabel",
    "report schema",
    "report show",
];

/// The servers mostly sleep, so the cells of a row run at once.
fn check_each_fault(judge: fn(&Scene) -> Vec<(&'static str, Outcome)>) {
    let cells = thread::scope(|scope| {
        let threads = Fault::ALL.map(|fault| scope.spawn(move || (fault, judge(&Scene::new(fault)))));
        threads.map(|thread| thread.join().unwrap())
    });
    let mut wrong = Vec::new();
    for (fault, outcomes) in cells {
        for (command, Outcome { passed, ran }) in outcomes {
            if passed != (fault == Fault::None) {
                wrong.push(format!(
                    "{command} exits {} on {fault:?}:\n{}{}",
                    ran.code, ran.stdout, ran.stderr
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn commands_that_judge_a_store() {
    check_each_fault(|scene| {
        scene.store_two_nights();
        OF_A_STORE.map(|(name, command)| (name, command(&scene.copy()))).into()
    });
}

#[test]
fn every_command_has_a_row_or_is_known_not_to_judge() {
    let mut commands = BTreeSet::new();
    for program in ["loadgen", "report"] {
        let help = Folder::new().ok(&format!("{program} --help")).stdout;
        let lines = help.lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
        // A line that is indented further goes on with a description.
        let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        commands.extend(
            names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{program} {name}")),
        );
    }
    let of_a_store = OF_A_STORE.map(|(name, _)| name);
    let listed: BTreeSet<_> =
        LIVE.iter().chain(&of_a_store).chain(NOT_JUDGING).map(ToString::to_string).collect();
    assert_eq!(commands, listed, "give a command that judges a row, or add it to NOT_JUDGING");
}
