//! What makes a comparison less than like for like. Each caution is a warning. Some also limit the verdict,
//! or keep the comparison from passing.

use std::fmt;

use super::doubt::Doubt;
use super::gap::{Gap, Rule};
use super::work::Unequal;
use crate::text::{count, some_of};

/// A `side` is the name that the user gave it.
#[derive(Clone, Debug, PartialEq)]
pub enum Caution {
    Unreadable(String),
    NearRates {
        rates: [f64; 2],
    },
    OlderRuns {
        runs: usize,
    },
    OtherSettings {
        runs: usize,
    },
    Unmeasured {
        metric: String,
    },
    NoTtft,
    MostlyFailed {
        side: String,
        gap: Gap,
    },
    UnsoundReplies {
        side: String,
        gap: Gap,
    },
    UnansweredProbe {
        api: String,
    },
    MostlyLooping,
    ChunkSizes {
        tokens: [f64; 2],
    },
    SameServer {
        url: String,
    },
    Forced {
        conflicts: Vec<String>,
    },
    AssumedEqual {
        fields: Vec<&'static str>,
    },
    /// `on_both_sides` says that the other side has some too, as when one scenario was changed.
    UnmatchedScenarios {
        side: String,
        is_base: bool,
        titles: Vec<String>,
        on_both_sides: bool,
    },
    OutsidePairs {
        runs: usize,
    },
    Tools {
        names: Vec<String>,
        how_to_repeat: String,
    },
    Workloads(Vec<Unequal>),
    OneSidedClasses(Vec<String>),
    Crashes {
        sides: [String; 2],
        runs: [usize; 2],
    },
    OneSidedMetrics(Vec<String>),
    Plans,
    Machines,
    Slos,
    /// `is_all` says that the candidate has no run of its own.
    SameRun {
        is_all: bool,
    },
    StartedOnce,
    ClientBottleneck {
        side: String,
        runs: usize,
        of: usize,
        reason: String,
    },
    BusyHost {
        side: String,
        runs: usize,
        of: usize,
    },
    NoSuccess {
        side: String,
        runs: usize,
        of: usize,
    },
    Mixed {
        side: String,
        differences: Vec<String>,
    },
    UnequalDuet,
    UnlikeThreads {
        threads: [f64; 2],
    },
    Spins {
        side: String,
    },
    LeakWithoutBase,
}

impl Caution {
    /// The gap that it leaves in the evidence for a pass. `--force` lifts only those that say the work was different.
    pub fn gap(&self, force: bool) -> Option<Gap> {
        if let Some(doubt) = self.doubt(force) {
            return doubt.gap();
        }
        Some(match self {
            Self::UnmatchedScenarios { is_base: true, .. } if !force => {
                Gap::new(Rule::Coverage, "the candidate did not run a scenario that the base ran")
            }
            Self::OneSidedClasses(_) if !force => {
                Gap::new(Rule::Coverage, "only one side has requests of some class")
            }
            Self::SameServer { .. } => Gap::new(Rule::Coverage, "one server was compared with itself"),
            Self::SameRun { is_all: true } => Gap::new(Rule::Coverage, "the same runs are on both sides"),
            Self::Crashes { .. } => Gap::new(Rule::Coverage, "the candidate's server went down"),
            Self::MostlyFailed { gap, .. } | Self::UnsoundReplies { gap, .. } => gap.clone(),
            Self::UnansweredProbe { .. } => Gap::new(
                Rule::SoundReplies,
                "the base gave no answer to hold the candidate's replies against",
            ),
            Self::UnequalDuet => Gap::new(Rule::EqualWork, "the sides did not do the same work in a duet"),
            Self::LeakWithoutBase => Gap::new(
                Rule::NoLargeRegression,
                "the candidate leaks memory, and the base's runs cannot tell whether it does too",
            ),
            // These leave a gap only in the cases above, or through their doubt.
            Self::UnmatchedScenarios { .. }
            | Self::OneSidedClasses(_)
            | Self::SameRun { .. }
            | Self::Unreadable(_)
            | Self::Unmeasured { .. }
            | Self::Tools { .. }
            | Self::Workloads(_)
            | Self::UnlikeThreads { .. }
            | Self::ClientBottleneck { .. }
            | Self::NoSuccess { .. } => return None,
            // These are only warnings. They are listed, so that a new caution cannot pass by default.
            Self::NearRates { .. }
            | Self::OlderRuns { .. }
            | Self::OtherSettings { .. }
            | Self::NoTtft
            | Self::MostlyLooping
            | Self::ChunkSizes { .. }
            | Self::Forced { .. }
            | Self::AssumedEqual { .. }
            | Self::OutsidePairs { .. }
            | Self::OneSidedMetrics(_)
            | Self::Plans
            | Self::Machines
            | Self::Slos
            | Self::StartedOnce
            | Self::BusyHost { .. }
            | Self::Spins { .. }
            | Self::Mixed { .. } => return None,
        })
    }

