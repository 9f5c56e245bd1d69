//! Decides when a request, or the whole server, has been silent for too long. It has no clock: time is an argument.

use std::time::{Duration, Instant};

/// A request may wait this long in an overloaded server's queue, as long as others get their tokens.
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// With no `--timeout`, the open requests fail once none of them has got anything for this long.
const DEFAULT_SERVER_TIMEOUT: Duration = Duration::from_secs(600);
/// A server is lost when it stays silent for this many timeouts in a row.
const STRIKES: u32 = 3;
/// So is one that refuses this many connections, with no reply in between.
const MAX_REFUSALS: u32 = 10;
/// Once a command's `--budget` is spent, this much silence is enough.
const SILENCE_PAST_BUDGET: Duration = Duration::from_secs(30);
/// The loop wakes several times a second, so a longer gap means that the client itself was stopped.
const CLIENT_PAUSE: Duration = Duration::from_millis(500);

/// How long to wait for a server that sends nothing.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// The limit on one request's silence.
    request: Duration,
    /// The limit on the silence of all requests together.
    server: Duration,
    budget_ends: Option<Instant>,
}

/// Follows the progress of one plan's requests.
pub struct StallWatch {
    timeouts: Timeouts,
    /// When any request last got further.
    last_progress: Instant,
    /// How long requests have been open since then.
    silent_for: Duration,
    /// How many connections have been refused since then.
    refusals: u32,
    last_awake: Instant,
    /// When the client last came back from a pause. The silence before that was not the server's.
    resumed: Instant,
}

impl Timeouts {
    pub fn new(timeout: Option<Duration>, budget_ends: Option<Instant>) -> Self {
        let request = timeout.unwrap_or(DEFAULT_REQUEST_TIMEOUT);
        Self { request, server: timeout.unwrap_or(DEFAULT_SERVER_TIMEOUT), budget_ends }
    }

    /// The same, but with no limit longer than `most`.
    pub fn at_most(self, most: Duration) -> Self {
        Self { request: self.request.min(most), server: self.server.min(most), ..self }
    }

    pub fn request(self) -> Duration {
        self.request
    }
}

impl StallWatch {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            last_progress: now,
            silent_for: Duration::ZERO,
            refusals: 0,
            last_awake: now,
            resumed: now,
        }
    }

    /// Notes that the client is running, and whether it is waiting for any reply.
    pub fn note_awake(&mut self, now: Instant, is_waiting: bool) {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_awake, now));
        if gap > CLIENT_PAUSE {
            self.resumed = now;
        } else if is_waiting {
            self.silent_for += gap;
        }
    }

    pub fn note_progress(&mut self, at: Instant) {
        (self.last_progress, self.silent_for, self.refusals) =
            (self.last_progress.max(at), Duration::ZERO, 0);
    }

    pub fn note_refusal(&mut self) {
        self.refusals += 1;
    }

    /// When a request that last got further at `own_progress` fails, unless something comes before then.
    pub fn deadline(&self, own_progress: Instant) -> Instant {
        let own = own_progress.max(self.resumed);
        (own + self.timeouts.request).min(own.max(self.last_progress) + self.timeouts.server)
    }

    /// Whether sending the rest of the plan would tell nothing more.
    pub fn is_server_lost(&self) -> bool {
        let Timeouts { server, budget_ends, .. } = self.timeouts;
        let is_past_budget = budget_ends.is_some_and(|end| end < self.last_awake);
        self.refusals >= MAX_REFUSALS
            || self.silent_for >= server * STRIKES
            || (is_past_budget && self.silent_for >= SILENCE_PAST_BUDGET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// Lets the client tick for so many seconds.
    fn pass(watch: &mut StallWatch, count: u64, is_waiting: bool) {
        for _ in 0..4 * count {
            watch.note_awake(watch.last_awake + seconds(1) / 4, is_waiting);
        }
    }

    #[test]
    fn a_queued_request_waits_for_hours_only_while_others_get_tokens() {
        let start = Instant::now();
        let mut watch = StallWatch::new(Timeouts::new(None, None), start);
        assert_eq!(watch.deadline(start), start + seconds(600));
        watch.note_progress(start + seconds(3000));
        assert_eq!(watch.deadline(start), start + seconds(3600));
        watch.note_progress(start + seconds(30_000));
        assert_eq!(watch.deadline(start), start + seconds(6 * 3600));
    }

    #[test]
    fn a_server_is_lost_after_three_timeouts_of_waiting_but_idle_time_does_not_count() {
        let mut watch = StallWatch::new(Timeouts::new(Some(seconds(10)), None), Instant::now());
        pass(&mut watch, 29, true);
        watch.note_progress(watch.last_awake);
        pass(&mut watch, 100, false);
        pass(&mut watch, 29, true);
        assert!(!watch.is_server_lost());
        pass(&mut watch, 1, true);
        assert!(watch.is_server_lost());
    }

    #[test]
    fn a_pause_of_the_client_is_not_the_servers_silence() {
        let start = Instant::now();
        let mut watch = StallWatch::new(Timeouts::new(Some(seconds(2)), None), start);
        watch.note_awake(start + seconds(60), true);
        assert_eq!(watch.deadline(start), start + seconds(62));
        assert!(!watch.is_server_lost());
    }

    #[test]
    fn a_spent_budget_ends_the_wait_for_a_silent_server() {
        let start = Instant::now();
        let mut watch = StallWatch::new(Timeouts::new(None, Some(start + seconds(120))), start);
        pass(&mut watch, 119, true);
        assert!(!watch.is_server_lost());
        pass(&mut watch, 2, true);
        assert!(watch.is_server_lost());
    }
}
