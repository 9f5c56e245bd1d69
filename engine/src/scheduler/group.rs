//! A request's sequences, which are admitted and preempted together, and share the prompt's blocks.
//!
//! The first sequence prefills the prompt alone. The others then share its blocks, up to the prompt's last
//! token, which each computes for itself to get its own row of logits.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::beams::Beams;
use super::blocks::BlockPool;
use super::ngram::{PromptLookup, SpeculationStats};
use super::prefix::PrefixCache;
use super::request::{Admission, Finish, Output, Request, Search, StopRules};
use super::sequence::Sequence;
use crate::executor::{BlockCopy, BlockId};
use crate::sampling::{NO_TOKEN, Sample};

pub struct SequenceGroup<Owner> {
    pub owner: Owner,
    pub arrival: Instant,
    /// The unfinished sequences.
    pub sequences: Vec<Sequence>,
    /// Whether its blocks are in the swap space.
    pub swapped: bool,
    pub stop_rules: StopRules,
    /// Whether the other sequences have adopted the first one's prompt.
    forked: bool,
    beams: Option<Beams>,
    admission: Option<Admission>,
}

impl<Owner> SequenceGroup<Owner> {
    pub fn new(request: Request, owner: Owner, prefixes: &PrefixCache) -> Self {
        let Request { prompt, max_tokens, stop_tokens, sampler, search, cache_salt, arrival } = request;
        let root = prefixes.root(cache_salt.as_deref());
        let stop_rules =
            StopRules { prompt_len: prompt.len(), max_len: prompt.len() + max_tokens, stop_tokens };
        let (beams, samplers) = match search {
            Search::Samples(count) => (None, (0..count).map(|index| sampler.branch(index)).collect()),
            Search::Beams { width, keep, length_penalty } => {
                let sampler = Beams::sampler(width, &stop_rules.stop_tokens);
                (Some(Beams::new(width, keep, length_penalty)), vec![sampler])
            }
        };
        let sequence = |(index, sampler)| Sequence::new(index, prompt.clone(), sampler, root);
        let sequences = samplers.into_iter().enumerate().map(sequence).collect();
        Self { owner, arrival, sequences, swapped: false, stop_rules, forked: false, beams, admission: None }
    }

    /// How much of `max_num_seqs` it takes.
    pub fn num_seqs(&self) -> usize {
        self.beams.as_ref().map_or(self.sequences.len(), Beams::width)
    }

    /// The sequences that can be computed now.
    pub fn active(&mut self) -> &mut [Sequence] {
        if self.forked { &mut self.sequences } else { &mut self.sequences[..1] }
    }

    /// Gives each active sequence blocks for its uncomputed tokens. After a failure it can be tried again.
    #[must_use]
    pub fn allocate_slots(&mut self, pool: &mut BlockPool, copies: &mut Vec<BlockCopy>) -> bool {
        self.active().iter_mut().all(|sequence| sequence.allocate_slots(pool, copies))
    }

    /// The prefix cache's hits for the first sequence. The last token is never a hit, since its logits are
    /// needed.
    pub fn cached_blocks(&self, pool: &BlockPool) -> Vec<BlockId> {
        let Sequence { tokens, root, .. } = &self.sequences[0];
        pool.prefixes.find(*root, &tokens[..tokens.len() - 1], pool.block_size).collect()
    }

    /// How many free blocks the group needs to compute all its tokens after the `cached` blocks.
    pub fn blocks_to_start(&self, cached: &[BlockId], pool: &BlockPool) -> usize {
        let all: usize =
            self.sequences.iter().map(|sequence| sequence.tokens.len().div_ceil(pool.block_size)).sum();
        let shared = (self.stop_rules.prompt_len - 1) / pool.block_size * (self.sequences.len() - 1);
        all - shared - cached.iter().filter(|&&block| pool.ref_count(block) > 0).count()
    }

    /// Admits the group, or readmits it after preemption, starting from the `cached` blocks.
    pub fn start(&mut self, cached: &[BlockId], now: Instant, pool: &mut BlockPool) {
        let (cached_tokens, max_len) = (cached.len() * pool.block_size, self.stop_rules.max_len);
        self.admission.get_or_insert(Admission { at: now, cached_tokens });
        // Reserve now, so that later steps allocate no memory.
        for Sequence { tokens, blocks, .. } in &mut self.sequences {
            tokens.reserve_exact(max_len - tokens.len());
            blocks.reserve_exact(max_len.div_ceil(pool.block_size));
        }
        self.sequences[0].adopt(cached, cached_tokens, pool);
    }

    /// Frees the group's blocks. If it runs again, it is recomputed.
    pub fn release(&mut self, pool: &mut BlockPool) {
        self.sequences.iter_mut().for_each(|sequence| sequence.release(pool));
        self.forked = false;
    }

