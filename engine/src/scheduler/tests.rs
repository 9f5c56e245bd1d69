use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::sampling::Sampling;

fn request(prompt: Vec<Token>, max_tokens: usize) -> Request {
    let sampler = Sampler::new(Sampling::GREEDY, Some(0));
    Request { prompt, max_tokens, stop_tokens: Vec::new(), sampler, arrival: Instant::now() }
}

/// A stand-in for a model, whose next token depends on every earlier one.
fn next_token(context: impl Iterator<Item = Token>) -> Token {
    context.fold(7, |hash: Token, token| hash.wrapping_mul(31).wrapping_add(token))
}

/// Runs a scheduler against a cache of token ids, so that a block that is shared, lost or not
/// recomputed changes the output.
struct Harness {
    scheduler: Scheduler<usize>,
    cache: Vec<Token>,
    outputs: Vec<Vec<Output>>,
}

impl Harness {
    fn new(limits: Limits) -> Self {
        Self { scheduler: Scheduler::new(limits), cache: vec![0; limits.capacity()], outputs: Vec::new() }
    }

    fn add(&mut self, request: Request) {
        self.scheduler.add(request, self.outputs.len());
        self.outputs.push(Vec::new());
    }

    /// Returns the number of tokens in each chunk.
    fn step(&mut self) -> Vec<usize> {
        let size = self.scheduler.limits.block_size;
        let (mut batch, mut sampled) = (Batch::default(), Vec::new());
        self.scheduler.schedule(&mut batch);
        for chunk in &batch.chunks {
            let slot = |at: usize| batch.block_table(chunk)[at / size] as usize * size + at % size;
            for (position, &token) in (chunk.position..).zip(&batch.tokens[chunk.rows.clone()]) {
                self.cache[slot(position)] = token;
            }
            let context = (0..chunk.position + chunk.rows.len()).map(|position| self.cache[slot(position)]);
            sampled.extend(chunk.draw.map(|_| Sample::of(next_token(context))));
        }
        self.scheduler.commit(&batch, &sampled, |&owner, output| self.outputs[owner].push(output));
        batch.chunks.iter().map(|chunk| chunk.rows.len()).collect()
    }

    fn oldest(&self) -> Option<usize> {
        let Scheduler { running, waiting, .. } = &self.scheduler;
        running.iter().chain(waiting).map(|sequence| sequence.owner).min()
    }

    /// A step, after which the rules that always hold are checked.
    fn checked_step(&mut self) {
        let (limits, oldest) = (self.scheduler.limits, self.oldest());
        let preempted = |h: &Self| h.scheduler.waiting.iter().any(|s| Some(s.owner) == oldest);
        let chunks = self.step();
        assert!(chunks.len() <= limits.max_num_seqs);
        assert!(chunks.iter().sum::<usize>() <= limits.max_num_batched_tokens);
        assert!(!chunks.contains(&0));
        assert!(!preempted(self), "the oldest request must advance in every step");
        let held: Vec<_> = self.scheduler.running.iter().flat_map(|sequence| &sequence.blocks).collect();
        assert_eq!(held.len(), self.scheduler.pool.used());
        assert_eq!(held.len(), held.iter().collect::<HashSet<_>>().len());
    }
}

const ROOMY: Limits = Limits { max_num_seqs: 8, max_num_batched_tokens: 10, block_size: 4, num_blocks: 64 };

#[test]
fn a_long_prompt_is_chunked_around_running_decodes() {
    let mut harness = Harness::new(ROOMY);
    harness.add(request(vec![1; 3], 4));
    harness.add(request(vec![2; 20], 3));
    let steps: Vec<_> = (0..6).map(|_| harness.step()).collect();
    assert_eq!(steps, [vec![3, 7], vec![1, 9], vec![1, 4], vec![1, 1], vec![1], vec![]]);
}

#[test]
fn the_youngest_is_preempted_and_recomputed_with_what_it_had_generated() {
    let mut harness = Harness::new(Limits { num_blocks: 3, ..ROOMY });
    harness.add(request(vec![1; 3], 4));
    harness.add(request(vec![2; 3], 4));
    let steps: Vec<_> = (0..6).map(|_| harness.step()).collect();
    assert_eq!(steps, [vec![3, 3], vec![1, 1], vec![1], vec![1], vec![5], vec![1]]);
    assert_eq!(harness.scheduler.load(), Load { running: 0, waiting: 0, cache_usage: 0.0, preemptions: 1 });
}

#[test]
fn a_stop_token_ends_a_sequence_early() {
    let mut harness = Harness::new(ROOMY);
    let token = 7 * 31 + 5;
    harness.add(Request { stop_tokens: vec![token], ..request(vec![5], 9) });
    harness.step();
    assert_eq!(harness.outputs, [[Output { token, finish: Some(Finish::Stop) }]]);
    assert!(harness.scheduler.is_idle());
}

#[derive(Clone, Debug)]
enum Event {
    Arrive(Vec<Token>, usize),
    Cancel(usize),
    Step,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let arrive = (prop::collection::vec(any::<Token>(), 1..=12), 1..=12usize);
    let event = prop_oneof![
        3 => arrive.prop_map(|(prompt, max_tokens)| Event::Arrive(prompt, max_tokens)),
        1 => (0..20usize).prop_map(Event::Cancel),
        6 => Just(Event::Step),
    ];
    prop::collection::vec(event, 0..100)
}

/// From a cache that barely holds the longest request, upwards.
fn tight_limits() -> impl Strategy<Value = Limits> {
    (1..8usize, 1..24usize, 1..6usize, 0..8usize).prop_map(|(seqs, tokens, block_size, spare)| Limits {
        max_num_seqs: seqs,
        max_num_batched_tokens: tokens,
        block_size,
        num_blocks: 24usize.div_ceil(block_size) + spare,
    })
}

fn alone(mut tokens: Vec<Token>, max_tokens: usize) -> Vec<Output> {
    let next = |count| {
        let token = next_token(tokens.iter().copied());
        tokens.push(token);
        Output { token, finish: (count == max_tokens).then_some(Finish::Length) }
    };
    (1..=max_tokens).map(next).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_block_is_lost_no_budget_exceeded_and_nobody_starves(limits in tight_limits(), events in events()) {
        let mut harness = Harness::new(limits);
        let mut expected = Vec::new();
        for event in events {
            match event {
                Event::Arrive(prompt, max_tokens) => {
                    expected.push(alone(prompt.clone(), max_tokens));
                    harness.add(request(prompt, max_tokens));
                }
                Event::Cancel(victim) if victim < expected.len() => {
                    harness.scheduler.cancel(|&owner| owner == victim);
                    expected[victim].truncate(harness.outputs[victim].len());
                }
                Event::Cancel(_) => {}
                Event::Step => harness.checked_step(),
            }
        }
        // Once it is the oldest, a request needs at most one step for each of its 24 tokens.
        (0..24 * expected.len()).for_each(|_| harness.checked_step());
        prop_assert!(harness.scheduler.is_idle());
        prop_assert_eq!(harness.scheduler.pool.used(), 0);
        prop_assert_eq!(harness.outputs, expected);
    }
}
