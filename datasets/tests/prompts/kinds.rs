//! A file's kind is known by its content.

use serde_json::json;
use servemark_datasets::{Dataset, FileKind, ShareGptSample, Source};

use crate::{draw_file, requests, trace};

#[test]
fn each_kind_is_known_by_its_first_rows() {
    let user = json!({"role": "user", "content": "a"});
    let files = [
        (
            "json",
            json!([{"conversations": [{"from": "human", "value": "a"}]}]).to_string(),
            FileKind::ShareGpt,
        ),
        (
            "jsonl",
            json!({"messages": [user, {"role": "assistant", "content": "b"}]}).to_string(),
            FileKind::ShareGpt,
        ),
        ("jsonl", json!({"messages": [user]}).to_string(), FileKind::Custom),
        ("jsonl", json!({"custom_id": "1", "body": {"prompt": "a"}}).to_string(), FileKind::Custom),
        ("jsonl", json!({"turns": ["a", "b"]}).to_string(), FileKind::Custom),
        ("txt", "one prompt\nanother\n".into(), FileKind::Custom),
        ("csv", "Timestamp,Session ID,Request tokens,Response tokens\n1,a,2,3\n".into(), FileKind::Trace),
        (
            "jsonl",
            json!({"timestamp": 0, "url": "/v1/completions", "body": {}}).to_string(),
            FileKind::Replay,
        ),
        ("jsonl", json!({"session_id": 1, "input_length": 2}).to_string(), FileKind::AgentTrace),
        (
            "jsonl",
            json!({"session_id": 1, "turns": [{"messages": [user]}]}).to_string(),
            FileKind::AgentTrace,
        ),
        ("json", json!({"resourceSpans": []}).to_string(), FileKind::AgentTrace),
        ("json", json!({"block_size": 16, "requests": []}).to_string(), FileKind::AgentTrace),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (number, (extension, content, kind)) in files.into_iter().enumerate() {
        let path = folder.path().join(format!("{number}.{extension}"));
        std::fs::write(&path, &content).unwrap();
        assert_eq!(FileKind::detect(&path, None), Some(kind), "{content}");
    }
    let notes = folder.path().join("README.md");
    std::fs::write(&notes, "This is no dataset.\n").unwrap();
    assert_eq!(FileKind::detect(&notes, None), None);
}

#[test]
fn a_file_of_another_kind_than_was_named_is_refused_when_it_is_opened() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("chat.jsonl");
    std::fs::write(&path, r#"{"messages": [{"role": "user", "content": "a"}]}"#).unwrap();
    for source in [Source::ShareGpt(Some(path.clone()), ShareGptSample::FirstTurn), trace(path)] {
        let error = Dataset::open(source, Default::default()).err().unwrap();
        assert!(error.to_string().ends_with("--dataset-name custom"), "{error}");
    }
}

#[test]
fn a_trace_needs_no_output_length() {
    let rows = "{\"timestamp\": 0, \"input_length\": 6}\n";
    for (given, asked) in [(Some(12), 12), (None, 256)] {
        let drawn = draw_file("trace.jsonl", rows, trace, |draw| draw.output_len = given).unwrap();
        assert_eq!((requests(&drawn)[0].1, drawn.notes.len()), (asked, usize::from(given.is_none())));
    }
}

#[test]
fn a_mistake_far_down_a_sharegpt_file_is_found_when_it_is_opened() {
    let row = json!({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]});
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("chats.jsonl");
    std::fs::write(&path, format!("{row}\n").repeat(2000) + "{\"conversations\": oops}\n").unwrap();
    let opened = Dataset::open(Source::ShareGpt(Some(path), ShareGptSample::FirstTurn), Default::default());
    assert!(format!("{:#}", opened.err().unwrap()).contains("line 2001"));
}
