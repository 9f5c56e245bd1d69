//! The call to a model that a span records, in OpenTelemetry's GenAI attributes, in OpenLLMetry's older ones, or in
//! OpenInference's.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Call, Prompt, tokens};
use crate::Message;
use crate::accounts::{Accounts, LeftOut, Reading, has_failed};
use crate::files::Fields;
use crate::sources::custom::message;

const OPERATION: &[&str] = &["genaioperationname", "llmrequesttype", "openinferencespankind"];
const GENERATING: [&str; 5] = ["chat", "text_completion", "generate_content", "completion", "llm"];
const POOLING: [&str; 4] = ["embeddings", "embedding", "rerank", "reranker"];
const INPUT_TOKENS: &[&str] = &["genaiusageinputtokens", "genaiusageprompttokens", "llmtokencountprompt"];
const OUTPUT_TOKENS: &[&str] =
    &["genaiusageoutputtokens", "genaiusagecompletiontokens", "llmtokencountcompletion"];
/// Each numbered message is looked for among all of a span's attributes.
const MAX_NUMBERED_MESSAGES: usize = 1000;

pub fn read(span: &Fields, attributes: &Fields, accounts: &mut Accounts) -> Result<Reading<Call>> {
    let has_error = has_error(span, attributes);
    let operation = attributes.text(OPERATION).map(|name| name.to_lowercase());
    match operation.as_deref() {
        Some(name) if POOLING.contains(&name) => return Ok(Reading::LeftOut(LeftOut::Pooling)),
        Some(name) if !GENERATING.contains(&name) => return Ok(Reading::LeftOut(LeftOut::NoCall)),
        _ => {}
    }
    let messages = input_messages(attributes, accounts)?;
    let input_len = tokens(attributes, INPUT_TOKENS)?;
    let output_len = tokens(attributes, OUTPUT_TOKENS)?;
    let prompt = match input_len {
        _ if !messages.is_empty() => Prompt::Messages(messages),
        Some(tokens) => Prompt::Generated { tokens, hashes: Vec::new(), block_tokens: 0, thread: 0 },
        None if operation.is_none() => return Ok(Reading::LeftOut(LeftOut::NoCall)),
        None if has_error => return Ok(Reading::LeftOut(LeftOut::Failed)),
        None => return Ok(Reading::LeftOut(LeftOut::NoPrompt)),
    };
    let reply = reply_text(attributes, accounts)?;
    // A client that streams with no usage records counts of 0 beside a whole reply.
    let output_len = output_len.filter(|&tokens| tokens > 0 || reply.is_none());
    let has_messages = matches!(prompt, Prompt::Messages(_));
    if has_error || has_failed(if has_messages { None } else { input_len }, output_len) {
        return Ok(Reading::LeftOut(LeftOut::Failed));
    }
    let mut call = Call::new(prompt, output_len);
    let cap = tokens(attributes, &["genairequestmaxtokens"])?.filter(|&cap| cap > 0);
    if output_len.is_none() && reply.is_none() && cap.is_some() {
        accounts.note(
            "some calls record neither their reply nor its length, and asked for their whole `max_tokens`.",
        );
        call.output_len = cap;
    }
    if output_len.is_none() {
        call.reply = reply;
    }
    // The recorded count of tokens has the tools in it, so they go with recorded messages only.
    let tools = attributes.list(&["genaitooldefinitions"]).unwrap_or_default();
    if has_messages && !tools.is_empty() {
        call.fields.insert("tools".into(), tools.into_iter().map(chat_tool).collect());
    }
    Ok(Reading::Used(call))
}

fn has_error(span: &Fields, attributes: &Fields) -> bool {
    let status = Fields::from_cell(span.get(&["status"]).cloned().unwrap_or_default());
    let code = status.text(&["code", "statuscode"]).unwrap_or_default();
    code == "2" || code.ends_with("ERROR") || attributes.get(&["errortype"]).is_some()
}

