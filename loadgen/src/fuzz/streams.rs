//! Whatever a server sends: a reply of any API, the body of an error, or its metrics.

use std::hash::{DefaultHasher, Hasher};
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runs::{Gauges, Tokens};

use crate::protocol::{self, Failure};
use crate::server::gauges;
use crate::stream::StreamReader;

/// Reads `input` as each of the three, and returns whether it is a whole reply or has a gauge.
pub fn streams(input: &[u8]) -> bool {
    let whole = read(input, || input.len());
    assert_eq!(read(input, || 1), whole, "the reply reads differently byte by byte");
    let mut hasher = DefaultHasher::new();
    hasher.write(input);
    let mut rng = ChaCha8Rng::seed_from_u64(hasher.finish());
    assert_eq!(read(input, || rng.random_range(0..64)), whole, "the reply reads differently in pieces");

    for failure in whole.ending.as_ref().err().into_iter().chain([&Failure::http(500, input)]) {
        assert!(failure.message.chars().count() <= 300 && !failure.message.contains(['\n', '\r']));
    }
    has_gauges(&String::from_utf8_lossy(input)) || whole.ending.is_ok()
}

/// All that a reply says, apart from its times.
#[derive(Debug, PartialEq)]
struct Content {
    ending: Result<String, Failure>,
    chunks: usize,
    tokens: Tokens,
    chunk_tokens: Option<Vec<u32>>,
    answered_after_reasoning: bool,
    texts: [String; 2],
}

/// Feeds a reply one piece a microsecond, each as long as `length` says.
fn read(mut rest: &[u8], mut length: impl FnMut() -> usize) -> Content {
    // A first letter from A on chooses the API, and whether the reply is streamed.
    let choices = 2 * protocol::ALL.len();
    let choice = rest
        .first()
        .and_then(|letter| letter.checked_sub(b'A'))
        .map(usize::from)
        .filter(|&own| own < choices);
    rest = &rest[usize::from(choice.is_some())..];
    let (api, is_streamed) = (protocol::ALL[choice.unwrap_or(0) / 2], choice.unwrap_or(0).is_multiple_of(2));
    let (mut reply, mut at, mut pushed) =
        (StreamReader::new(api, is_streamed, 1, u32::MAX), Duration::ZERO, Ok(()));
    while !rest.is_empty() && pushed.is_ok() && !reply.timeline.done {
        let piece;
        (piece, rest) = rest.split_at(length().min(rest.len()));
        at += Duration::from_micros(1);
        pushed = reply.push(piece, at);
    }
    let ending = pushed.and_then(|()| reply.finish(at, None));
    let timeline = reply.timeline;
    let (tokens, chunk_tokens) = (timeline.tokens(1), timeline.chunk_tokens());
    assert!(timeline.chunks.is_sorted() && timeline.chunks.len() <= timeline.events);
    assert!(tokens.input > 0 && (tokens.output > 0 || timeline.chunks.is_empty()));
    assert!(chunk_tokens.as_ref().is_none_or(|counts| counts.len() == timeline.chunks.len()));
    // A failure can come between one choice's text and the end of its chunk.
    assert!(ending.is_err() || timeline.first_answer.is_none_or(|time| timeline.chunks.contains(&time)));
    Content {
        ending,
        chunks: timeline.chunks.len(),
        tokens,
        chunk_tokens,
        answered_after_reasoning: timeline.first_answer.is_some(),
        texts: [timeline.answer, timeline.other_output],
    }
}

fn has_gauges(text: &str) -> bool {
    let (gauges, settings) = (gauges::parse(text), gauges::cache_settings(text));
    let Gauges { waiting, running, kv_usage, preemptions, gpu_utilization, gpu_clock_mhz, .. } = gauges;
    let readings = [waiting, running, kv_usage, preemptions, gpu_utilization, gpu_clock_mhz];
    assert!(readings.iter().flatten().all(|reading| (0.0..=f64::MAX).contains(reading)), "{gauges:?}");
    assert!(settings.iter().all(|(name, _)| text.contains(name)));
    gauges != Gauges::default()
}
