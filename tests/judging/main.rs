//! Every command that judges, against every kind of fault. No fault may pass, and a healthy server must.
//!
//! `commands.rs` has the table's rows, and `faults.rs` its columns. `default_gate.rs` repeats one column with no flag
//! that moves the gate.

mod commands;
mod default_gate;
mod faults;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;

use commands::Outcome;
use faults::{Fault, Scene};
use support::{Folder, Ran, wait_until};

/// A command, and the function that asks it about a scene.
type Row = (&'static str, fn(&Scene) -> Outcome);

/// The commands that start their own servers, the slowest first.
const LIVE: [Row; 8] = [
    ("loadgen hunt", commands::hunt),
    ("loadgen explain", commands::explain),
    ("loadgen bisect", commands::bisect),
    ("loadgen ab", commands::ab),
    ("loadgen ab --resident", commands::ab_resident),
    ("loadgen suite --against", commands::suite_against),
    ("loadgen tune", commands::tune),
    ("loadgen suite", commands::suite),
];

/// The commands that judge stored runs. They share one pair of nights for each fault.
const OF_A_STORE: [Row; 5] = [
    ("report diff", commands::diff),
    ("report post", commands::post),
    ("report check", commands::check),
    ("report history", commands::history),
    ("loadgen suite --confirm", commands::suite_confirm),
];

/// The servers mostly sleep, so this many cells run at once.
const WORKERS: usize = 12;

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

/// The work for one thread.
#[derive(Clone, Copy)]
enum Job {
    Live(Row, Fault),
    Store(Fault),
}

impl Job {
    fn all(faults: &[Fault]) -> Vec<Self> {
        let mut jobs: Vec<_> = faults.iter().map(|&fault| Self::Store(fault)).collect();
        for row in LIVE {
            jobs.extend(faults.iter().map(|&fault| Self::Live(row, fault)));
        }
        jobs
    }

    /// Describes each cell that gave the wrong answer.
    fn run(self) -> Vec<String> {
        match self {
            Self::Live(row, fault) => Vec::from_iter(check_cell(row, &Scene::new(fault))),
            Self::Store(fault) => {
                let scene = Scene::new(fault);
                scene.store_two_nights();
                OF_A_STORE.into_iter().filter_map(|row| check_cell(row, &scene.copy())).collect()
            }
        }
    }
}

fn check_cell((command, ask): Row, scene: &Scene) -> Option<String> {
    let Outcome { passed, ran } = ask(scene);
    let is_right = match scene.fault {
        Fault::None => passed,
        // These are plain to see, so "could not tell" would be a wrong answer too.
        Fault::SlowerTtft | Fault::SlowerTpot | Fault::WorkAfterReply | Fault::BrokenReplies => {
            !passed && ran.code != 2
        }
        _ => !passed,
    };
    if is_right {
        return None;
    }
    Some(format!("{command} exits {} on {:?}:\n{}{}", ran.code, scene.fault, ran.stdout, ran.stderr))
}

fn run_all(jobs: Vec<Job>) -> Vec<String> {
    let queue = Mutex::new(jobs.into_iter());
    let next_job = || queue.lock().unwrap().next();
    let work = || Vec::from_iter(std::iter::from_fn(next_job).flat_map(Job::run));
    thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKERS).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

#[test]
fn a_healthy_server_passes_every_command_and_no_fault_passes_any() {
    // The controls go first, so that they have a quiet machine.
    let mut wrong = run_all(Job::all(&[Fault::None]));
    wrong.extend(run_all(Job::all(&Fault::ALL)));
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
    let mut listed: BTreeSet<_> = NOT_JUDGING.iter().map(ToString::to_string).collect();
    for (row, _) in LIVE.iter().chain(&OF_A_STORE) {
        listed.extend(row.split(" --").next().map(String::from));
    }
    assert_eq!(commands, listed, "give a command that judges a row, or add it to NOT_JUDGING");
}
