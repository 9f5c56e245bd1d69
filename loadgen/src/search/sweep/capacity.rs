//! The search for the highest rate within the SLOs. It asks for trials and is told their results, and does no I/O.
//!
//! Short runs double or halve the rate to a bracket, and narrow it. They flatter a server, since a queue takes time
//! to build, so only a long run can confirm the answer.

use std::ops::ControlFlow::{self, Break, Continue};

/// The short runs end when the bracket's ends are this close. It is also the first step down from a long run that fails.
const RESOLUTION: f64 = 1.05;
/// The long runs narrow it further, so that a change in the capacity can be sized to a few points.
const LONG_RESOLUTION: f64 = 1.03;
/// The search looks for a bracket between these multiples of its first rate. Low rates take long to measure, so
/// it gives up sooner there.
const LOWEST: f64 = 1.0 / 16.0;
const HIGHEST: f64 = 65536.0;

/// What to measure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trial {
    Short(f64),
    /// A few requests, one at a time. If they miss the SLOs, no rate can meet them.
    Idle,
    Long(f64),
}

#[derive(Clone, Copy)]
pub struct TrialResult {
    pub passed: bool,
    /// The requests that were completed in a second.
    pub throughput: f64,
    /// Why the result says nothing about the server, and what to do about that.
    pub doubt: Option<&'static str>,
}

#[derive(Debug, PartialEq)]
pub enum Capacity {
    /// A long run passed at `confirmed`. The `rate` is no higher than that, or than any throughput that was seen.
    Found {
        rate: f64,
        confirmed: f64,
        lowest_fail: f64,
    },
    MissedWhenIdle,
    MissedAt(f64),
    /// Every rate up to this one passed.
    NotReached(f64),
    Unknown {
        rate: f64,
        doubt: &'static str,
    },
}

/// Searches from the rate `start`.
pub fn search<E>(start: f64, measure: impl FnMut(Trial) -> Result<TrialResult, E>) -> Result<Capacity, E> {
    let mut search = Search { measure, most_served: 0.0 };
    match search.bracket(start)? {
        Continue((pass, fail)) => search.confirm(pass, fail),
        Break(capacity) => Ok(capacity),
    }
}

struct Search<M> {
    measure: M,
    /// The highest throughput of any run at a rate.
    most_served: f64,
}

impl<E, M: FnMut(Trial) -> Result<TrialResult, E>> Search<M> {
    /// The highest rate that passes a short run and the lowest that does not, unless the search ends before that.
    fn bracket(&mut self, start: f64) -> Result<ControlFlow<Capacity, (f64, f64)>, E> {
        let mut highest_pass = None;
        let mut lowest_fail = None;
        let mut rate = start;
        loop {
            let TrialResult { passed, doubt, .. } = self.at_rate(Trial::Short(rate))?;
            if !passed && rate == start && !(self.measure)(Trial::Idle)?.passed {
                return Ok(Break(Capacity::MissedWhenIdle));
            }
            if let Some(doubt) = doubt {
                return Ok(Break(Capacity::Unknown { rate, doubt }));
            }
            if passed {
                highest_pass = Some(rate);
            } else {
                lowest_fail = Some(rate);
            }
            rate = three_digits(match (highest_pass, lowest_fail) {
                (Some(pass), Some(fail)) if fail / pass <= RESOLUTION => return Ok(Continue((pass, fail))),
                (Some(pass), Some(fail)) => (pass * fail).sqrt(),
                (Some(_), None) if rate * 2.0 > start * HIGHEST => {
                    return Ok(Break(Capacity::NotReached(rate)));
                }
                (Some(_), None) => rate * 2.0,
                (None, _) if rate / 2.0 < start * LOWEST => return Ok(Break(Capacity::MissedAt(rate))),
                (None, _) => rate / 2.0,
            });
        }
    }

