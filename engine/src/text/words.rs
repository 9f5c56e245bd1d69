//! The simulator's built-in tokenizer, whose token counts anyone can work out.

use crate::sampling::Token;

pub const VOCAB_SIZE: usize = 1 << 20;

const WORDS: [&str; 16] = [
    "amber", "birch", "cloud", "delta", "ember", "fjord", "grove", "heron", "inlet", "jade", "kelp", "lark",
    "moss", "north", "otter", "pine",
];

/// A word's token is its FNV-1a hash, so different prompts almost always have different tokens.
pub fn encode(text: &str, vocabulary: usize) -> Vec<Token> {
    let mix = |hash: Token, byte: u8| (hash ^ Token::from(byte)).wrapping_mul(0x0100_0193);
    text.split_whitespace().map(|word| word.bytes().fold(0x811c_9dc5, mix) % vocabulary as Token).collect()
}

pub fn decode(tokens: &[Token]) -> String {
    tokens.iter().flat_map(|&token| [" ", WORDS[token as usize % WORDS.len()]]).collect()
}
