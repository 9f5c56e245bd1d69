//! What makes a comparison less than like for like. Each caution is a warning, and some limit the verdict.

use std::fmt;

use super::evidence::Doubt;
use crate::text::{count, some_of};

/// A `side` is the name that the user gave it.
pub enum Caution {
    Forced { conflicts: Vec<String> },
    AssumedEqual { fields: Vec<&'static str> },
    UnmatchedScenarios { side: String, titles: Vec<String> },
    OutsidePairs { runs: usize },
    Tools { names: Vec<String>, how_to_repeat: String },
    Workloads(Vec<(&'static str, [f64; 2])>),
    Crashes { sides: [String; 2], runs: [usize; 2] },
    OneSidedMetrics(Vec<String>),
    Plans,
    Machines,
    Slos,
    SameRun,
    StartedOnce,
    ClientBottleneck { side: String, runs: usize, of: usize, reason: String },
    NoSuccess { side: String, runs: usize, of: usize },
    Mixed { side: String, differences: Vec<String> },
}

impl Caution {
    /// The limit that it puts on the verdict.
    pub fn doubt(&self) -> Option<Doubt> {
        match *self {
            Self::Tools { .. } => Some(Doubt::Tools),
            Self::Workloads(_) => Some(Doubt::Workloads),
            // A candidate's crash is evidence against it, but a base that crashed is no reference.
            Self::Crashes { runs: [of_base, _], .. } if of_base > 0 => Some(Doubt::BaseCrashed),
            // A stray run only adds noise, which the test sees. Most of a side's runs add a bias, which it cannot.
            Self::ClientBottleneck { runs, of, .. } if 2 * runs >= of => Some(Doubt::ClientBottleneck),
            Self::NoSuccess { runs, of, .. } if runs == of => Some(Doubt::NoSuccess),
            _ => None,
        }
    }
}

impl fmt::Display for Caution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Forced { conflicts } => format!("Compared by force, though the sides differ in {}.", conflicts.join(", ")),
            Self::AssumedEqual { fields } => format!("Taken to be equal, since a side does not say: {}.", fields.join(", ")),
            Self::UnmatchedScenarios { side, titles } => format!("Not compared, since only {side} has it: {}.", some_of(titles, 3)),
            Self::OutsidePairs { runs } => format!("Left out {} outside the interleaved pairs.", count(*runs, "run")),
            Self::Tools { names, how_to_repeat } => format!(
                "The runs were measured by different tools ({}), which sample and define metrics differently. \
                 Measure the base again {how_to_repeat}, or add --force.",
                names.join(" and ")
            ),
            Self::Workloads(sizes) => {
                let size = |(what, [base, candidate]): &(_, [f64; 2])| format!("{base:.0} and {candidate:.0} {what}");
                format!(
                    "The sides ran different workloads: {}. Send both the same prompts with --ignore-eos, \
                     or add --force.",
                    sizes.iter().map(size).collect::<Vec<_>>().join(", ")
                )
            }
            Self::Crashes { sides: [base, candidate], runs: [of_base, of_candidate] } => format!(
                "The server went down in {} of {base} and {of_candidate} of {candidate}. Those runs are stored \
                 as partial; `report exclude` any for which the version is not to blame.",
                count(*of_base, "run")
            ),
            Self::OneSidedMetrics(names) => format!("Not compared, since only one side has it: {}.", names.join(", ")),
            Self::Plans => "The sides sent different prompts or arrival times; give both one --seed.".into(),
            Self::Machines => "The sides were measured from different machines.".into(),
            Self::Slos => "Goodput is not compared, since the runs had different SLOs.".into(),
            Self::SameRun => "The same run is on both sides.".into(),
            Self::StartedOnce => "Each server was started once, so the verdict is on these two processes: two \
                 starts of one version can differ too. Give `loadgen ab` commands to have it start a server \
                 for each run."
                .into(),
            Self::ClientBottleneck { side, runs, of, reason } => format!(
                "The client was the bottleneck in {runs} of {} of {side}: {reason}. Give it a core of its own, \
                 or lower the load.",
                count(*of, "run")
            ),
            Self::NoSuccess { side, runs, .. } => {
                format!("No request succeeded in {} of {side}, so it has no latencies.", count(*runs, "run"))
            }
            Self::Mixed { side, differences } => format!(
                "{side} mixes runs that differ in {}. Use `report relabel` or `report exclude` on a stray run.",
                some_of(differences, 3)
            ),
        })
    }
}
