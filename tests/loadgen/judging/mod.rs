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

/// Declares one test for each row, and lists the commands that the rows cover.
macro_rules! rows {
    ($($row:ident: $command:literal,)*) => {
        const JUDGING: &[&str] = &[$($command),*];
        $(
            #[test]
            fn $row() {
                check_row(commands::$row);
            }
        )*
    };
}

rows! {
    diff: "report diff",
    post: "report post",
    check: "report check",
    history: "report history",
    ab: "loadgen ab",
    ab_resident: "loadgen ab",
    explain: "loadgen explain",
    bisect: "loadgen bisect",
    hunt: "loadgen hunt",
    tune: "loadgen tune",
    suite: "loadgen suite",
    suite_confirm: "loadgen suite",
    suite_against: "loadgen suite",
}

/// These measure one server, or show or edit what is stored. None of them gives a verdict on a version.
const NOT_JUDGING: &[&str] = &[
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
fn check_row(command: fn(&Scene) -> Outcome) {
    let outcomes = thread::scope(|scope| {
        let cells = Fault::ALL.map(|fault| scope.spawn(move || (fault, command(&Scene::new(fault)))));
        cells.map(|cell| cell.join().unwrap())
    });
    let mut wrong = Vec::new();
    for (fault, outcome) in outcomes {
        if outcome.passed != (fault == Fault::None) {
            let Outcome { ran, .. } = outcome;
            wrong.push(format!("{fault:?} exits {}:\n{}{}", ran.code, ran.stdout, ran.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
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
    let listed: BTreeSet<_> = JUDGING.iter().chain(NOT_JUDGING).map(ToString::to_string).collect();
    assert_eq!(commands, listed, "give a command that judges a row, or add it to NOT_JUDGING");
}
