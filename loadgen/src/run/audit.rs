//! Judges whether the client kept up. If it did not, a run's figures are not the server's.

use std::sync::atomic::Ordering::Relaxed;

use reports::text::span;
use runs::metrics::Values;
use runs::sample::ms;
use runs::{Cause, Client, Record, Run};

use crate::send::{Sender, ThreadLoad};

const MIN_HEADROOM: f64 = 0.1;
/// A shorter run is one burst, in which a busy client is no sign of a bottleneck.
const MIN_SECONDS_FOR_HEADROOM: f64 = 1.0;
/// Delays below this are a virtual machine's ordinary jitter.
const JITTER_MS: f64 = 5.0;
/// The share of a run that the loop may spend stalled.
const MAX_STALLED: f64 = 0.1;
/// A single stall this long distorts every request that was open, however long the run.
const MAX_PAUSE_MS: f64 = 1000.0;
/// With less headroom than this, chunks that share a time may have waited for the client.
const AMPLE_HEADROOM: f64 = 0.5;
/// The share of first tokens that may be timed late before the P99 is at risk.
const MAX_PILED_UP: f64 = 0.005;

/// `records` may be a sample of those of the `run`, which has been summed up.
pub fn audit(run: &Run, records: &[Record], load: &ThreadLoad, sender: &Sender) -> Client {
    let mut failures = run.analysis.iter().flat_map(|analysis| &analysis.failures);
    let out_of_files = failures.any(|failures| failures.cause == Cause::ClientLimit);
    Client {
        busy_poll: sender.busy_poll,
        threads: Some(sender.threads).filter(|&threads| threads > 1),
        cpu_headroom: load.headroom(),
        bottleneck: if out_of_files {
            Some("the client ran out of open files or ports (raise `ulimit -n`)".into())
        } else {
            bottleneck(records, &run.metrics, load)
        },
        resent: sender.resent.load(Relaxed),
        host: None,
    }
}

fn bottleneck(records: &[Record], metrics: &Values, load: &ThreadLoad) -> Option<String> {
    let metric = |name: &str| metrics.get(name).copied().flatten();
    let (wall_ms, cpu_headroom) = (ms(load.wall).max(f64::MIN_POSITIVE), load.headroom());
    let longest_pause = ms(load.tick_delays.longest);
    let ttft = metric("median_ttft_ms").or(metric("median_e2el_ms")).unwrap_or(0.0);

    let headroom_below = |share| cpu_headroom < share && load.wall.as_secs_f64() >= MIN_SECONDS_FOR_HEADROOM;
    // Late sends bunch the arrivals, which matters once the delay is a fair part of a TTFT.
    let late = [("p90", 10, (0.25 * ttft).max(2.0 * JITTER_MS)), ("p99", 1, ttft.max(50.0 * JITTER_MS))];
    let late = late.into_iter().find_map(|(percentile, share, limit)| {
        let lag = metric(&format!("{percentile}_client_lag_ms")).filter(|&lag| lag > limit)?;
        Some(format!("{share}% of the requests were sent {} late or more", span(lag)))
    });
    // Chunks that pile up during a stall share one time of arrival.
    let harmless = metric("median_itl_ms").unwrap_or(ttft).max(JITTER_MS);
    let stalled = ms(load.tick_delays.sum_above_ms(harmless)) / wall_ms;
    // A server that sends its tokens in bursts has no median gap, and its chunks really do arrive together.
    let is_paced = metric("median_itl_ms").is_some_and(|itl| itl >= 1.0);
    let piled_up =
        records.iter().filter(|record| record.itls().next().is_some_and(|gap| gap.is_zero())).count() as f64
            / records.len().max(1) as f64;

    let reasons = [
        headroom_below(MIN_HEADROOM).then(|| {
            format!("the client's thread was busy {:.0}% of the time", 100.0 * (1.0 - cpu_headroom))
        }),
        late,
        (stalled > MAX_STALLED)
            .then(|| format!("the client was stalled for {:.0}% of the run", 100.0 * stalled)),
        (longest_pause > MAX_PAUSE_MS).then(|| format!("the client was stopped for {}", span(longest_pause))),
        (is_paced && headroom_below(AMPLE_HEADROOM) && piled_up > MAX_PILED_UP)
            .then(|| format!("{:.1}% of the first tokens were read only with the next", 100.0 * piled_up)),
    ];
    reasons.into_iter().flatten().next()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use runs::Outcome;
    use runs::metrics::{Measured, compute};

    use super::*;

    /// The verdict on ten seconds of requests with a TTFT of 40 ms and an ITL of 10.
    fn verdict(held_ms: u64, late_ms: u64, busy_s: u64, stall_ms: u64) -> Option<String> {
        verdict_with_piles(0, held_ms, late_ms, busy_s, stall_ms)
    }

    /// The same, where the first two chunks of `piles` requests have one time.
    fn verdict_with_piles(
        piles: u64,
        held_ms: u64,
        late_ms: u64,
        busy_s: u64,
        stall_ms: u64,
    ) -> Option<String> {
        let ms = Duration::from_millis;
        let record = |n: u64| Record {
            intended: ms(100 * n),
            released: ms(100 * n + held_ms),
            sent: ms(100 * n + held_ms + late_ms),
            chunks: [ms(if n < piles { 50 } else { 40 }), ms(50)].into_iter().collect(),
            outcome: Outcome::Completed { finish_reason: "length".into() },
            ..Record::default()
        };
        let records: Vec<_> = (0..100).map(record).collect();
        let mut load = ThreadLoad { wall: ms(10_000), busy: ms(1000 * busy_s), ..ThreadLoad::default() };
        load.tick_delays.add(ms(1));
        load.tick_delays.add(ms(stall_ms));
        bottleneck(&records, &compute(Measured::serving(&records), &[]), &load)
    }

    #[test]
    fn jitter_and_a_concurrency_cap_are_not_the_clients_fault() {
        assert_eq!(verdict(0, 2, 5, 30), None);
        assert_eq!(verdict(3000, 0, 1, 0), None);
    }

    #[test]
    fn first_tokens_that_piled_up_are_the_fault_of_a_busy_client_only() {
        let judge = |piles, busy_s| verdict_with_piles(piles, 0, 0, busy_s, 0);
        assert_eq!(judge(2, 8).unwrap(), "2.0% of the first tokens were read only with the next");
        assert_eq!([judge(0, 8), judge(2, 1), judge(100, 8)], [None, None, None]);
    }

    #[test]
    fn a_busy_late_or_stalled_client_is_named_with_its_reason() {
        assert_eq!(verdict(0, 0, 10, 0).unwrap(), "the client's thread was busy 100% of the time");
        assert_eq!(verdict(0, 30, 1, 0).unwrap(), "10% of the requests were sent 30 ms late or more");
        assert_eq!(verdict(0, 0, 1, 2000).unwrap(), "the client was stalled for 20% of the run");
    }
}
