//! The threads of a run. One sends; others store its records, show its progress and observe the server.

use std::sync::Arc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use formats::tell;
use runs::{Record, RunWriter};

use super::kept::KeptRecords;
use super::observer::{Observer, Sending};
use super::progress;
use crate::plan::Plan;
use crate::send::{Counters, EndedRequest, Sender, Sent};

/// A request that has ended waits this long at most to be written to the store.
const WRITE_PERIOD: Duration = Duration::from_millis(200);

/// Makes the record to keep of a request. It runs on the writer's thread, so it may take its time.
pub type ToRecord<'a> = &'a (dyn Fn(EndedRequest) -> Record + Sync);

/// How to send a plan, and what to keep of it.
pub struct Session<'a> {
    pub sender: &'a Sender,
    pub to_record: ToRecord<'a>,
    pub writer: Option<&'a mut RunWriter>,
    /// The records so far, to which it adds its own.
    pub kept: KeptRecords,
    /// The moment that all times count from, if that is earlier than now.
    pub time_zero: Option<Instant>,
    pub shows_progress: bool,
    /// The conversations before this index are a lead-in, and have no records.
    pub first_measured: usize,
}

impl<'a> Session<'a> {
    /// A session for requests that are not measured, and so are neither inspected nor stored.
    pub fn unmeasured(sender: &'a Sender) -> Self {
        Self {
            sender,
            to_record: &|ended| ended.record,
            writer: None,
            kept: KeptRecords::default(),
            time_zero: None,
            shows_progress: true,
            first_measured: 0,
        }
    }

    /// Sends `plan`, and returns its records in the plan's order.
    pub fn send(self, plan: Plan, observers: &mut [Box<dyn Observer + '_>]) -> Result<(Sent, KeptRecords)> {
        let Self { sender, to_record, writer, kept, time_zero, shows_progress, first_measured } = self;
        let counters = Arc::<Counters>::default();
        let size = plan.size;
        let (ended, to_write) = mpsc::channel::<EndedRequest>();
        std::thread::scope(|scope| {
            let mut stop_on_drop = Vec::new();
            let mut subscribe = || {
                let (stop, end) = mpsc::channel();
                stop_on_drop.push(stop);
                Sending { end, counters: counters.clone() }
            };
            for observer in observers {
                let sending = subscribe();
                scope.spawn(move || observer.watch(&sending));
            }
            let for_progress = subscribe();
            let for_writer = subscribe();
            if shows_progress {
                scope.spawn(move || progress::show(size, &for_progress));
            }
            let collector = scope.spawn(move || {
                let ended =
                    || to_write.try_iter().filter(|request| request.record.index >= first_measured).collect();
                collect(&ended, kept, to_record, writer, &for_writer)
            });
            let sent = sender.send(plan, time_zero, counters.clone(), ended);
            drop(stop_on_drop);
            Ok((sent?, collector.join().expect("the writer does not panic")))
        })
    }
}

/// Sends a small `plan` that is not measured, shows its progress, and returns its requests with their text.
pub fn ask_with_progress(sender: &Sender, plan: Plan) -> Result<Vec<EndedRequest>> {
    let counters = Arc::<Counters>::default();
    let size = plan.size;
    let (stop_on_drop, end) = mpsc::channel();
    let sending = Sending { end, counters: counters.clone() };
    std::thread::scope(|scope| {
        scope.spawn(move || progress::show(size, &sending));
        let ended = sender.ask_counting(plan, counters);
        drop(stop_on_drop);
        ended
    })
}

/// Gathers the records and appends them to the store. It polls `ended` and never blocks on it, so that the
/// sending thread does not pay for waking this one.
fn collect(
    ended: &dyn Fn() -> Vec<EndedRequest>,
    mut kept: KeptRecords,
    to_record: ToRecord,
    mut writer: Option<&mut RunWriter>,
    sending: &Sending,
) -> KeptRecords {
    let mut continues = true;
    while continues {
        continues = sending.continues_after(WRITE_PERIOD);
        let records: Vec<_> = ended().into_iter().map(to_record).collect();
        if let Some(Err(error)) = writer.as_mut().map(|writer| writer.append(&records)) {
            tell!("warning: cannot write to the store ({error}). The run goes on; make room before it ends.");
        }
        kept.extend(records);
    }
    kept.records.sort_unstable_by_key(Record::place);
    kept
}
