//! Decides which version to test next. It does no I/O, and knows versions only by their index.

use serde::{Deserialize, Serialize};

/// What a test said of a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Good,
    Bad,
    /// The version did not build or start.
    Skipped,
    /// The comparison was inconclusive.
    Undecided,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Compare `version` with `base`, the oldest version that starts.
    Test { base: usize, version: usize },
    /// The loss came after `good`, and no later than `bad`. None between them can be judged.
    Found { good: usize, bad: usize },
    /// The newest version that starts showed no loss.
    NoLoss,
    /// Fewer than two versions start.
    TooFew,
}

/// `findings` has one entry for each version, oldest first.
pub fn next(findings: &[Option<Finding>]) -> Next {
    let mut starting = (0..findings.len()).filter(|&index| findings[index] != Some(Finding::Skipped));
    let (Some(base), Some(newest)) = (starting.next(), starting.next_back()) else { return Next::TooFew };
    let Some((good, bad)) = bounds(findings) else {
        return if findings[newest].is_none() { Next::Test { base, version: newest } } else { Next::NoLoss };
    };
    let untested = (good + 1..bad).filter(|&index| findings[index].is_none());
    match untested.min_by_key(|index| (2 * index).abs_diff(good + bad)) {
        Some(version) => Next::Test { base, version },
        None => Next::Found { good, bad },
    }
}

/// The last version known to be good and the first known to be bad, if any is bad.
pub fn bounds(findings: &[Option<Finding>]) -> Option<(usize, usize)> {
    let bad = findings.iter().position(|&finding| finding == Some(Finding::Bad))?;
    let base = findings.iter().position(|&finding| finding != Some(Finding::Skipped))?;
    Some((findings[..bad].iter().rposition(|&finding| finding == Some(Finding::Good)).unwrap_or(base), bad))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the search ends, and after how many tests.
    fn search(versions: usize, first_bad: usize, is_broken: impl Fn(usize) -> bool) -> (Next, usize) {
        let mut findings = vec![None; versions];
        for tests in 0.. {
            match next(&findings) {
                Next::Test { base, .. } if is_broken(base) => findings[base] = Some(Finding::Skipped),
                Next::Test { version, .. } if is_broken(version) => {
                    findings[version] = Some(Finding::Skipped)
                }
                Next::Test { version, .. } if version < first_bad => findings[version] = Some(Finding::Good),
                Next::Test { version, .. } => findings[version] = Some(Finding::Bad),
                end => return (end, tests),
            }
        }
        unreachable!()
    }

    #[test]
    fn one_of_eight_is_found_in_four_tests() {
        for bad in 1..8 {
            let (end, tests) = search(8, bad, |_| false);
            assert_eq!(end, Next::Found { good: bad - 1, bad });
            assert!(tests <= 4);
        }
        assert_eq!(search(8, 8, |_| false), (Next::NoLoss, 1));
    }

    #[test]
    fn whichever_versions_are_broken_the_nearest_that_start_bound_the_loss() {
        for (broken, first_bad) in (0..256_u32).flat_map(|broken| (1..8).map(move |bad| (broken, bad))) {
            let is_broken = |index: usize| broken >> index & 1 == 1;
            let good = (0..first_bad).rfind(|&index| !is_broken(index));
            let bad = (first_bad..8).find(|&index| !is_broken(index));
            if let Some((good, bad)) = good.zip(bad) {
                assert_eq!(search(8, first_bad, is_broken).0, Next::Found { good, bad });
            }
        }
        assert_eq!(search(3, 1, |index| index > 0).0, Next::TooFew);
    }
}
