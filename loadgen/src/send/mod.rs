//! A plan goes in and records come out. One loop serves open-loop, closed-loop and trace pacing.
//!
//! It runs on the calling thread, and that thread does not tokenise, draw or write to disk meanwhile.

mod coalesce;
mod connection;
mod exchange;
mod meter;
mod pacer;
mod socket;
mod stall;
mod timer;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use runs::{Outcome, Record, redact};
use tokio::sync::Notify;
use tokio::task::LocalSet;

pub use connection::Route;
pub use meter::ThreadLoad;
pub use stall::Timeouts;

use crate::interrupt;
use crate::machine::without_huge_pages;
use crate::plan::{Concurrency, Plan, PlannedConversation, Supply};
use crate::protocol::{Failure, Protocol};
use coalesce::ReadCoalescer;
use connection::Pool;
use exchange::Exchange;
use meter::LoadMeter;
use pacer::{Pacer, Start, Step};
use stall::StallWatch;
use timer::Timer;

/// How often the loop wakes with nothing due, to see Ctrl-C and to learn how late it wakes.
const TICK: Duration = Duration::from_millis(50);

/// Sends plans to one endpoint.
#[derive(Clone)]
pub struct Sender {
    pub route: Route,
    pub protocol: &'static Protocol,
    pub timeouts: Timeouts,
    /// Whether to poll instead of sleeping.
    pub busy_poll: bool,
    /// Keys that a server might repeat in an error message.
    pub secrets: Vec<String>,
    /// What each request's id starts with, if requests are to have ids.
    pub id_prefix: Option<String>,
    /// How many requests were sent again because the server closed a kept connection. After the first, no
    /// connection is reused.
    pub resent: Arc<AtomicU64>,
}

/// Counters that another thread can watch.
#[derive(Default)]
pub struct Counters {
    pub sent: AtomicU64,
    pub ended: AtomicU64,
    pub failed: AtomicU64,
    /// The later turns whose history holds a reply with no answer in it.
    pub blank_turns: AtomicU64,
    /// The work that is done, in the units of the plan's size.
    pub work: AtomicU64,
}

/// What came of sending a plan.
pub struct Sent {
    pub thread_load: ThreadLoad,
    pub ending: Ending,
    /// The count of [`Counters::blank_turns`].
    pub blank_turns: u64,
}

/// Why the sending ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// Every conversation has ended.
    Finished,
    Interrupted,
    /// The server went down or fell silent, so the rest of the plan was given up.
    ServerLost,
}

#[derive(Clone, Default)]
pub struct EndedRequest {
    pub record: Record,
    /// The HTTP status, if that was not a success.
    pub status: Option<u16>,
    /// The prompt's length as the server should count it.
    pub input_len: u32,
    /// All that the reply said, with its reasoning and tool calls.
    pub text: String,
}

/// What the requests of one run share.
struct Shared {
    sender: Sender,
    start: Instant,
    counters: Arc<Counters>,
    pool: RefCell<Pool>,
    pacer: RefCell<Pacer>,
    stalls: RefCell<StallWatch>,
    conversation_ended: Notify,
    ended: mpsc::Sender<EndedRequest>,
    /// Whether any request did anything since the loop last looked.
    had_activity: Cell<bool>,
    coalescer: ReadCoalescer,
}

impl Sender {
    /// Sends a small `plan` that is not measured, and returns its requests in the plan's order.
    pub fn ask(&self, plan: Plan) -> Result<Vec<EndedRequest>> {
        let (ended, results) = mpsc::channel();
        Self { busy_poll: false, id_prefix: None, ..self.clone() }.send(plan, None, Arc::default(), ended)?;
        let mut results: Vec<_> = results.try_iter().collect();
        results.sort_by_key(|request| request.record.place());
        Ok(results)
    }

    /// Sends `plan`. Each request goes to `ended` as it ends.
    /// Times count from `time_zero`, or else from now.
    pub fn send(
        &self,
        plan: Plan,
        time_zero: Option<Instant>,
        counters: Arc<Counters>,
        ended: mpsc::Sender<EndedRequest>,
    ) -> Result<Sent> {
        // Where a reply's end releases the next request, reads must not be coalesced.
        let is_open_loop =
            plan.concurrency == Concurrency::Unlimited && plan.size.requests == plan.arrivals.len();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start an event loop")?;
        let _in_runtime = runtime.enter();
        let timer = Timer::new().context("cannot create a timer")?;
        let shared = Rc::new(Shared {
            sender: self.clone(),
            counters,
            pool: RefCell::default(),
            pacer: Pacer::new(plan.arrivals, plan.concurrency).into(),
            stalls: StallWatch::new(self.timeouts, Instant::now()).into(),
            conversation_ended: Notify::new(),
            ended,
            had_activity: Cell::new(false),
            coalescer: ReadCoalescer::default(),
            start: time_zero.unwrap_or_else(Instant::now),
        });
        let mut meter = LoadMeter::start();
        let tasks = LocalSet::new();
        let ending = without_huge_pages(|| {
            tasks.block_on(&runtime, self.pace(plan.supply, is_open_loop, &shared, &timer, &mut meter))
        })?;
        let thread_load = meter.stop();
        drop(tasks);
        Ok(Sent { thread_load, ending, blank_turns: shared.counters.blank_turns.load(Relaxed) })
    }

