//! Continuous batching over a paged KV cache, with no tensors, clock or I/O.
//!
//! A sequence has two counters: its tokens, and its computed tokens. A step computes some of the difference,
//! so prefill, chunked prefill, decode and recompute are one case. Requests are served in the order of their
//! admission and preempted in the reverse order, so the oldest always advances.

mod beams;
mod blocks;
mod group;
mod ngram;
mod prefix;
mod request;
mod sequence;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::executor::{Batch, BlockId, StepResult};
use crate::sampling::{NO_TOKEN, Sample, Token};
use blocks::BlockPool;
use group::SequenceGroup;
pub use ngram::{PromptLookup, SpeculationStats};
pub use request::{Admission, Finish, Output, Request, Search};

/// Without chunked prefill, decodes still get a step after this many prefill steps. Otherwise a flood of
/// one-token requests would starve them.
const MAX_PREFILLS_IN_A_ROW: usize = 32;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    pub max_num_seqs: usize,
    pub max_num_batched_tokens: usize,
    pub block_size: usize,
    #[serde(rename = "num_gpu_blocks")]
    pub num_blocks: usize,
    /// A preempted request is swapped out if it fits in these, and else recomputed.
    #[serde(rename = "num_cpu_blocks")]
    pub swap_blocks: usize,
    /// Drafts fill a step up to this many tokens. Such a step waits for memory, so they cost little.
    #[serde(skip)]
    pub max_speculative_tokens: usize,
}

/// The default is first come, first served, with chunked prefill.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Turns chunked prefill off: whole prompts get steps of their own, ahead of decodes.
    pub prefill_first: bool,
    pub prefix_caching: bool,
    /// Of the requests that arrived within this of the oldest waiting one, the shortest goes first.
    pub reorder_window: Option<Duration>,
    /// While others run, a new prompt waits for this share of the time that the last prefill took.
    pub delay_factor: f64,
    pub speculation: Option<PromptLookup>,
}

/// The counts are of requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SchedulerStats {
    pub running: usize,
    pub waiting: usize,
    pub swapped: usize,
    /// The share of KV blocks in use.
    pub cache_usage: f64,
    pub swap_usage: f64,
    /// The total since the start.
    pub preemptions: u64,
}

/// `Owner` is whatever the caller needs to tell whose a token is.
pub struct Scheduler<Owner> {
    limits: Limits,
    policy: Policy,
    pool: BlockPool,
    swap: BlockPool,
    /// In the order of admission. All of `preempted` were admitted after all of these.
    running: Vec<SequenceGroup<Owner>>,
    preempted: VecDeque<SequenceGroup<Owner>>,
    /// Not yet admitted, oldest first.
    waiting: VecDeque<SequenceGroup<Owner>>,
    /// For each chunk of the current batch, its group's index in `running` and its sequence's index in the
    /// group.
    scheduled: Vec<(usize, usize)>,
    scheduled_at: Option<Instant>,
    last_prefill: Duration,
    prefills_in_a_row: usize,
    preemptions: u64,
    speculation: SpeculationStats,
}

impl<Owner> Scheduler<Owner> {
    pub fn new(limits: Limits, policy: Policy) -> Self {
        let longest_draft = policy.speculation.map_or(0, |lookup| lookup.num_speculative_tokens);
        Self {
            limits,
            policy,
            pool: BlockPool::new(0, limits.num_blocks, limits.block_size),
            swap: BlockPool::new(limits.num_blocks, limits.swap_blocks, limits.block_size),
            running: Vec::new(),
            preempted: VecDeque::new(),
            waiting: VecDeque::new(),
            scheduled: Vec::new(),
            scheduled_at: None,
            last_prefill: Duration::ZERO,
            prefills_in_a_row: 0,
            preemptions: 0,
            speculation: SpeculationStats {
                accepted_per_position: vec![0; longest_draft],
                ..Default::default()
            },
        }
    }

    pub fn add(&mut self, request: Request, owner: Owner) {
        assert!(!request.prompt.is_empty() && request.max_tokens > 0 && request.fits(&self.limits));
        self.waiting.push_back(SequenceGroup::new(request, owner, &self.pool.prefixes));
    }

    /// Aborts each sequence whose owner and index are `cancelled`, in one pass over the queues.
    pub fn cancel(&mut self, cancelled: impl Fn(&Owner, usize) -> bool) {
        let mut lives = |group: &mut SequenceGroup<Owner>| {
            group.cancel(&cancelled, if group.swapped { &mut self.swap } else { &mut self.pool });
            !group.sequences.is_empty()
        };
        self.running.retain_mut(&mut lives);
        self.preempted.retain_mut(&mut lives);
        self.waiting.retain_mut(&mut lives);
    }

