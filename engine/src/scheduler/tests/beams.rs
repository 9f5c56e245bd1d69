//! Beam search, against trying every continuation.

use super::*;

const PROMPT: [Token; 5] = [3, 1, 4, 1, 5];

fn best(width: usize, max_tokens: usize, length_penalty: f64, stop_tokens: &[Token]) -> Reply {
    let mut harness = Harness::new(Limits { max_num_seqs: 16, ..ROOMY }, Policy::default());
    harness.search(
        PROMPT.to_vec(),
        max_tokens,
        Search::Beams { width, keep: width, length_penalty },
        stop_tokens,
    );
    harness.run();
    harness.replies.remove(0)
}

/// Every token that could follow `reply`, with the log-probability that it adds.
fn options(reply: &[Token]) -> Vec<Candidate> {
    let draw = Draw { sampling: Sampling::GREEDY, uniform: 0.0, logprobs: Some(VOCABULARY as usize) };
    model(&[&PROMPT[..], reply].concat(), draw).top().to_vec()
}

#[test]
fn beams_as_wide_as_the_vocabulary_find_the_best_pairs_in_order() {
    let mut pairs = Vec::new();
    for first in options(&[]) {
        for second in options(&[first.token]) {
            pairs.push((
                f64::from(first.logprob) + f64::from(second.logprob),
                vec![first.token, second.token],
            ));
        }
    }
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
    let expected: Reply = pairs.into_iter().take(13).map(|(_, pair)| (pair, Some(Finish::Length))).collect();
    assert_eq!(best(13, 2, 1.0, &[]), expected);
}

#[test]
fn one_beam_is_greedy() {
    let mut greedy = Vec::new();
    (0..6).for_each(|_| greedy.push(options(&greedy)[0].token));
    assert_eq!(best(1, 6, 1.0, &[]), [(greedy, Some(Finish::Length))]);
}

#[test]
fn the_length_penalty_decides_between_stopping_at_once_and_going_on() {
    let stop = options(&[])[1].token;
    assert_eq!(best(3, 8, -2.0, &[stop])[0], (vec![stop], Some(Finish::Stop)));
    assert!(best(3, 8, 3.0, &[stop])[0].0.len() > 1);
}
