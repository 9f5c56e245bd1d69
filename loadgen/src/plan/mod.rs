//! Every request and its intended time, computed from the seed before the clock starts.

pub mod arrivals;
mod conversation;
mod follow_ups;
mod request;
mod supply;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datasets::{Conversation, Filler, Outline};
use runs::{Kind, Shard};
use sha2::{Digest, Sha256};

pub use conversation::PlannedConversation;
pub use follow_ups::Answer;
pub use request::{Adapters, BodyBuilder, BodyTemplate, Request};
pub use supply::Supply;

use crate::protocol::{Fields, Protocol};
use crate::spec::BenchSpec;

/// A slice of a run at a rate holds the arrivals of about this long, and at least this many.
const SLICE_OF_A_RATE: Duration = Duration::from_secs(2);
const MIN_SLICE_OF_A_RATE: usize = 4;

/// What one client is to send.
pub struct Plan {
    /// When each conversation is due.
    pub arrivals: Arc<Vec<Duration>>,
    pub concurrency: Concurrency,
    pub deadline: Option<Deadline>,
    pub size: Size,
    /// The conversations, in order of arrival.
    pub supply: Supply,
}

/// The end of a closed loop that runs for a time, or of a soak at a rate.
#[derive(Clone, Copy)]
pub struct Deadline {
    /// No conversation starts after this.
    pub at: Duration,
    /// Whether the conversations begin again, with another salt, if they run out before then.
    pub repeats: bool,
    /// How much later each lap's arrivals are than those of the lap before. In a closed loop, it is zero.
    pub lap: Duration,
}

/// What holds a conversation back once it is due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concurrency {
    Unlimited,
    /// No more than this many conversations are open at once.
    Cap(usize),
    /// This many conversations start together, when all those before them have ended.
    Batches(usize),
}

/// How much there is to send, for a progress bar.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub requests: usize,
    /// The sum of each request's [`Request::work`].
    pub work: u64,
    pub last_arrival: Duration,
    /// The time after which nothing starts, if that ends the plan.
    pub deadline: Option<Duration>,
}

/// A run's conversations and their arrivals. It makes the plan of the whole run, or of one slice at a time.
pub struct Planner {
    pub outlines: Arc<Vec<Outline>>,
    pub arrivals: Arc<Vec<Duration>>,
    pub concurrency: Concurrency,
    pub deadline: Option<Deadline>,
    pub builder: Arc<BodyBuilder>,
}

impl Planner {
    /// The plan for `shard`'s share of the conversations, of their arrivals and of the concurrency.
    pub fn share(&self, shard: Shard) -> Plan {
        let (count, concurrency) = (self.outlines.len(), self.concurrency.share(shard));
        let end = if self.deadline.is_some_and(|deadline| deadline.repeats) { usize::MAX } else { count };
        let mut plan = self.plan((shard.index()..end).step_by(shard.count()), Duration::ZERO, concurrency, 0);
        (plan.deadline, plan.size.deadline) = (self.deadline, self.deadline.map(|deadline| deadline.at));
        plan
    }

    /// The plan for the conversations in `range`. Its clock starts at the arrival before them, so that the
    /// slices together keep the run's rate.
    pub fn slice(&self, range: Range<usize>) -> Plan {
        let start = self.arrivals[range.start.saturating_sub(1)];
        self.plan(range, start, self.concurrency, 0)
    }

    /// The same, after a lead-in if the load is a closed loop.
    ///
    /// A server may go on working after its reply, and the next request then waits for that. In a slice of its own,
    /// that work would fall into the other side's turn. So the conversations just before the slice are sent again
    /// first, with another salt, and the slice follows them as it would in a whole run.
    pub fn slice_with_lead_in(&self, range: Range<usize>) -> Plan {
        let is_closed_loop = self.arrivals.last().is_some_and(Duration::is_zero);
        match self.concurrency {
            Concurrency::Cap(open) | Concurrency::Batches(open) if is_closed_loop => {
                let with_lead_in = range.start.saturating_sub(open)..range.end;
                self.plan(with_lead_in, Duration::ZERO, self.concurrency, range.start)
            }
            _ => self.slice(range),
        }
    }

    /// A plan that sends the first few conversations over and over, unchanged, until it has sent `total`.
    pub fn repeats(&self, distinct: usize, total: usize) -> Plan {
        let distinct = distinct.min(self.outlines.len());
        let concurrency = match self.concurrency {
            Concurrency::Unlimited => Concurrency::Cap(distinct),
            limited => limited,
        };
        let plan = self.plan((0..distinct).cycle().take(total), Duration::ZERO, concurrency, 0);
        Plan { arrivals: vec![Duration::ZERO; total].into(), ..plan }
    }

