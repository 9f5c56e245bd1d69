//! Text of an exact number of tokens.
//!
//! Decoding random ids does not survive the server's re-tokenising. So the text is made of words that
//! are one token each, wherever they stand, and its length is right by construction.

use anyhow::{Context, Result};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::{Conversation, Deferred, Message, Tokenizer, Turn};

/// The length of the salt that keeps a prompt out of a prefix cache.
pub const SALT_TOKENS: u32 = 4;

/// Fewer would make too few different salts.
const MIN_WORDS: usize = 20;

/// Common enough to be single tokens in nearly every vocabulary.
const WORDS: &str = "\
    about after air all also and any area art back base best big black block blue board body book box \
    build but call can car card care case change check child city class clear close code color come \
    cost count cross cut data date day deep down draw drop each early east edge end even event face \
    fact fall fast field file find fire first fish five food for form four free from front full game \
    get give good great green ground group half hand hard have head help here high hold home house how \
    idea into item just keep key kind know land large last left level life light like line link list \
    live load local long look love low made main make man many map mark mind more most move name near \
    need net new next night north note now number off old one only open order other out over own page \
    paper part pass past path place plan play point port post power press print range rate read real \
    red rest right river road rock room root round rule run same save school sea second see send set \
    shape ship short show side sign size small some sound south space stand star start state step \
    still stone stop store story stream table take talk team term test text that the then thing think \
    this three time top town track train tree true turn two type under unit use value very view voice \
    walk wall want watch water way week well west what when white wind with wood word work world write \
    year";

/// Makes text for one tokenizer.
#[derive(Clone)]
pub struct Filler {
    words: Vec<String>,
    /// Empty for a tokenizer that spends a token on each space; the words are then single letters.
    joiner: &'static str,
}

impl Filler {
    /// Finds words that `tokenizer` takes as one token each.
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let attempt = |candidates: Vec<String>, joiner: &'static str| {
            let is_single = |word: &String| {
                tokenizer.count(word) == 1 && tokenizer.count(&[word.as_str(); 3].join(joiner)) == 3
            };
            let filler = Self { words: candidates.into_iter().filter(is_single).collect(), joiner };
            (filler.words.len() >= MIN_WORDS && tokenizer.count(&filler.text(0, 2000)) == 2000)
                .then_some(filler)
        };
        let is_word = |piece: &String| !piece.is_empty() && piece.chars().all(char::is_alphanumeric);
        attempt(WORDS.split(' ').map(String::from).collect(), " ")
            .or_else(|| attempt(tokenizer.pieces().into_iter().filter(is_word).collect(), " "))
            .or_else(|| attempt(('A'..='Z').map(String::from).collect(), ""))
            .context(
                "cannot make text of an exact length for this tokenizer; choose another with --tokenizer",
            )
    }

    /// `tokens` tokens of text. With one seed, a shorter text is the start of a longer one.
    pub fn text(&self, seed: u64, tokens: u32) -> String {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let words =
            (0..tokens).map(|_| self.words[rng.random_range(0..self.words.len() as u32) as usize].as_str());
        words.collect::<Vec<_>>().join(self.joiner)
    }

    /// A request whose prompt is these parts, each a seed and a length, one after another.
    pub fn conversation(&self, parts: &[(u64, u32)], output_len: u32) -> Conversation {
        let turn = Turn {
            messages: vec![self.message(parts)],
            input_len: parts.iter().map(|part| part.1).sum(),
            output_len,
            ..Turn::default()
        };
        Conversation { generated: true, ..Conversation::single(turn) }
    }

    /// Makes the deferred content of `turn`, and opens it with words drawn from `salt`. Text that `is_generated`
    /// keeps its length, and real text grows.
    pub fn complete(&self, turn: &mut Turn, is_generated: bool, salt: Option<u64>) {
        let deferred = turn.deferred.take();
        if let Some(Deferred { text, parts_per_text: Some(parts), .. }) = &deferred {
            for parts in text.chunks(*parts) {
                let mut single = Turn::generated(Deferred { text: parts.into(), ..Deferred::default() }, 0);
                self.complete(&mut single, true, salt);
                turn.messages.append(&mut single.messages);
            }
            return;
        }
        turn.messages.extend(deferred.as_ref().map(|deferred| self.message(&deferred.text)));
        if let Some(salt) = salt {
            self.salt(turn, is_generated || deferred.is_some(), salt);
        }
        if let Some((deferred, message)) = deferred.zip(turn.messages.last_mut())
            && !deferred.images.is_empty()
        {
            let text = json!({"type": "text", "text": message.content.take()});
            let images = deferred.images.iter().map(|image| image.data_url(salt.unwrap_or(0)));
            let images = images.map(|url| json!({"type": "image_url", "image_url": {"url": url}}));
            message.content = [text].into_iter().chain(images).collect();
        }
    }

    fn message(&self, parts: &[(u64, u32)]) -> Message {
        let texts = parts.iter().filter(|part| part.1 > 0).map(|&(seed, len)| self.text(seed, len));
        Message::new("user", texts.collect::<Vec<_>>().join(self.joiner))
    }

    fn salt(&self, turn: &mut Turn, is_generated: bool, salt: u64) {
        let Some(text) = turn.messages.iter_mut().find_map(Message::opening_mut) else { return };
        if is_generated {
            let tokens = SALT_TOKENS.min(turn.input_len);
            // An empty joiner also matches before the first letter.
            let end = text.match_indices(self.joiner).filter(|&(at, _)| at > 0).nth(tokens as usize - 1);
            text.replace_range(..end.map_or(text.len(), |(at, _)| at), &self.text(salt, tokens));
        } else {
            text.insert_str(0, &(self.text(salt, SALT_TOKENS) + self.joiner));
            turn.input_len += SALT_TOKENS;
        }
    }
}
