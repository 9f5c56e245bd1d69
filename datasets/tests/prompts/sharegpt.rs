use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::{Value, json};
use servemark_datasets::{Count, Source};

use crate::{as_saved, draw_file, requests};

fn first_turns(path: PathBuf) -> Source {
    Source::ShareGpt(Some(path), servemark_datasets::ShareGptSample::FirstTurn)
}

fn words(word: &str, count: usize) -> String {
    vec![word; count].join(" ")
}

/// Each turn is a role, and a word that is repeated a number of times.
fn file(records: &[&[(&str, &str, usize)]]) -> String {
    let turn =
        |&(role, word, count): &(&str, &str, usize)| json!({"from": role, "value": words(word, count)});
    let records: Vec<_> = records
        .iter()
        .map(|turns| json!({"conversations": turns.iter().map(turn).collect::<Value>()}))
        .collect();
    serde_json::to_string_pretty(&records).unwrap()
}

/// Conversation n has a reply of 4 + n tokens.
fn numbered(count: usize) -> String {
    let records: Vec<_> = (0..count).map(|n| [("human", "q", 4), ("gpt", "a", 4 + n)]).collect();
    file(&records.iter().map(|record| &record[..]).collect::<Vec<_>>())
}

#[test]
fn turns_are_paired_by_role() {
    let file = file(&[
        &[("gpt", "rest", 9), ("human", "one", 4), ("gpt", "a", 5)],
        &[("system", "rule", 9), ("user", "two", 4), ("chatgpt", "a", 6)],
        &[("human", "lost", 9), ("bing", "", 0), ("human", "three", 4), ("human", "", 0), ("bard", "a", 7)],
        &[],
        &[("human", "alone", 9)],
    ]);
    for saved in as_saved(&file) {
        let drawn = draw_file("s.json", saved, first_turns, |_| {}).unwrap();
        assert_eq!(requests(&drawn), [(words("one", 4), 5), (words("two", 4), 6), (words("three", 4), 7)]);
    }
}

#[test]
fn the_length_filter_is_vllms() {
    let pairs = [(3, 9), (9, 3), (4, 4), (1024, 1024), (1025, 4), (1024, 1025)]
        .map(|(prompt, reply)| [("human", "q", prompt), ("gpt", "a", reply)]);
    let drawn =
        draw_file("s.json", file(&pairs.each_ref().map(|pair| &pair[..])), first_turns, |_| {}).unwrap();
    assert_eq!(requests(&drawn), [(words("q", 4), 4), (words("q", 1024), 1024)]);
}

#[test]
fn prompts_past_the_context_are_dropped_counted_and_replaced() {
    // A prompt, a salt and a reply of up to 10 tokens fit: 7 of the 400, which takes several passes.
    let drawn = draw_file("s.json", numbered(400), first_turns, |draw| {
        (draw.count, draw.context, draw.shuffle) = (Count::Exactly(8), Some(18), true)
    })
    .unwrap();
    let lengths: HashSet<_> = requests(&drawn).iter().map(|request| request.1).collect();
    assert_eq!((lengths, drawn.dropped), ((4..=10).collect(), 393));
    assert_eq!(
        drawn.conversations.iter().map(|conversation| conversation.lap).collect::<Vec<_>>(),
        [0, 0, 0, 0, 0, 0, 0, 1]
    );
}

#[test]
fn a_seed_fixes_the_sample_and_a_larger_sample_extends_it() {
    let sample = |seed, count| {
        requests(
            &draw_file("s.json", numbered(300), first_turns, |draw| {
                (draw.seed, draw.count, draw.shuffle) = (seed, Count::Exactly(count), true)
            })
            .unwrap(),
        )
    };
    assert_eq!(sample(1, 10), sample(1, 200)[..10]);
    assert_ne!(sample(1, 10), sample(2, 10));
    assert!(sample(1, 10).iter().any(|request| request.1 > 150));
}

#[test]
fn multi_turn_keeps_the_system_prompt_and_stops_where_the_history_outgrows_the_context() {
    let turns = [
        ("system", "s", 2),
        ("human", "q", 4),
        ("gpt", "a", 5),
        ("human", "r", 4),
        ("gpt", "a", 6),
        ("human", "t", 4),
        ("gpt", "a", 7),
    ];
    let whole = |path| Source::ShareGpt(Some(path), servemark_datasets::ShareGptSample::MultiTurn);
    let drawn = draw_file("s.json", file(&[&turns]), whole, |draw| draw.context = Some(30)).unwrap();
    let turns: Vec<_> = drawn.conversations[0]
        .turns
        .iter()
        .map(|turn| (turn.messages.len(), turn.input_len, turn.output_len))
        .collect();
    assert_eq!(turns, [(2, 6, 5), (1, 4, 6)]);
}

#[test]
fn a_file_that_is_cut_short_is_used_and_said_to_be() {
    let file = numbered(3);
    let drawn = draw_file("s.json", &file[..file.len() - 40], first_turns, |_| {}).unwrap();
    assert_eq!(drawn.conversations.len(), 2);
    assert!(drawn.notes[0].contains("cut short"));
}

#[test]
fn another_kind_of_file_points_to_its_flag() {
    assert!(
        draw_file("p.jsonl", r#"{"prompt": "hi"}"#, first_turns, |_| {})
            .unwrap_err()
            .contains("--dataset-name custom")
    );
}

#[test]
fn invalid_json_far_into_a_file_is_found_when_the_file_is_opened() {
    let turns =
        serde_json::json!([{"from": "human", "value": "a".repeat(1 << 20)}, {"from": "gpt", "value": "b"}]);
    let rows = format!("{{\"conversations\": {turns}}}\n").repeat(33) + "{\"conversations\": oops}\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rows).unwrap();
    let source = first_turns(file.path().into());
    let error = servemark_datasets::Dataset::open(source, Default::default()).err().unwrap();
    assert!(format!("{error:#}").contains("line 34: not valid JSON"), "{error:#}");
}
