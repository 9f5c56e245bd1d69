//! How the rate changes during a run, and how long the run lasts.

use std::time::Duration;

use datasets::Count;
use runs::{Amount, Kind};

use super::BenchSpec;
use super::parse::MAX_REQUESTS;
use super::refusal::{Refusal, exclusive, require};

/// A soak draws this many prompts and arrivals, and then goes round them, so that its plan does not grow with its length.
const SOAK_LAP: usize = 100_000;

/// A run at a steady rate that lasts for more requests than one lap has.
#[derive(Clone, Copy)]
pub struct Soak {
    pub duration: Duration,
    /// The requests that its rate and its duration imply.
    pub requests: usize,
    /// The time that one lap takes.
    pub lap: Duration,
}

/// A rate that changes from one request to the next, as in vLLM.
#[derive(Clone, Copy)]
pub struct Ramp {
    strategy: RampStrategy,
    start: f64,
    end: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RampStrategy {
    Linear,
    Exponential,
}

impl Ramp {
    /// The rate after this share of the requests.
    pub fn rate_at(self, progress: f64) -> f64 {
        match self.strategy {
            RampStrategy::Linear => self.start + (self.end - self.start) * progress,
            RampStrategy::Exponential => self.start * (self.end / self.start).powf(progress),
        }
    }

    /// The requests of the whole ramp, over its time.
    fn mean_rate(self) -> f64 {
        let log_ratio = (self.end / self.start).ln();
        match self.strategy {
            _ if log_ratio == 0.0 => self.start,
            RampStrategy::Linear => (self.end - self.start) / log_ratio,
            RampStrategy::Exponential => log_ratio / (1.0 / self.start - 1.0 / self.end),
        }
    }
}

impl std::fmt::Display for Ramp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let strategy = if self.strategy == RampStrategy::Linear { "linear" } else { "exponential" };
        write!(f, "{strategy} ramp {}-{} req/s", self.start, self.end)
    }
}

impl BenchSpec {
    pub fn ramp(&self) -> Option<Ramp> {
        let load = &self.load;
        Some(Ramp {
            strategy: load.ramp_up_strategy?,
            start: load.ramp_up_start_rps?,
            end: load.ramp_up_end_rps?,
        })
    }

    /// Whether a dataset's own times are to be used, if it has any.
    pub fn is_self_timed(&self) -> bool {
        self.kind == Kind::Serving && self.load.self_timed != Some(false) && self.ramp().is_none()
    }

    /// A ramp cannot go round, nor can a recording or a log. A shard's share would differ from lap to lap.
    pub fn soak(&self) -> Option<Soak> {
        let duration = self.load.duration?;
        let rate = self.load.request_rate?.finite()?;
        let requests = (duration.as_secs_f64() * rate).round() as usize;
        let can_repeat = self.dataset().is_ok_and(|source| !source.is_recording() && !source.is_verbatim());
        if requests <= SOAK_LAP || !can_repeat || self.num_prompts().is_some() || self.load.shard.is_some() {
            return None;
        }
        Some(Soak { duration, requests, lap: Duration::from_secs_f64(SOAK_LAP as f64 / rate) })
    }

    pub fn prompt_count(&self) -> Count {
        if self.soak().is_some() {
            return Count::Exactly(SOAK_LAP);
        }
        let by_duration = self
            .load
            .duration
            .zip(self.mean_rate())
            .map(|(time, rate)| (time.as_secs_f64() * rate).round().max(1.0) as usize);
        let lasts = self.load.duration.is_some() && self.dataset().is_ok_and(|source| source.is_recording());
        match [self.num_prompts().filter(|&count| count > 0), by_duration].into_iter().flatten().min() {
            Some(count) => Count::Exactly(count),
            None if lasts || self.num_prompts() == Some(0) => Count::All,
            None => Count::Default,
        }
    }

    /// The time at which a closed loop stops, if `arrivals` are all at once and leave the pace to the server.
    pub fn deadline(&self, arrivals: &[Duration]) -> Result<Option<Duration>, Refusal> {
        let deadline = self
            .load
            .duration
            .filter(|_| self.mean_rate().is_none() && arrivals.iter().all(Duration::is_zero));
        let advice = "--duration needs a pace; add --request-rate or --max-concurrency";
        require(deadline.is_none() || self.load.max_concurrency.is_some(), "duration", advice)
            .map(|()| deadline)
    }

    pub(super) fn check_pace(&self) -> Result<(), Refusal> {
        let (load, is_recording) = (&self.load, self.dataset()?.is_recording());
        let parts = [
            load.ramp_up_strategy.is_some(),
            load.ramp_up_start_rps.is_some(),
            load.ramp_up_end_rps.is_some(),
        ];
        let advice =
            "a ramp needs --ramp-up-strategy, --ramp-up-start-rps and --ramp-up-end-rps; give all three";
        require(parts == [false; 3] || parts == [true; 3], "ramp_up_strategy", advice)?;
        let rate = ("request_rate", load.request_rate.and_then(Amount::finite).is_some());
        let (ramp, scale) = (("ramp_up_strategy", parts[0]), ("time_scale", load.time_scale.is_some()));
        exclusive(scale, ("request_rate", load.request_rate.is_some()))?;
        exclusive(ramp, rate)?;
        exclusive(ramp, scale)?;
        for (key, is_given) in [rate, ramp, scale, ("duration", load.duration.is_some())] {
            let advice = format!(
                "a {} benchmark has no request rate or duration; use `loadgen serve-bench`",
                self.kind
            );
            require(self.kind == Kind::Serving || !is_given, key, advice)?;
        }
        let advice = "--time-scale applies to a trace's or a log's own times only; use --request-rate";
        require(!scale.1 || (is_recording && self.is_self_timed()), "time_scale", advice)?;
        let has_pace = is_recording || self.mean_rate().is_some() || load.max_concurrency.is_some();
        let advice = "--steady-only needs a load that can be steady; give serve-bench a --request-rate or a --max-concurrency";
        require(!load.steady_only || (has_pace && self.kind != Kind::Latency), "steady_only", advice)?;
        exclusive(("steady_only", load.steady_only), ramp)?;
        if let Count::Exactly(count) = self.prompt_count() {
            require(
                count <= MAX_REQUESTS as usize,
                "duration",
                "there are too many requests; lower --duration",
            )?;
        }
        if is_recording { Ok(()) } else { self.deadline(&[]).map(drop) }
    }

    fn mean_rate(&self) -> Option<f64> {
        self.ramp().map(Ramp::mean_rate).or(self.load.request_rate.and_then(Amount::finite))
    }
}
