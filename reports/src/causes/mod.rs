//! What caused a regression. `loadgen explain` makes the runs; this module decides which to make, and what they show.
//!
//! Differences are ranked by [`suspicion`]. The [`search`] reverts them in halves and gives leads, and only the
//! [`proof`], from new runs, can call a lead proven. `docs/causes.md` explains the method.

pub mod proof;
pub mod search;
mod suspicion;

use std::fmt;

use runs::{Attachment, redact};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use suspicion::{Suspicion, suspicion};

use crate::text::shortened;

const MAX_WORDS_CHARS: usize = 100;
const NOT_GIVEN: &str = "not given";

/// The content of `causes.json`, which is in the folder of the candidate's last run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// The id of the base's last run. The explanation holds only against that base.
    pub base_run: String,
    /// The metric whose regression is explained.
    pub metric: String,
    /// The causes, the likeliest first.
    pub causes: Vec<Cause>,
    /// What was ruled out, and what could not be tried.
    pub notes: Vec<String>,
    /// Whether it ended within its budget.
    pub finished: bool,
    /// Whether its text went through the allow-list. That of an earlier release goes through it when it is read.
    #[serde(default)]
    pub allow_listed: bool,
}

impl Attachment for Explanation {
    const FILE: &str = "causes.json";

    fn after_reading(&mut self) {
        self.redact();
    }
}

impl Explanation {
    /// Leaves only what is fit to be stored. An earlier release's notes may quote a server's errors, while newer notes
    /// name packages and variables that the allow-list would hide in a sentence.
    pub fn redact(&mut self) {
        if self.allow_listed {
            return;
        }
        self.allow_listed = true;
        self.causes.iter_mut().for_each(Cause::redact);
        for note in &mut self.notes {
            *note = redact::text(note);
        }
    }
}

/// One thing that explains a regression, or may.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// What sort of thing it is.
    pub kind: CauseKind,
    /// Its name, such as `--parallel` or `transformers`.
    pub name: String,
    /// Its value in the base, which is `None` if the base lacks it. For a function or a kernel, that is the
    /// milliseconds for each request.
    pub base: Option<String>,
    /// The same for the candidate.
    pub candidate: Option<String>,
    /// How much of the regression it explains, if that was measured.
    pub explains_percent: Option<f64>,
    /// The 90% interval of that share.
    pub interval_percent: Option<[f64; 2]>,
    /// Whether an experiment showed it.
    pub proven: bool,
}

/// The sorts of cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    /// A flag of the server, or a default that a flag sets.
    Flag,
    /// An environment variable.
    Variable,
    /// Another setting that the server reports.
    Setting,
    /// A Python package or a shared library.
    Package,
    /// A function in a profile of the CPU.
    Function,
    /// A kernel or an operator in a trace.
    Kernel,
    /// One of the server's Prometheus counters.
    Counter,
    /// A line of the server's start-up log.
    Log,
}

impl Cause {
    /// A cause that nothing has measured.
    pub fn suspected(kind: CauseKind, name: &str, [base, candidate]: [Option<String>; 2]) -> Self {
        let name = name.into();
        Self { kind, name, base, candidate, explains_percent: None, interval_percent: None, proven: false }
    }

    /// What the candidate does by default and the base did not, named by the `switch` that turns it off. The base
    /// lacks that switch, and the candidate was not given it.
    pub fn new_feature(switch: &str) -> Self {
        Self::suspected(CauseKind::Flag, switch, [None, Some(NOT_GIVEN.into())])
    }

    /// Leaves only what is fit to be stored.
    pub fn redact(&mut self) {
        let values = [&mut self.base, &mut self.candidate].into_iter().flatten();
        match self.kind {
            CauseKind::Flag | CauseKind::Variable | CauseKind::Setting => {
                values.for_each(|value| *value = redact::setting(&self.name, value));
                self.name = redact::name(&self.name);
            }
            CauseKind::Log => {
                values.for_each(|line| *line = redact::log_line(line));
                self.name = redact::log_line(&self.name);
            }
            CauseKind::Package | CauseKind::Function | CauseKind::Kernel | CauseKind::Counter => {}
        }
    }

    /// The value on each side, with its unit.
    pub(crate) fn values(&self) -> [String; 2] {
        let unit = if self.is_timed() { " ms" } else { "" };
        [&self.base, &self.candidate].map(|value| {
            value.as_ref().map_or("unset".into(), |value| shortened(value, MAX_WORDS_CHARS / 2) + unit)
        })
    }

    fn is_timed(&self) -> bool {
        matches!(self.kind, CauseKind::Function | CauseKind::Kernel)
    }
}

impl fmt::Display for CauseKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Cause {
    /// Such as "the flag --parallel (1 → 4) explains 97% of the regression (88% to 106%), proven by reverting it".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, [base, candidate]) = (shortened(&self.name, MAX_WORDS_CHARS), self.values());
        match (self.kind, &self.candidate) {
            (CauseKind::Log, Some(_)) => write!(f, "the candidate logs \"{name}\"")?,
            (CauseKind::Log, None) => write!(f, "only the base logs \"{name}\"")?,
            (CauseKind::Flag, Some(value)) if value == NOT_GIVEN => {
                write!(f, "the new feature that {name} turns off")?
            }
            _ if self.is_timed() => write!(f, "the {} {name} ({base} → {candidate} a request)", self.kind)?,
            _ => write!(f, "the {} {name} ({base} → {candidate})", self.kind)?,
        }
        let Some(percent) = self.explains_percent else { return Ok(()) };
        write!(
            f,
            " {} {percent:.0}% of the regression",
            if self.proven { "explains" } else { "may explain" }
        )?;
        if let Some([low, high]) = self.interval_percent {
            write!(f, " ({low:.0}% to {high:.0}%)")?;
        }
        f.write_str(if self.proven { ", proven by reverting it" } else { "" })
    }
}
