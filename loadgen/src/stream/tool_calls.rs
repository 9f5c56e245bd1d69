//! Puts a reply's tool calls together again, for the history of a conversation's next turn.

use serde_json::{Value, json};

/// A reply with more calls than this has them in its history as text.
const MAX_CALLS: usize = 256;

#[derive(Default)]
pub struct ToolCalls {
    /// The names and arguments of all the calls, from any API.
    pub text: String,
    /// The calls of the chat API.
    calls: Vec<Call>,
}

#[derive(Default)]
struct Call {
    id: String,
    name: String,
    arguments: String,
}

impl ToolCalls {
    /// Adds the `pieces` of one chunk. Those of a reply that is not streamed have no index.
    pub fn add_pieces(&mut self, pieces: &[Value]) {
        for piece in pieces {
            let next = self.calls.len();
            let index = piece["index"].as_u64().map_or(next, |index| next.min(index as usize));
            if index == next && next < MAX_CALLS {
                self.calls.push(Call::default());
            }
            let Some(call) = self.calls.get_mut(index) else { continue };
            if let Some(id) = piece["id"].as_str().filter(|id| !id.is_empty()) {
                call.id = id.into();
            }
            call.name += piece["function"]["name"].as_str().unwrap_or_default();
            call.arguments += piece["function"]["arguments"].as_str().unwrap_or_default();
        }
    }

    /// The `tool_calls` of an assistant's message. A server refuses a call that was cut off, so then there are none.
    pub fn for_history(&self) -> Vec<Value> {
        let is_whole =
            |call: &Call| !call.id.is_empty() && serde_json::from_str::<Value>(&call.arguments).is_ok();
        if self.calls.len() == MAX_CALLS || !self.calls.iter().all(is_whole) {
            return Vec::new();
        }
        let written = |call: &Call| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}});
        self.calls.iter().map(written).collect()
    }
}
