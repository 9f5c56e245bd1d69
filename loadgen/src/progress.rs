//! Shows how far a run is and how long it has left: a bar on a terminal, a line now and then in a log.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::plan::Size;
use crate::send::Tally;

const REDRAW: Duration = Duration::from_millis(250);
const LOG_LINE: Duration = Duration::from_secs(10);
/// The time left is judged by the pace over this long.
const MEMORY: Duration = Duration::from_secs(30);

/// Follows `tally` until the sender of `stop` is dropped.
pub fn show(Size { requests, work, last_arrival }: Size, tally: &Tally, stop: &Receiver<()>) {
    let style = ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
    let bar = ProgressBar::new(work).with_style(style);
    let period = if bar.is_hidden() { LOG_LINE } else { REDRAW };
    let start = Instant::now();
    let mut recent = VecDeque::from([(Duration::ZERO, 0)]);
    while stop.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
        let (elapsed, done) = (start.elapsed(), tally.work.load(Relaxed).min(work));
        recent.retain(|&(then, _)| elapsed - then <= MEMORY);
        let (then, done_then) = recent.front().copied().unwrap_or_default();
        recent.push_back((elapsed, done));
        let sending_left = last_arrival.saturating_sub(elapsed).as_secs_f64();
        let work_left = (work - done) as f64 / (done - done_then) as f64 * (elapsed - then).as_secs_f64();
        let ended = tally.ended.load(Relaxed);
        let open = tally.sent.load(Relaxed).saturating_sub(ended);
        let failed = tally.failed.load(Relaxed);
        let line = format!(
            "{ended}/{requests} requests ended, {open} open{}; {} gone{}",
            if failed > 0 { format!(", {failed} failed") } else { String::new() },
            minutes(elapsed.as_secs_f64()),
            if work_left.is_finite() {
                format!(", about {} left", minutes(work_left.max(sending_left)))
            } else {
                String::new()
            },
        );
        if bar.is_hidden() {
            eprintln!("{:3}% {line}", 100 * done / work.max(1));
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
