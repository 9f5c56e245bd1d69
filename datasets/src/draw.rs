//! What every source shares: how many conversations to take, and which fit the server.

use anyhow::{Result, bail};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::accounts::{Accounts, LeftOut, RowCounts};
use crate::{Conversation, Filler, Outline, SALT_TOKENS, Tokenizer, classes};

/// As in vLLM.
const DEFAULT_COUNT: usize = 1000;

/// The most that a run may have.
const MAX_COUNT: usize = 100_000_000;

/// How many conversations to draw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// A file is gone through once, up to 1,000.
    Default,
    /// A file that has too few is gone through again.
    Exactly(usize),
    /// All that a file has.
    All,
}

/// What to draw from a dataset.
#[derive(Clone, Copy)]
pub struct Draw<'a> {
    /// How many conversations.
    pub count: Count,
    /// The seed of every random choice.
    pub seed: u64,
    /// Take a file's rows in random order.
    pub shuffle: bool,
    /// Ask for replies of this length, whatever the dataset says.
    pub output_len: Option<u32>,
    /// The most tokens that the server takes in a prompt and its reply together.
    pub context: Option<u32>,
    /// The most tokens that it takes in a prompt, if that has a limit of its own.
    pub max_input_len: Option<u32>,
    /// The tokens that the server adds to a prompt: special ones, or a chat template.
    pub overhead: u32,
    /// Counts the tokens of real text.
    pub tokenizer: &'a Tokenizer,
    /// Generates text for datasets that have only lengths.
    pub filler: &'a Filler,
}

/// The result of a [`Draw`].
#[derive(Debug)]
pub struct Drawn<C = Conversation> {
    /// At least one.
    pub conversations: Vec<C>,
    /// How many prompts did not fit the server's context.
    pub dropped: usize,
    /// What became of the rows of its file.
    pub rows: RowCounts,
    /// Where the result differs from what was asked, in words.
    pub notes: Vec<String>,
}

/// Takes the conversations that a source offers until there are enough.
pub struct Collector<'a> {
    pub draw: &'a Draw<'a>,
    drawn: Drawn<Outline>,
    smallest_dropped: u64,
}

impl<'a> Collector<'a> {
    pub fn new(draw: &'a Draw<'a>) -> Self {
        let drawn =
            Drawn { conversations: Vec::new(), dropped: 0, rows: RowCounts::default(), notes: Vec::new() };
        Self { draw, drawn, smallest_dropped: u64::MAX }
    }

