//! Whatever a row holds is sent or named, and a column has one form.

use std::sync::Arc;
use std::time::Duration;

use parquet::data_type::{ByteArrayType, Int64Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;
use servemark_datasets::{Count, Dataset, DecimalMark, Drawn, FileHints, Source, TimeUnit};

use crate::{draw_file, draw_from, draw_with, prompt, requests};

fn custom(name: &str, content: impl AsRef<[u8]>) -> Result<Drawn, String> {
    draw_file(name, content, Source::Custom, |_| {})
}

fn with_hints(
    content: &str,
    source: fn(std::path::PathBuf) -> Source,
    hints: FileHints,
) -> Result<Drawn, String> {
    let file = tempfile::NamedTempFile::with_suffix(".csv").unwrap();
    std::fs::write(&file, content).unwrap();
    draw_from(Dataset::open(source(file.path().into()), hints), |_| {})
}

fn lengths(drawn: &Drawn) -> Vec<u32> {
    requests(drawn).into_iter().map(|(_, tokens)| tokens).collect()
}

fn times_ms(drawn: &Drawn) -> Vec<u128> {
    drawn.conversations.iter().map(|one| one.recorded_at.unwrap().as_millis()).collect()
}

#[track_caller]
fn assert_notes(drawn: &Drawn, words: &str) {
    assert!(drawn.notes.iter().any(|note| note.contains(words)), "{:?}", drawn.notes);
}

#[test]
fn a_batch_lines_own_fields_are_sent_and_the_rest_are_named() {
    let body =
        json!({"model": "m", "prompt": "hi", "tools": [{"type": "function"}], "seed": 3, "max_tokens": 9});
    let drawn =
        custom("b.jsonl", json!({"custom_id": "a", "url": "/v1/completions", "body": body}).to_string())
            .unwrap();
    let turn = &drawn.conversations[0].turns[0];
    assert_eq!(
        (json!(turn.fields), turn.output_len),
        (json!({"tools": [{"type": "function"}], "seed": 3}), 9)
    );
    assert_eq!(drawn.notes, ["these fields of the file were not sent: `model`."]);

    let body = json!({"instructions": "Be brief.", "input": "hi", "max_output_tokens": 5, "store": true});
    let drawn = custom("b.jsonl", json!({"url": "/v1/responses", "body": body}).to_string()).unwrap();
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]);
    assert_eq!((json!(drawn.conversations[0].turns[0].messages), lengths(&drawn)), (messages, vec![5]));
    ["`store`", "Responses API"].into_iter().for_each(|words| assert_notes(&drawn, words));
    let embedding = json!({"url": "/v1/embeddings", "body": {"input": "hi"}});
    assert!(custom("b.jsonl", embedding.to_string()).unwrap_err().contains("generates no text"));
}

#[test]
fn a_column_of_temperatures_is_sent_as_numbers() {
    let drawn = custom("p.csv", "n;Prompt;Temperature;top_k\n7;hi;0,5;20\n").unwrap();
    assert_eq!(json!(drawn.conversations[0].turns[0].fields), json!({"temperature": 0.5, "top_k": 20}));
    assert_notes(&drawn, "`n`");
}

#[test]
fn an_instruction_is_sent_with_its_input_and_never_with_its_answer() {
    let row = json!({"instruction": "Sum up.", "input": "Long text.", "output": "Short.", "text": "Sum up. Short."});
    let drawn = custom("a.json", json!([row]).to_string()).unwrap();
    assert_eq!(prompt(&drawn.conversations[0]), "Sum up.\n\nLong text.");
    assert_notes(&drawn, "`output`, `text`");

    let messages =
        json!([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "one two three"}]);
    let drawn = custom("m.jsonl", json!({"messages": messages}).to_string()).unwrap();
    assert_eq!(requests(&drawn), [("hi".into(), 3)]);
    assert_notes(&drawn, "is its answer");
}

