//! Datasets from files that the tests write, drawn with tokenizers that the tests define.

mod accounting;
mod agents;
mod content_hash;
mod custom;
mod generated;
mod kinds;
mod peoples_files;
mod sharegpt;
mod traces;
mod vllm;

use std::path::PathBuf;

use servemark_datasets::{Conversation, Count, Dataset, Draw, Drawn, Filler, Source, Tokenizer};

/// Draws with the estimating tokenizer, for which each short word is a token, in the file's order.
fn draw_with(source: Source, change: impl FnOnce(&mut Draw)) -> Result<Drawn, String> {
    draw_from(Dataset::open(source, Default::default()), change)
}

fn draw_from(dataset: anyhow::Result<Dataset>, change: impl FnOnce(&mut Draw)) -> Result<Drawn, String> {
    draw_tokenized(dataset, &Tokenizer::estimating(), change)
}

fn draw_tokenized(
    dataset: anyhow::Result<Dataset>,
    tokenizer: &Tokenizer,
    change: impl FnOnce(&mut Draw),
) -> Result<Drawn, String> {
    let filler = Filler::new(tokenizer).unwrap();
    let mut draw = Draw {
        count: Count::Default,
        seed: 0,
        shuffle: false,
        output_len: None,
        context: None,
        max_input_len: None,
        overhead: 0,
        tokenizer,
        filler: &filler,
    };
    change(&mut draw);
    dataset.and_then(|dataset| dataset.draw(&draw)).map_err(|error| format!("{error:#}"))
}

fn draw_file(
    name: &str,
    content: impl AsRef<[u8]>,
    source: fn(PathBuf) -> Source,
    change: impl FnOnce(&mut Draw),
) -> Result<Drawn, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    draw_with(source(folder.path().join(name)), change)
}

fn prompt(conversation: &Conversation) -> String {
    conversation.turns[0].messages.last().unwrap().text()
}

/// Each conversation's first prompt and reply length.
fn requests(drawn: &Drawn) -> Vec<(String, u32)> {
    drawn
        .conversations
        .iter()
        .map(|conversation| (prompt(conversation), conversation.turns[0].output_len))
        .collect()
}

/// The ways in which programs save the same text.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    use std::io::Write;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        text.into(),
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.trim_end().into(),
        format!("\n\n{text}\n \n"),
    ];
    texts.into_iter().map(String::into_bytes).chain([gzip.finish().unwrap(), utf16]).collect()
}

fn trace(path: PathBuf) -> Source {
    Source::Trace(path, Default::default())
}
