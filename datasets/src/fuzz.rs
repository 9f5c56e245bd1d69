//! Harnesses for `fuzz/`. They read any bytes as a file, and panic if an invariant fails.
//!
//! An input's first line may be an extension for its file, such as `csv`. Files go in an empty `folder`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{Api, Conversation, Count, Dataset, Draw, Filler, ShareGptSample, Source, Tokenizer, TraceForm};

const CONTEXT: u32 = 2048;
const OVERHEAD: u32 = 3;

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(Tokenizer::estimating);
static FILLER: LazyLock<Filler> = LazyLock::new(|| Filler::new(&TOKENIZER).unwrap());

/// Reads `input` as ShareGPT and as custom prompts, and tells whether it is either.
pub fn datasets(input: &[u8], folder: &Path) -> bool {
    let sources: [fn(PathBuf) -> Source; 3] = [
        Source::Custom,
        |path| Source::ShareGpt(Some(path), ShareGptSample::FirstTurn),
        |path| Source::ShareGpt(Some(path), ShareGptSample::MultiTurn),
    ];
    let files = Files::write(input, folder);
    sources.map(|source| files.conversations(source).is_some()).contains(&true)
}

/// The requests in `input`, if it is a trace.
pub fn trace(input: &[u8], folder: &Path) -> Option<Vec<Conversation>> {
    Files::write(input, folder).conversations(|path| Source::Trace(path, TraceForm::default()))
}

/// Reads `input` as an agent trace and as a request log, and tells whether it is either.
pub fn recordings(input: &[u8], folder: &Path) -> bool {
    let (file, api) = (
        Files::write(input, folder).given,
        Api { name: "chat", path: "/completions", prompt_field: "prompt" },
    );
    let read = |source| draw(&Dataset::open(source, Default::default()).ok()?, false);
    let drawn = [Source::AgentTrace(file.clone()), Source::Replay(file, vec![api])].map(read);
    for (index, turn) in drawn.iter().flatten().flatten().flat_map(|one| one.turns.iter().enumerate()) {
        let links = turn.links_at(index);
        assert!(links.waits_for.is_sorted_by(|a, b| a < b) && links.waits_for.last() < Some(&index));
        assert!(links.continues.is_none_or(|earlier| links.waits_for.contains(&earlier)));
    }
    drawn.iter().any(Option::is_some)
}

struct Files {
    given: PathBuf,
    /// The same text, saved in another way.
    resaved: Option<PathBuf>,
}

impl Files {
    fn write(input: &[u8], folder: &Path) -> Self {
        let named = |extension: &'static str| {
            Some((extension, input.strip_prefix(extension.as_bytes())?.strip_prefix(b"\n")?))
        };
        let (extension, content) = ["csv", "json"].into_iter().find_map(named).unwrap_or(("txt", input));
        // Parquet's reader is not ours. We catch its panics, but libFuzzer stops at them.
        let content = content.strip_prefix(b"PAR1").map_or(content, |_| &[]);
        let write = |stem: &str, content: &[u8]| {
            let path = folder.join(stem).with_extension(extension);
            std::fs::write(&path, content).unwrap();
            path
        };
        Self {
            given: write("given", content),
            resaved: resaved(content).map(|content| write("resaved", &content)),
        }
    }

    fn conversations(&self, source: fn(PathBuf) -> Source) -> Option<Vec<Conversation>> {
        let dataset = Dataset::open(source(self.given.clone()), Default::default()).ok()?;
        let drawn = draw(&dataset, false)?;
        assert!(!drawn.is_empty());
        drawn.iter().for_each(|conversation| check(conversation, dataset.needs_chat()));
        if let Some(resaved) = &self.resaved {
            let again = draw(&Dataset::open(source(resaved.clone()), Default::default()).unwrap(), false);
            assert_eq!(again.as_ref(), Some(&drawn), "the way of saving matters");
        }
        // A draw that stops at its count sees other rows when it is shuffled.
        if drawn.len() < 1000 {
            let shuffled = draw(&dataset, true).unwrap();
            assert_eq!(shuffled.len(), drawn.len());
            assert!(shuffled.iter().all(|one| drawn.contains(one)), "shuffling changed a row");
        }
        Some(drawn)
    }
}

/// The same text in UTF-16 if its length is even, and otherwise gzipped.
fn resaved(content: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(content).ok().filter(|text| !text.starts_with('\u{feff}'))?;
    if text.len().is_multiple_of(2) {
        return Some([0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect());
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(content).unwrap();
    gzip.finish().ok()
}

fn draw(dataset: &Dataset, shuffle: bool) -> Option<Vec<Conversation>> {
    let draw = Draw {
        count: Count::Default,
        seed: 0,
        shuffle,
        output_len: None,
        context: Some(CONTEXT),
        max_input_len: None,
        overhead: OVERHEAD,
        tokenizer: &TOKENIZER,
        filler: &FILLER,
    };
    dataset.draw(&draw).ok().map(|drawn| drawn.conversations)
}

/// Checks that a conversation fits the context, has its stated lengths, and needs chat only if it says so.
fn check(conversation: &Conversation, needs_chat: bool) {
    let turns = &conversation.turns;
    assert!(!turns.is_empty());
    assert!(turns.iter().map(|turn| OVERHEAD + turn.input_len + turn.output_len).sum::<u32>() <= CONTEXT);
    for turn in turns {
        assert!(turn.output_len > 0 && !turn.messages.is_empty());
        assert_eq!(turn.messages.iter().map(|one| TOKENIZER.count(&one.text())).sum::<u32>(), turn.input_len);
        let is_bare = matches!(&turn.messages[..], [only] if only.role == "user" && only.content.is_string());
        assert!(needs_chat || (is_bare && turns.len() == 1));
    }
}