    fn distinct_blocks(&self) -> usize {
        self.sequences.iter().flat_map(|sequence| &sequence.blocks).collect::<HashSet<_>>().len()
    }

    /// An upper bound on the blocks that the group needs to be swapped in and take a step.
    pub fn blocks_to_swap_in(&self, swap: &BlockPool) -> usize {
        self.distinct_blocks()
            + self.sequences.iter().map(|sequence| sequence.blocks_needed(swap)).sum::<usize>()
    }

    /// Moves its computed blocks into or out of the swap space, where they stay shared as they were.
    /// False if there is nothing to move, or no room for it.
    #[must_use]
    pub fn swap(&mut self, from: &mut BlockPool, to: &mut BlockPool, copies: &mut Vec<BlockCopy>) -> bool {
        for sequence in &mut self.sequences {
            from.release(sequence.blocks.drain(sequence.computed.div_ceil(from.block_size)..));
        }
        if !(1..=to.available()).contains(&self.distinct_blocks()) {
            return false;
        }
        let mut moved = HashMap::new();
        for block in self.sequences.iter_mut().flat_map(|sequence| &mut sequence.blocks) {
            let old = *block;
            *block = *moved.entry(old).and_modify(|new| _ = to.share(*new)).or_insert_with(|| {
                let new = to.allocate();
                copies.push(BlockCopy { from: old, to: new });
                new
            });
            from.release([old].into_iter());
        }
        self.swapped = !self.swapped;
        true
    }

    /// Ends each sequence whose owner and index are `cancelled`.
    pub fn cancel(&mut self, cancelled: impl Fn(&Owner, usize) -> bool, pool: &mut BlockPool) {
        for mut sequence in self.sequences.extract_if(.., |sequence| cancelled(&self.owner, sequence.index)) {
            sequence.release(pool);
        }
    }

    /// Gives a draft of up to `most` tokens to each sequence that is decoding. Beams get none.
    pub fn add_drafts(&mut self, lookup: &PromptLookup, most: usize, pool: &mut BlockPool) {
        if self.beams.is_some() || !self.forked {
            return;
        }
        for sequence in self.sequences.iter_mut().filter(|sequence| sequence.uncomputed() == 1) {
            sequence.add_draft(lookup, most, &self.stop_rules, pool);
        }
    }

    /// Takes the samples of one sequence, and passes the draft tokens that they confirm to `emit`.
    pub fn take_samples(
        &mut self,
        index: usize,
        samples: &[Sample],
        pool: &mut BlockPool,
        stats: &mut SpeculationStats,
        mut emit: impl FnMut(&Owner, Output),
    ) {
        let admission = self.admission.expect("a running request has been admitted");
        let sequence = &mut self.sequences[index];
        let drafted = sequence.drafted;
        let mut accepted = 0;
        if drafted > 0 {
            accepted = sequence.verify_draft(samples, pool);
            stats.record(drafted, accepted);
        }
        for &sample in &samples[..accepted] {
            emit(&self.owner, Output { index: sequence.index, sample, finish: None, admission });
        }
        sequence.set_sample(samples[accepted], accepted);
    }

    /// Appends the tokens that the last step sampled, and passes each to `emit`.
    pub fn advance(&mut self, pool: &mut BlockPool, mut emit: impl FnMut(&Owner, Output)) {
        let Self { owner, sequences, stop_rules, .. } = self;
        let shared = stop_rules.prompt_len - 1;
        if let [first, others @ ..] = sequences.as_mut_slice()
            && !self.forked
            && first.computed >= shared
        {
            others.iter_mut().for_each(|other| other.adopt(&first.blocks, shared, pool));
            self.forked = true;
        }
        let admission = self.admission.expect("a running request has been admitted");
        let mut emit = |index, sample, finish| emit(owner, Output { index, sample, finish, admission });
        let mut samples = sequences.iter().filter_map(|sequence| sequence.sample.as_ref());
        if let Some(&sample) = samples.find(|sample| sample.chosen.token == NO_TOKEN) {
            emit(0, sample, Some(Finish::Error));
            return self.cancel(|_, _| true, pool);
        }
        if let Some(beams) = &mut self.beams {
            return beams.advance(sequences, stop_rules, pool, emit);
        }
        sequences.retain_mut(|sequence| {
            let Some(sample) = sequence.sample.take() else { return true };
            let finish = stop_rules.finish(sequence.tokens.len(), sample.chosen.token);
            sequence.tokens.push(sample.chosen.token);
            emit(sequence.index, sample, finish);
            if finish.is_some() {
                sequence.release(pool);
            }
            finish.is_none()
        });
    }
}
