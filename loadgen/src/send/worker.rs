//! One thread that sends and reads, with its event loop and its connections.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use runs::{Outcome, redact};
use tokio::sync::Notify;
use tokio::task::{LocalSet, yield_now};

use super::coalesce::ReadCoalescer;
use super::connection::Pool;
use super::meter::LoadMeter;
use super::pacer::Pacer;
use super::stall::StallWatch;
use super::timer::Timer;
use super::{Counters, EndedRequest, Sender, ThreadLoad};
use crate::protocol::Failure;

/// How often a thread wakes with nothing due, to see Ctrl-C and to learn how late it wakes.
const TICK: Duration = Duration::from_millis(50);
/// In a burst, replies are read after every so many conversations have begun.
const BURST: u32 = 16;

/// What all the threads of a run share.
pub struct Shared {
    pub sender: Sender,
    pub start: Instant,
    pub counters: Arc<Counters>,
    pub conversation_ended: Notify,
    /// Whether no reply's end releases a request. Only then may reads be coalesced.
    is_open_loop: bool,
    pacer: Mutex<Pacer>,
    stalls: Mutex<StallWatch>,
    ended: mpsc::Sender<EndedRequest>,
}

pub struct Worker {
    shared: Arc<Shared>,
    pub pool: RefCell<Pool>,
    pub coalescer: ReadCoalescer,
    /// Whether any request did anything since the loop last looked.
    had_activity: Cell<bool>,
    begun: Cell<u32>,
    /// The conversations that are under way on this thread.
    open: Cell<u32>,
    next_tick: Cell<Instant>,
    timer: Timer,
    meter: RefCell<LoadMeter>,
}

impl Shared {
    pub fn new(
        sender: Sender,
        pacer: Pacer,
        is_open_loop: bool,
        time_zero: Option<Instant>,
        counters: Arc<Counters>,
        ended: mpsc::Sender<EndedRequest>,
    ) -> Self {
        let (now, pacer, conversation_ended) = (Instant::now(), pacer.into(), Notify::new());
        let stalls = StallWatch::new(sender.timeouts, now).into();
        Self {
            sender,
            start: time_zero.unwrap_or(now),
            counters,
            conversation_ended,
            is_open_loop,
            pacer,
            stalls,
            ended,
        }
    }

    pub fn pacer(&self) -> MutexGuard<'_, Pacer> {
        self.pacer.lock().expect("no thread panics")
    }

    pub fn stalls(&self) -> MutexGuard<'_, StallWatch> {
        self.stalls.lock().expect("no thread panics")
    }

    pub fn since_start(&self, instant: Instant) -> Duration {
        whole_micros(instant.saturating_duration_since(self.start))
    }

    pub fn report(&self, request: EndedRequest) {
        self.counters.ended.fetch_add(1, Relaxed);
        // The receiver is gone only if the run has already failed.
        let _ = self.ended.send(request);
    }

    pub fn failed(&self, failure: Failure) -> Outcome {
        self.counters.failed.fetch_add(1, Relaxed);
        let message = self
            .sender
            .secrets
            .iter()
            .fold(failure.message, |message, secret| redact::without(&message, secret));
        Outcome::Failed { cause: failure.cause, message }
    }
}

impl Deref for Worker {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Worker {
    /// Runs `work` on this thread, beside the conversations that it begins. Those still open at its end are interrupted.
    pub fn run<T>(
        shared: Arc<Shared>,
        work: impl AsyncFnOnce(&Rc<Self>) -> Result<T>,
    ) -> Result<(T, ThreadLoad)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start an event loop")?;
        let _in_runtime = runtime.enter();
        let worker = Rc::new(Self {
            pool: RefCell::default(),
            coalescer: ReadCoalescer::default(),
            had_activity: Cell::new(false),
            begun: Cell::new(0),
            open: Cell::new(0),
            next_tick: Cell::new(shared.start + TICK),
            timer: Timer::new().context("cannot create a timer")?,
            meter: LoadMeter::start().into(),
            shared,
        });
        let tasks = LocalSet::new();
        let result = tasks.block_on(&runtime, work(&worker))?;
        let load = worker.meter.borrow_mut().stop();
        Ok((result, load))
    }

    /// Runs a conversation's `turns` on this thread, and tells the pacer when they have ended.
    pub async fn spawn(self: &Rc<Self>, turns: impl Future<Output = ()> + 'static) {
        self.had_activity.set(true);
        self.open.update(|open| open + 1);
        let worker = self.clone();
        tokio::task::spawn_local(async move {
            turns.await;
            worker.open.update(|open| open - 1);
            worker.pacer().end(worker.since_start(Instant::now()));
            worker.conversation_ended.notify_one();
        });
        self.begun.update(|begun| (begun + 1) % BURST);
        if self.begun.get() == 0 {
            yield_now().await;
        }
    }

    /// Does the thread's regular bookkeeping if that is due, and tells whether it was.
    pub fn tick(&self, now: Instant) -> bool {
        let Some(delay) = now.checked_duration_since(self.next_tick.get()) else { return false };
        self.meter.borrow_mut().add_tick_delay(delay);
        self.coalescer.update(delay + TICK, self.open.get());
        self.next_tick.set(now + TICK);
        true
    }

    /// Lets the conversations go on until `event` comes, something is `due`, or the next tick. It may return earlier.
    pub async fn wait<T>(
        &self,
        now: Instant,
        due: Option<Instant>,
        event: impl Future<Output = T>,
    ) -> Result<Option<T>> {
        let wake = due.map_or(self.next_tick.get(), |due| due.min(self.next_tick.get()));
        // With helpers, a conversation can be passed to a thread at any time.
        let may_sleep = self.is_open_loop && self.sender.threads == 1;
        let pause = self.coalescer.sleep_time(wake.saturating_duration_since(now)).filter(|_| may_sleep);
        let idle = async {
            if self.sender.busy_poll {
                yield_now().await;
                if !self.had_activity.take() {
                    self.meter.borrow_mut().add_idle_polling(now.elapsed());
                }
            } else if let Some(pause) = pause {
                if !self.had_activity.take() {
                    std::thread::sleep(pause);
                    // The first turn of the event loop only learns which sockets have bytes.
                    self.had_activity.set(true);
                }
                yield_now().await;
            } else {
                self.timer.sleep_until(wake).await.context("the timer failed")?;
            }
            Ok(None)
        };
        tokio::select! {
            biased;
            came = event => Ok(Some(came)),
            idled = idle => idled,
        }
    }

    pub fn add_work(&self, work: u64) {
        self.had_activity.set(true);
        self.counters.work.fetch_add(work, Relaxed);
    }
}

/// Times are stored in microseconds, and figures must be the same before and after storing.
pub fn whole_micros(time: Duration) -> Duration {
    Duration::from_micros(time.as_micros() as u64)
}