    /// Divides the conversations into the shortest slices that still put the run's load on a server.
    pub fn slices(&self) -> Vec<Range<usize>> {
        let (count, span) = (self.arrivals.len(), self.arrivals.last().copied().unwrap_or_default());
        let len = match self.concurrency {
            Concurrency::Batches(size) => size.saturating_mul(2),
            _ if !span.is_zero() => {
                ((count as f64 * SLICE_OF_A_RATE.div_duration_f64(span)) as usize).max(MIN_SLICE_OF_A_RATE)
            }
            // With twice the cap, half of the requests start beside others that are already decoding.
            Concurrency::Cap(cap) => cap.saturating_mul(2),
            Concurrency::Unlimited => count,
        };
        (0..count).step_by(len).map(|start| start..count.min(start.saturating_add(len))).collect()
    }

    /// `indices` may go on past the outlines, which then repeat. Those before `first_measured` get a salt of their own.
    fn plan(
        &self,
        indices: impl Iterator<Item = usize> + Clone + Send + 'static,
        start: Duration,
        concurrency: Concurrency,
        first_measured: usize,
    ) -> Plan {
        let count = self.outlines.len();
        let first_lap = || indices.clone().take_while(|&index| index < count);
        let arrivals = if start.is_zero() && first_lap().eq(0..count) {
            self.arrivals.clone()
        } else {
            Arc::new(first_lap().map(|index| self.arrivals[index].saturating_sub(start)).collect())
        };
        let mut size = Size { last_arrival: arrivals.last().copied().unwrap_or_default(), ..Size::default() };
        for (input_len, output_len) in first_lap().flat_map(|index| self.outlines[index].lengths()) {
            size.requests += 1;
            size.work += request::work(input_len, output_len);
        }
        let (builder, outlines) = (self.builder.clone(), self.outlines.clone());
        let planned = indices.map(move |index| {
            let laps = (index / count) as u64 + u64::from(index < first_measured);
            builder.conversation(index, &outlines[index % count], laps)
        });
        Plan { arrivals, concurrency, deadline: None, size, supply: Supply::new(planned) }
    }
}

impl Plan {
    /// A plan in which everything is due at once, for requests that are not measured.
    pub fn at_once(
        outlines: Vec<Outline>,
        concurrency: Concurrency,
        filler: &Filler,
        template: BodyTemplate,
    ) -> Self {
        let arrivals = vec![Duration::ZERO; outlines.len()].into();
        let builder = BodyBuilder::plain(template, filler);
        Planner { outlines: outlines.into(), arrivals, concurrency, deadline: None, builder: builder.into() }
            .share(Shard::WHOLE)
    }
}

impl Concurrency {
    pub fn for_spec(spec: &BenchSpec) -> Self {
        match spec.max_concurrency() {
            Some(size) if spec.kind == Kind::Latency => Self::Batches(size),
            cap => cap.map_or(Self::Unlimited, Self::Cap),
        }
    }

    /// The part of a cap that falls to `shard`.
    pub fn share(self, shard: Shard) -> Self {
        if let Self::Cap(cap) = self { Self::Cap(shard.share(cap)) } else { self }
    }
}

/// Hashes the work that a run asks for, request by request. It leaves out the salt, the model's name and how
/// this server spells its fields, so that two versions of a server can share the hash. Stored runs hold it, so
/// what goes into it must not change.
pub fn hash(
    conversations: impl Iterator<Item = Conversation>,
    arrivals: &[Duration],
    concurrency: Concurrency,
    protocol: &Protocol,
    request_fields: &Fields,
) -> String {
    let (cap, batch) = match concurrency {
        Concurrency::Unlimited => (0, 0),
        Concurrency::Cap(cap) => (cap, 0),
        Concurrency::Batches(size) => (0, size),
    };
    let mut hasher = Sha256::new();
    let common = (cap, batch, protocol.takes_messages, request_fields);
    serde_json::to_writer(&mut hasher, &common).expect("hashing cannot fail");
    for (conversation, due) in conversations.zip(arrivals) {
        let turns: Vec<_> = conversation.turns.iter().map(|turn| (&turn.messages, turn.output_len)).collect();
        serde_json::to_writer(&mut hasher, &(due.as_micros(), turns)).expect("hashing cannot fail");
        for turn in conversation.turns.iter().filter(|turn| !turn.fields.is_empty() || !turn.delay.is_zero())
        {
            serde_json::to_writer(&mut hasher, &(&turn.fields, turn.delay)).expect("hashing cannot fail");
        }
        for turn in &conversation.turns {
            let more = (&turn.links, &turn.deferred, &turn.logged_path);
            if more != (&None, &None, &None) {
                serde_json::to_writer(&mut hasher, &more).expect("hashing cannot fail");
            }
        }
    }
    format!("{:.16x}", hasher.finalize())
}
