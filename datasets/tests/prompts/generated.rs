use serde_json::{Map, Value, json};
use servemark_datasets::{Conversation, Count, Filler, Message, Random, Source, Tokenizer, Turn};

use crate::{draw_with, prompt, requests};

const RANDOM: Random =
    Random { input_len: 100, output_len: 10, range_ratios: [0.0; 2], prefix_len: 0, output_cap: None };

/// A byte-level tokenizer like GPT-2's, in which two letters merge if `merges` says so.
fn byte_level(merges: fn(char, char) -> bool) -> (Tokenizer, tokenizers::Tokenizer) {
    let letters = || ('A'..='Z').chain('a'..='z');
    let pairs = letters().flat_map(|a| letters().map(move |b| (a, b))).filter(|&(a, b)| merges(a, b));
    let pairs: Vec<_> =
        pairs.flat_map(|(a, b)| [[a.into(), b.into()], ["Ġ".to_owned(), format!("{a}{b}")]]).collect();
    let tokens = letters().chain(['Ġ']).map(String::from).chain(pairs.iter().map(|pair| pair.concat()));
    let vocabulary: Map<_, _> = tokens.zip((0..).map(Value::from)).collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let definition = json!({"pre_tokenizer": bytes, "decoder": bytes, "model": {"type": "BPE", "vocab": vocabulary, "merges": pairs}});
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tokenizer.json");
    std::fs::write(&file, definition.to_string()).unwrap();
    let ours = Tokenizer::load(&hub::Hub::from_env(), folder.path().to_str().unwrap()).unwrap();
    (ours, tokenizers::Tokenizer::from_file(file).unwrap())
}

#[test]
fn generated_text_has_its_exact_length_when_tokenised_again_with_or_without_a_salt() {
    for (ours, reference) in
        [byte_level(|a, b| a.is_lowercase() && "aeiou".contains(b)), byte_level(|_, _| false)]
    {
        let filler = Filler::new(&ours).unwrap();
        for tokens in [1, 3, 4, 5, 4000, 131_072] {
            let plain = filler.conversation(&[(1, tokens / 2), (2, tokens - tokens / 2)], 1);
            let mut salted = plain.clone();
            filler.complete(&mut salted.turns[0], true, Some(7));
            assert_ne!(plain, salted);
            for conversation in [plain, salted] {
                assert_eq!(
                    reference.encode_fast(prompt(&conversation), false).unwrap().len(),
                    tokens as usize
                );
            }
        }
    }
}

#[test]
fn a_salt_goes_ahead_of_real_text_and_differs_on_each_lap() {
    let filler = Filler::new(&Tokenizer::estimating()).unwrap();
    let salted = |lap| {
        let turn = Turn {
            messages: vec![Message::new("user", "Why?")],
            input_len: 2,
            output_len: 1,
            ..Turn::default()
        };
        let mut conversation = Conversation { lap, ..Conversation::single(turn) };
        filler.complete(&mut conversation.turns[0], conversation.generated, Some(7 + conversation.lap));
        (prompt(&conversation), conversation.turns[0].input_len)
    };
    let (text, tokens) = salted(0);
    assert_eq!((text.split(' ').nth(4), tokens), (Some("Why?"), 6));
    assert_ne!(salted(0), salted(1));
}

#[test]
fn ranges_reach_both_ends_and_leave_room_for_the_servers_own_tokens() {
    let random = Random { range_ratios: [0.1; 2], prefix_len: 20, ..RANDOM };
    let requests = requests(&draw_with(Source::Random(random), |draw| draw.overhead = 1).unwrap());
    let ends = |lengths: Vec<u32>| (*lengths.iter().min().unwrap(), *lengths.iter().max().unwrap());
    // In floating point 100 × 1.1 is just over 110, and vLLM rounds that up.
    assert_eq!(
        ends(requests.iter().map(|request| request.0.split(' ').count() as u32 + 1).collect()),
        (110, 131)
    );
    assert_eq!(ends(requests.iter().map(|request| request.1).collect()), (9, 11));
    let opening = |words| {
        requests
            .iter()
            .map(|r| r.0.split(' ').take(words).collect())
            .collect::<std::collections::HashSet<String>>()
            .len()
    };
    assert_eq!((opening(20), opening(24)), (1, 1000));
}

#[test]
fn skewed_lengths_follow_an_exponential_cut_off_at_the_cap() {
    for cap in [32, 128, 512, 1536] {
        let random = Random { input_len: 1, output_len: 128, output_cap: Some(cap), ..RANDOM };
        let lengths: Vec<_> =
            requests(&draw_with(Source::Random(random), |draw| draw.count = Count::Exactly(8000)).unwrap())
                .iter()
                .map(|r| r.1)
                .collect();
        let mean = f64::from(lengths.iter().sum::<u32>()) / 8000.0;
        let expected = 128.5 - f64::from(cap) / (f64::from(cap) / 128.0).exp_m1();
        assert!((mean / expected - 1.0).abs() < 0.04, "{mean} for {expected}");
        assert!(lengths.iter().all(|length| (1..=cap).contains(length)));
    }
}

#[test]
fn the_built_in_table_has_sharegpts_shape() {
    let drawn = draw_with(Source::ShareGptLengths, |draw| draw.count = Count::Exactly(3000)).unwrap();
    let turns: Vec<_> = drawn.conversations.iter().map(|conversation| &conversation.turns[0]).collect();
    assert!(
        turns
            .iter()
            .all(|turn| (4..=1024).contains(&turn.input_len) && turn.input_len + turn.output_len <= 2048)
    );
    assert!((280..350).contains(&(turns.iter().map(|turn| turn.output_len).sum::<u32>() / 3000)));
}

#[test]
fn lengths_that_cannot_fit_are_an_error() {
    let error = draw_with(Source::Random(RANDOM), |draw| draw.context = Some(109)).unwrap_err();
    assert!(error.contains("context of 109 tokens: the smallest needs 110"), "{error}");
}