    /// Running requests keep their blocks, but later requests get no hits on them.
    pub fn reset_prefix_cache(&mut self) {
        self.pool.reset_prefixes();
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.preempted.is_empty() && self.waiting.is_empty()
    }

    pub fn stats(&self) -> SchedulerStats {
        let swapped = self.preempted.iter().filter(|group| group.swapped).count();
        SchedulerStats {
            running: self.running.len(),
            waiting: self.waiting.len() + self.preempted.len() - swapped,
            swapped,
            cache_usage: self.pool.usage(),
            swap_usage: self.swap.usage(),
            preemptions: self.preemptions,
        }
    }

    pub fn speculation_stats(&self) -> &SpeculationStats {
        &self.speculation
    }

    /// Refills `batch` with the next step, which has a token unless the scheduler is idle. Nothing may be
    /// added or cancelled until its [`Self::commit`].
    pub fn schedule(&mut self, now: Instant, batch: &mut Batch) {
        batch.clear();
        self.scheduled.clear();
        self.scheduled_at = Some(now);
        self.allocate_or_preempt(batch);
        if !self.policy.prefill_first {
            self.add_running(batch);
            return self.admit(now, batch);
        }
        if self.prefills_in_a_row < MAX_PREFILLS_IN_A_ROW || self.running.is_empty() {
            self.admit(now, batch);
        }
        self.prefills_in_a_row += 1;
        if batch.tokens.is_empty() {
            self.prefills_in_a_row = 0;
            self.add_running(batch);
        }
    }

    fn add_running(&mut self, batch: &mut Batch) {
        if let Some(lookup) = self.policy.speculation {
            self.add_drafts(&lookup);
        }
        for place in 0..self.running.len() {
            self.add_to_batch(place, batch);
        }
    }

    /// Shares the room in a small step evenly among the sequences.
    fn add_drafts(&mut self, lookup: &PromptLookup) {
        let sequences = self.running.iter().flat_map(|group| &group.sequences);
        let tokens: usize = sequences.clone().map(|sequence| sequence.uncomputed()).sum();
        let limit = self.limits.max_speculative_tokens.min(self.limits.max_num_batched_tokens);
        let each = limit.saturating_sub(tokens) / sequences.count().max(1);
        if each > 0 {
            for group in &mut self.running {
                group.add_drafts(lookup, each, &mut self.pool);
            }
        }
    }

    /// Allocates blocks for each running request's new tokens, and preempts the newest request while too few
    /// are free.
    fn allocate_or_preempt(&mut self, batch: &mut Batch) {
        let mut served = 0;
        while let Some(group) = self.running.get_mut(served) {
            if group.allocate_slots(&mut self.pool, &mut batch.copies) {
                served += 1;
            } else if let Some(mut last) = self.running.pop() {
                if !last.swap(&mut self.pool, &mut self.swap, &mut batch.copies) {
                    last.release(&mut self.pool);
                }
                self.preempted.push_front(last);
                self.preemptions += 1;
            }
        }
    }

    fn room(&self, batch: &Batch) -> usize {
        self.limits.max_num_batched_tokens - batch.tokens.len()
    }

    /// Puts as much of a running request in the batch as the budget leaves room for.
    fn add_to_batch(&mut self, place: usize, batch: &mut Batch) {
        let (group, budget) = (&mut self.running[place], self.limits.max_num_batched_tokens);
        batch.latest_arrival = batch.latest_arrival.max(Some(group.arrival));
        for (index, sequence) in group.active().iter().enumerate() {
            if sequence.uncomputed() > 0 && batch.tokens.len() < budget {
                sequence.add_to_batch(batch, budget - batch.tokens.len());
                self.scheduled.push((place, index));
            }
        }
    }

