//! A plan goes in and records come out. One loop serves open-loop, closed-loop and trace pacing.
//!
//! The loop runs on the calling thread, which sends too, and may pass conversations to helper threads. None of these
//! threads tokenises, draws or writes to disk meanwhile.

mod arrival;
mod coalesce;
mod connection;
mod conversation;
mod exchange;
mod helper;
mod meter;
mod pacer;
mod relay;
mod socket;
mod stall;
mod timer;
mod worker;

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use hyper::header::HeaderName;
use runs::Record;

pub use connection::Route;
pub use meter::ThreadLoad;
pub use stall::Timeouts;

use crate::interrupt;
use crate::machine::without_huge_pages;
use crate::plan::{Concurrency, Plan, Supply};
use crate::protocol::Protocol;
use helper::Helper;
use pacer::{Pacer, Step};
use worker::{Shared, Worker};

/// Sends plans to one server.
#[derive(Clone)]
pub struct Sender {
    /// The route of every API.
    pub routes: Vec<(&'static Protocol, Route)>,
    pub timeouts: Timeouts,
    /// Whether to poll instead of sleeping.
    pub busy_poll: bool,
    /// How many threads send.
    pub threads: usize,
    /// Keys that a server might repeat in an error message.
    pub secrets: Vec<String>,
    /// What each request's id starts with, if requests are to have ids.
    pub id_prefix: Option<String>,
    /// The header that names a request's conversation, and what its values start with.
    pub session_header: Option<(HeaderName, String)>,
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
    /// The load of the busiest thread.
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
    /// The prompt's length as the server should count it, where that is known.
    pub input_len: Option<u32>,
    /// All that the reply said, with its reasoning and tool calls.
    pub text: String,
}

impl Sender {
    pub fn route(&self, protocol: &Protocol) -> &Route {
        &self.routes.iter().find(|(own, _)| *own == protocol).expect("every API has a route").1
    }

    /// Sends a small `plan` that is not measured, and returns its requests in the plan's order.
    pub fn ask(&self, plan: Plan) -> Result<Vec<EndedRequest>> {
        self.ask_counting(plan, Arc::default())
    }

    /// The same, with `counters` that another thread can watch.
    pub fn ask_counting(&self, plan: Plan, counters: Arc<Counters>) -> Result<Vec<EndedRequest>> {
        let (ended, results) = mpsc::channel();
        let plain = Self { busy_poll: false, threads: 1, id_prefix: None, ..self.clone() };
        plain.send(plan, None, counters, ended)?;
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
        let is_open_loop =
            plan.concurrency == Concurrency::Unlimited && plan.size.requests == plan.arrivals.len();
        let (pacer, mut supply) = (Pacer::new(plan.arrivals, plan.concurrency, plan.deadline), plan.supply);
        let shared =
            Arc::new(Shared::new(self.clone(), pacer, is_open_loop, time_zero, counters.clone(), ended));
        let helpers = (1..self.threads).map(|_| Helper::start(shared.clone())).collect::<Result<Vec<_>>>()?;
        let paced = without_huge_pages(|| {
            Worker::run(shared, async |worker| pace(worker, &mut supply, &helpers).await)
        });
        let loads: Vec<_> = helpers.into_iter().map(Helper::stop).collect();
        let loads = loads.into_iter().collect::<Result<Vec<_>>>()?;
        let (ending, own_load) = paced?;
        let thread_load = loads.into_iter().fold(own_load, ThreadLoad::or_busier);
        Ok(Sent { thread_load, ending, blank_turns: counters.blank_turns.load(Relaxed) })
    }
}

/// Starts each conversation when the pacer says, on each thread in turn.
async fn pace(worker: &Rc<Worker>, supply: &mut Supply, helpers: &[Helper]) -> Result<Ending> {
    while !interrupt::requested() {
        let now = Instant::now();
        if worker.tick(now) {
            let open = worker.counters.sent.load(Relaxed) > worker.counters.ended.load(Relaxed);
            let mut stalls = worker.stalls();
            stalls.note_awake(now, open);
            if stalls.is_server_lost() {
                return Ok(Ending::ServerLost);
            }
        }
        let step = worker.pacer().step(now.saturating_duration_since(worker.start));
        match step {
            Step::Done => return Ok(Ending::Finished),
            Step::Start(start) => {
                let planned = supply.next().expect("each arrival has its conversation");
                match (start.index % (helpers.len() + 1)).checked_sub(1) {
                    Some(helper) => helpers[helper].pass(planned, start)?,
                    None => conversation::begin(worker, planned, start).await,
                }
            }
            Step::WaitUntil(due) => {
                worker.wait(now, Some(worker.start + due), std::future::pending::<()>()).await.map(drop)?
            }
            Step::WaitForAnEnd => {
                worker.wait(now, None, worker.conversation_ended.notified()).await.map(drop)?
            }
        }
    }
    Ok(Ending::Interrupted)
}
