//! Tells whether steady growth of a server's memory is a leak, by sending a few prompts over and over.
//!
//! A cache keeps each prompt once, so it stops growing. A leak goes on.

use std::time::Duration;

use formats::tell;
use runs::{GrowthKind, HIDDEN_LEAK_KB, MemoryPoint, Trend};

use super::setup::Setup;
use crate::interrupt;

/// A shorter run is not checked, since the repeats would add too much to it.
const MIN_REQUESTS: u64 = 50;
/// So many conversations are repeated.
const DISTINCT: usize = 4;
/// A first round of at most this many lets a cache take those conversations in.
const MAX_PRIMING: usize = 64;
/// A server gets this long to free what a round has used.
const SETTLING: Duration = Duration::from_millis(500);
/// The repeats may take this share of the run's time or, if that is longer, this time.
const MAX_SHARE: f64 = 0.1;
const MAX_TIME: Duration = Duration::from_secs(120);

/// What the growth in `points` is, if it is steady and repeats can tell. The run has `taken` so long.
pub fn judge(setup: &Setup, points: &[MemoryPoint], taken: Duration) -> Option<GrowthKind> {
    let Trend::Steady { kb_per_request } = Trend::of(points) else { return None };
    let served = points.last()?.requests;
    if served < MIN_REQUESTS {
        return None;
    }
    let fits_in_time = |conversations: &usize| {
        let would_take = taken.mul_f64(2.0 * *conversations as f64 / served as f64);
        would_take <= taken.mul_f64(MAX_SHARE).max(MAX_TIME)
    };
    // If there is no time to look for a small leak, fewer repeats still tell whether the growth itself is one.
    let conversations = [kb_per_request.min(HIDDEN_LEAK_KB), kb_per_request]
        .map(|rate| Trend::requests_to_show(rate).next_multiple_of(DISTINCT))
        .into_iter()
        .find(fits_in_time)?;
    if !setup.is_quiet {
        tell!("Repeating a few prompts, to see whether the growth of the server's memory is a leak");
    }

    let mut meter = setup.server.meter()?;
    let mut send_round = |conversations: usize| {
        let ended = setup.sender.ask(setup.planner.repeats(DISTINCT, conversations)).ok()?;
        if interrupt::requested() || ended.iter().any(|request| request.record.failure().is_some()) {
            return None;
        }
        meter.wait_until_quiet(SETTLING);
        Some((ended.len(), meter.memory()?.all_private_mb()))
    };
    let (_, primed_mb) = send_round(conversations.min(MAX_PRIMING))?;
    let (requests, first_mb) = send_round(conversations)?;
    let (_, second_mb) = send_round(conversations)?;
    Some(GrowthKind::from_repeats(kb_per_request, requests, [first_mb - primed_mb, second_mb - first_mb]))
}
