//! The time in which a plan is sent. One thread sends; others store its records, show its progress and
//! sample the server.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use runs::{Gauges, Journal, Record};

use super::prompts::Prompts;
use crate::plan::Plan;
use crate::progress;
use crate::send::{Exchanged, Sender, Sent, Tally};
use crate::target::Sampler;

/// A request that has ended waits this long at most to be written down.
const WRITE_PERIOD: Duration = Duration::from_millis(200);

/// How to send a plan, and what to keep of it.
pub struct Session<'a> {
    pub sender: &'a Sender,
    pub prompts: &'a Prompts,
    pub journal: Option<&'a mut Journal>,
    pub sampler: Option<Sampler<'a>>,
    /// The moment that all times count from, if it is not now. It has passed.
    pub zero: Option<Instant>,
}

pub struct Observed {
    pub sent: Sent,
    /// In the plan's order.
    pub records: Vec<Record>,
    pub samples: Vec<Gauges>,
}

impl Session<'_> {
    pub fn send(self, plan: Plan) -> Result<Observed> {
        let Self { sender, prompts, journal, sampler, zero } = self;
        let (tally, size, (ended, to_write)) = (Arc::<Tally>::default(), plan.size, mpsc::channel());
        std::thread::scope(|scope| {
            let [progress, sampling, writing] = std::array::from_fn(|_| mpsc::channel());
            let watched = &*tally;
            scope.spawn(move || progress::show(size, watched, &progress.1));
            let samples = sampler.map(|sampler| scope.spawn(move || sampler.run(&sampling.1)));
            let records = scope.spawn(move || {
                let mut records = Vec::with_capacity(size.requests);
                write_down(&to_write, prompts, journal, &writing.1, &mut records);
                records
            });
            let sent = sender.send(plan, zero, tally.clone(), ended);
            drop((progress.0, sampling.0, writing.0));
            let mut records = records.join().expect("writing does not panic");
            records.sort_unstable_by_key(Record::place);
            let samples = samples.and_then(|thread| thread.join().ok()).unwrap_or_default();
            Ok(Observed { sent: sent?, records, samples })
        })
    }
}

/// Works until the sender of `stop` is dropped. It never waits on `ended`, so the sending thread has
/// nobody to wake.
fn write_down(
    ended: &Receiver<Exchanged>,
    prompts: &Prompts,
    mut journal: Option<&mut Journal>,
    stop: &Receiver<()>,
    records: &mut Vec<Record>,
) {
    let mut goes_on = true;
    while goes_on {
        goes_on = stop.recv_timeout(WRITE_PERIOD) == Err(RecvTimeoutError::Timeout);
        let (written, batch) = (records.len(), ended.try_iter().collect::<Vec<_>>());
        records.extend(batch.into_iter().map(|exchanged| prompts.counted(exchanged)));
        if let Some(Err(error)) = journal.as_mut().map(|journal| journal.append(&records[written..])) {
            eprintln!(
                "warning: cannot write to the store ({error}). The run goes on; make room before it ends."
            );
        }
    }
}
