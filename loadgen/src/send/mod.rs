//! A plan goes in and records come out. One loop serves open-loop, closed-loop and trace pacing.
//!
//! It runs on the calling thread, and that thread does not tokenise, draw or write to disk meanwhile.

mod alarm;
mod connection;
mod exchange;
mod meter;
mod nap;
mod pacer;
mod socket;

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use runs::{Cause, Outcome, Record, redact};
use tokio::sync::Notify;
use tokio::task::LocalSet;
use tokio::time::Sleep;

pub use connection::Route;
pub use meter::Effort;
pub use pacer::Gate;

use crate::interrupt;
use crate::machine::on_small_pages;
use crate::plan::{Plan, Planned, Request, Supply};
use crate::wire::Failure;
use alarm::Alarm;
use connection::Pool;
use exchange::Exchange;
use meter::Meter;
use nap::Naps;
use pacer::{Pacer, Start, Step};

/// How often the loop wakes with nothing due, to see Ctrl-C and to learn how late it wakes.
const TICK: Duration = Duration::from_millis(50);

/// How to send.
#[derive(Clone)]
pub struct Sender {
    pub route: Route,
    /// A request fails if nothing of its reply comes for this long.
    pub timeout: Duration,
    /// Poll instead of sleeping.
    pub busy_poll: bool,
    /// Keys that a server might repeat in an error message.
    pub secrets: Vec<String>,
    /// What each request's id starts with, if it is to have one.
    pub id_prefix: Option<String>,
}

/// Counters that another thread can watch.
#[derive(Default)]
pub struct Tally {
    pub sent: AtomicU64,
    pub ended: AtomicU64,
    pub failed: AtomicU64,
    /// In the units of [`Request::work`].
    pub work: AtomicU64,
}

/// What came of sending a plan.
pub struct Sent {
    pub effort: Effort,
    pub interrupted: bool,
}

pub struct Exchanged {
    pub record: Record,
    /// The reply's text, if the server did not count its tokens.
    pub uncounted: Option<String>,
}

/// What the requests of one run share.
struct Shared {
    sender: Sender,
    start: Instant,
    tally: Arc<Tally>,
    pool: RefCell<Pool>,
    pacer: RefCell<Pacer>,
    /// Tells the loop that a conversation has ended.
    an_end: Notify,
    ended: mpsc::Sender<Exchanged>,
    /// Whether any request did anything since the loop last looked.
    stirred: Cell<bool>,
    naps: Naps,
}

impl Sender {
    /// Sends `plan`, until it is done or the user interrupts it. Each request goes to `ended` as it ends.
    /// Times count from `zero`, or else from now.
    pub fn send(
        &self,
        plan: Plan,
        zero: Option<Instant>,
        tally: Arc<Tally>,
        ended: mpsc::Sender<Exchanged>,
    ) -> Result<Sent> {
        // Where a reply's end releases the next request, it must be read at once.
        let is_open_loop = plan.gate == Gate::Open && plan.size.requests == plan.arrivals.len();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start an event loop")?;
        let _in_runtime = runtime.enter();
        let alarm = Alarm::new().context("cannot create a timer")?;
        let shared = Rc::new(Shared {
            sender: self.clone(),
            tally,
            pool: RefCell::default(),
            pacer: Pacer::new(plan.arrivals, plan.gate).into(),
            an_end: Notify::new(),
            ended,
            stirred: Cell::new(false),
            naps: Naps::default(),
            start: zero.unwrap_or_else(Instant::now),
        });
        let mut meter = Meter::start();
        let tasks = LocalSet::new();
        let finished = on_small_pages(|| {
            tasks.block_on(&runtime, self.pace(plan.supply, is_open_loop, &shared, &alarm, &mut meter))
        })?;
        let effort = meter.stop();
        drop(tasks);
        Ok(Sent { effort, interrupted: !finished })
    }