    /// Admits requests, preempted ones first, and stops at the first that does not fit, so that a large
    /// request cannot starve.
    fn admit(&mut self, now: Instant, batch: &mut Batch) {
        let held = self.delays_prompts(now);
        let mut free_seqs =
            self.limits.max_num_seqs - self.running.iter().map(SequenceGroup::num_seqs).sum::<usize>();
        while self.room(batch) > 0 {
            let is_new = self.preempted.is_empty();
            let place = if is_new { self.next_waiting() } else { 0 };
            let next = if is_new { self.waiting.get(place) } else { self.preempted.front() };
            let Some(next) = next.filter(|next| !(is_new && held) && next.num_seqs() <= free_seqs) else {
                break;
            };
            let cached = if next.swapped { Vec::new() } else { next.cached_blocks(&self.pool) };
            if !self.has_room_for(next, &cached, batch) {
                break;
            }
            let queue = if is_new { &mut self.waiting } else { &mut self.preempted };
            let mut group = queue.remove(place).expect("it was just looked at");
            let (pool, was_swapped) = (&mut self.pool, group.swapped);
            if !was_swapped {
                group.start(&cached, now, pool);
            } else if !group.swap(&mut self.swap, pool, &mut batch.copies) {
                // Nothing was left to swap in: the only sequence that had blocks has been aborted.
                group.swapped = false;
            }
            assert!(group.allocate_slots(pool, &mut batch.copies), "its blocks were counted");
            free_seqs -= group.num_seqs();
            self.running.push(group);
            if !(was_swapped && self.policy.prefill_first) {
                self.add_to_batch(self.running.len() - 1, batch);
            }
        }
    }

    /// The whole prompt must fit in the cache: starting one that does not would waste its first chunks.
    fn has_room_for(&self, group: &SequenceGroup<Owner>, cached: &[BlockId], batch: &Batch) -> bool {
        if group.swapped {
            // `blocks_to_swap_in` may overestimate, and any request fits in an empty cache.
            return self.running.is_empty() || group.blocks_to_swap_in(&self.swap) <= self.pool.available();
        }
        let tokens = group.sequences[0].tokens.len() - cached.len() * self.limits.block_size;
        let may_split = !self.policy.prefill_first || batch.tokens.is_empty();
        (may_split || tokens <= self.room(batch))
            && group.blocks_to_start(cached, &self.pool) <= self.pool.available()
    }

    /// Whether `--scheduler-delay-factor` holds new prompts back. It never does while nothing is running.
    fn delays_prompts(&self, now: Instant) -> bool {
        let delay = self.last_prefill.mul_f64(self.policy.delay_factor);
        let is_recent = |oldest: &SequenceGroup<Owner>| now.saturating_duration_since(oldest.arrival) < delay;
        !self.running.is_empty() && self.waiting.front().is_some_and(is_recent)
    }

    /// The index in `waiting` of the next request to admit. Only requests that arrived within the reorder
    /// window of the oldest can overtake it, so none starves.
    fn next_waiting(&self) -> usize {
        let (Some(window), Some(oldest)) = (self.policy.reorder_window, self.waiting.front()) else {
            return 0;
        };
        let peers = self.waiting.iter().take_while(|group| group.arrival <= oldest.arrival + window);
        peers.enumerate().min_by_key(|(_, group)| group.stop_rules.prompt_len).map_or(0, |(place, _)| place)
    }

    /// The owner of each chunk in the batch that was just scheduled, and all the tokens of its sequence.
    pub fn scheduled(&self) -> impl Iterator<Item = (&Owner, &[Token])> {
        self.scheduled.iter().map(|&(place, index)| {
            (&self.running[place].owner, &self.running[place].sequences[index].tokens[..])
        })
    }

    /// Records that `batch` was computed by `now`, and hands each new token to `emit`.
    pub fn commit(
        &mut self,
        now: Instant,
        batch: &Batch,
        result: &StepResult,
        mut emit: impl FnMut(&Owner, Output),
    ) {
        let has_prefill = batch.chunks.iter().any(|chunk| chunk.rows.len() > chunk.draws.len().max(1));
        if has_prefill && let Some(start) = self.scheduled_at {
            self.last_prefill = now - start;
        }
        for (number, (&(place, index), chunk)) in self.scheduled.iter().zip(&batch.chunks).enumerate() {
            let group = &mut self.running[place];
            if result.nan_chunks.contains(&number) {
                // This fails the request, and keeps the chunk's blocks out of the prefix cache.
                group.sequences[index].sample = Some(Sample::from_token(NO_TOKEN));
                continue;
            }
            group.sequences[index].computed += chunk.rows.len();
            if !chunk.draws.is_empty() {
                let samples = &result.samples[chunk.draws.clone()];
                group.take_samples(index, samples, &mut self.pool, &mut self.speculation, &mut emit);
            }
            if self.policy.prefix_caching {
                group.sequences[index].cache_full_blocks(&mut self.pool);
            }
        }
        self.running.retain_mut(|group| {
            group.advance(&mut self.pool, &mut emit);
            !group.sequences.is_empty()
        });
    }
}