    /// The limit that it puts on the verdict. `--force` lifts only those that say the work was different.
    pub fn doubt(&self, force: bool) -> Option<Doubt> {
        match *self {
            Self::Tools { .. } | Self::Workloads(_) | Self::UnmatchedScenarios { .. } if force => None,
            Self::UnmatchedScenarios { on_both_sides: true, .. } => Some(Doubt::Unmatched),
            Self::Unreadable(_) => Some(Doubt::Unreadable),
            Self::UnlikeThreads { .. } => Some(Doubt::Threads),
            Self::Unmeasured { .. } => Some(Doubt::Unmeasured),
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
            Self::Unreadable(problem) => format!("Could not use a run: {problem}."),
            Self::NearRates { rates: [base, candidate] } => format!("The request rates {base} and {candidate} are taken to be equal."),
            Self::OlderRuns { runs } => format!("Left out {} that newer runs of the same label replace.", count(*runs, "run")),
            Self::OtherSettings { runs } => format!(
                "Left out {} with other server settings than the newest. Give each configuration a --label.",
                count(*runs, "run")
            ),
            Self::Unmeasured { metric } => format!(
                "{metric} is gated, but is missing on one side or zero in the base. Measure it on both sides, \
                 or name other metrics with --gate-on."
            ),
            Self::NoTtft => "Neither side has a TTFT.".into(),
            Self::MostlyFailed { side, gap } => {
                format!("In the runs of {side}, {gap}. See `report show` for the causes, or lower the load.")
            }
            Self::UnsoundReplies { side, gap } => {
                format!("In the runs of {side}, {gap}. If that is expected, add --no-reply-check.")
            }
            Self::UnansweredProbe { api } => format!(
                "The base gave no usable answer to the reply check of {api}, which sends eight texts in one request. \
                 If that is expected, add --no-reply-check."
            ),
            Self::MostlyLooping => "Most replies of both sides loop, as a small model's do when it is forced past \
                 its end. A rise in loops may go unseen.".into(),
            Self::ChunkSizes { tokens: [base, candidate] } => format!(
                "ITL is not gated, since a chunk holds about {base:.1} and {candidate:.1} tokens, as with \
                 speculative decoding, and the larger chunks bring the text sooner."
            ),
            Self::SameServer { url } => format!("Both sides are the one server at {url}; check the two URLs."),
            Self::Forced { conflicts } => format!("Compared by force, though the sides differ in {}.", conflicts.join(", ")),
            Self::AssumedEqual { fields } => format!("Taken to be equal, since a side does not say: {}.", fields.join(", ")),
            Self::UnmatchedScenarios { side, titles, is_base: true, .. } => format!(
                "Not compared, since only {side} has it: {}. Measure it on both sides, or choose what to compare \
                 with --scenario or --force.",
                some_of(titles, 3)
            ),
            Self::UnmatchedScenarios { side, titles, .. } => format!("Not compared, since only {side} has it: {}.", some_of(titles, 3)),
            Self::OutsidePairs { runs } => format!("Left out {} outside the interleaved pairs.", count(*runs, "run")),
            Self::Tools { names, how_to_repeat } => format!(
                "The runs were measured by different tools ({}), which sample and define metrics differently. \
                 Measure the base again {how_to_repeat}, or add --force.",
                names.join(" and ")
            ),
            Self::Workloads(sizes) => {
                let size = |Unequal { what, sizes: [base, candidate] }: &Unequal| format!("{base:.0} and {candidate:.0} {what}");
                format!(
                    "The sides ran different workloads: {}. Send both the same prompts with --ignore-eos, \
                     or add --force. If a server ends its replies early all the same, lower --output-len.",
                    sizes.iter().map(size).collect::<Vec<_>>().join(", ")
                )
            }
            Self::OneSidedClasses(classes) => format!(
                "Only one side has requests of these classes: {}. Send both the same traffic, or add --force.",
                classes.join(", ")
            ),
            Self::Crashes { sides: [base, candidate], runs: [of_base, of_candidate] } => format!(
                "The server went down in {} of {base} and {of_candidate} of {candidate}. Those runs are stored \
                 as partial; `report exclude` any for which the version is not to blame.",
                count(*of_base, "run")
            ),
            Self::OneSidedMetrics(names) => format!("Not compared, since only one side has it: {}.", names.join(", ")),
            Self::Plans => "The sides sent different prompts or arrival times; give both one --seed.".into(),
            Self::Machines => "The sides were measured from different machines.".into(),
            Self::Slos => "Goodput is not compared, since the runs had different SLOs.".into(),
            Self::SameRun { .. } => "The same run is on both sides; name two different versions.".into(),
            Self::StartedOnce => "Each server was started once, so the verdict is on these two processes: two \
                 starts of one version can differ too. Give `loadgen ab` commands to have it start a server \
                 for each run."
                .into(),
            Self::ClientBottleneck { side, runs, of, reason } => format!(
                "The client was the bottleneck in {runs} of {} of {side}: {reason}. Give it a core of its own, \
                 or lower the load.",
                count(*of, "run")
            ),
            Self::BusyHost { side, runs, of } => format!(
                "Other work contended for the client's machine in {runs} of {} of {side}, and slowed any server on it.",
                count(*of, "run")
            ),
            Self::NoSuccess { side, runs, .. } => {
                format!("No request succeeded in {} of {side}, so it has no latencies.", count(*runs, "run"))
            }
            Self::UnequalDuet => "While both servers ran at once, one failed more requests than the other or wrote \
                 other numbers of tokens, so their CPU times do not compare. If requests failed, lower the load. \
                 Otherwise add --ignore-eos or, for a server that ignores that field, lower --output-len until no reply \
                 ends early."
                .into(),
            Self::UnlikeThreads { threads: [base, candidate] } => format!(
                "The base kept {base:.1} threads busy, and the candidate {candidate:.1}. Shared cores favour the server with \
                 fewer, so compare them without --duet, on a quiet machine."
            ),
            Self::Spins { side } => format!(
                "{side} goes on using the CPU after its last reply. If its threads spin while they wait, that counts \
                 as work, and a change in CPU time reads smaller than it is."
            ),
            Self::LeakWithoutBase => "The candidate leaks memory, and no run of the base could tell whether it does \
                 too. Measure both for longer, or name the metrics to judge with --gate-on."
                .into(),
            Self::Mixed { side, differences } => format!(
                "{side} mixes runs that differ in {}. Use `report relabel` or `report exclude` on a stray run.",
                some_of(differences, 3)
            ),
        })
    }
}
