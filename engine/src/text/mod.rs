//! Text to tokens and back: tokenizers, chat templates, and the text of a reply as it grows.

mod bpe;
mod bytes;
mod detokenizer;
mod stop;
mod template;
mod words;

use anyhow::{Result, anyhow};

use crate::sampling::Token;
pub use detokenizer::Detokenizer;
pub use stop::StopStrings;
pub use template::ChatTemplate;
pub use words::VOCAB_SIZE as WORDS_VOCAB_SIZE;

/// Real text has about four bytes to a token, so a prompt that fits is almost never counted first.
const MANY_BYTES_PER_TOKEN: usize = 8;
/// A long text is counted in pieces of this many characters, and each cut may add this many tokens.
const PIECE_CHARS: usize = 1 << 14;
const TOKENS_PER_CUT: usize = 64;

pub enum Tokenizer {
    /// Each whitespace-separated word is one token, of a vocabulary of this size. It needs no files.
    Words(usize),
    Trained(Box<tokenizers::Tokenizer>),
}

impl Tokenizer {
    /// `None` if the model has no tokenizer's files.
    pub fn load(repo: &hub::Repo) -> Result<Option<Self>> {
        let Some(path) = repo.optional_file("tokenizer.json")? else {
            return Ok(bpe::load(repo)?.map(|tokenizer| Self::Trained(Box::new(tokenizer))));
        };
        let invalid = |error: tokenizers::Error| {
            anyhow!("{} is not a tokenizer ({error}); fetch it again", path.display())
        };
        let json = std::fs::read_to_string(&path).map_err(|error| invalid(error.into()))?;
        // `from_file` is generic, so it would compile the tokenizer's large deserialiser again in this crate.
        let mut tokenizer: tokenizers::Tokenizer = json.parse().map_err(invalid)?;
        // Some files carry their training settings, which would silently change a prompt's length.
        tokenizer.with_padding(None).with_truncation(None).map_err(invalid)?;
        Ok(Some(Self::Trained(Box::new(tokenizer))))
    }

    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<Token>> {
        match self {
            Self::Words(vocabulary) => Ok(words::encode(text, *vocabulary)),
            Self::Trained(tokenizer) => match tokenizer.encode_fast(text, add_special_tokens) {
                Ok(encoding) => Ok(encoding.get_ids().to_vec()),
                Err(error) => Err(anyhow!("the text cannot be tokenised: {error}")),
            },
        }
    }

    /// Whether `text` surely has more than `tokens`. Tokenising takes 200 bytes of memory for each byte of text, so
    /// this stops as soon as it knows.
    pub fn is_far_longer_than(&self, tokens: usize, text: &str) -> Result<bool> {
        if text.len() <= PIECE_CHARS.max(MANY_BYTES_PER_TOKEN * tokens) {
            return Ok(false);
        }
        let (mut start, mut count) = (0, 0);
        for (end, _) in text.char_indices().step_by(PIECE_CHARS).skip(1) {
            count += self.encode(&text[start..end], false)?.len().saturating_sub(TOKENS_PER_CUT);
            if count > tokens {
                return Ok(true);
            }
            start = end;
        }
        Ok(false)
    }

    /// Special tokens have no text, and part of a character becomes U+FFFD.
    fn decode(&self, tokens: &[Token]) -> Result<String> {
        match self {
            Self::Words(_) => Ok(words::decode(tokens)),
            Self::Trained(tokenizer) => {
                tokenizer.decode(tokens, true).map_err(|error| anyhow!("a token has no text: {error}"))
            }
        }
    }

    /// One token's text, even a special token's, for a list of alternatives.
    pub fn token_text(&self, token: Token) -> String {
        match self {
            Self::Words(_) => words::decode(&[token]),
            Self::Trained(tokenizer) => tokenizer.decode(&[token], false).unwrap_or_default(),
        }
    }

    /// The bytes of a token whose [`Self::token_text`] is `text`.
    pub fn token_bytes(&self, token: Token, text: &str) -> Vec<u8> {
        let spelling = match self {
            Self::Trained(tokenizer) if text.contains(char::REPLACEMENT_CHARACTER) => {
                tokenizer.id_to_token(token)
            }
            _ => None,
        };
        spelling.and_then(|spelling| bytes::of_spelling(&spelling)).unwrap_or_else(|| text.into())
    }

    fn is_special(&self, token: Token) -> bool {
        let Self::Trained(tokenizer) = self else { return false };
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&token).is_some_and(|token| token.special)
    }
}
