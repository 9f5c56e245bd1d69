//! Who holds which blocks.

use super::*;

fn caching() -> Policy {
    Policy { prefix_caching: true, ..Policy::default() }
}

fn outgrow(swap_blocks: usize) -> Harness {
    let mut harness = Harness::new(Limits { num_blocks: 3, swap_blocks, ..ROOMY }, Policy::default());
    harness.add(vec![1; 3], 4);
    harness.add(vec![2; 3], 4);
    assert_eq!([(); 3].map(|()| harness.step()), [vec![3, 3], vec![1, 1], vec![1]]);
    harness
}

#[test]
fn the_youngest_is_preempted_and_recomputed_with_what_it_had_generated() {
    let mut harness = outgrow(0);
    assert_eq!((harness.scheduler.stats().waiting, harness.scheduler.stats().swapped), (1, 0));
    assert_eq!(harness.run().concat(), [1, 5, 1]);
    assert_eq!(harness.scheduler.stats(), SchedulerStats { preemptions: 1, ..SchedulerStats::default() });
}

#[test]
fn with_swap_space_it_goes_on_from_where_it_was() {
    let mut harness = outgrow(2);
    let SchedulerStats { waiting, swapped, swap_usage, .. } = harness.scheduler.stats();
    assert_eq!((waiting, swapped, swap_usage), (0, 1, 0.5));
    assert_eq!(harness.run().concat(), [1, 1, 1]);
    assert_eq!(
        (harness.copies, harness.scheduler.stats()),
        (2, SchedulerStats { preemptions: 1, ..SchedulerStats::default() })
    );
}

#[test]
fn samples_share_the_prompt_and_copy_only_its_last_block() {
    let mut harness = Harness::new(ROOMY, Policy::default());
    harness.search(vec![1; 10], 3, Search::Samples(3), &[]);
    assert_eq!([harness.step(), harness.step()], [vec![10], vec![1, 1, 1]]);
    assert_eq!((harness.copies, harness.scheduler.stats().cache_usage), (2, 5.0 / 64.0));
}

/// How many tokens of each prompt were found, when they run one after another.
fn cached(harness: &mut Harness, prompts: &[&[Token]]) -> Vec<usize> {
    let found = |prompt: &&[Token]| {
        harness.add(prompt.to_vec(), 1);
        let computed: usize = harness.run().concat().into_iter().sum();
        assert_eq!(harness.admissions[&(harness.replies.len() - 1)].cached_tokens, prompt.len() - computed);
        prompt.len() - computed
    };
    prompts.iter().map(found).collect()
}

#[test]
fn a_prompt_reuses_whole_blocks_from_its_start_but_never_its_last_token() {
    let prompts: [&[Token]; 5] =
        [&[1; 9], &[1; 9], &[1; 8], &[1, 1, 1, 1, 1, 1, 1, 2, 1], &[2, 1, 1, 1, 1, 1, 1, 1, 1]];
    assert_eq!(cached(&mut Harness::new(ROOMY, caching()), &prompts), [0, 8, 4, 4, 0]);
    assert_eq!(cached(&mut Harness::new(ROOMY, Policy::default()), &prompts), [0; 5]);
}

#[test]
fn the_prefix_cache_evicts_the_end_of_the_least_recently_used_and_can_be_reset() {
    let mut harness = Harness::new(Limits { num_blocks: 6, ..ROOMY }, caching());
    let [a, b, c] = [1, 2, 3].map(|token| [token; 9]);
    assert_eq!(cached(&mut harness, &[&a, &b, &a, &c, &a, &b]), [0, 0, 8, 0, 8, 4]);
    harness.scheduler.reset_prefix_cache();
    assert_eq!(cached(&mut harness, &[&b, &b]), [0, 8]);
}

#[test]
fn a_nan_in_an_early_chunk_fails_its_request_and_its_blocks_are_never_a_hit() {
    let mut harness = Harness::new(ROOMY, Policy { prefix_caching: true, ..Policy::default() });
    let prompt = [vec![1, NAN], vec![1; 20]].concat();
    for _ in 0..2 {
        harness.add(prompt.clone(), 3);
        assert_eq!(harness.run(), [[10]]);
    }
    assert_eq!(harness.replies, vec![vec![(vec![NO_TOKEN], Some(Finish::Error))]; 2]);
    assert_eq!(harness.admissions[&1].cached_tokens, 0);
    assert_eq!(harness.scheduler.stats(), SchedulerStats::default());
}
