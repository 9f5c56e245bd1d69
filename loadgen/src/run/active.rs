//! A run between the start of its clock and the end of its last request. It is sent whole, or slice by slice.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use formats::tell;
use jiff::Timestamp;
use reports::text::count;
use runs::{Cause, Client, Cut, Kind, Record, Run, RunWriter, Shard, Store};

use super::counters::CounterWatch;
use super::duet::DuetPart;
use super::energy::EnergyWatch;
use super::first_errors::FirstErrors;
use super::host::HostSampler;
use super::kept::{Extent, KeptRecords, Summed};
use super::observer::Observer;
use super::sampler::GaugeSampler;
use super::session::Session;
use super::setup::Setup;
use super::usage::{GpuMemoryWatch, UsageWatch};
use super::{audit, leak_check, pooling_check, probe, replies, start_at};
use crate::interrupt::Deferred;
use crate::plan::Plan;
use crate::send::{Ending, ThreadLoad};

/// While it lives, Ctrl-C does not end the process, so that what was measured can be stored.
pub struct ActiveRun<'a> {
    pub setup: Setup<'a>,
    /// Why the run ended before its plan did, if it has.
    pub cut: Option<Cut>,
    /// What the server did in a duet that followed the load.
    pub duet: Option<DuetPart>,
    writer: RunWriter,
    observers: Vec<Box<dyn Observer + 'a>>,
    kept: KeptRecords,
    thread_load: ThreadLoad,
    blank_turns: u64,
    first_errors: FirstErrors,
    began: Instant,
    deferred: Deferred,
}

/// A run that is summed up, but not yet stored for good.
pub(super) struct EndedRun {
    pub run: Run,
    pub records: Vec<Record>,
    pub extent: Extent,
    pub writer: RunWriter,
    pub deferred: Deferred,
}

impl<'a> ActiveRun<'a> {
    /// Opens the run's folder in the store. Nothing is sent yet.
    pub fn begin(mut setup: Setup<'a>, store: &Store) -> Result<Self> {
        let server = setup.server;
        let mut observers: Vec<Box<dyn Observer>> = Vec::new();
        // All shards load one server, so one of them is enough to watch it.
        if setup.run.shard.is_none_or(|shard| shard.index() == 0) {
            observers.extend(CounterWatch::new(server).map(boxed));
            observers.extend(GaugeSampler::new(server).map(boxed));
            observers.extend(EnergyWatch::new(server).map(boxed));
        }
        // A shard does not know how many requests the others have sent.
        if setup.run.shard.is_none() {
            observers.extend(UsageWatch::new(server).map(boxed));
        }
        observers.extend(HostSampler::new().map(boxed));
        let deferred = Deferred::begin();
        setup.run.started_at = setup.run.started_at.max(Timestamp::now());
        let writer = store.begin(&setup.run)?;
        Ok(Self {
            setup,
            cut: None,
            duet: None,
            writer,
            observers,
            kept: KeptRecords::default(),
            thread_load: ThreadLoad::default(),
            blank_turns: 0,
            first_errors: FirstErrors::default(),
            began: Instant::now(),
            deferred,
        })
    }

    /// Begins a run, and sends its whole plan.
    pub fn send_whole(mut setup: Setup<'a>, store: &Store) -> Result<Self> {
        let plan = setup.planner.share(setup.run.shard.unwrap_or(Shard::WHOLE));
        let time_zero = setup.run.workload.start_at.and_then(start_at::wait_until_near);
        let agreed_start = time_zero.and(setup.run.workload.start_at);
        setup.run.started_at = agreed_start.unwrap_or_default();
        let mut active = Self::begin(setup, store)?;
        // A run in slices has no figure for this, since the other side's server holds memory on the same GPUs.
        active.observers.extend(GpuMemoryWatch::new(active.setup.server).map(boxed));
        // A sample of conversations would break up the batches of a latency run.
        if !active.setup.needs_every_record && active.setup.run.scenario.kind != Kind::Latency {
            active.kept = KeptRecords::backed_by_disk(plan.size.requests);
        }
        let run = &mut active.setup.run;
        let share = run.shard.map_or(String::new(), |shard| format!(" as shard {shard}"));
        let what =
            if plan.deadline.is_some() { "requests".into() } else { count(plan.size.requests, "request") };
        if !active.setup.is_quiet {
            tell!("Sending {what}{share}: {}", run.scenario);
        }
        time_zero.inspect(|zero| std::thread::sleep(zero.saturating_duration_since(Instant::now())));
        run.started_at = agreed_start.unwrap_or_else(Timestamp::now);
        active.send(plan, time_zero, None, 0)?;
        Ok(active)
    }

    /// Sends the conversations in `range`, as the slice with this `index`, after their lead-in.
    pub fn send_slice(&mut self, index: u32, range: Range<usize>) -> Result<()> {
        let plan = self.setup.planner.slice_with_lead_in(range.clone());
        self.send(plan, None, Some(index), range.start)
    }

