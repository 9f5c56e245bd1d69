//! What runs when.

use super::*;

const PREFILL_FIRST: Policy = Policy {
    prefill_first: true,
    prefix_caching: false,
    reorder_window: None,
    delay_factor: 0.0,
    speculation: None,
};

#[test]
fn a_long_prompt_is_chunked_around_running_decodes() {
    let mut harness = Harness::new(ROOMY, Policy::default());
    harness.add(vec![1; 3], 4);
    harness.add(vec![2; 20], 3);
    assert_eq!(harness.run(), [vec![3, 7], vec![1, 9], vec![1, 4], vec![1, 1], vec![1]]);
}

#[test]
fn without_chunking_whole_prompts_go_first_and_decodes_wait() {
    let mut harness = Harness::new(ROOMY, PREFILL_FIRST);
    for length in [3, 5, 9] {
        harness.add(vec![1; length], 2);
    }
    assert_eq!(harness.run(), [vec![3, 5], vec![9], vec![1, 1, 1]]);
}

#[test]
fn a_flood_of_prompts_cannot_stall_decodes_for_ever() {
    let mut harness = Harness::new(ROOMY, PREFILL_FIRST);
    harness.add(vec![1], 3);
    for _ in 0..2 * (MAX_PREFILLS_IN_A_ROW + 1) {
        harness.add(vec![2; 10], 1);
        harness.step();
    }
    assert_eq!(harness.replies[0][0].1, Some(Finish::Length));
}

#[test]
fn reordering_takes_the_shortest_of_those_that_arrived_within_the_window() {
    let order = |reorder_window| {
        let mut harness =
            Harness::new(Limits { max_num_seqs: 1, ..ROOMY }, Policy { reorder_window, ..PREFILL_FIRST });
        for length in [9, 4, 6, 2, 1] {
            harness.add(vec![1; length], 1);
            harness.now += TICK;
        }
        harness.run().concat()
    };
    assert_eq!(order(None), [9, 4, 6, 2, 1]);
    assert_eq!(order(Some(2 * TICK)), [4, 6, 9, 1, 2], "the last two came too late to pass the first");
}

#[test]
fn a_delay_factor_holds_prompts_until_they_batch_unless_nothing_runs() {
    let steps = |delay_factor| {
        let mut harness = Harness::new(ROOMY, Policy { delay_factor, ..PREFILL_FIRST });
        let mut steps = Vec::new();
        for (length, max_tokens) in [(8, 6), (2, 1), (3, 1)] {
            harness.add(vec![1; length], max_tokens);
            steps.push(harness.step());
        }
        steps.extend(harness.run());
        harness.add(vec![1; 7], 1);
        [steps, harness.run()].concat()
    };
    assert_eq!(steps(0.0).concat(), [8, 2, 3, 1, 1, 1, 1, 1, 7]);
    // Half of the first prefill is four ticks.
    assert_eq!(steps(0.5), [&[8][..], &[1], &[1], &[1], &[1], &[2, 3], &[1], &[7]]);
}

#[test]
fn a_stop_token_ends_a_sequence_early() {
    let mut harness = Harness::new(ROOMY, Policy::default());
    harness.add(vec![5], 2);
    harness.run();
    let first = harness.replies[0][0].0[0];
    harness.search(vec![5], 9, Search::Samples(1), &[first]);
    assert_eq!(harness.run(), [[1]]);
    assert_eq!(harness.replies[1], [(vec![first], Some(Finish::Stop))]);
}
