//! Which profiles an explanation takes, and the regression that their functions are held against.
//!
//! A duet finds a few percent of CPU time, which is less than a machine drifts from one profile to the next. So its
//! profiles give only each function's share of a side's CPU time, and the duet gives that time.

use std::time::Duration;

use reports::compare::Side;
use reports::compare::SideId::{self, Base, Candidate};
use reports::profiles;
use runs::metrics::{Metric, SERVER_CPU};
use runs::sample::{median, ms};
use runs::{Profile, Record, RunData};

use crate::profiler::Profiler;
use crate::server::LiveServer;

/// The order of the starts, in which a steady drift falls on both sides alike.
const ORDER: [SideId; 8] = [Base, Candidate, Candidate, Base, Candidate, Base, Base, Candidate];
/// A small share needs many samples, and a pass costs less than a start. So there are fewer starts, with more passes.
const STARTS_FOR_SHARES: usize = 4;
const PASSES_FOR_SHARES: usize = 5;
/// A duet's regression in latency is one of CPU time if that time rose by this share of as many percent.
const MIN_SHARE_OF_CPU: f64 = 0.5;

pub struct ProfilePlan {
    /// The size of the regression in milliseconds for each request, if the runs show it.
    pub regression_ms: Option<f64>,
    /// The CPU time for each request of the two servers that are profiled, if the regression is a duet's in that time.
    cpu_ms: Option<[f64; 2]>,
}

impl ProfilePlan {
    /// The `confirmed` runs have a regression in `metric`. The candidate is profiled with `explained_percent` of it reverted.
    pub fn new(confirmed: &[Side; 2], metric: &Metric, explained_percent: f64) -> Self {
        if let Some([base, rise]) = cpu_ms_and_rise(confirmed, metric) {
            let candidate = base + rise * (1.0 - explained_percent / 100.0);
            return Self { regression_ms: Some(rise), cpu_ms: Some([base, candidate]) };
        }
        let [base, candidate] =
            confirmed.each_ref().map(|side| median(side.runs.iter().filter_map(busy_ms_per_request)));
        let rise = base.zip(candidate).map(|(base, candidate)| candidate - base);
        Self { regression_ms: rise.filter(|&rise| rise > 0.0), cpu_ms: None }
    }

    /// The side of each start.
    pub fn order(&self) -> &'static [SideId] {
        if self.cpu_ms.is_some() { &ORDER[..STARTS_FOR_SHARES] } else { &ORDER }
    }

    /// The profiler of each pass of one start.
    pub fn profilers(&self, server: &LiveServer) -> Vec<Profiler> {
        match self.cpu_ms {
            Some(_) => vec![Profiler::of_cpu_shares(server); PASSES_FOR_SHARES],
            None => Profiler::all_for(server),
        }
    }

    /// How many starts of one side have given the profiles that it has `made`.
    pub fn starts_in(&self, made: &[Profile]) -> usize {
        let passes = made.iter().filter(|profile| profile.source == made[0].source).count();
        if self.cpu_ms.is_some() { passes.div_ceil(PASSES_FOR_SHARES) } else { passes }
    }

    /// The `profile` of one pass of a `side`, in milliseconds for each request.
    pub fn in_ms(&self, side: SideId, profile: Profile) -> Profile {
        match self.cpu_ms {
            Some(cpu_ms) => profiles::with_working_time(profile, cpu_ms[side]),
            None => profile,
        }
    }
}

/// The base's CPU time for each request and the candidate's rise over it, if that is a duet's regression in `metric`.
fn cpu_ms_and_rise([base, candidate]: &[Side; 2], metric: &Metric) -> Option<[f64; 2]> {
    if !metric.is_of_duet() || base.runs.iter().any(|data| data.run.duet.is_none()) {
        return None;
    }
    let relative_rise = |name: &str| {
        let pairs = base.runs.iter().zip(&candidate.runs);
        median(
            pairs
                .filter_map(|(before, after)| Some(after.run.metric(name)? / before.run.metric(name)? - 1.0)),
        )
    };
    let of_cpu = relative_rise(SERVER_CPU.as_ref())?;
    let base_ms = median(base.runs.iter().filter_map(|data| data.run.metric(SERVER_CPU)))?;
    let is_of_cpu = of_cpu > 0.0 && of_cpu >= MIN_SHARE_OF_CPU * relative_rise(&metric.name)?;
    is_of_cpu.then_some([base_ms, base_ms * of_cpu])
}

/// The time in which the server had any request open, for each request. At a concurrency of 1 that is the latency.
fn busy_ms_per_request(RunData { records, .. }: &RunData) -> Option<f64> {
    let mut spans: Vec<_> = records.iter().map(|record| (record.sent, Record::ended(record))).collect();
    spans.sort_unstable();
    let (busy, _) = spans.iter().fold((Duration::ZERO, Duration::ZERO), |(busy, until), &(sent, ended)| {
        (busy + ended.saturating_sub(sent.max(until)), until.max(ended))
    });
    (!records.is_empty()).then(|| ms(busy) / records.len() as f64)
}