    pub fn rng(&self) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(self.draw.seed)
    }

    /// How many more conversations are wanted.
    pub fn wanted(&self) -> usize {
        let count = match self.draw.count {
            Count::Default => DEFAULT_COUNT,
            Count::Exactly(count) => count,
            Count::All => MAX_COUNT,
        };
        count - self.drawn.conversations.len()
    }

    /// Whether so much has been dropped that a generator should give up.
    pub fn drops_nearly_all(&self) -> bool {
        self.drawn.dropped > 1000 * (self.drawn.conversations.len() + 1)
    }

    pub fn note(&mut self, note: String) {
        if !self.drawn.notes.contains(&note) {
            self.drawn.notes.push(note);
        }
    }

    /// Adds and returns a conversation of real text, cut to the turns that fit the context.
    pub fn offer(&mut self, mut conversation: Conversation) -> Option<&mut Outline> {
        // There is always room for a salt, so that the draw is the same with and without one.
        let mut history = u64::from(SALT_TOKENS);
        let mut fitting = 0;
        for turn in &mut conversation.turns {
            turn.output_len = self.draw.output_len.unwrap_or(turn.output_len);
            history += u64::from(self.draw.overhead) + u64::from(turn.input_len);
            fitting += usize::from(self.fits(history, turn.output_len));
            history += u64::from(turn.output_len);
        }
        conversation.turns.truncate(fitting);
        (fitting > 0).then(|| self.add(conversation.into()))
    }

    /// Offers the conversation of one row of a file, and counts that row in the file's `accounts`.
    pub fn offer_row(
        &mut self,
        conversation: Conversation,
        source_row: Option<u32>,
        accounts: &mut Accounts,
    ) {
        let offered = self.offer(conversation);
        accounts.count_offer(1, offered.is_some());
        if let Some(outline) = offered {
            outline.origin_mut().source_row = source_row;
        }
    }

    /// Adds and returns a conversation if all its turns fit the context. An agent's calls need each other.
    pub fn offer_whole(&mut self, mut conversation: Conversation) -> Option<&mut Outline> {
        let mut lengths = Vec::new();
        for (index, turn) in conversation.turns.iter_mut().enumerate() {
            turn.output_len = self.draw.output_len.unwrap_or(turn.output_len);
            let salt = if turn.deferred.is_some() { 0 } else { SALT_TOKENS.into() };
            let history = turn.links_at(index).continues.map_or(salt, |earlier| lengths[earlier]);
            let input_len = history + u64::from(self.draw.overhead) + u64::from(turn.input_len);
            self.fits(input_len, turn.output_len).then_some(())?;
            lengths.push(input_len + u64::from(turn.output_len));
        }
        Some(self.add(conversation.into()))
    }

    /// Adds and returns a conversation, whatever its length.
    pub fn add(&mut self, outline: Outline) -> &mut Outline {
        let index = self.drawn.conversations.len();
        self.drawn.conversations.push(outline);
        &mut self.drawn.conversations[index]
    }

    /// The conversations so far.
    pub fn taken(&self) -> &[Outline] {
        &self.drawn.conversations
    }

    /// Notes what another draw left out, and returns its conversations.
    pub fn absorb(&mut self, other: Drawn<Outline>) -> Vec<Outline> {
        self.drawn.dropped += other.dropped;
        self.drawn.rows.add(other.rows);
        other.notes.into_iter().for_each(|note| self.note(note));
        other.conversations
    }

    /// Closes the `accounts` of a file, and notes all that was left out of it.
    pub fn close(&mut self, accounts: Accounts) {
        debug_assert!(accounts.counts.add_up(), "a reader lost rows: {:?}", accounts.counts);
        for sentence in accounts.sentences() {
            self.note(sentence);
        }
        self.drawn.rows.add(accounts.counts);
    }

    /// Says that only a sample of a file was sent, unless the user gave its size.
    pub fn note_sample(&mut self) {
        let RowCounts { in_file, sent, left_out } = &self.drawn.rows;
        if self.draw.count == Count::Default && left_out.contains_key(&LeftOut::NotDrawn) {
            self.note(format!("sent {sent} of the file's {in_file} rows. Add --num-prompts -1 to send all."));
        }
    }

    /// Says how much of a recording was taken, unless that is just what was asked for.
    pub fn note_share(&mut self, taken: usize, recorded: usize, what: &str) {
        let differs = match self.draw.count {
            Count::Exactly(asked) => asked > taken,
            _ => taken < recorded,
        };
        if differs {
            self.note(format!("replayed {taken} of the trace's {recorded} {what}."));
        }
    }

    /// Adds and returns a generated prompt made of `parts`, each a seed and a length, if it fits the context.
    pub fn offer_filler(&mut self, parts: &[(u64, u32)], output_len: u32) -> Option<&mut Outline> {
        let output_len = self.draw.output_len.unwrap_or(output_len);
        let input_len: u64 = parts.iter().map(|part| u64::from(part.1)).sum();
        self.fits(u64::from(self.draw.overhead) + input_len, output_len)
            .then(|| self.add(Outline::filler(parts, output_len)))
    }

    /// The length of text that the server counts as `tokens` once it has added its own tokens.
    pub fn without_overhead(&mut self, tokens: u32) -> u32 {
        let overhead = self.draw.overhead;
        if tokens <= overhead {
            self.note(format!(
                "the server adds {overhead} tokens to a prompt, so none is shorter than {}.",
                overhead + 1
            ));
        }
        tokens.saturating_sub(overhead).max(1)
    }

    /// Repeats the conversations, if the file has fewer than were asked for.
    pub fn repeat_to_count(&mut self) {
        let distinct = self.drawn.conversations.len();
        let Count::Exactly(count) = self.draw.count else { return };
        if !(1..count).contains(&distinct) {
            return;
        }
        for place in distinct..count {
            let mut again = self.drawn.conversations[place % distinct].clone();
            again.lap = (place / distinct) as u64;
            self.drawn.conversations.push(again);
        }
        self.note(format!("the file has {distinct} usable prompts, which were repeated to make {count}."));
    }

    /// `name` says which dataset it was.
    pub fn finish(mut self, name: &str) -> Result<Drawn<Outline>> {
        let Drawn { conversations, notes, .. } = &mut self.drawn;
        classes::settle(conversations, notes);
        match (self.drawn.conversations.is_empty(), self.draw.context) {
            (false, _) => Ok(self.drawn),
            (true, Some(context)) if self.drawn.dropped > 0 => bail!(
                "no request fits the server's context of {context} tokens: the smallest needs {} with its reply; \
                 ask for shorter ones, or raise the server's --max-model-len",
                self.smallest_dropped
            ),
            (true, _) => bail!(
                "{name} has no usable prompt; ShareGPT needs a user's turn and its reply, of 4 tokens or \
                 more each, and other files need a row that is not blank"
            ),
        }
    }

    /// Whether a request fits the context. One that does not is counted as dropped.
    pub fn fits(&mut self, input_len: u64, output_len: u32) -> bool {
        let tokens = input_len + u64::from(output_len);
        let is_within = |limit: Option<u32>, tokens| limit.is_none_or(|limit| tokens <= u64::from(limit));
        let fits = is_within(self.draw.context, tokens) && is_within(self.draw.max_input_len, input_len);
        if !fits {
            self.drawn.dropped += 1;
            self.smallest_dropped = self.smallest_dropped.min(tokens);
        }
        fits
    }
}
