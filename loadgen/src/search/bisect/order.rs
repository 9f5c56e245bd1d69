//! Decides which version to test next. It does no I/O, and knows versions only by their index.

use serde::{Deserialize, Serialize};

/// How a version is marked, as in `git bisect`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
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
    /// The regression came after `good`, and no later than `bad`. None between them can be judged.
    Found { good: usize, bad: usize },
    /// The newest version that starts showed no regression.
    NoRegression,
    /// Fewer than two versions start.
    TooFew,
}

/// `marks` has one entry for each version, oldest first.
pub fn next(marks: &[Option<Mark>]) -> Next {
    let mut starting = (0..marks.len()).filter(|&index| marks[index] != Some(Mark::Skipped));
    let (Some(base), Some(newest)) = (starting.next(), starting.next_back()) else { return Next::TooFew };
    let Some((good, bad)) = bounds(marks) else {
        return if marks[newest].is_none() {
            Next::Test { base, version: newest }
        } else {
            Next::NoRegression
        };
    };
    let untested = (good + 1..bad).filter(|&index| marks[index].is_none());
    match untested.min_by_key(|index| (2 * index).abs_diff(good + bad)) {
        Some(version) => Next::Test { base, version },
        None => Next::Found { good, bad },
    }
}

/// The last version known to be good and the first known to be bad, if any is bad.
pub fn bounds(marks: &[Option<Mark>]) -> Option<(usize, usize)> {
    let bad = marks.iter().position(|&mark| mark == Some(Mark::Bad))?;
    let base = marks.iter().position(|&mark| mark != Some(Mark::Skipped))?;
    Some((marks[..bad].iter().rposition(|&mark| mark == Some(Mark::Good)).unwrap_or(base), bad))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the search ends, and after how many tests.
    fn search(versions: usize, first_bad: usize, is_broken: impl Fn(usize) -> bool) -> (Next, usize) {
        let mut marks = vec![None; versions];
        for tests in 0.. {
            match next(&marks) {
                Next::Test { base, .. } if is_broken(base) => marks[base] = Some(Mark::Skipped),
                Next::Test { version, .. } if is_broken(version) => marks[version] = Some(Mark::Skipped),
                Next::Test { version, .. } if version < first_bad => marks[version] = Some(Mark::Good),
                Next::Test { version, .. } => marks[version] = Some(Mark::Bad),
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
        assert_eq!(search(8, 8, |_| false), (Next::NoRegression, 1));
    }

    #[test]
    fn whichever_versions_are_broken_the_nearest_that_start_bound_the_regression() {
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