    /// The conversations before the index `first_measured` are sent, and not recorded.
    fn send(
        &mut self,
        plan: Plan,
        time_zero: Option<Instant>,
        slice: Option<u32>,
        first_measured: usize,
    ) -> Result<()> {
        let Setup { sender, tokenizer, planner, .. } = &self.setup;
        // Each slice is timed from its own start, and stored on the run's clock.
        let offset = Duration::from_micros(slice.map_or(0, |_| self.began.elapsed().as_micros() as u64));
        let to_record = &|ended| {
            let mut record = Record { slice, ..replies::inspect(ended, tokenizer) };
            let outline = &planner.outlines[record.index % planner.outlines.len()];
            record.class = outline.origin().class.as_deref().map(String::from);
            record.source_row = outline.origin().source_row;
            if record.tokens.estimated && outline.is_logged() {
                record.tokens.input =
                    replies::count_logged(&outline.write(&planner.builder.filler).turns[0].fields, tokenizer);
            }
            record.shift(offset);
            self.first_errors.note(&record);
            record.redact();
            record
        };
        let (writer, shows_progress) = (Some(&mut self.writer), slice.is_none() && !self.setup.is_quiet);
        let earlier_records = self.kept.records.len();
        let kept = std::mem::take(&mut self.kept);
        let session = Session { sender, to_record, writer, kept, time_zero, shows_progress, first_measured };
        let (sent, kept) = session.send(plan, &mut self.observers)?;
        self.kept = kept;
        self.setup.server.check_emulation()?;
        self.thread_load.add(sent.thread_load);
        self.blank_turns += sent.blank_turns;
        self.cut = match sent.ending {
            Ending::Interrupted => Some(Cut::Interrupted),
            Ending::ServerLost => Some(Cut::ServerLost),
            Ending::Finished => {
                self.lost_its_server(&self.kept.records[earlier_records..])?.then_some(Cut::ServerLost)
            }
        };
        Ok(())
    }

    fn lost_its_server(&self, records: &[Record]) -> Result<bool> {
        let Setup { server, sender, planner, .. } = &self.setup;
        let last_failure = records.iter().max_by_key(|record| record.ended()).and_then(Record::failure);
        let (filler, template) = (&planner.builder.filler, planner.builder.template.clone());
        Ok(server.went_down(records)
            || (matches!(last_failure, Some((Cause::Timeout, _)))
                && !probe::still_answers(sender, filler, template)?))
    }

    /// Works out the run's figures, with these `percentiles` beside the standard ones.
    pub(super) fn sum_up(self, percentiles: &[f64]) -> EndedRun {
        let Self { mut setup, writer, deferred, .. } = self;
        let mut run = std::mem::take(&mut setup.run);
        let has_fixed_lengths = run.workload.parameters.get("ignore_eos") == Some(&true.into());
        let Summed { tally, records, extent } =
            self.kept.sum_up(&writer, run.workload.slos, has_fixed_lengths);
        if let Extent::Sample { one_in } = extent {
            run.workload.notes.push(format!(
                "the run is long, so its backlog, its trends, its TTFT by prompt length and the times of its sessions \
                 come from one conversation in {one_in}."
            ));
        }
        if self.blank_turns > 0 {
            run.workload.notes.push(format!(
                "{} followed a reply that had no answer, such as one that was all reasoning, so their history is \
                 shorter than a user's. Raise --output-len.",
                count(self.blank_turns as usize, "turn")
            ));
        }
        self.first_errors.print();
        run.end(if matches!(extent, Extent::Damaged(_)) { Some(Cut::Unfinished) } else { self.cut });
        run.client = Some(Client::default());
        self.observers.into_iter().for_each(|observer| observer.finish(&mut run, &tally));
        if run.duet.is_some() {
            // A duet that did not take place must not pass with the CPU time that the server took alone.
            self.duet.unwrap_or_default().add_to(&mut run);
        }
        // These come after the observers have finished, so that the server's counters hold only the load.
        if self.cut.is_none() && run.shard.is_none_or(|shard| shard.index() == 0) {
            run.pooling_probes = pooling_check::ask(setup.server, &setup.planner.builder.template, &records);
            if let Some(usage) = &mut run.server.usage
                && let Some(growth) = &mut usage.growth
                && let Some(kind) = leak_check::judge(&setup, &usage.memory, self.thread_load.wall)
            {
                growth.kind = kind;
            }
        }
        run.sum_up_tally(&tally, &records, percentiles);
        let host = run.client.take().and_then(|client| client.host);
        run.client = Some(Client { host, ..audit::audit(&run, &records, &self.thread_load, &setup.sender) });
        EndedRun { run, records, extent, writer, deferred }
    }
}

fn boxed<'a>(observer: impl Observer + 'a) -> Box<dyn Observer + 'a> {
    Box::new(observer)
}
