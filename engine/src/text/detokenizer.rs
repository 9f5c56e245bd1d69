//! Incremental detokenisation, which emits only whole characters.

use anyhow::Result;

use super::Tokenizer;
use crate::sampling::Token;

/// What a decoder writes for part of a character.
const PARTIAL: char = char::REPLACEMENT_CHARACTER;
/// How far back to look in the prompt for a whole character.
const MAX_CONTEXT: usize = 8;

/// A token's text depends on its neighbours: it may finish a character, and some decoders drop the
/// space that starts a text. So each token is decoded in a short window, after what came before.
#[derive(Clone)]
pub struct Detokenizer {
    window: Vec<Token>,
    /// How many tokens at the window's start are there only as context.
    context: usize,
    /// The part of the window's text that has been emitted.
    given: String,
}

impl Detokenizer {
    pub fn new(tokenizer: &Tokenizer, prompt: &[Token]) -> Result<Self> {
        for context in 1..=prompt.len().min(MAX_CONTEXT) {
            let window = &prompt[prompt.len() - context..];
            let given = tokenizer.decode(window)?;
            if !given.is_empty() && !given.contains(PARTIAL) {
                return Ok(Self { window: window.to_vec(), context, given });
            }
        }
        Ok(Self { window: Vec::new(), context: 0, given: String::new() })
    }

    /// The characters that `token` completes.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: Token) -> Result<String> {
        if tokenizer.is_special(token) {
            return Ok(String::new());
        }
        self.window.push(token);
        let text = tokenizer.decode(&self.window)?;
        let whole = text.trim_end_matches(PARTIAL);
        let new: String = whole.chars().skip(self.given.chars().count()).collect();
        self.given.push_str(&new);
        if whole.len() == text.len() && !new.is_empty() {
            self.window.drain(..self.context);
            self.context = self.window.len();
            self.given = tokenizer.decode(&self.window)?;
        }
        Ok(new)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Decodes as Llama 2 does: `▁` is a space, bytes spell rare characters, a leading space is dropped.
    fn sentencepiece() -> Tokenizer {
        let vocab = json!({"▁tea": 0, "s": 1, "<0xE8>": 2, "<0x8C>": 3, "<0xB6>": 4, "</s>": 5});
        let file = json!({
            "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true},
            "added_tokens": [{"id": 5, "content": "</s>", "special": true, "single_word": false,
                              "lstrip": false, "rstrip": false, "normalized": false}],
            "decoder": {"type": "Sequence", "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ]},
        });
        Tokenizer::Trained(Box::new(file.to_string().parse().unwrap()))
    }

    fn pieces(prompt: &[Token], reply: &[Token]) -> Vec<String> {
        let tokenizer = sentencepiece();
        let mut detokenizer = Detokenizer::new(&tokenizer, prompt).unwrap();
        reply.iter().map(|&token| detokenizer.push(&tokenizer, token).unwrap()).collect()
    }

    #[test]
    fn a_character_comes_out_with_its_last_byte() {
        assert_eq!(pieces(&[0], &[2, 3, 4, 2, 3, 4, 1]), ["", "", "茶", "", "", "茶", "s"]);
        assert_eq!(pieces(&[2, 3, 4], &[2, 3, 4]), ["", "", "茶"]);
    }

    #[test]
    fn spaces_survive_the_start_of_a_reply_and_special_tokens() {
        assert_eq!(pieces(&[0, 5], &[0, 5, 0, 1]), [" tea", "", " tea", "s"]);
    }

    #[test]
    fn a_character_that_is_never_finished_does_not_hold_back_later_text() {
        assert_eq!(pieces(&[0], &[2, 0, 1]), ["", "\u{fffd} tea", "s"]);
    }
}
