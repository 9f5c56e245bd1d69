//! Text to tokens and back: tokenizers, chat templates, and the text of a reply as it grows.

mod detokenizer;
mod stop;
mod template;
mod words;

use anyhow::{Result, anyhow};

use crate::executor::Token;
pub use detokenizer::Detokenizer;
pub use stop::StopStrings;
pub use template::ChatTemplate;
pub use words::VOCAB_SIZE as WORDS_VOCAB_SIZE;

pub enum Tokenizer {
    /// Each whitespace-separated word is one token. It needs no files.
    Words,
    Trained(Box<tokenizers::Tokenizer>),
}

impl Tokenizer {
    pub fn load(repo: &hub::Repo) -> Result<Self> {
        let path = repo.file("tokenizer.json")?;
        let invalid = |error| anyhow!("{} is not a tokenizer ({error}); fetch it again", path.display());
        let mut tokenizer = tokenizers::Tokenizer::from_file(&path).map_err(invalid)?;
        // Some files carry their training settings, which would silently change a prompt's length.
        tokenizer.with_padding(None).with_truncation(None).map_err(invalid)?;
        Ok(Self::Trained(Box::new(tokenizer)))
    }

    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<Token>> {
        match self {
            Self::Words => Ok(words::encode(text)),
            Self::Trained(tokenizer) => match tokenizer.encode_fast(text, add_special_tokens) {
                Ok(encoding) => Ok(encoding.get_ids().to_vec()),
                Err(error) => Err(anyhow!("the text cannot be tokenised: {error}")),
            },
        }
    }

    /// Special tokens have no text, and part of a character becomes U+FFFD.
    fn decode(&self, tokens: &[Token]) -> Result<String> {
        match self {
            Self::Words => Ok(words::decode(tokens)),
            Self::Trained(tokenizer) => {
                tokenizer.decode(tokens, true).map_err(|error| anyhow!("a token has no text: {error}"))
            }
        }
    }

    fn is_special(&self, token: Token) -> bool {
        let Self::Trained(tokenizer) = self else { return false };
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&token).is_some_and(|token| token.special)
    }
}
