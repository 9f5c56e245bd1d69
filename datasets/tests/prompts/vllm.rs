//! The datasets that have vLLM's names, and its sample of ShareGPT.

use serde_json::json;
use servemark_datasets::{
    Count, Dataset, Draw, FileHints, Filler, HubDataset, ShareGptSample, Source, TimeUnit, Tokenizer,
    TraceForm,
};

use crate::{draw_from, draw_with, prompt, requests};

#[test]
fn the_sample_like_vllm_has_pythons_order_and_pairs_by_position() {
    let folder = tempfile::tempdir().unwrap();
    let [data, vocabulary] = ["sharegpt.json", "tokenizer.json"].map(|name| folder.path().join(name));
    let entry = |from: &str, words: usize| json!({"from": from, "value": "a ".repeat(words)});
    // The third has one turn, which leaves it out of the shuffle. The sixth is shuffled, and is then too short.
    let conversation = |n| match n {
        2 => json!({"conversations": [entry("human", 9)]}),
        _ => json!({"conversations": [entry("gpt", if n == 5 { 3 } else { 4 }), entry("human", 10 + n)]}),
    };
    std::fs::write(&data, json!((0..8).map(conversation).collect::<Vec<_>>()).to_string()).unwrap();
    let model = json!({"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"});
    std::fs::write(&vocabulary, json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}}).to_string())
        .unwrap();
    let source = Source::ShareGpt(Some(data), ShareGptSample::LikeVllm);
    assert!(draw_with(source.clone(), |_| {}).unwrap_err().contains("--tokenizer"));

    let tokenizer = &Tokenizer::load(&hub::Hub::from_env(), vocabulary.to_str().unwrap()).unwrap();
    let filler = &Filler::new(tokenizer).unwrap();
    let draw = Draw {
        count: Count::Exactly(9),
        seed: 3,
        shuffle: true,
        output_len: None,
        context: None,
        max_input_len: None,
        overhead: 0,
        tokenizer,
        filler,
    };
    let drawn = Dataset::open(source, FileHints::default()).unwrap().draw(&draw).unwrap();
    assert_eq!(
        requests(&drawn).iter().map(|request| request.1 - 10).collect::<Vec<_>>(),
        [0, 3, 4, 7, 6, 1, 3, 6, 6]
    );
}

#[test]
fn a_timed_trace_has_the_labels_the_unit_and_the_blocks_that_it_is_told() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let row = |at: u32, last: u32| json!({"at": at, "in": 8, "out": 2, "blocks": [1, last]}).to_string();
    std::fs::write(&file, row(100, 2) + &row(350, 3)).unwrap();
    let labels = ["at", "in", "out", "blocks"].map(|label| Some(label.into()));
    let form = TraceForm { block_tokens: Some(5), seconds_per_unit: Some(0.001), labels };
    let hints = FileHints { time_unit: Some(TimeUnit::Seconds), ..FileHints::default() };
    let drawn = draw_from(Dataset::open(Source::Trace(file.path().into(), form), hints), |_| {}).unwrap();
    assert_eq!(drawn.conversations[1].recorded_at.unwrap().as_millis(), 250);
    let [first, second] = [0, 1].map(|index| prompt(&drawn.conversations[index]));
    assert_eq!(first.split(' ').zip(second.split(' ')).take_while(|(a, b)| a == b).count(), 5);
}

#[test]
fn a_local_copy_of_a_hub_dataset_gives_the_first_turns_of_its_split() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("main")).unwrap();
    std::fs::write(
        folder.path().join("main/test-00000-of-00001.jsonl"),
        r#"{"turns": ["Why?", "And then?"]}"#,
    )
    .unwrap();
    std::fs::write(folder.path().join("main/test-00001.jsonl"), r#"{"turns": ["Who?"]}"#).unwrap();
    let source = |split: &str| {
        Source::Hub(HubDataset {
            path: folder.path().into(),
            subset: Some("main".into()),
            split: split.into(),
        })
    };
    let drawn = draw_with(source("test"), |_| {}).unwrap();
    assert_eq!((requests(&drawn), drawn.conversations[0].turns.len()), (vec![("Why?".into(), 256)], 1));
    let notes = drawn.notes.join(" ");
    assert!(notes.contains("first of a row's `turns`") && notes.contains("split's 2 files"), "{notes}");
    assert!(draw_with(source("train"), |_| {}).unwrap_err().contains("no file of the split train"));
}