    /// Starts each conversation when the pacer says. Returns whether they all ended.
    async fn pace(
        &self,
        mut supply: Supply,
        is_open_loop: bool,
        shared: &Rc<Shared>,
        alarm: &Alarm,
        meter: &mut Meter,
    ) -> Result<bool> {
        let mut tick = shared.start + TICK;
        while !interrupt::requested() {
            let now = Instant::now();
            if now >= tick {
                meter.woke_late_by(now - tick);
                let open = shared.tally.sent.load(Relaxed) - shared.tally.ended.load(Relaxed);
                shared.naps.review(now - tick + TICK, open as u32);
                tick = now + TICK;
            }
            let step = shared.pacer.borrow_mut().step(now - shared.start);
            let wake = match step {
                Step::Done => return Ok(true),
                Step::Start(start) => {
                    shared.stirred.set(true);
                    let planned = supply.next().expect("each arrival has its conversation");
                    tokio::task::spawn_local(converse(shared.clone(), planned, start));
                    // In a burst, read replies between sends now and then.
                    if start.index % 16 == 15 {
                        tokio::task::yield_now().await;
                    }
                    continue;
                }
                Step::WaitUntil(due) => tick.min(shared.start + due),
                Step::WaitForAnEnd => tick,
            };
            if self.busy_poll {
                tokio::task::yield_now().await;
                if !shared.stirred.take() {
                    meter.polled_in_vain_for(now.elapsed());
                }
            } else if is_open_loop && let Some(nap) = shared.naps.length(wake.saturating_duration_since(now))
            {
                if !shared.stirred.take() {
                    std::thread::sleep(nap);
                    // The first turn of the event loop only learns which sockets have bytes.
                    shared.stirred.set(true);
                }
                tokio::task::yield_now().await;
            } else {
                tokio::select! {
                    biased;
                    () = shared.an_end.notified() => {}
                    slept = alarm.sleep_until(wake) => slept.context("the timer failed")?,
                }
            }
        }
        Ok(false)
    }
}

/// Sends a conversation's turns, each with the history so far, until one fails.
async fn converse(shared: Rc<Shared>, Planned { index, turns }: Planned, start: Start) {
    let Start { mut intended, mut released, .. } = start;
    let mut previous: Option<(Request, String, u32)> = None;
    for (turn, request) in turns.iter().enumerate() {
        let request = match &previous {
            Some((before, answer, tokens)) => request.after(before, answer, *tokens),
            None => request.clone(),
        };
        let mut record = Record { index, turn, intended, released, ..Record::default() };
        record.tokens.input = request.input_len;
        shared.tally.sent.fetch_add(1, Relaxed);
        let Some((answer, tokens)) = Exchange::new(&shared, &request, record).run(request.body.clone()).await
        else {
            shared.did_work(turns[turn + 1..].iter().map(Request::work).sum());
            break;
        };
        previous = Some((request, answer, tokens));
        intended = shared.since_start(Instant::now());
        released = intended;
    }
    shared.pacer.borrow_mut().end(shared.since_start(Instant::now()));
    shared.an_end.notify_one();
}

impl Shared {
    fn since_start(&self, instant: Instant) -> Duration {
        whole_micros(instant.saturating_duration_since(self.start))
    }

    fn did_work(&self, work: u64) {
        self.stirred.set(true);
        self.tally.work.fetch_add(work, Relaxed);
    }

    fn file(&self, exchanged: Exchanged) {
        self.tally.ended.fetch_add(1, Relaxed);
        // Nobody listens only if the run has failed already.
        let _ = self.ended.send(exchanged);
    }

    fn failed(&self, failure: Failure) -> Outcome {
        self.tally.failed.fetch_add(1, Relaxed);
        let message = self
            .sender
            .secrets
            .iter()
            .fold(failure.message, |message, secret| message.replace(secret, redact::REDACTED));
        Outcome::Failed { cause: failure.cause, message }
    }

    async fn unless_stalled<T>(
        &self,
        stall: Pin<&mut Sleep>,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            result = work => Ok(result),
            () = stall => Err(Failure::new(Cause::Timeout, format!("nothing came for {:?}", self.sender.timeout))),
        }
    }
}

/// Times are stored in microseconds, and figures must be the same before and after storing.
fn whole_micros(time: Duration) -> Duration {
    Duration::from_micros(time.as_micros() as u64)
}
