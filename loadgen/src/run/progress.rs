//! Shows how far a run is and how long it has left: a bar on a terminal, a line now and then in a log.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use formats::tell;
use indicatif::{ProgressBar, ProgressStyle};

use super::observer::Sending;
use crate::plan::Size;

const REDRAW: Duration = Duration::from_millis(250);
const LOG_LINE: Duration = Duration::from_secs(10);
/// The time left is estimated from the pace over this long.
const PACE_WINDOW: Duration = Duration::from_secs(30);

/// Follows the counters until the sending is over.
pub fn show(Size { requests, work, last_arrival, deadline }: Size, sending: &Sending) {
    let counters = &sending.counters;
    let style = ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
    let bar = ProgressBar::new(work).with_style(style);
    let period = if bar.is_hidden() { LOG_LINE } else { REDRAW };
    let start = Instant::now();
    let mut recent = VecDeque::from([(Duration::ZERO, 0)]);
    while sending.continues_after(period) {
        let elapsed = start.elapsed();
        let by_time = deadline.map(|end| (work as f64 * elapsed.div_duration_f64(end)) as u64);
        let done = by_time.unwrap_or(counters.work.load(Relaxed)).min(work);
        recent.retain(|&(then, _)| elapsed - then <= PACE_WINDOW);
        let (then, done_then) = recent.front().copied().unwrap_or_default();
        recent.push_back((elapsed, done));
        let sending_left = last_arrival.saturating_sub(elapsed).as_secs_f64();
        let work_left = (work - done) as f64 / (done - done_then) as f64 * (elapsed - then).as_secs_f64();
        let ended = counters.ended.load(Relaxed);
        let open = counters.sent.load(Relaxed).saturating_sub(ended);
        let failed = counters.failed.load(Relaxed);
        let line = format!(
            "{ended}{} requests ended, {open} open{}; {} gone{}",
            if deadline.is_some() { String::new() } else { format!("/{requests}") },
            if failed > 0 { format!(", {failed} failed") } else { String::new() },
            minutes(elapsed.as_secs_f64()),
            if work_left.is_finite() {
                format!(", about {} left", minutes(work_left.max(sending_left)))
            } else {
                String::new()
            },
        );
        if bar.is_hidden() {
            tell!("{:3}% {line}", 100 * done / work.max(1));
        }
        bar.set_position(done);
        bar.set_message(line);
    }
    bar.finish_and_clear();
}

fn minutes(seconds: f64) -> String {
    let seconds = seconds.round() as u64;
    format!("{}:{:02}", seconds / 60, seconds % 60)
}
