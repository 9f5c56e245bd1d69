//! Two or more [`Side`]s go in, and a [`Diff`] comes out. Only `read` and `explained` do I/O.
//!
//! Runs are matched by scenario (`matching`, `pairs`), and the way they were made decides what they can
//! prove (`evidence`). Each metric is measured (`change`, `counts`), `comparability` finds what is not like
//! for like, and all get their verdicts together (`verdicts`). The [`Judge`] turns that into an exit code.
//! `docs/verdicts.md` explains the method.

mod advice;
mod agreement;
mod capacity;
mod cautions;
mod change;
mod comparability;
mod comparison;
mod counts;
mod curves;
mod deciding;
mod diff;
mod doubt;
mod duet;
mod error_rate;
mod evidence;
mod explained;
mod few_starts;
mod gap;
mod headline;
pub mod hunt;
mod judge;
mod leaks;
mod limits;
mod load;
mod matching;
mod options;
mod pairs;
mod read;
pub(crate) mod repeat;
mod section;
mod sequential;
mod side;
pub(crate) mod side_by_side;
mod soundness;
mod verdicts;
mod weights;
mod why;
mod within_run;
mod work;

use std::fmt;

use runs::{Run, RunData};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use change::Change;
pub(crate) use comparison::Comparison;
pub(crate) use curves::Curves;
pub use diff::Diff;
pub use few_starts::known_noise;
pub use gap::{Gap, Rule};
pub use judge::{Decision, Exit, Judge};
pub(crate) use limits::SloShares;
pub use options::Options;
pub(crate) use section::Section;
pub use sequential::Schedule;
pub use side::{Side, SideId};
pub(crate) use soundness::BROKEN_REPLIES;
pub use why::Difference;

pub use crate::gate::{DEFAULT_THRESHOLD, parse_gated_metric};

/// A regression with a p-value up to this is near to being an alarm.
const NEAR_ALARM: f64 = 0.1;

/// What the evidence says, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A regression as large as the threshold is ruled out.
    Unchanged,
    /// Better by more than the threshold.
    Improved,
    /// The runs cannot tell.
    Inconclusive,
    /// Clearly worse, but the noise between runs is not known.
    Suspected,
    /// Worse by more than the threshold, and not by chance.
    Regression,
}

impl Verdict {
    /// Whether it is a regression, or a suspected one.
    pub fn is_alarm(self) -> bool {
        self >= Self::Suspected
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The base's runs of one scenario, then the candidate's. Neither is empty.
type Sides<'a> = [Vec<&'a RunData>; 2];

/// The runs of both sides.
fn all_runs<'a>(sides: &Sides<'a>) -> impl Iterator<Item = &'a Run> {
    sides.iter().flatten().map(|data| &data.run)
}

fn newest<'a>(side: &[&'a RunData]) -> &'a Run {
    &side[side.len() - 1].run
}
