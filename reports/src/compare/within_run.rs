//! An interval for a latency from the records of too few runs.

use runs::metrics::{self, Measured, Metric, Statistic};
use runs::{Amount, Kind, Record};

use super::{Observation, Sides, all_runs};
use crate::stats::Estimate;
use crate::stats::bootstrap::{self, Blocks};
use crate::text::distinct;

const MIN_BLOCKS: usize = 3;
const MAX_BLOCKS: usize = 20;

/// `None` for what is not a latency, and for runs too short to cut up.
pub fn estimate(metric: &Metric, sides: &Sides, log_ratio: f64) -> Option<Estimate> {
    let mean_batch = (metric.name == "avg_latency").then_some(("batch", Statistic::Mean));
    let (latency, statistic) = metric.of_latency.or(mean_batch)?;
    let percentile = match statistic {
        Statistic::Mean => None,
        Statistic::Median => Some(50.0),
        Statistic::Percentile(percent) => Some(percent),
        Statistic::Std => return None,
    };
    let blocks = block_count(sides)?;
    let [base, candidate] =
        sides.each_ref().map(|side| side.iter().map(|seen| cut(seen, latency, blocks)).collect::<Vec<_>>());
    let same_plan = matches!(distinct(all_runs(sides).map(|run| &run.workload.plan_hash))[..], [Some(_)]);
    bootstrap::estimate(log_ratio, [&base, &candidate], percentile, same_plan)
}

/// How many blocks to cut each run into. `None` if one has too few records.
pub fn block_count(sides: &Sides) -> Option<usize> {
    let shortest = sides.iter().flatten().map(|seen| units(seen)).min()?;
    Some(shortest.isqrt().min(MAX_BLOCKS)).filter(|&blocks| blocks >= MIN_BLOCKS)
}

fn batch_size(seen: &Observation) -> usize {
    let scenario = &seen.run.scenario;
    let size = scenario.max_concurrency.and_then(Amount::finite).filter(|_| scenario.kind == Kind::Latency);
    size.map_or(1, |size| (size as usize).max(1))
}

/// How many conversations, or batches, the run had. Neither is ever split between blocks.
fn units(seen: &Observation) -> usize {
    seen.records.iter().map(|record| record.index / batch_size(seen) + 1).max().unwrap_or(0)
}

/// Blocks follow the plan, whose order is that of time.
fn cut(seen: &Observation, latency: &str, count: usize) -> Blocks {
    let (batch_size, units) = (batch_size(seen), units(seen));
    let block_of = |record: &Record| record.index / batch_size * count / units;
    let mut blocks = vec![Vec::new(); count];
    for records in seen.records.chunk_by(|a, b| block_of(a) == block_of(b)) {
        let measured = Measured { batch_size, ..Measured::serving(records) };
        blocks[block_of(&records[0])].extend(metrics::latencies(latency, measured));
    }
    Blocks::new(blocks)
}
