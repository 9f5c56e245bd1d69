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

impl Difference {
    /// Whether the values differ in more than the spelling of a number, such as `1` and `1.0`. In a version, such
    /// as `4.1` and `4.10`, the spelling counts.
    pub(super) fn is_real(&self) -> bool {
        let is_setting = matches!(self.kind, Some(CauseKind::Flag | CauseKind::Setting));
        let number = |value: &Option<String>| value.as_ref()?.parse::<f64>().ok();
        match (number(&self.base), number(&self.candidate)) {
            (Some(base), Some(candidate)) if is_setting && base.is_finite() => base != candidate,
            _ => self.base != self.candidate,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_in_another_spelling_is_no_difference_unless_it_is_a_version() {
        let is_real = |kind, base: &str, candidate: &str| {
            let difference = Difference {
                key: "key".into(),
                base: Some(base.into()),
                candidate: Some(candidate.into()),
                kind: Some(kind),
                suspicion: Suspicion::Plain,
            };
            difference.is_real()
        };
        assert!(!is_real(CauseKind::Setting, "1", "1.0"));
        assert!(!is_real(CauseKind::Flag, "0.90", "9e-1"));
        assert!(is_real(CauseKind::Setting, "1", "1.5"));
        assert!(is_real(CauseKind::Package, "4.1", "4.10"));
    }
}
