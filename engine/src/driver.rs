//! The engine loop, on a thread of its own: `schedule → execute → commit`, and nothing else.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::oneshot;

use crate::executor::{Batch, Executor, StepResult};
use crate::metrics::Metrics;
use crate::output::{Client, OutputSink, Responder, Timing};
use crate::profiler::{self, Trace, span};
use crate::scheduler::{Request, Scheduler};

enum Command {
    Add(Box<Request>, Client),
    /// Aborts a request, or only its sequence of that index.
    Cancel(u64, Option<usize>),
    ResetPrefixCache,
    StartProfile,
    StopProfile(oneshot::Sender<Option<Trace>>),
    Exit,
}

/// The server's handle to the engine loop. Commands take effect in order, between steps. After the loop has
/// ended they are dropped, which closes a submitted request's channel of deltas.
pub struct Handle {
    commands: Sender<Command>,
    next_id: AtomicU64,
    /// It is dropped when the loop ends.
    step_began: Weak<StepBegan>,
}

/// When the current step began, if there is one.
type StepBegan = Mutex<Option<Instant>>;

impl Handle {
    /// Returns the request's id.
    pub fn submit(&self, request: Request, responder: Responder) -> u64 {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let client = Client { id, responder: Arc::new(Mutex::new(responder)) };
        let _ = self.commands.send(Command::Add(Box::new(request), client));
        id
    }

    /// How long the loop has been in its current step, or `None` if it has ended.
    pub fn busy_for(&self) -> Option<Duration> {
        let began = *self.step_began.upgrade()?.lock().ok()?;
        Some(began.map_or(Duration::ZERO, |began| began.elapsed()))
    }

    pub fn cancel(&self, id: u64) {
        let _ = self.commands.send(Command::Cancel(id, None));
    }

    pub fn reset_prefix_cache(&self) {
        let _ = self.commands.send(Command::ResetPrefixCache);
    }

    pub fn start_profile(&self) {
        let _ = self.commands.send(Command::StartProfile);
    }

    /// Returns what was recorded, if the profiler was running.
    pub async fn stop_profile(&self) -> Option<Trace> {
        let (sender, trace) = oneshot::channel();
        self.commands.send(Command::StopProfile(sender)).ok()?;
        trace.await.ok()?
    }

    /// Ends the loop without waiting for unfinished requests.
    pub fn exit(&self) {
        let _ = self.commands.send(Command::Exit);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.exit();
    }
}

pub struct Driver {
    commands: Receiver<Command>,
    /// Requests that `--sim-request-ms` is still delaying.
    arriving: VecDeque<(Box<Request>, Client)>,
    request_delay: Duration,
    /// The arguments of each [`Command::Cancel`] since the last step.
    cancelled: HashSet<(u64, Option<usize>)>,
    step_began: Arc<StepBegan>,
    scheduler: Scheduler<Client>,
    sink: OutputSink,
    metrics: Metrics,
    exiting: bool,
}

impl Driver {
    pub fn new(
        scheduler: Scheduler<Client>,
        request_delay: Duration,
        timing: Timing,
        metrics: Metrics,
    ) -> Result<(Self, Handle)> {
        let (sender, commands) = mpsc::channel();
        let step_began = Arc::default();
        let handle = Handle {
            commands: sender.clone(),
            next_id: AtomicU64::new(0),
            step_began: Arc::downgrade(&step_began),
        };
        let sink = OutputSink::new(
            timing,
            Box::new(move |id, index| _ = sender.send(Command::Cancel(id, Some(index)))),
        )?;
        let (arriving, cancelled) = Default::default();
        Ok((
            Self {
                commands,
                arriving,
                request_delay,
                cancelled,
                step_began,
                scheduler,
                sink,
                metrics,
                exiting: false,
            },
            handle,
        ))
    }

    /// Steps until the executor fails, or it is told to exit.
    pub fn run(mut self, executor: &mut dyn Executor) -> Result<()> {
        let mut batch = Batch::default();
        let mut result = StepResult::default();
        while self.wait_for_work() {
            self.mark_step(Some(Instant::now()));
            span("schedule", || self.scheduler.schedule(Instant::now(), &mut batch));
            self.metrics.observe(self.scheduler.stats());
            result.clear();
            span("execute", || executor.execute(&batch, &mut result))?;
            let mut step = Vec::with_capacity(result.samples.len());
            span("commit", || {
                self.scheduler.commit(Instant::now(), &batch, &result, |client, output| {
                    step.push((client.clone(), output))
                })
            });
            // Update the gauges first, so that a client that has its reply never sees its request as running.
            self.metrics.observe(self.scheduler.stats());
            if let Some(speculation) = &self.metrics.speculation {
                speculation.observe(self.scheduler.speculation_stats());
            }
            span("output", || self.sink.send(step))?;
            self.mark_step(None);
        }
        Ok(())
    }

    fn mark_step(&self, began: Option<Instant>) {
        *self.step_began.lock().expect("nothing panics under this lock") = began;
    }

    /// Applies every pending command, and sleeps while there is nothing to compute.
    fn wait_for_work(&mut self) -> bool {
        loop {
            while let Ok(command) = self.commands.try_recv() {
                self.apply(command);
            }
            self.apply_cancellations();
            let next_arrival = self.admit_arrivals();
            if self.exiting || !self.scheduler.is_idle() {
                return !self.exiting;
            }
            self.metrics.observe(self.scheduler.stats());
            if let Ok(command) = self.commands.recv_timeout(next_arrival.unwrap_or(Duration::MAX)) {
                self.apply(command);
            }
        }
    }

    fn apply(&mut self, command: Command) {
        match command {
            Command::Add(mut request, client) => {
                request.arrival += self.request_delay;
                self.arriving.push_back((request, client));
            }
            Command::Cancel(id, index) => _ = self.cancelled.insert((id, index)),
            Command::ResetPrefixCache => self.scheduler.reset_prefix_cache(),
            Command::StartProfile => profiler::start(),
            Command::StopProfile(reply) => _ = reply.send(profiler::stop()),
            Command::Exit => self.exiting = true,
        }
    }

    /// When thousands of clients leave at once, the queues are still walked only once.
    fn apply_cancellations(&mut self) {
        if self.cancelled.is_empty() {
            return;
        }
        let has = |client: &Client, index| self.cancelled.contains(&(client.id, index));
        self.arriving.retain(|(_, client)| !has(client, None));
        self.scheduler.cancel(|client, index| has(client, None) || has(client, Some(index)));
        self.cancelled.clear();
    }

    /// Hands the scheduler the requests that are due, and returns the time until the next one is.
    fn admit_arrivals(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let due = self.arriving.iter().take_while(|(request, _)| request.arrival <= now).count();
        for (request, client) in self.arriving.drain(..due) {
            self.scheduler.add(*request, client);
        }
        self.arriving.front().map(|(request, _)| request.arrival - now)
    }
}
