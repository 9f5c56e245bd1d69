//! Makes a side of stored runs.

use anyhow::Result;
use runs::{Kind, RunData, StoredRun};

use super::Side;

/// About this many conversations of a run are read at most. Its figures are stored with it, and records
/// serve only the interval within a run, the reason for a regression, and charts.
const MAX_CONVERSATIONS: usize = 50_000;
/// They are read in stretches of this many, since neighbours share a queue.
const STRETCH: usize = 500;

impl Side {
    /// A run whose records are damaged is left out, and keeps a comparison from passing.
    pub fn read<'a>(name: String, stored: impl IntoIterator<Item = &'a StoredRun>) -> Self {
        let mut side = Self { name, ..Self::default() };
        stored.into_iter().for_each(|one| side.add(one));
        side
    }

    pub(crate) fn add(&mut self, stored: &StoredRun) {
        let step = step(stored);
        let sampled =
            format!("The figures cover every request; intervals and reasons read one in {step} of them.");
        match read(stored, step) {
            Ok(data) => {
                self.runs.push(data);
                self.warnings.extend((step > 1).then_some(sampled));
            }
            Err(error) => self.unreadable.push(format!("{error:#}")),
        }
    }
}

fn read(stored: &StoredRun, step: usize) -> Result<RunData> {
    let records = stored.records_where(|index| (index / STRETCH).is_multiple_of(step))?;
    Ok(RunData { run: stored.run_with_snapshot()?, records })
}

fn step(StoredRun { run, .. }: &StoredRun) -> usize {
    // A stretch could end within a batch.
    if run.scenario.kind == Kind::Latency {
        return 1;
    }
    // A run that lasts for a time goes round its planned conversations.
    let conversations = match run.workload.deadline_s {
        Some(_) => run.records,
        None => run.records.and(run.workload.num_prompts),
    };
    conversations.unwrap_or(0).div_ceil(MAX_CONVERSATIONS).max(1)
}