    /// Steps down from `rate` until a long run passes. Long runs are costly, so each step is twice the one before.
    fn confirm(&mut self, mut rate: f64, mut lowest_fail: f64) -> Result<Capacity, E> {
        let floor = rate * LOWEST;
        let mut step = RESOLUTION;
        let mut highest_pass = None;
        while rate >= floor {
            let TrialResult { passed, doubt, .. } = self.at_rate(Trial::Long(rate))?;
            match doubt {
                Some(doubt) => return Ok(Capacity::Unknown { rate, doubt }),
                None if passed => highest_pass = Some(rate),
                None => lowest_fail = rate,
            }
            rate = three_digits(match highest_pass {
                Some(confirmed) if lowest_fail / confirmed <= LONG_RESOLUTION => {
                    let rate = confirmed.min(three_digits(self.most_served));
                    return Ok(Capacity::Found { rate, confirmed, lowest_fail });
                }
                Some(pass) => (pass * lowest_fail).sqrt(),
                None => (rate / step).min(self.most_served),
            });
            step *= step;
        }
        Ok(Capacity::MissedAt(lowest_fail))
    }

    fn at_rate(&mut self, trial: Trial) -> Result<TrialResult, E> {
        (self.measure)(trial).inspect(|result| self.most_served = self.most_served.max(result.throughput))
    }
}

/// `value` rounded down to three significant digits.
fn three_digits(value: f64) -> f64 {
    let exact = format!("{value:.9e}");
    let (digits, exponent) = exact.split_once('e').unwrap_or((&exact, "0"));
    format!("{digits:.4}e{exponent}").parse().unwrap_or(value)
}

impl Capacity {
    /// The result in words. `attainment` is the percentage of requests that had to meet the SLOs.
    pub fn describe(&self, attainment: f64, simulated: runs::Simulated) -> String {
        let kind = simulated.aside();
        match self {
            Self::Found { rate, confirmed, lowest_fail } => format!(
                "Capacity{kind}: {rate} req/s. In a long run at {confirmed} req/s, at least {attainment}% of the \
                 requests met the SLOs and no queue grew. {lowest_fail} req/s did not pass."
            ),
            Self::Unknown { rate, doubt } => {
                format!("the capacity is unknown, since at {rate} req/s {doubt}")
            }
            Self::MissedWhenIdle => format!(
                "No capacity found{kind}: the server misses the SLOs even with one request at a time. Loosen --goodput."
            ),
            Self::MissedAt(rate) => format!(
                "No capacity found{kind}: even {rate} req/s missed the SLOs. Loosen --goodput, or start from a lower \
                 --request-rate."
            ),
            Self::NotReached(rate) => {
                format!(
                    "No capacity found{kind}: even {rate} req/s passed. Start from a higher --request-rate."
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Searches on a server that completes `most` requests a second. Short runs pass up to `flattery` times that,
    /// and long ones up to 90% of it. Returns the result and the number of trials.
    fn on_server(start: f64, most: f64, flattery: f64, passes_idle: bool) -> (Capacity, usize) {
        let mut trials = 0;
        let found = search(start, |trial| {
            trials += 1;
            let (passed, offered) = match trial {
                Trial::Idle => (passes_idle, 1e6),
                Trial::Short(rate) => (rate <= most * flattery, rate),
                Trial::Long(rate) => (rate <= most * 0.9, rate),
            };
            Ok::<_, ()>(TrialResult { passed, throughput: offered.min(most), doubt: None })
        });
        (found.unwrap(), trials)
    }

    #[test]
    fn the_answer_is_what_a_long_run_sustains_however_short_ones_flatter() {
        for (start, most, flattery) in [(1.0, 39.8, 1.1), (100.0, 9.3, 1.5), (1.0, 1.0, 1.0), (1.0, 0.3, 0.9)]
        {
            let (found, trials) = on_server(start, most, flattery, true);
            let Capacity::Found { rate, .. } = found else { panic!("{found:?}") };
            assert!((0.87 * most..=0.9 * most).contains(&rate) && trials <= 20, "{rate} in {trials} trials");
        }
    }

    #[test]
    fn the_answer_is_never_above_the_throughput_seen() {
        let found = search(1.0, |trial| {
            let passed = !matches!(trial, Trial::Short(rate) | Trial::Long(rate) if rate > 8.0);
            Ok::<_, ()>(TrialResult { passed, throughput: 7.777, doubt: None })
        });
        assert!(matches!(found, Ok(Capacity::Found { rate: 7.77, confirmed: 8.0, .. })), "{found:?}");
    }

    #[test]
    fn slos_that_an_idle_server_misses_end_the_search_at_once() {
        assert_eq!(on_server(8.0, 0.0, 1.0, false), (Capacity::MissedWhenIdle, 2));
        assert_eq!(on_server(8.0, 0.0, 1.0, true).0, Capacity::MissedAt(0.5));
    }
}
