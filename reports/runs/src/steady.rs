//! The figures of `--steady-only`, which leave out a run's ramp and its drain.

use std::time::Duration;

use crate::Record;
use crate::metrics::{
    self, GOODPUT, INTENDED_SLO_ATTAINMENT, Measured, Metric, OUTPUT_THROUGHPUT, REQUEST_THROUGHPUT,
    SLO_ATTAINMENT, TOTAL_THROUGHPUT, Values,
};
use crate::sample::median;

/// A window with fewer requests has no figures.
const MIN_REQUESTS: usize = 10;

/// The part of a run in which the server had its full load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    /// The moment at which as many requests had ended as were sent before the first ended. Those met an empty server.
    pub start: Duration,
    /// The moment at which the last conversation was sent.
    pub end: Duration,
    /// A request that was sent later than this spent much of its life in the drain.
    last_measured: Duration,
}

impl Window {
    pub fn of(records: &[Record]) -> Option<Self> {
        let mut ends: Vec<_> = records.iter().map(Record::ended).collect();
        ends.sort_unstable();
        let first_end = *ends.first()?;
        let first_wave = records.iter().filter(|record| record.sent < first_end).count();
        let end = records.iter().filter(|record| record.turn == 0).map(|record| record.sent).max()?;
        let typical_life = median(records.iter().map(|record| record.closed.as_secs_f64()))?;
        let window = Self {
            start: *ends.get(first_wave.checked_sub(1)?)?,
            end,
            last_measured: end.saturating_sub(Duration::from_secs_f64(typical_life)),
        };
        let measured = records.iter().filter(|record| window.measures(record)).count();
        (measured >= MIN_REQUESTS).then_some(window)
    }

    fn measures(&self, record: &Record) -> bool {
        (self.start..=self.last_measured).contains(&record.sent)
    }
}

/// Puts the speeds of the `window` in the place of the whole run's. With no window, there are no speeds. The counts
/// stay those of the whole run, so that no failure is left out.
pub(crate) fn replace_speeds(
    values: &mut Values,
    window: Option<Window>,
    whole: Measured,
    percentiles: &[f64],
) {
    let figures_of = |is_kept: &dyn Fn(Window, &Record) -> bool| {
        let kept = whole.records.iter().filter(|record| window.is_some_and(|window| is_kept(window, record)));
        metrics::compute(Measured { records: &kept.cloned().collect::<Vec<_>>(), ..whole }, percentiles)
    };
    let of_sent = figures_of(&|window, record| window.measures(record));
    // In an overload, more is sent than is served, so a throughput counts the requests that ended.
    let of_ended =
        figures_of(&|window, record| record.ended() > window.start && record.ended() <= window.end);
    let get = |figures: &Values, name: &str| figures.get(name).copied().flatten();

    let rates = [REQUEST_THROUGHPUT, GOODPUT, OUTPUT_THROUGHPUT, TOTAL_THROUGHPUT];
    let shares = [SLO_ATTAINMENT, INTENDED_SLO_ATTAINMENT];
    for (name, value) in values.iter_mut() {
        let Some(metric) = Metric::named(name) else { continue };
        if metric.of_latency.is_some() || shares.iter().any(|share| share.as_ref() == metric.base_name()) {
            *value = get(&of_sent, name);
        } else if rates.iter().any(|rate| rate.as_ref() == name) {
            let amount =
                get(&of_ended, name).zip(get(&of_ended, "duration")).map(|(rate, seconds)| rate * seconds);
            *value =
                amount.zip(window).map(|(amount, window)| amount / (window.end - window.start).as_secs_f64());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Outcome, Run, Tokens};

    /// Four users each send `rounds` requests that take a second, except for a first one of three seconds and a last
    /// one of the first user's, which takes ten.
    fn closed_loop(rounds: u64) -> Run {
        let mut records = Vec::new();
        for (round, user) in (0..rounds).flat_map(|round| (0..4).map(move |user| (round, user))) {
            let sent = Duration::from_secs(if round == 0 { 0 } else { round + 2 });
            let seconds = match (round, user) {
                (0, _) => 3,
                (_, 0) if round == rounds - 1 => 10,
                _ => 1,
            };
            let closed = Duration::from_secs(seconds);
            records.push(Record {
                index: records.len(),
                released: sent,
                sent,
                chunks: [closed / 2, closed].into_iter().collect(),
                closed,
                tokens: Tokens { output: 2, ..Tokens::default() },
                outcome: Outcome::Completed { finish_reason: "length".into() },
                ..Record::default()
            });
        }
        let mut run = Run::default();
        run.workload.steady_only = true;
        run.sum_up(&records, &[]);
        run
    }

    #[test]
    fn speeds_leave_out_the_ramp_and_the_drain_and_counts_do_not() {
        let run = closed_loop(10);
        assert_eq!(run.steady_window_s, Some([3.0, 11.0]));
        let names = ["mean_e2el_ms", "request_throughput", "output_throughput", "completed", "duration"];
        assert_eq!(names.map(|name| run.metric(name).unwrap()), [1000.0, 4.0, 8.0, 40.0, 21.0]);
    }

    #[test]
    fn a_run_that_is_all_ramp_and_drain_has_no_speeds() {
        let run = closed_loop(3);
        assert_eq!(run.steady_window_s, None);
        assert_eq!([run.metric("mean_e2el_ms"), run.metric("request_throughput")], [None, None]);
    }
}
