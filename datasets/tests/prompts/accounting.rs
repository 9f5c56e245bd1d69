//! For every reader, the rows that are sent and the rows that are named as left out add up to the rows in the file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use servemark_datasets::LeftOut::{self, *};
use servemark_datasets::{Api, Count, Dataset, Draw, Drawn, HubDataset, ShareGptSample, Source, Tokenizer};

use crate::{draw_file, draw_tokenized, trace};

/// The context holds a short prompt of 8 words, and not a long one of 300.
const CONTEXT: u32 = 200;

struct Reader {
    name: &'static str,
    source: fn(PathBuf) -> Source,
    /// The reasons for which it leaves rows out.
    reasons: &'static [LeftOut],
    /// Makes the row at a place. It is a good one unless it is given a reason.
    row: fn(usize, Option<LeftOut>) -> Value,
}

fn input_len(reason: Option<LeftOut>) -> usize {
    if reason == Some(TooLong) { 300 } else { 8 }
}

fn output_len(reason: Option<LeftOut>) -> usize {
    if reason == Some(Failed) { 0 } else { 5 }
}

fn prompt(reason: Option<LeftOut>) -> String {
    "word ".repeat(input_len(reason))
}

fn custom_row(_: usize, reason: Option<LeftOut>) -> Value {
    match reason {
        Some(Blank) => json!({"prompt": " ", "output_tokens": 5}),
        Some(Totals) => json!({"prompt": "Total", "output_tokens": 50}),
        _ => json!({"prompt": prompt(reason), "output_tokens": 5}),
    }
}

fn session_row(place: usize, reason: Option<LeftOut>) -> Value {
    let mut row = custom_row(place, reason);
    if reason.is_none() {
        row["session_id"] = (place / 3).into();
    }
    row
}

fn sharegpt_row(_: usize, reason: Option<LeftOut>) -> Value {
    let reply = if reason == Some(LengthFilter) { "no" } else { "one two three four five" };
    let turns = [json!({"from": "human", "value": prompt(reason)}), json!({"from": "gpt", "value": reply})];
    json!({"conversations": turns[..if reason == Some(NoAnswer) { 1 } else { 2 }]})
}

fn trace_row(place: usize, reason: Option<LeftOut>) -> Value {
    let time = if reason == Some(Totals) { json!("Total") } else { json!(place) };
    json!({"timestamp": time, "input_length": input_len(reason), "output_length": output_len(reason)})
}

fn log_row(place: usize, reason: Option<LeftOut>) -> Value {
    let url = if reason == Some(OtherRoute) { "/health" } else { "/v1/completions" };
    if reason == Some(Blank) {
        json!({})
    } else {
        json!({"timestamp": place, "url": url, "body": {"prompt": "a"}})
    }
}

fn mooncake_row(place: usize, reason: Option<LeftOut>) -> Value {
    let session = if reason == Some(TooLong) { format!("long {place}") } else { (place / 3).to_string() };
    json!({"request_id": place, "session_id": session, "input_length": input_len(reason), "output_length": output_len(reason)})
}

fn span_row(place: usize, reason: Option<LeftOut>) -> Value {
    let operation = match reason {
        Some(Pooling) => "embeddings",
        Some(NoCall) => "execute_tool",
        _ => "chat",
    };
    let input_len = if reason == Some(NoPrompt) { None } else { Some(input_len(reason)) };
    let attributes = json!({"gen_ai.operation.name": operation, "gen_ai.usage.input_tokens": input_len, "gen_ai.usage.output_tokens": output_len(reason)});
    let trace = if reason == Some(TooLong) { format!("long {place}") } else { (place / 3).to_string() };
    json!({"trace_id": trace, "span_id": place, "start_time": 2 * place, "end_time": 2 * place + 1, "attributes": attributes})
}

fn weka_row(place: usize, reason: Option<LeftOut>) -> Value {
    json!({"id": place, "block_size": 16, "requests": [{"t": 0, "in": input_len(reason), "out": output_len(reason)}]})
}

fn dag_row(place: usize, reason: Option<LeftOut>) -> Value {
    let turn = json!({"messages": [{"role": "user", "content": prompt(reason)}], "max_tokens": 5});
    json!({"session_id": place, "turns": if reason == Some(NoCall) { vec![] } else { vec![turn] }})
}

fn replay(path: PathBuf) -> Source {
    Source::Replay(path, vec![Api { name: "openai", path: "/completions", prompt_field: "prompt" }])
}

fn sharegpt(path: PathBuf) -> Source {
    Source::ShareGpt(Some(path), ShareGptSample::FirstTurn)
}

fn like_vllm(path: PathBuf) -> Source {
    Source::ShareGpt(Some(path), ShareGptSample::LikeVllm)
}

fn on_hub(path: PathBuf) -> Source {
    Source::Hub(HubDataset { path, subset: None, split: "train".into() })
}

/// Draws from a file of `rows`. vLLM's sample needs a real tokenizer, so each word is a token of one.
fn draw_rows(reader: &Reader, rows: &str, change: impl FnOnce(&mut Draw)) -> Result<Drawn, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rows.jsonl");
    std::fs::write(&file, rows).unwrap();
    let vocabulary = folder.path().join("tokenizer.json");
    let model = json!({"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"});
    std::fs::write(&vocabulary, json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}}).to_string())
        .unwrap();
    let tokenizer = match (reader.source)(file.clone()) {
        Source::ShareGpt(..) => Tokenizer::load(&hub::Hub::from_env(), vocabulary.to_str().unwrap()).unwrap(),
        _ => Tokenizer::estimating(),
    };
    draw_tokenized(Dataset::open((reader.source)(file), Default::default()), &tokenizer, change)
}

