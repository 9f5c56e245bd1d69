//! Streams as real servers send them. In each, one piece arrives every 10 ms, from 10 ms on.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runs::{Cause, Outcome, Record};
use serde_json::{Value, json};

use super::StreamReader;
use super::sse::{Frame, MAX_EVENT_BYTES, Parser};
use crate::protocol::{self, Failure};

const DONE: &str = "data: [DONE]\n\n";

fn event(chunk: Value) -> String {
    format!("data: {chunk}\n\n")
}

fn delta(delta: Value) -> String {
    event(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
}

fn text(text: &str) -> String {
    delta(json!({"content": text}))
}

fn finish(reason: &str) -> String {
    event(json!({"choices": [{"delta": {"content": ""}, "finish_reason": reason}]}))
}

fn usage(tokens: u32) -> String {
    event(json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": tokens}}))
}

fn ending(tokens: u32) -> String {
    finish("length") + &usage(tokens) + DONE
}

/// Nothing at 10 ms, three tokens at 20, 30 and 40, and the ending at 50.
fn plain() -> [String; 5] {
    [String::new(), text("a"), text("é"), text("c"), ending(3)]
}

fn read_cut<P: AsRef<[u8]>>(pieces: &[P], interruption: Option<Failure>) -> Result<Record, Failure> {
    let (mut reply, mut at) = (StreamReader::new(protocol::ALL[0], true, 1, 100), Duration::ZERO);
    for piece in pieces {
        at += Duration::from_millis(10);
        reply.push(piece.as_ref(), at)?;
    }
    let outcome = Outcome::Completed { finish_reason: reply.finish(at, interruption)? };
    let timeline = reply.timeline;
    let (tokens, chunk_tokens) = (timeline.tokens(99), timeline.chunk_tokens());
    Ok(Record {
        outcome,
        tokens,
        chunk_tokens,
        first_answer: timeline.first_answer,
        chunks: timeline.chunks.into_iter().collect(),
        ..Record::default()
    })
}

fn read<P: AsRef<[u8]>>(pieces: &[P]) -> Record {
    read_cut(pieces, None).unwrap()
}

fn cause<P: AsRef<[u8]>>(pieces: &[P]) -> Cause {
    read_cut(pieces, None).unwrap_err().cause
}

fn ms(ms: u64) -> Option<Duration> {
    Some(Duration::from_millis(ms))
}

#[track_caller]
fn assert_same_figures<P: AsRef<[u8]>>(pieces: &[P]) {
    let record = read(pieces);
    assert_eq!((record.ttft(), record.tpot(), record.e2el()), (ms(20), ms(10), ms(40)));
    assert_eq!(record.itls().map(Some).collect::<Vec<_>>(), [ms(10), ms(10)]);
    assert_eq!((record.tokens.input, record.tokens.output, record.tokens.estimated), (7, 3, false));
}

#[test]
fn a_plain_chat_or_completions_stream() {
    assert_same_figures(&plain());
    let piece =
        |text, reason: Option<&str>| event(json!({"choices": [{"text": text, "finish_reason": reason}]}));
    assert_same_figures(&[
        piece("", None),
        piece("a", None),
        piece(" ", None),
        piece("c", Some("length")),
        usage(3) + DONE,
    ]);
}

#[test]
fn an_opening_chunk_with_only_a_role_is_not_the_first_token() {
    for content in [json!(""), Value::Null] {
        let mut stream = plain();
        stream[0] = delta(json!({"role": "assistant", "content": content, "tool_calls": []}));
        assert_same_figures(&stream);
    }
}

#[test]
fn tgi_has_a_role_on_every_delta_and_an_empty_finish_reason() {
    let piece = |reason| {
        event(json!({"choices": [{"delta": {"role": "assistant", "content": "x"}, "finish_reason": reason}]}))
    };
    assert_same_figures(&[String::new(), piece(""), piece(""), piece("eos_token"), usage(3)]);
    assert_eq!(cause(&[piece(""), piece("")]), Cause::Truncated);
}

#[test]
fn azure_has_filter_chunks_before_and_after_the_reply() {
    let mut stream = plain();
    stream[0] = event(json!({"choices": [], "prompt_filter_results": [{}]})) + &event(json!({"id": ""}));
    let filter = event(json!({"choices": [{"content_filter_results": {}, "finish_reason": null}]}));
    stream[4] = filter.clone() + &finish("stop") + &filter + &text("") + &usage(3) + DONE;
    assert_same_figures(&stream);
}

#[test]
fn any_line_ending_comments_and_other_fields_change_nothing() {
    for (from, to) in [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("data: ", "data:"),
        ("data: ", ": ping\n\nid: 1\nevent: message\nretry: 5\ndata: "),
        ("\"choices\"", "\ndata: \"choices\""),
        ("\n\n", "\n\ndata:\n\n\n"),
    ] {
        assert_same_figures(&plain().map(|piece| piece.replace(from, to)));
    }
    let mut marked = plain();
    marked[0] = "\u{feff}".into();
    assert_same_figures(&marked);
}

#[test]
fn an_event_split_inside_a_character_counts_when_it_is_whole() {
    let mut stream = plain().map(String::into_bytes);
    let inside = stream[2].iter().position(|&byte| byte == 0xc3).unwrap() + 1;
    let early: Vec<_> = stream[2].drain(..inside).collect();
    stream[1].extend(early);
    assert_same_figures(&stream);
}

#[test]
fn events_in_one_read_share_its_time() {
    let record = read(&[text("a") + &text("b"), text("c") + &ending(3)]);
    assert_eq!((record.ttft(), record.tpot()), (ms(10), ms(5)));
    assert_eq!(record.itls().map(Some).collect::<Vec<_>>(), [ms(0), ms(10)]);
}

#[test]
fn reasoning_and_tool_calls_are_output() {
    let call = json!([{"index": 0, "function": {"arguments": "{"}}]);
    for output in [
        json!({"reasoning_content": "x"}),
        json!({"reasoning": "x", "content": null}),
        json!({"tool_calls": call}),
    ] {
        assert_same_figures(&[
            String::new(),
            delta(output.clone()),
            delta(output.clone()),
            delta(output),
            ending(3),
        ]);
    }
}

#[test]
fn the_first_answer_token_comes_after_the_reasoning() {
    let thought = delta(json!({"reasoning_content": "hm", "content": ""}));
    assert_eq!(read(&[thought.clone(), thought, text("\n\n"), text("yes"), ending(4)]).first_answer, ms(40));
    let tagged = [text("<think>"), text("hm</th"), text("ink>\n"), text("yes"), ending(4)];
    assert_eq!(read(&tagged).first_answer, ms(40));
    assert_eq!(read(&plain()).first_answer, None);
}

#[test]
fn reasoning_tokens_that_were_billed_but_not_streamed_stay_out_of_tpot() {
    let mut stream = plain();
    let billed =
        json!({"usage": {"completion_tokens": 103, "completion_tokens_details": {"reasoning_tokens": 100}}});
    stream[4] = finish("stop") + &event(billed);
    assert_eq!((read(&stream).tokens.output, read(&stream).tpot()), (103, ms(10)));
}

#[test]
fn several_tokens_in_a_chunk_divide_tpot_and_not_itl() {
    let record = read(&[text("a"), text("b c d"), text("e"), ending(5)]);
    assert_eq!((record.tpot(), record.itls().next()), (ms(5), ms(10)));
}

#[test]
fn an_empty_text_is_output_once_output_has_begun() {
    assert_same_figures(&[text(""), text("a"), text(""), text(""), ending(3)]);
}

#[test]
fn a_first_token_with_no_text_is_output_if_the_usage_counts_it() {
    assert_same_figures(&[String::new(), text(""), text("b"), text("c"), finish("length") + &usage(3)]);
    let only = event(json!({"choices": [{"text": "", "finish_reason": "length"}]}));
    assert_eq!(read(&[only + &usage(1)]).ttft(), ms(10));
}

#[test]
fn tokens_that_a_parser_holds_back_are_timed_by_the_running_count() {
    let piece =
        |delta, tokens| event(json!({"choices": [{"delta": delta}], "usage": {"completion_tokens": tokens}}));
    let pieces =
        [piece(json!({}), 1), piece(json!({}), 2), piece(json!({"content": "x"}), 3), finish("stop")];
    assert_eq!(read(&pieces).tpot(), ms(10));
}

#[test]
fn usage_on_every_chunk_may_run_or_stay_at_zero() {
    let piece = |prompt, tokens| {
        event(
            json!({"choices": [{"delta": {"content": "x"}}], "usage": {"prompt_tokens": prompt, "completion_tokens": tokens}}),
        )
    };
    assert_same_figures(&[String::new(), piece(0, 0), piece(0, 0), piece(0, 0), ending(3)]);
    assert_same_figures(&[String::new(), piece(7, 1), piece(7, 2), piece(7, 3), finish("stop")]);
    assert_eq!(read(&[piece(7, 1), piece(7, 4), finish("stop")]).chunk_tokens, Some(vec![1, 3]));
    assert!(read(&[piece(0, 0), finish("stop")]).tokens.estimated);
}

#[test]
fn done_and_the_last_blank_line_are_optional() {
    for end in [
        finish("stop") + &usage(3),
        finish("stop") + usage(3).trim_end(),
        finish("stop") + &usage(3) + "data: [DONE]",
    ] {
        let mut stream = plain();
        stream[4] = end;
        assert_same_figures(&stream);
    }
    let reset = Failure::new(Cause::Truncated, "connection reset");
    assert!(read_cut(&[text("a"), finish("stop")], Some(reset)).unwrap().completed());
}

#[test]
fn an_event_of_300_kb_is_read_and_one_past_the_limit_is_refused() {
    let mut stream = plain();
    stream[2] = event(
        json!({"choices": [{"delta": {"content": "b"}, "logprobs": {"x": vec![-0.123_456_789; 25_000]}}]}),
    );
    assert!(stream[2].len() > 300_000);
    assert_same_figures(&stream);
    assert_eq!(cause(&vec![vec![b'x'; 1 << 20]; MAX_EVENT_BYTES / (1 << 20) + 1]), Cause::Malformed);
}

#[test]
fn half_characters_and_deep_nesting_do_no_harm() {
    let mut stream = plain().map(String::into_bytes);
    stream[1] = text("X").replace('X', "\\ud83d").into();
    stream[2].retain(|&byte| byte != 0xa9);
    stream[3] = text("c")
        .replace("\"index\":0", &format!("\"x\":{}{}", "[".repeat(100_000), "]".repeat(100_000)))
        .into();
    assert_same_figures(&stream);
}

#[test]
fn with_no_usage_the_counts_are_marked_as_estimates() {
    let tokens = read(&[text("a"), text("b"), finish("stop")]).tokens;
    assert_eq!((tokens.input, tokens.output, tokens.estimated), (99, 2, true));
}

#[test]
fn one_token_or_one_chunk_has_no_tpot_and_an_empty_reply_no_ttft() {
    assert_eq!(read(&[text("a"), ending(1)]).tpot(), None);
    assert_eq!(read(&[text("a b c"), ending(3)]).tpot(), None);
    let empty = read(&[text(""), ending(0)]);
    assert_eq!((empty.completed(), empty.ttft(), empty.tokens.estimated), (true, None, false));
}

#[test]
fn errors_under_http_200_are_failures_with_their_message() {
    for error in [
        event(json!({"error": {"message": "out of memory"}})),
        event(json!({"error": "out of memory", "error_type": "generation"})),
        event(json!({"object": "error", "message": "out of memory"})),
        "error: {\"code\":500,\"message\":\"out of memory\"}\n\n".into(),
        "event: error\ndata: out of memory\n\n".into(),
        "error: out of memory".into(),
    ] {
        let failure = read_cut(&[text("a"), error], None).unwrap_err();
        assert_eq!((failure.cause, failure.message.as_str()), (Cause::StreamError, "out of memory"));
    }
}

#[test]
fn each_other_bad_ending_has_its_cause() {
    assert_eq!(cause(&[text("a"), finish("abort"), DONE.into()]), Cause::Aborted);
    assert_eq!(cause(&[text("a"), usage(1), DONE.into()]), Cause::Truncated);
    assert_eq!(cause(&[&text("a"), "data: {\"choi"]), Cause::Truncated);
    assert_eq!(cause(&[""]), Cause::Truncated);
    assert_eq!(cause(&["data: <html>\n\n"]), Cause::Malformed);
    assert_eq!(cause(&[r#"{"choices": [{"text": "not streamed"}]}"#]), Cause::Malformed);
    assert_eq!(cause(&[r#"{"error": {"message": "no"}}"#]), Cause::StreamError);
    assert_eq!(cause(&[r#"{"error": {"message": "no", "code": 500}}"#]), Cause::StreamError);
    assert_eq!(cause(&[r#"{"error": {"message": "full", "code": 503}}"#]), Cause::Shed);
    assert_eq!(cause(&[r#"{"error": {"message": "full", "type": "overloaded_error"}}"#]), Cause::Shed);
    assert_eq!(cause(&[r#"{"error": "full", "error_type": "overloaded"}"#]), Cause::Shed);
}

fn events<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let (mut parser, mut events) = (Parser::default(), Vec::new());
    let mut keep = |event: Frame| {
        let (Frame::Data(data) | Frame::Error(data)) = event;
        events.push(data.to_vec());
        Ok(())
    };
    pieces.for_each(|piece| parser.push(piece, &mut keep).unwrap());
    parser.finish(&mut keep).unwrap();
    events
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn events_are_the_same_however_their_bytes_are_split(
        written in prop::collection::vec(prop::collection::vec("[a-z:é€😀 ]{0,12}", 1..3), 0..8),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        cuts in prop::collection::vec(any::<prop::sample::Index>(), 0..40),
    ) {
        let lines = |lines: &Vec<String>| lines.iter().map(|line| format!("data: {line}\n: remark\n")).collect::<String>() + "\n";
        let bytes = format!("\u{feff}{}", written.iter().map(lines).collect::<String>()).replace('\n', line_end).into_bytes();
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len())).chain([0, bytes.len()]).collect();
        cuts.sort_unstable();
        let expected: Vec<_> = written.iter().map(|lines| lines.join("\n").into_bytes()).collect();
        prop_assert_eq!(events(cuts.windows(2).map(|cut| &bytes[cut[0]..cut[1]])), expected);
    }

    #[test]
    fn a_damaged_stream_never_gains_a_token(damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6)) {
        let mut bytes = plain().concat().into_bytes();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        // The chunk that carries the finish reason can become a fourth.
        prop_assert!(read_cut(&[bytes], None).map_or(0, |record| record.chunks.len()) <= 4);
    }
}

#[test]
fn reasoning_that_a_server_counts_apart_is_added_to_the_output() {
    let tokens = |counts: Value| {
        let ending = finish("stop") + &event(json!({"choices": [], "usage": counts}));
        let record = read(&[text("a"), text("b"), text("c"), ending]);
        (record.tokens.output, record.tpot().unwrap().as_millis())
    };
    let details = json!({"reasoning_tokens": 20});
    let apart = json!({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 30, "completion_tokens_details": details});
    let within = json!({"prompt_tokens": 7, "completion_tokens": 23, "total_tokens": 30, "completion_tokens_details": details});
    let only_in_the_total = json!({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 30});
    assert_eq!([apart, within, only_in_the_total].map(tokens), [(23, 10); 3]);
    let cached_twice = json!({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 15, "prompt_tokens_details": {"cached_tokens": 5}});
    assert_eq!(tokens(cached_twice), (3, 10));
}

#[test]
fn reasoning_in_parts_or_details_delays_the_first_answer() {
    for thought in [
        json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]}),
        json!({"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}]}),
        json!({"content": "", "reasoning_details": [{"type": "reasoning.text", "text": "hm"}]}),
        json!({"reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}]}),
    ] {
        let record = read(&[delta(thought.clone()), delta(thought), text("a"), ending(3)]);
        assert_eq!([record.ttft(), record.first_answer], [10, 30].map(|ms| Some(Duration::from_millis(ms))));
    }
}

#[test]
fn a_tool_call_that_a_parser_held_has_no_tpot_and_a_streamed_one_has() {
    let call = || delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": "x"}}]}));
    let after_a_wait = |chunks: Vec<String>| read(&[vec![String::new(); 40], chunks].concat());
    assert_eq!(after_a_wait(vec![call() + &call(), ending(8)]).tpot(), None);
    assert_eq!(after_a_wait(vec![call(), call(), ending(40)]).tpot(), None);
    assert!(after_a_wait(vec![call(), ending(40)]).was_buffered());
    assert_eq!(after_a_wait(vec![call(), call(), ending(2)]).tpot(), Some(Duration::from_millis(10)));
}
