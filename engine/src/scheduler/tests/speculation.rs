//! Drafts save steps and change no reply.

use super::*;

const LOOKUP: PromptLookup =
    PromptLookup { num_speculative_tokens: 3, prompt_lookup_min: 1, prompt_lookup_max: 3 };

/// A model that counts 1, 2, 3, 4, 5 and starts again.
fn counting(context: &[Token], _: Draw) -> Sample {
    Sample::from_token(context[context.len() - 1] % 5 + 1)
}

fn speculating() -> Harness {
    let limits = Limits { max_speculative_tokens: 4, max_num_batched_tokens: 20, ..ROOMY };
    Harness {
        model: counting,
        ..Harness::new(limits, Policy { speculation: Some(LOOKUP), ..Policy::default() })
    }
}

#[test]
fn a_reply_that_quotes_its_prompt_takes_four_tokens_a_step_and_ends_at_its_limit() {
    let mut harness = speculating();
    harness.add(vec![1, 2, 3, 4, 5, 1, 2], 11);
    assert_eq!(harness.run(), [[7], [4], [4], [2]]);
    assert_eq!(harness.replies[0], [(vec![3, 4, 5, 1, 2, 3, 4, 5, 1, 2, 3], Some(Finish::Length))]);
    let expected = SpeculationStats { drafts: 3, draft_tokens: 7, accepted_per_position: vec![3, 2, 2] };
    assert_eq!(harness.scheduler.speculation_stats(), &expected);
}

#[test]
fn a_wrong_draft_token_is_replaced_by_what_was_sampled() {
    let mut harness = speculating();
    harness.add(vec![1, 2, 3, 4, 9, 9, 1, 2], 5);
    assert_eq!(harness.run()[..2], [[8], [4]]);
    assert_eq!(harness.replies[0][0].0, [3, 4, 5, 1, 2]);
}

#[test]
fn a_step_that_is_already_large_gets_no_drafts() {
    let mut harness = speculating();
    for _ in 0..3 {
        harness.add(vec![1, 2, 3, 4, 5, 1], 4);
    }
    assert_eq!(harness.run()[1..], [[1, 1, 1]; 3]);
}
