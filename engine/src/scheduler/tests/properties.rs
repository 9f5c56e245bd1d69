//! What holds under every policy, for any arrivals and cancellations, in the tiniest caches.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const LONGEST: usize = 24;
const WIDEST: usize = 3;
const STOP: Token = 0;

#[derive(Clone, Debug)]
enum Event {
    Arrive(Vec<Token>, usize, Search),
    /// A request, or one of its samples.
    Cancel(usize, Option<usize>),
    ResetPrefixCache,
    Step,
}

/// Prompts have few different tokens, so that many share a prefix.
fn events() -> impl Strategy<Value = Vec<Event>> {
    let search = prop_oneof![
        3 => Just(Search::Samples(1)),
        1 => (2..=WIDEST).prop_map(Search::Samples),
        1 => (1..=WIDEST).prop_map(|width| Search::Beams { width, keep: width, length_penalty: 1.0 }),
    ];
    let token = prop_oneof![6 => Just(1), 1 => 0..VOCABULARY];
    let arrive = (prop::collection::vec(token, 1..=LONGEST / 2), 1..=LONGEST / 2, search);
    let event = prop_oneof![
        12 => arrive.prop_map(|(prompt, max_tokens, search)| Event::Arrive(prompt, max_tokens, search)),
        4 => (0..20usize, prop::option::of(0..WIDEST)).prop_map(|(victim, index)| Event::Cancel(victim, index)),
        1 => Just(Event::ResetPrefixCache),
        24 => Just(Event::Step),
    ];
    prop::collection::vec(event, 0..100)
}

/// From a cache that barely holds the longest single sequence, upwards.
fn tight_limits() -> impl Strategy<Value = Limits> {
    let swap = prop_oneof![Just(0), 1..40usize];
    (1..9usize, 1..LONGEST, 1..6usize, 0..12usize, swap, 0..16usize).prop_map(
        |(seqs, tokens, block_size, spare, swap, max_speculative_tokens)| Limits {
            max_num_seqs: seqs,
            max_num_batched_tokens: tokens,
            block_size,
            num_blocks: LONGEST.div_ceil(block_size) + spare,
            swap_blocks: swap,
            max_speculative_tokens,
        },
    )
}

fn policies() -> impl Strategy<Value = Policy> {
    let window = prop::option::of((0..30u32).prop_map(|ticks| TICK * ticks));
    let lookup = |num_speculative_tokens| PromptLookup {
        num_speculative_tokens,
        prompt_lookup_min: 1,
        prompt_lookup_max: 3,
    };
    let speculation = prop::option::of((1..6usize).prop_map(lookup));
    (any::<bool>(), any::<bool>(), window, prop_oneof![Just(0.0), 0.1..3.0], speculation).prop_map(
        |(prefill_first, prefix_caching, reorder_window, delay_factor, speculation)| Policy {
            prefill_first,
            prefix_caching,
            reorder_window,
            delay_factor,
            speculation,
        },
    )
}

impl Harness {
    /// A step, after which the rules that always hold are checked.
    fn checked_step(&mut self) {
        let (idle, first) =
            (self.scheduler.is_idle(), self.scheduler.running.first().map(|group| group.owner));
        let chunks = self.step();
        let Scheduler { limits, running, preempted, pool, swap, .. } = &self.scheduler;
        assert!(chunks.len() <= limits.max_num_seqs);
        assert!(chunks.iter().sum::<usize>() <= limits.max_num_batched_tokens);
        assert!(!chunks.contains(&0) && chunks.is_empty() == idle);
        assert!(
            preempted.iter().all(|group| Some(group.owner) != first),
            "the first must never be preempted"
        );

        let mut holders = vec![0; limits.num_blocks + limits.swap_blocks];
        for group in running.iter().chain(preempted) {
            for &block in group.sequences.iter().flat_map(|sequence| &sequence.blocks) {
                assert_eq!(block as usize >= limits.num_blocks, group.swapped);
                holders[block as usize] += 1;
            }
        }
        for (pool, blocks) in [(pool, 0..limits.num_blocks), (swap, limits.num_blocks..holders.len())] {
            assert!(blocks.clone().all(|block| pool.ref_count(block as BlockId) == holders[block]));
            assert_eq!(pool.available(), blocks.filter(|&block| holders[block] == 0).count());
        }
    }
}

/// The reply that a request gets from a server with room to spare and nothing else to do.
fn alone(prompt: Vec<Token>, max_tokens: usize, search: Search) -> Reply {
    let mut harness = Harness::new(Limits { block_size: LONGEST, ..ROOMY }, Policy::default());
    harness.search(prompt, max_tokens, search, &[STOP]);
    harness.run();
    harness.replies.remove(0)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_block_is_lost_nobody_starves_and_replies_are_as_if_alone(
        limits in tight_limits(), policy in policies(), events in events(),
    ) {
        let mut harness = Harness::new(limits, policy);
        let (mut expected, mut requests) = (Vec::new(), Vec::new());
        for event in events {
            match event {
                Event::Arrive(prompt, max_tokens, search) => {
                    let (sampler, arrival) = (Sampler::new(Sampling::GREEDY, 0), harness.now);
                    let request = Request { sampler, search, arrival, ..Request::greedy(prompt, max_tokens) };
                    if request.fits(&limits) {
                        expected.push(alone(request.prompt.clone(), max_tokens, search));
                        harness.search(request.prompt, max_tokens, search, &[STOP]);
                        requests.push((arrival, search));
                    }
                }
                Event::Cancel(victim, index) if victim < expected.len() => {
                    let index = index.filter(|_| matches!(requests[victim].1, Search::Samples(_)));
                    harness.scheduler.cancel(|&owner, at| owner == victim && index.is_none_or(|index| index == at));
                    for (each, (due, got)) in expected[victim].iter_mut().zip(&harness.replies[victim]).enumerate() {
                        if got.1.is_none() && index.is_none_or(|index| index == each) {
                            *due = (due.0[..got.0.len()].to_vec(), None);
                        }
                    }
                }
                Event::Cancel(..) => {}
                Event::ResetPrefixCache => harness.scheduler.reset_prefix_cache(),
                Event::Step => harness.checked_step(),
            }
        }
        // Once it is the first, a request needs at most one step for each of its tokens.
        for _ in 0..LONGEST * WIDEST * expected.len() {
            if !harness.scheduler.is_idle() {
                harness.checked_step();
            }
        }
        prop_assert_eq!(SchedulerStats { preemptions: 0, ..harness.scheduler.stats() }, SchedulerStats::default());
        prop_assert_eq!(harness.replies, expected);

        // So only a bounded number of others can ever pass a request.
        let window = policy.reorder_window.unwrap_or_default();
        for (&a, first) in &harness.admissions {
            for (&b, second) in &harness.admissions {
                prop_assert!(first.at >= second.at || requests[a].0 <= requests[b].0 + window);
            }
        }
    }
}