const READERS: [Reader; 12] = [
    Reader {
        name: "vllm",
        source: like_vllm,
        reasons: &[NoAnswer, LengthFilter, TooLong],
        row: sharegpt_row,
    },
    Reader { name: "hub prompts", source: on_hub, reasons: &[Blank, Totals, TooLong], row: custom_row },
    Reader {
        name: "hub chats",
        source: on_hub,
        reasons: &[NoAnswer, LengthFilter, TooLong],
        row: sharegpt_row,
    },
    Reader { name: "custom", source: Source::Custom, reasons: &[Blank, Totals, TooLong], row: custom_row },
    Reader { name: "sessions", source: Source::Custom, reasons: &[Blank, Totals, TooLong], row: session_row },
    Reader {
        name: "sharegpt",
        source: sharegpt,
        reasons: &[NoAnswer, LengthFilter, TooLong],
        row: sharegpt_row,
    },
    Reader { name: "trace", source: trace, reasons: &[Totals, Failed, TooLong], row: trace_row },
    Reader { name: "replay", source: replay, reasons: &[Blank, OtherRoute], row: log_row },
    Reader {
        name: "mooncake",
        source: Source::AgentTrace,
        reasons: &[Failed, Duplicate, TooLong],
        row: mooncake_row,
    },
    Reader {
        name: "spans",
        source: Source::AgentTrace,
        reasons: &[Failed, Duplicate, Pooling, NoCall, NoPrompt, TooLong],
        row: span_row,
    },
    Reader {
        name: "weka",
        source: Source::AgentTrace,
        reasons: &[Failed, Duplicate, TooLong],
        row: weka_row,
    },
    Reader { name: "dag", source: Source::AgentTrace, reasons: &[Duplicate, NoCall, TooLong], row: dag_row },
];

#[test]
fn rows_sent_and_rows_named_as_left_out_are_the_rows_in_the_file() {
    for (reader, seed) in READERS.iter().flat_map(|reader| (0..12).map(move |seed| (reader, seed))) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let rows = rng.random_range(2..30);
        let mut planted = BTreeMap::new();
        let mut file = format!("{}\n", (reader.row)(0, None));
        for place in 1..rows {
            let reason = if rng.random_bool(0.4) { reader.reasons.choose(&mut rng).copied() } else { None };
            let row =
                if reason == Some(Duplicate) { (reader.row)(0, None) } else { (reader.row)(place, reason) };
            file += &format!("{row}\n");
            if let Some(reason) = reason {
                *planted.entry(reason).or_insert(0) += 1;
            }
        }
        for count in [Count::All, Count::Exactly(1)] {
            let drawn = draw_rows(reader, &file, |draw| {
                draw.count = count;
                draw.context = Some(CONTEXT);
                draw.shuffle = seed % 2 == 0;
            });
            let case = format!("{} with {count:?} of\n{file}", reader.name);
            // The first session may be one that is too long.
            let Ok(drawn) = drawn else {
                assert!(count != Count::All && planted.contains_key(&TooLong), "{case}");
                continue;
            };
            let sent: usize = drawn.conversations.iter().map(|conversation| conversation.turns.len()).sum();
            assert_eq!((drawn.rows.in_file, drawn.rows.sent), (rows, sent), "{case}");
            assert_eq!(sent + drawn.rows.left_out.values().sum::<usize>(), rows, "{case}");
            if count == Count::All {
                assert_eq!(drawn.rows.left_out, planted, "{case}");
                let named = drawn.notes.iter().filter(|note| note.starts_with("left out")).count();
                assert_eq!(named + usize::from(drawn.dropped > 0), planted.len(), "{case}");
            }
        }
    }
}

#[test]
fn every_reader_names_a_field_that_it_does_not_use() {
    for reader in READERS {
        let mut row = (reader.row)(0, None);
        row["priority"] = 3.into();
        let notes = draw_rows(&reader, &row.to_string(), |_| {}).unwrap().notes;
        assert!(notes.iter().any(|note| note.contains("`priority`")), "{}: {notes:?}", reader.name);
    }
}

#[test]
fn every_reader_takes_times_since_1970_in_any_unit() {
    for per_second in [1_u64, 1_000, 1_000_000, 1_000_000_000] {
        for reader in
            READERS.iter().filter(|reader| ["trace", "replay", "mooncake", "spans"].contains(&reader.name))
        {
            let row = |(place, second): (usize, u64)| {
                let mut row = (reader.row)(place, None);
                for name in ["timestamp", "start_time", "end_time"] {
                    row[name] = ((1_790_000_000 + second) * per_second).into();
                }
                format!("{row}\n")
            };
            let drawn =
                draw_file("rows.jsonl", [(0, 0), (3, 2)].map(row).concat(), reader.source, |_| {}).unwrap();
            let seconds = drawn.conversations[1].recorded_at.unwrap().as_secs_f64();
            assert!((seconds - 2.0).abs() < 1e-3, "{} in 1/{per_second} s: {seconds}", reader.name);
        }
    }
}