    /// Starts each conversation when the pacer says.
    async fn pace(
        &self,
        mut supply: Supply,
        is_open_loop: bool,
        shared: &Rc<Shared>,
        timer: &Timer,
        meter: &mut LoadMeter,
    ) -> Result<Ending> {
        let mut tick = shared.start + TICK;
        while !interrupt::requested() {
            let now = Instant::now();
            if now >= tick {
                meter.add_tick_delay(now - tick);
                let open = shared.counters.sent.load(Relaxed) - shared.counters.ended.load(Relaxed);
                shared.coalescer.update(now - tick + TICK, open as u32);
                tick = now + TICK;
                let mut stalls = shared.stalls.borrow_mut();
                stalls.note_awake(now, open > 0);
                if stalls.is_server_lost() {
                    return Ok(Ending::ServerLost);
                }
            }
            let step = shared.pacer.borrow_mut().step(now - shared.start);
            let wake = match step {
                Step::Done => return Ok(Ending::Finished),
                Step::Start(start) => {
                    shared.had_activity.set(true);
                    let planned = supply.next().expect("each arrival has its conversation");
                    tokio::task::spawn_local(run_conversation(shared.clone(), planned, start));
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
                if !shared.had_activity.take() {
                    meter.add_idle_polling(now.elapsed());
                }
            } else if is_open_loop
                && let Some(pause) = shared.coalescer.sleep_time(wake.saturating_duration_since(now))
            {
                if !shared.had_activity.take() {
                    std::thread::sleep(pause);
                    // The first turn of the event loop only learns which sockets have bytes.
                    shared.had_activity.set(true);
                }
                tokio::task::yield_now().await;
            } else {
                tokio::select! {
                    biased;
                    () = shared.conversation_ended.notified() => {}
                    slept = timer.sleep_until(wake) => slept.context("the timer failed")?,
                }
            }
        }
        Ok(Ending::Interrupted)
    }
}

/// Sends a conversation's turns, each with the history so far, until one fails.
async fn run_conversation(shared: Rc<Shared>, conversation: PlannedConversation, start: Start) {
    let PlannedConversation { index, first: mut request, mut follow_ups } = conversation;
    let Start { mut intended, mut released, .. } = start;
    for turn in 0.. {
        shared.counters.sent.fetch_add(1, Relaxed);
        let record = Record { index, turn, intended, released, ..Record::default() };
        let answer = Exchange::new(&shared, &request, record).run().await;
        let (ended, is_blank) =
            (Instant::now(), answer.as_ref().is_some_and(|answer| answer.text.trim().is_empty()));
        let Some(next) = follow_ups.as_mut().zip(answer).and_then(|(later, answer)| later.next(answer))
        else {
            break;
        };
        request = next;
        shared.counters.blank_turns.fetch_add(is_blank.into(), Relaxed);
        intended = shared.since_start(ended + request.delay);
        released = intended;
        if !request.delay.is_zero() {
            tokio::time::sleep_until((ended + request.delay).into()).await;
        }
    }
    shared.add_work(follow_ups.map_or(0, |unsent| unsent.work_left()));
    shared.pacer.borrow_mut().end(shared.since_start(Instant::now()));
    shared.conversation_ended.notify_one();
}

impl Shared {
    fn since_start(&self, instant: Instant) -> Duration {
        whole_micros(instant.saturating_duration_since(self.start))
    }

    fn add_work(&self, work: u64) {
        self.had_activity.set(true);
        self.counters.work.fetch_add(work, Relaxed);
    }

    fn report(&self, request: EndedRequest) {
        self.counters.ended.fetch_add(1, Relaxed);
        // The receiver is gone only if the run has already failed.
        let _ = self.ended.send(request);
    }

    fn failed(&self, failure: Failure) -> Outcome {
        self.counters.failed.fetch_add(1, Relaxed);
        let message = self
            .sender
            .secrets
            .iter()
            .fold(failure.message, |message, secret| redact::without(&message, secret));
        Outcome::Failed { cause: failure.cause, message }
    }
}

/// Times are stored in microseconds, and figures must be the same before and after storing.
fn whole_micros(time: Duration) -> Duration {
    Duration::from_micros(time.as_micros() as u64)
}
