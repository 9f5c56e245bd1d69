//! `--start-at`: starts the clock at a moment that several clients have agreed on.

use std::time::{Duration, Instant};

use formats::tell;
use jiff::Timestamp;
use reports::text::span;

/// The wait ends this early, which is enough time to read a server's metrics and begin a journal.
const LEAD: Duration = Duration::from_secs(1);

/// Waits until just before `start_at`, and returns it on the monotonic clock, unless it has passed.
pub fn wait_until_near(start_at: Timestamp) -> Option<Instant> {
    let left = || Duration::try_from(start_at.duration_since(Timestamp::now())).ok();
    let Some(wait) = left() else {
        let late = Timestamp::now().duration_since(start_at).as_secs_f64();
        tell!(
            "warning: --start-at was {} ago, so this client starts late; leave more time.",
            span(late * 1e3)
        );
        return None;
    };
    tell!("Waiting {} for {start_at}", span(wait.as_secs_f64() * 1e3));
    std::thread::sleep(wait.saturating_sub(LEAD));
    // The wall clock may have been set meanwhile.
    Some(Instant::now() + left()?)
}
