//! Whether the runs of one version can stand as evidence at all: most requests succeeded, and the replies are sound.

use runs::Run;
use runs::metrics::{
    COMPLETED, CUT_REPLIES, EMPTY_REPLIES, FAILED, GARBLED_REPLIES, LOOPING_REPLIES, Total, USAGE_MISMATCHES,
};

use super::gap::{Gap, Rule};
use crate::text::distinct;

/// The faults that no healthy server's reply has. A loop is not among them, since a model that is forced past its
/// end may loop.
pub const BROKEN_REPLIES: [Total; 4] = [EMPTY_REPLIES, CUT_REPLIES, USAGE_MISMATCHES, GARBLED_REPLIES];
/// From this share of looping replies on, a broken server could not loop noticeably more.
const NEARLY_ALL: f64 = 0.9;

/// A gap if half of the requests failed, in all of `runs` or in one class of traffic.
pub fn failed_requests(runs: &[&Run]) -> Option<Gap> {
    if mostly_failed(runs, None) {
        return Some(Gap::new(Rule::EqualWork, "half of the requests or more failed"));
    }
    let classes = distinct(runs.iter().flat_map(|run| run.classes()));
    let class = classes.into_iter().find(|&class| mostly_failed(runs, Some(class)))?;
    Some(Gap::new(Rule::EqualWork, format!("half of the requests or more failed in the class {class}")))
}

/// A gap if most replies are broken, or if nearly all loop and no reply check has shown them to be sound.
pub fn unsound_replies(runs: &[&Run]) -> Option<Gap> {
    let completed = sum(runs, COMPLETED, None);
    let broken: f64 = BROKEN_REPLIES.iter().map(|&fault| sum(runs, fault, None)).sum();
    if broken > completed / 2.0 {
        return Some(Gap::new(Rule::SoundReplies, "most replies are empty, cut, garbled or miscounted"));
    }
    // The reply check has real text, so it shows replies to be sound even where those of the load loop.
    let was_checked = runs.iter().any(|run| run.reply_check.is_some());
    if !was_checked && completed > 0.0 && sum(runs, LOOPING_REPLIES, None) >= NEARLY_ALL * completed {
        return Some(Gap::new(Rule::SoundReplies, "nearly all replies repeat a few tokens over and over"));
    }
    None
}

fn mostly_failed(runs: &[&Run], class: Option<&str>) -> bool {
    let failed = sum(runs, FAILED, class);
    failed > 0.0 && failed >= sum(runs, COMPLETED, class)
}

/// A run that lacks the count adds nothing.
fn sum(runs: &[&Run], total: Total, class: Option<&str>) -> f64 {
    let metric = match class {
        Some(class) => total.metric().of_class(class),
        None => total.metric(),
    };
    runs.iter().filter_map(|run| run.metric(&metric)).sum()
}
