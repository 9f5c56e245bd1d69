//! Warms a fresh server up until its speed has settled. A router replies as soon as one of its workers does, and a
//! server may compile kernels for its first requests.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use datasets::{Filler, Outline};
use formats::tell;
use runs::sample::median;

use crate::interrupt::{self, Interrupted};
use crate::machine::random_seed;
use crate::plan::{BodyTemplate, Concurrency, Plan};
use crate::send::{EndedRequest, Sender};
use crate::server::{Warming, is_unavailable};

const MIN_ROUNDS: usize = 3;
/// A server has not settled while its later rounds are faster than its earlier ones by more than this.
const MAX_GAIN: f64 = 0.1;
/// A round is kept short by these limits on its open requests, and on their prompts and replies.
const MAX_OPEN: usize = 32;
const MAX_LENGTHS: (u32, u32) = (256, 16);
/// A server that answers at once is not flooded.
const MIN_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Round {
    /// When it began, from the start of the first.
    at: Duration,
    /// How long it took, unless a request reached no worker.
    took: Option<Duration>,
}

/// Sends rounds of requests like the `measured` one, at the load's `concurrency`. Returns a note if the time to start
/// ran out first.
pub fn settle(
    warming: Warming,
    sender: &Sender,
    measured: &Outline,
    concurrency: Concurrency,
    filler: &Filler,
    template: &BodyTemplate,
) -> Result<Option<String>> {
    let settle_time = warming.steady_for();
    tell!("Warming up until the speed has been steady for {settle_time:?}");
    let open = match concurrency {
        Concurrency::Cap(open) | Concurrency::Batches(open) => open.min(MAX_OPEN),
        Concurrency::Unlimited => MAX_OPEN,
    };
    let (input_len, output_len) = measured.lengths()[0];
    let request = |_| {
        Outline::filler(
            &[(random_seed(), input_len.clamp(1, MAX_LENGTHS.0))],
            output_len.clamp(1, MAX_LENGTHS.1),
        )
    };
    let began = Instant::now();
    let mut rounds = Vec::new();
    while !has_settled(&rounds, settle_time) {
        let at = began.elapsed();
        if rounds.len() >= MIN_ROUNDS && at > warming.time_left.max(2 * settle_time) {
            let note =
                "the server had not settled when --startup-timeout ended, so it may have been half started.";
            tell!("warning: {note}");
            return Ok(Some(note.into()));
        }
        let plan = Plan::at_once(
            (0..2 * open).map(request).collect(),
            Concurrency::Cap(open),
            filler,
            template.clone(),
        );
        let ended = sender.ask(plan)?;
        if interrupt::requested() {
            bail!(Interrupted);
        }
        let took = began.elapsed() - at;
        ensure!(
            !ended.iter().all(|request| request.status.is_none() && !request.record.completed()),
            "the server went down or fell silent during the warm-up; see its log"
        );
        rounds.push(Round { at, took: (!ended.iter().any(reached_no_worker)).then_some(took) });
        std::thread::sleep(MIN_PERIOD.saturating_sub(took));
    }
    Ok(None)
}

fn reached_no_worker(request: &EndedRequest) -> bool {
    !request.record.completed() && request.status.is_none_or(is_unavailable)
}

/// Whether the last `rounds` cover `settle_time`, all reached their workers, and were no faster at the end than at the
/// start. A server that gets slower is not starting, and that is for the run to measure.
fn has_settled(rounds: &[Round], settle_time: Duration) -> bool {
    let Some(Round { at, took: Some(took) }) = rounds.last() else { return false };
    let candidates = &rounds[..(rounds.len() + 1).saturating_sub(MIN_ROUNDS)];
    let Some(first) = candidates.iter().rposition(|round| round.at + settle_time <= *at + *took) else {
        return false;
    };
    let times: Option<Vec<_>> = rounds[first..].iter().map(|round| Some(round.took?.as_secs_f64())).collect();
    let Some(times) = times else { return false };
    let third = times.len() / 3;
    let earlier = median(times[..third].iter().copied());
    let later = median(times[times.len() - third..].iter().copied());
    earlier.zip(later).is_some_and(|(earlier, later)| later >= (1.0 - MAX_GAIN) * earlier)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a server has settled for 30 s, if a round that begins at a second takes so many milliseconds.
    fn settles_at(milliseconds: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let round = |second| Round {
            at: Duration::from_secs(second),
            took: milliseconds(second).map(Duration::from_millis),
        };
        let rounds: Vec<_> = (0..200).map(round).collect();
        (0..200).find(|&last| has_settled(&rounds[..=last as usize], Duration::from_secs(30)))
    }

    #[test]
    fn a_server_has_settled_once_it_has_stopped_getting_faster_and_every_request_reaches_a_worker() {
        assert_eq!(settles_at(|_| Some(500)), Some(30));
        assert_eq!(settles_at(|second| Some(500 + second)), Some(30));
        assert_eq!(settles_at(|second| Some(if second < 20 { 900 } else { 500 })), Some(46));
        assert_eq!(settles_at(|second| (second >= 50 || second % 2 == 0).then_some(500)), Some(80));
        assert_eq!(settles_at(|_| None), None);
    }
}