#[test]
fn sessions_and_lists_of_turns_become_conversations() {
    let rows = [("a", "one", 0), ("b", "lone", 0), ("a", "two", 500)]
        .map(|(id, text, delay)| json!({"session_id": id, "text": text, "delay": delay}).to_string());
    let turns_of = |drawn: Drawn| -> Vec<Vec<_>> {
        let turns = drawn.conversations.into_iter().map(|conversation| conversation.turns);
        turns.map(|turns| turns.iter().map(|turn| (turn.messages[0].text(), turn.delay)).collect()).collect()
    };
    let (now, later) = (Duration::ZERO, Duration::from_millis(500));
    let expected = [vec![("one".into(), now), ("two".into(), later)], vec![("lone".into(), now)]];
    assert_eq!(turns_of(custom("s.jsonl", rows.join("\n")).unwrap()), expected);
    let mt_bench = custom("t.jsonl", r#"{"question_id": 1, "turns": ["one", "two"]}"#).unwrap();
    assert_eq!(turns_of(mt_bench), [vec![("one".into(), now), ("two".into(), now)]]);
}

#[test]
fn no_row_is_lost_or_made_up_in_silence() {
    let drawn = custom("p.csv", "prompt,output_tokens\na,5\nb,n/a\nTotal,5\n").unwrap();
    assert_eq!(lengths(&drawn), [5, 256]);
    ["rows of totals", "no output length"].into_iter().for_each(|words| assert_notes(&drawn, words));

    let prompts = |name, content: &str| {
        custom(name, content).unwrap().conversations.iter().map(prompt).collect::<Vec<_>>()
    };
    assert_eq!(prompts("p.jsonl", r#"{"prompt": "Sum these", "records": ["a", "b"]}"#), ["Sum these"]);
    assert_eq!(
        prompts("p.txt", "Question, please: why?\nSo, then\n"),
        ["Question, please: why?", "So, then"]
    );
    assert_eq!(prompts("p.jsonl", "{\"prompt\": \"a\"}\n\u{feff}{\"prompt\": \"b\"}\n"), ["a", "b"]);
    for (name, content, words) in [
        ("p.jsonl", "1: {\"prompt\": \"a\"}\n{\"prompt\": \"b\"}\n", "line 1: text comes before"),
        ("p.csv", "a,5\nb,6\ntext,7\nc,8\n", "found no known column"),
    ] {
        assert!(custom(name, content).unwrap_err().contains(words), "{content}");
    }
}

#[test]
fn a_column_of_counts_has_one_form() {
    let read = |cells: &str, decimal_mark| {
        let rows: String = cells.split(' ').map(|cell| format!("a;{cell}\n")).collect();
        let hints = FileHints { decimal_mark, ..FileHints::default() };
        with_hints(&format!("prompt;max_tokens\n{rows}"), Source::Custom, hints).map(|drawn| lengths(&drawn))
    };
    assert_eq!([read("1.000 2.0", None), read("1.000 2", None)], [Ok(vec![1, 2]), Ok(vec![1000, 2])]);
    assert!(read("1.000 2.000", None).unwrap_err().contains("--decimal-mark"));
    assert_eq!(read("1.000 2.000", Some(DecimalMark::Comma)), Ok(vec![1000, 2000]));
    assert!(read("1.200 1,200", None).unwrap_err().contains("two ways"));
}

#[test]
fn a_traces_unit_and_block_size_come_from_its_values_or_are_asked_for() {
    let trace = |second: &str, time_unit| {
        let row = |time, own| {
            format!(
                r#"{{"timestamp": {time}, "input_length": 48, "output_length": 4, "hash_ids": [0, 1, {own}]}}"#
            )
        };
        with_hints(
            &(row("0", 7) + &row(second, 8)),
            crate::trace,
            FileHints { time_unit, ..FileHints::default() },
        )
    };
    let drawn = trace("1.25", None).unwrap();
    let [first, second] = [0, 1].map(|place| prompt(&drawn.conversations[place]));
    let shared = first.split(' ').zip(second.split(' ')).take_while(|(a, b)| a == b).count();
    assert_eq!((times_ms(&drawn), shared), (vec![0, 1250], 32));
    assert!(trace("5", None).unwrap_err().contains("--time-unit"));
    assert_eq!(times_ms(&trace("5", Some(TimeUnit::Seconds)).unwrap()), [0, 5000]);

    let vidur = "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,40,4\n0.5,60,6\nTotal,100,10\n";
    assert_eq!(times_ms(&with_hints(vidur, crate::trace, FileHints::default()).unwrap()), [0, 500]);
}

#[test]
fn parquet_may_hold_bytes_times_and_messages_as_json_text() {
    let schema = "message m { required binary text; required int64 timestamp (TIMESTAMP(NANOS,true)); \
                  required int64 input_tokens; required int64 output_tokens; }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&["Café".into(), "Tea".into()], None, None).unwrap();
    column.close().unwrap();
    for values in [[1_700_000_000_000_000_000, 1_700_000_000_250_000_000], [9, 9], [4, 4]] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int64Type>().write_batch(&values, None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let bytes = file.into_inner().unwrap();
    assert_eq!(prompt(&custom("p.parquet", &bytes).unwrap().conversations[0]), "Café");
    assert_eq!(times_ms(&draw_file("t.parquet", &bytes, crate::trace, |_| {}).unwrap()), [0, 250]);
    let as_text = json!({"messages": [json!({"role": "user", "content": "hi"}).to_string()]});
    assert_eq!(prompt(&custom("m.jsonl", as_text.to_string()).unwrap().conversations[0]), "hi");
}

#[test]
fn all_of_a_file_can_be_asked_for_and_limits_are_named() {
    let all = draw_file("p.txt", "a\n".repeat(1500), Source::Custom, |draw| draw.count = Count::All);
    assert_eq!(all.unwrap().conversations.len(), 1500);
    let limited =
        draw_file("p.txt", "a\na b c\n", Source::Custom, |draw| draw.max_input_len = Some(6)).unwrap();
    assert_eq!((limited.conversations.len(), limited.dropped), (1, 1));
    assert!(custom("p.txt", "a ".repeat(5 << 20)).unwrap_err().contains("over 8 MiB"));
    let url = draw_with(Source::Custom("https://example.com/p.jsonl".into()), |_| {});
    assert!(url.unwrap_err().contains("is a URL"));
}
