//! OpenAI's Responses API. A stream is a series of typed events, and its last one holds the whole reply.

use runs::Cause;
use serde_json::{Value, json};

use super::{Delta, Event, Failure, Fields, Generation, Protocol, Usage, count, json_reply};

pub const API: Protocol = Protocol {
    names: &["openai-responses"],
    path: "/responses",
    headers: &[],
    takes_messages: true,
    prompt_fields: |messages| Fields::from_iter([("input".into(), json!(messages))]),
    decode_whole,
    generation: Some(Generation {
        stream_fields: || Fields::from_iter([("stream".into(), true.into())]),
        length_field: "max_output_tokens",
        alternative_length_field: None,
        optional_fields: &["ignore_eos", "temperature"],
        decode,
    }),
};

fn decode(data: &str) -> Result<Event<'_>, Failure> {
    if data == "[DONE]" {
        return Ok(Event::Done);
    }
    let event = json_reply(data)?;
    let (text, mut delta) = (event["delta"].as_str().map(String::from), Delta::default());
    match event["type"].as_str().unwrap_or_default().trim_start_matches("response.") {
        "output_text.delta" | "refusal.delta" => delta.answer = text.map(Into::into),
        "reasoning_text.delta" | "reasoning_summary_text.delta" => delta.reasoning = text.map(Into::into),
        "function_call_arguments.delta" => delta.tool_calls = text,
        "output_item.added" => delta.tool_calls = event["item"]["name"].as_str().map(String::from),
        "completed" | "incomplete" | "failed" => return ending(&event["response"], delta),
        _ => {}
    }
    Ok(Event::Chunk { deltas: vec![delta], usage: None })
}

fn decode_whole(body: &str) -> Result<Event<'_>, Failure> {
    let response = json_reply(body)?;
    let items = |kind: &'static str| {
        response["output"].as_array().into_iter().flatten().filter(move |item| item["type"] == kind)
    };
    let text_of = |kind| {
        let parts = items(kind)
            .flat_map(|item| [&item["content"], &item["summary"]])
            .filter_map(Value::as_array)
            .flatten();
        Some(parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect())
    };
    let calls =
        items("function_call").flat_map(|call| [&call["name"], &call["arguments"]]).filter_map(Value::as_str);
    let tool_calls = Some(calls.collect::<String>()).filter(|text| !text.is_empty());
    ending(
        &response,
        Delta { answer: text_of("message"), reasoning: text_of("reasoning"), tool_calls, ..Delta::default() },
    )
}

/// The last `delta` of a reply, with the finish reason and the usage of its whole `response`.
fn ending<'a>(response: &Value, delta: Delta<'a>) -> Result<Event<'a>, Failure> {
    let finish_reason = match (response["status"].as_str(), response["incomplete_details"]["reason"].as_str())
    {
        (Some("completed"), _) => "stop",
        (Some("incomplete"), Some("content_filter")) => {
            return Err(Failure::new(Cause::Filtered, "the reply was filtered"));
        }
        (Some("incomplete"), _) => "length",
        (Some("cancelled"), _) => return Err(Failure::new(Cause::Aborted, "the server gave up the request")),
        (status, _) => {
            let message =
                response["error"]["message"].as_str().or(status).unwrap_or("the reply has no status");
            let is_shed = super::failure::says_overloaded(&response["error"]);
            return Err(Failure::new(if is_shed { Cause::Shed } else { Cause::StreamError }, message));
        }
    };
    let usage = &response["usage"];
    let usage = Usage {
        input: count(&usage["input_tokens"]),
        output: count(&usage["output_tokens"]),
        cached: count(&usage["input_tokens_details"]["cached_tokens"]),
        reasoning: count(&usage["output_tokens_details"]["reasoning_tokens"]),
    };
    Ok(Event::Chunk {
        deltas: vec![Delta { finish_reason: Some(finish_reason.into()), ..delta }],
        usage: Some(usage.with_total(count(&response["usage"]["total_tokens"]))),
    })
}