fn input_messages(attributes: &Fields, accounts: &mut Accounts) -> Result<Vec<Message>> {
    let Some(recorded) = attributes.list(&["genaiinputmessages"]) else {
        return Ok(numbered_messages(attributes, "genaiprompt", "llminputmessages"));
    };
    let mut messages = Vec::new();
    if let Some(parts) = attributes.list(&["genaisysteminstructions"]) {
        messages.extend(chat_messages(json!({"role": "system", "parts": parts}), accounts)?);
    }
    for message in recorded {
        messages.extend(chat_messages(message, accounts)?);
    }
    Ok(messages)
}

/// Messages that have an attribute for each field, as in `gen_ai.prompt.0.role` or `llm.input_messages.0.message.role`.
fn numbered_messages(attributes: &Fields, of_openllmetry: &str, of_openinference: &str) -> Vec<Message> {
    let message = |number: usize| {
        let field = |name: &str| {
            attributes.text(&[
                &format!("{of_openllmetry}{number}{name}"),
                &format!("{of_openinference}{number}message{name}"),
            ])
        };
        let role = field("role");
        let content = field("content");
        if role.is_none() && content.is_none() {
            return None;
        }
        let mut message = Message::new(role.as_deref().unwrap_or("user"), content.unwrap_or_default());
        if let Some(id) = field("toolcallid") {
            message.other.insert("tool_call_id".into(), id.into());
        }
        Some(message)
    };
    (0..MAX_NUMBERED_MESSAGES).map_while(message).collect()
}

/// All that the model wrote in its first choice, with its tool calls.
fn reply_text(attributes: &Fields, accounts: &mut Accounts) -> Result<Option<String>> {
    let recorded = attributes.list(&["genaioutputmessages"]).and_then(|choices| choices.into_iter().next());
    let messages = match recorded {
        Some(choice) if choice["parts"].is_array() || choice["role"].is_string() => {
            chat_messages(choice, accounts)?
        }
        _ => numbered_messages(attributes, "genaicompletion", "llmoutputmessages"),
    };
    let Some(reply) = messages.first() else { return Ok(None) };
    let mut text = reply.text();
    for call in reply.other.get("tool_calls").and_then(Value::as_array).into_iter().flatten() {
        text.extend(["name", "arguments"].map(|key| call["function"][key].as_str().unwrap_or_default()));
    }
    Ok(if text.is_empty() { None } else { Some(text) })
}

/// OpenAI's messages for one of OpenTelemetry's, which has `parts`. Each result of a tool is a message of its own.
fn chat_messages(recorded: Value, accounts: &mut Accounts) -> Result<Vec<Message>> {
    let Some(parts) = recorded["parts"].as_array() else { return Ok(vec![message(recorded)?]) };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let (mut content, mut calls, mut messages) = (String::new(), Vec::new(), Vec::new());
    for part in parts {
        match part["type"].as_str().unwrap_or_default() {
            "text" => content += &text(&part["content"]),
            "tool_call" => {
                let function = json!({"name": part["name"], "arguments": text(&part["arguments"])});
                calls.push(json!({"id": part["id"], "type": "function", "function": function}));
            }
            "tool_call_response" => {
                let other = Map::from_iter([("tool_call_id".into(), part["id"].clone())]);
                messages.push(Message {
                    other,
                    ..Message::new("tool", text(part.get("response").unwrap_or(&part["result"])))
                });
            }
            _ => accounts.note("parts of messages other than text and tool calls were left out."),
        }
    }
    if messages.is_empty() || !content.is_empty() || !calls.is_empty() {
        let other = Map::from_iter((!calls.is_empty()).then(|| ("tool_calls".into(), calls.into())));
        messages
            .push(Message { other, ..Message::new(recorded["role"].as_str().unwrap_or("user"), content) });
    }
    Ok(messages)
}

/// OpenTelemetry has a function's name and parameters beside its `type`, and OpenAI has them one level down.
fn chat_tool(mut tool: Value) -> Value {
    if tool.get("function").is_some() {
        return tool;
    }
    tool.as_object_mut().map(|fields| fields.shift_remove("type"));
    json!({"type": "function", "function": tool})
}
