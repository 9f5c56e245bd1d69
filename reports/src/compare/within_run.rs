//! An interval for a latency from the records of too few runs.

use runs::metrics::{Latency, Measured, Metric, Statistic, TOTALS};
use runs::sample::ms;
use runs::{Record, RunData};

use super::{Sides, all_runs};
use crate::stats::Estimate;
use crate::stats::bootstrap::{self, Blocks};
use crate::text::distinct;

const MIN_BLOCKS: usize = 3;
const MAX_BLOCKS: usize = 20;

/// `None` for what is not a latency, and for runs too short to cut up.
pub fn estimate(metric: &Metric, sides: &Sides, log_ratio: f64) -> Option<Estimate> {
    let mean_of = TOTALS.iter().find(|total| total.metric() == *metric).and_then(|total| total.mean_of);
    let (latency, statistic) = metric.of_latency.or(mean_of.map(|latency| (latency, Statistic::Mean)))?;
    let percentile = match statistic {
        Statistic::Mean => None,
        Statistic::Median => Some(50.0),
        Statistic::Percentile(percent) => Some(percent),
        Statistic::Std => return None,
    };
    let blocks = block_count(sides)?;
    let [base, candidate] = sides
        .each_ref()
        .map(|side| side.iter().map(|data| cut(data, latency, &metric.class, blocks)).collect::<Vec<_>>());
    let same_plan = matches!(distinct(all_runs(sides).map(|run| &run.workload.plan_hash))[..], [Some(_)]);
    bootstrap::estimate(log_ratio, [&base, &candidate], percentile, same_plan)
}

/// How many blocks to cut each run into. `None` if one has too few records.
pub fn block_count(sides: &Sides) -> Option<usize> {
    let shortest = sides.iter().flatten().map(|data| units(data)).min()?;
    Some(shortest.isqrt().min(MAX_BLOCKS)).filter(|&blocks| blocks >= MIN_BLOCKS)
}

/// How many conversations, or batches, the run had. Neither is ever split between blocks.
fn units(data: &RunData) -> usize {
    data.records.iter().map(|record| record.index / data.run.scenario.batch_size() + 1).max().unwrap_or(0)
}

/// Blocks follow the plan, whose order is that of time.
fn cut(data: &RunData, latency: Latency, class: &Option<String>, count: usize) -> Blocks {
    let (batch_size, units) = (data.run.scenario.batch_size(), units(data));
    let block_of = |record: &Record| record.index / batch_size * count / units;
    let mut blocks = vec![Vec::new(); count];
    for records in data.records.chunk_by(|a, b| block_of(a) == block_of(b)) {
        let runs_of_one_class = records.chunk_by(|a, b| class.is_none() || a.class == b.class);
        for records in runs_of_one_class.filter(|records| class.is_none() || records[0].class == *class) {
            let measured = Measured { batch_size, ..Measured::serving(records) };
            blocks[block_of(&records[0])].extend(latency.values(measured).map(ms));
        }
    }
    Blocks::new(blocks)
}
