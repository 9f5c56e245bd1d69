//! Makes the most of each start where starts are dear: it gets several runs, and the store's noise is put to use.

use std::time::Duration;

use jiff::SignedDuration;
use reports::compare::known_noise;
use reports::text::count;
use runs::{DearStart, Run};
use serde::{Deserialize, Serialize};

use super::Experiment;
use super::arm::Arm;

/// A start that takes this long is dear, whatever kind of server it is of.
const SLOW_START: Duration = Duration::from_secs(20);
/// The runs of a start may take this share of its own time, and there are at most so many.
const SHARE_FOR_RUNS: f64 = 0.5;
const MAX_RUNS: usize = 5;

/// How a comparison uses its starts. The base's first start decides that, before any figure is known.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StartPlan {
    pub is_dear: bool,
    pub runs_per_start: usize,
}

impl Experiment {
    /// Whether the starts of `arm` are dear, if the first `took` so long.
    pub(super) fn has_dear_starts(&self, arm: &Arm, took: Duration) -> bool {
        // Even the quickest vLLM takes far longer to start than a small load takes to run.
        let is_vllm = self.spec().server.emulate_gpu.is_some();
        is_vllm
            || self.pairs.runs_per_start.is_some()
            || arm.deployment.has_dear_starts()
            || took >= SLOW_START
    }

    /// Plans the dear starts of a comparison whose first `start` and first `run` took so long, and says how long it will take.
    pub(super) fn plan_dear_starts(&self, start: Duration, run: Duration) -> StartPlan {
        let affordable = (SHARE_FOR_RUNS * start.div_duration_f64(run)) as usize;
        let by_default = if start >= SLOW_START { affordable.clamp(1, MAX_RUNS) } else { 1 };
        let runs_per_start = self.pairs.runs_per_start.unwrap_or(by_default);
        let pair = 2 * (start + run * runs_per_start as u32);
        let time_of = |pairs: usize| in_words(pair * pairs.min(self.pairs.max_pairs) as u32);
        self.say(format!(
            "A start takes {}, and gets {} of {}. Expect {} for a clear regression, {} for a pass, and at most {}",
            in_words(start),
            count(runs_per_start, "run"),
            in_words(run),
            time_of(2),
            time_of(3),
            time_of(self.pairs.max_pairs)
        ));
        StartPlan { is_dear: true, runs_per_start }
    }

    /// What the base's first `run` of a scenario stores, so that its comparison can be judged again from its runs alone.
    pub(super) fn first_dear_start(&self, run: &Run) -> DearStart {
        let mut stored = reports::store::readable_runs(&self.store()).unwrap_or_default();
        stored.retain(|stored| stored.flaw().is_none());
        let earlier: Vec<_> = stored.into_iter().map(|stored| stored.run).collect();
        DearStart { repeat: 0, known_noise: known_noise(run, &earlier) }
    }
}

/// Such as "40s" or "1h 5m".
fn in_words(time: Duration) -> String {
    let seconds = time.as_secs_f64().ceil() as i64;
    let rounded = if seconds < 600 { seconds } else { (seconds + 30) / 60 * 60 };
    format!("{:#}", SignedDuration::from_secs(rounded))
}
