//! One row of "What else differs".

use serde::Serialize;

use crate::causes::{CauseKind, Suspicion};

/// One thing that is not the same on both sides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    /// Its name, which is `log` for a line of the log.
    pub key: String,
    /// Its value in the base, if the base has it.
    pub base: Option<String>,
    /// Its value in the candidate, if the candidate has it.
    pub candidate: Option<String>,
    /// The sort of cause that it would be, if it is a difference between the servers.
    #[serde(skip)]
    pub kind: Option<CauseKind>,
    /// How likely it is to change the speed.
    #[serde(skip)]
    pub suspicion: Suspicion,
}
