//! The exit code of every command that judges. `docs/exit-codes.md` says what each one promises.

use std::process::ExitCode;

use super::{Diff, Verdict};

/// How a command that judges ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The same work was compared, the replies were no worse, and no loss was seen.
    Pass = 0,
    /// A loss, or a scenario that failed.
    Fail = 1,
    /// Something could not be read or compared.
    NotCompared = 2,
}

impl Exit {
    /// A loss that was seen stands even if something else could not be compared.
    pub fn new(failed: bool, not_compared: bool) -> Self {
        match (failed, not_compared) {
            (true, _) => Self::Fail,
            (_, true) => Self::NotCompared,
            _ => Self::Pass,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Which verdicts fail a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExitPolicy {
    /// The mildest verdict that exits with 1.
    pub fail_on: Verdict,
}

impl ExitPolicy {
    /// How a command that made `diff` ends.
    pub fn exit(self, diff: &Diff) -> Exit {
        let (verdict, is_comparable) = (diff.verdict(), diff.is_comparable());
        Exit::new(verdict >= self.fail_on && (is_comparable || verdict.is_alarm()), !is_comparable)
    }
}
