//! The records that a run holds in memory. A long run leaves them on the disk, and reads them back one at a time, so
//! that the client's memory does not grow with the length of a soak.

use std::io;

use runs::{Record, RunWriter, Slos, Tally, metrics};

use super::replies::EarlyStops;

/// A run is long when it has more records than this, or more chunks of output.
const MAX_RECORDS: usize = 100_000;
const MAX_CHUNKS: usize = 20_000_000;
/// A long run holds so many of its first failures and of its latest records, which tell whether its server went down.
const KEPT_OF_A_LONG_RUN: usize = 1000;

#[derive(Default)]
pub struct KeptRecords {
    pub records: Vec<Record>,
    /// How many records and chunks there have been, be they kept or not.
    all_records: usize,
    all_chunks: usize,
    early_stops: EarlyStops,
    may_be_long: bool,
    /// How many requests the plan has. A long plan's records are left on the disk from the first on.
    planned: usize,
}

/// The sums over all of a run's records, with those records or, for a long run, an even sample of its conversations.
pub struct Summed {
    pub tally: Tally,
    pub records: Vec<Record>,
    pub extent: Extent,
}

/// Which of a run's records are in memory.
pub enum Extent {
    All,
    /// One conversation in so many is.
    Sample {
        one_in: usize,
    },
    /// Some of a long run's records never reached the disk, or could not be read from it.
    Damaged(io::Error),
}

impl KeptRecords {
    /// Records that are written to the disk as well, and so need not all be kept.
    pub fn backed_by_disk(planned: usize) -> Self {
        Self { may_be_long: true, planned, ..Self::default() }
    }

    pub fn is_long(&self) -> bool {
        self.may_be_long && (self.planned.max(self.all_records) > MAX_RECORDS || self.all_chunks > MAX_CHUNKS)
    }

    pub fn extend(&mut self, ended: Vec<Record>) {
        if self.is_long() && self.records.len() > 2 * KEPT_OF_A_LONG_RUN {
            self.records.retain(|record| record.failure().is_some());
            self.records.truncate(KEPT_OF_A_LONG_RUN);
            self.records.shrink_to_fit();
        }
        for record in ended {
            self.all_records += 1;
            self.all_chunks += record.chunks.len();
            self.early_stops.count(&record);
            self.records.push(record);
        }
    }

    /// With `has_fixed_lengths`, a reply that stopped early may be marked as cut.
    pub fn sum_up(mut self, writer: &RunWriter, slos: Option<Slos>, has_fixed_lengths: bool) -> Summed {
        let marks_early_stops = has_fixed_lengths && self.early_stops.are_faults();
        if !self.is_long() {
            if marks_early_stops {
                self.records.iter_mut().for_each(EarlyStops::mark);
            }
            return Summed {
                tally: metrics::tally(&self.records, slos),
                records: self.records,
                extent: Extent::All,
            };
        }

        let marked = if marks_early_stops { writer.amend(EarlyStops::mark) } else { Ok(()) };
        let one_in =
            (2 * self.all_records).div_ceil(MAX_RECORDS).max((2 * self.all_chunks).div_ceil(MAX_CHUNKS));
        // With an odd step, the sample takes in both of two classes or shards that take turns.
        let one_in = one_in | 1;
        let mut tally = metrics::tally(&[], slos);
        let mut records = Vec::new();
        let read = writer.read_back(|record| {
            tally.add(&record);
            if record.index.is_multiple_of(one_in) {
                records.push(record);
            }
        });
        records.sort_unstable_by_key(Record::place);
        let extent = match marked.and(read) {
            Err(error) => Extent::Damaged(error),
            // A long plan may have been cut short.
            Ok(()) if one_in == 1 => Extent::All,
            Ok(()) => Extent::Sample { one_in },
        };
        Summed { tally, records, extent }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use runs::{Cause, Outcome, Run, Store, Tokens};

    use super::*;

    /// One request is sent each millisecond, and lasts for ten. One in a thousand fails, and one stops early.
    fn record(index: usize) -> Record {
        let ms = |ms: usize| Duration::from_millis(ms as u64);
        let outcome = match index % 1000 {
            1 => Outcome::Failed { cause: Cause::Timeout, message: String::new() },
            _ => Outcome::Completed { finish_reason: "stop".into() },
        };
        Record {
            index,
            intended: ms(index),
            released: ms(index),
            sent: ms(index),
            chunks: [ms(1 + index % 5), ms(10)].into_iter().collect(),
            closed: ms(10),
            max_tokens: Some(8),
            tokens: Tokens { input: 3, output: if index == 7 { 2 } else { 8 }, ..Tokens::default() },
            outcome,
            ..Record::default()
        }
    }

    #[test]
    fn a_long_plan_holds_few_records_from_the_start_and_has_all_of_them_if_it_is_cut_short() {
        let folder = tempfile::tempdir().unwrap();
        let run = Run { id: runs::random_id(), label: "soak".into(), schema: runs::SCHEMA, ..Run::default() };
        let mut writer = Store::new(folder.path()).begin(&run).unwrap();
        let mut kept = KeptRecords::backed_by_disk(1_000_000);
        for first in (0..10_000).step_by(1000) {
            let ended: Vec<_> = (first..first + 1000).map(record).collect();
            writer.append(&ended).unwrap();
            kept.extend(ended);
        }
        assert!(kept.records.len() <= 3000, "{} records", kept.records.len());
        let Summed { records, extent, .. } = kept.sum_up(&writer, None, false);
        assert!(matches!(extent, Extent::All));
        assert_eq!(records.len(), 10_000);
    }

    #[test]
    fn a_long_run_holds_few_records_and_still_counts_every_request() {
        const REQUESTS: usize = 120_000;
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path());
        let mut run =
            Run { id: runs::random_id(), label: "soak".into(), schema: runs::SCHEMA, ..Run::default() };
        let mut writer = store.begin(&run).unwrap();
        let mut kept = KeptRecords::backed_by_disk(0);
        for first in (0..REQUESTS).step_by(1000) {
            let ended: Vec<_> = (first..first + 1000).map(record).collect();
            writer.append(&ended).unwrap();
            kept.extend(ended);
        }
        assert!(kept.records.len() <= 3000, "{} records", kept.records.len());

        let Summed { tally, records, extent } = kept.sum_up(&writer, None, true);
        assert!(matches!(extent, Extent::Sample { one_in: 3 }));
        run.sum_up_tally(&tally, &records, &[]);
        let names = ["completed", "failed", "cut_replies", "total_input_tokens", "max_concurrent_requests"];
        assert_eq!(names.map(|name| run.metric(name).unwrap()), [119_880.0, 120.0, 1.0, 359_640.0, 10.0]);
        assert!((run.metric("median_ttft_ms").unwrap() - 3.0).abs() < 0.003);
        assert!((run.analysis.as_ref().unwrap().backlog.open[20] - 10.0).abs() < 0.1);

        writer.finish_as_appended(&run).unwrap();
        let stored = store.open(&run).unwrap().records_where(|index| index == 7).unwrap();
        assert_eq!(stored[0].bad_reply(), Some(runs::ReplyFault::Cut));
    }
}
