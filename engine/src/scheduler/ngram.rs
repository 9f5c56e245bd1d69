//! Draft tokens for speculative decoding, taken from the sequence's own n-grams.
//!
//! A step samples a token after each draft token, with the random number of that position. A draft token is
//! accepted only if it is what was sampled before it, so speculation changes no reply.

use std::ops::Range;

use serde::Serialize;

use crate::sampling::Token;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PromptLookup {
    /// The most draft tokens for one sequence in one step.
    pub num_speculative_tokens: usize,
    /// The shortest and the longest n-gram to look for.
    pub prompt_lookup_min: usize,
    pub prompt_lookup_max: usize,
}

impl PromptLookup {
    /// Finds the longest n-gram that ends `tokens` and also occurs earlier, and returns where the tokens after its
    /// first occurrence are.
    pub fn propose(&self, tokens: &[Token]) -> Range<usize> {
        let mut longest = 0;
        let mut start = 0;
        for end in 1..tokens.len() {
            let length = common_suffix(&tokens[..end], tokens, self.prompt_lookup_max);
            if length > longest {
                longest = length;
                start = end;
            }
            if longest == self.prompt_lookup_max {
                break;
            }
        }
        if longest < self.prompt_lookup_min {
            return 0..0;
        }
        // A short match is often chance, and a rejected token costs time. So a draft is no longer than its match.
        let length = common_suffix(&tokens[..start], tokens, self.num_speculative_tokens);
        start..tokens.len().min(start + length)
    }
}

/// How many tokens `a` and `b` both end with, up to `most`.
fn common_suffix(a: &[Token], b: &[Token], most: usize) -> usize {
    a.iter().rev().zip(b.iter().rev()).take(most).take_while(|(a, b)| a == b).count()
}

/// Totals since the start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpeculationStats {
    pub drafts: u64,
    pub draft_tokens: u64,
    /// For each position in a draft, how often its token was accepted.
    pub accepted_per_position: Vec<u64>,
}

impl SpeculationStats {
    pub fn record(&mut self, drafted: usize, accepted: usize) {
        self.drafts += 1;
        self.draft_tokens += drafted as u64;
        for count in &mut self.accepted_per_position[..accepted] {
            *count += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(tokens: &[Token]) -> &[Token] {
        let lookup = PromptLookup { num_speculative_tokens: 4, prompt_lookup_min: 2, prompt_lookup_max: 3 };
        &tokens[lookup.propose(tokens)]
    }

    #[test]
    fn the_longest_match_wins_and_then_the_earliest() {
        assert_eq!(draft(&[2, 3, 9, 1, 2, 3, 4, 5, 6, 1, 2, 3, 7, 1, 2, 3]), [4, 5, 6]);
    }

    #[test]
    fn a_match_that_is_too_short_gives_no_draft() {
        assert!(draft(&[1, 2, 3, 4, 2]).is_empty());
        assert!(draft(&[1]).is_empty());
    }

    #[test]
    fn a_draft_is_no_longer_than_its_match_the_limit_or_the_sequence() {
        assert_eq!(draft(&[1, 2, 3, 4, 5, 6, 1, 2]), [3, 4]);
        assert_eq!(draft(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2, 3, 4, 5]), [6, 7, 8, 9]);
        assert_eq!(draft(&[7, 7, 7]), [7]);
    }
}
