//! The rules of a duet. CPU time is blind to sleeps, locks and lost parallelism, so the latency in the duet decides
//! beside it. The speeds that the servers had alone, and the threads that they kept busy, must not contradict the two.

use runs::metrics::{COMPLETED, DURATION, E2EL, SERVER_CPU};
use runs::sample::median;
use runs::{Run, RunData, UsageSource};

use super::SideId::{self, Base, Candidate};
use super::cautions::Caution;
use super::change::Change;
use super::{Sides, all_runs};

/// Two servers are alike in their parallelism if the narrower keeps at least this share of the other's threads busy.
const SAME_THREADS_WITHIN: f64 = 0.75;
/// A duet helps a server whose CPU time is at least this share of a run's time, or of a request's.
const CPU_BOUND: f64 = 0.3;

/// Makes the duet's own metrics decide. Unless the user has `named` them, the speeds that would have are only watched.
///
/// Between servers of unlike parallelism, the duet's metrics would favour the narrower, so they are not gated at all.
pub fn choose_deciding(changes: &mut [Change], sides: &Sides, named: &[String]) {
    if unlike_threads(sides).is_some() {
        for change in changes.iter_mut().filter(|change| change.metric.is_of_duet()) {
            change.gated = false;
            change.decides = false;
        }
        return;
    }
    for change in changes.iter_mut().filter(|change| change.gated) {
        if change.metric.is_of_duet() {
            change.decides = true;
        } else if change.decides && !change.metric.is_counted() && named.is_empty() {
            change.decides = false;
            change.is_watched = true;
        }
    }
}

pub fn cautions(sides: &Sides, names: &[String; 2]) -> Vec<Caution> {
    let mut found = Vec::new();
    if all_runs(sides).any(|run| run.cut_short.is_none() && run.metric(SERVER_CPU).is_none()) {
        found.push(Caution::UnequalDuet);
    }
    found.extend(unlike_threads(sides).map(|threads| Caution::UnlikeThreads { threads }));
    for side in SideId::BOTH {
        let spinning = sides[side].iter().filter(|data| data.run.duet.is_some_and(|duet| duet.spins));
        if 2 * spinning.count() > sides[side].len() {
            found.push(Caution::Spins { side: names[side].clone() });
        }
    }
    found
}

/// The threads that each side kept busy, if they differ much.
fn unlike_threads(sides: &Sides) -> Option<[f64; 2]> {
    let typical = |side: &[&RunData]| median(side.iter().filter_map(|data| data.run.duet?.busy_threads));
    let base = typical(&sides[Base])?;
    let candidate = typical(&sides[Candidate])?;
    if base.min(candidate) < SAME_THREADS_WITHIN * base.max(candidate) {
        Some([base, candidate])
    } else {
        None
    }
}

/// Whether these runs were no duet, and one would work for their servers and see most of their time.
pub fn would_help(sides: &Sides) -> bool {
    all_runs(sides)
        .all(|run| run.duet.is_none() && run.workload.deadline_s.is_none() && is_cpu_bound(run) == Some(true))
}

fn is_cpu_bound(run: &Run) -> Option<bool> {
    let usage = run.server.usage.as_ref()?;
    let is_ours = run.server.start_id.is_some() && usage.source == Some(UsageSource::Processes);
    let run_ms_per_request = 1e3 * run.metric(DURATION)? / run.metric(COMPLETED)?;
    let time_ms = run_ms_per_request.min(run.metric(E2EL.median())?);
    Some(is_ours && !usage.uses_gpu && usage.cpu_ms_per_request? >= CPU_BOUND * time_ms)
}
