//! One request in flight: the engine's tokens in, pieces of text out.

use std::sync::Arc;

use serde_json::{Value, json};

use super::App;
use super::error::ApiError;
use crate::driver::Outputs;
use crate::scheduler::{Finish, Output, Request};
use crate::text::{Detokenizer, StopStrings};

/// What one token adds to a reply. Its text is empty while a character or a stop string may be under way.
pub struct Piece {
    pub text: String,
    pub finish: Option<Finish>,
}

/// Dropping it, as happens when the client disconnects, cancels the request.
pub struct Generation {
    app: Arc<App>,
    outputs: Outputs,
    detokenizer: Detokenizer,
    stops: StopStrings,
    prompt_tokens: u64,
    completion_tokens: u64,
}

impl Generation {
    pub fn start(app: Arc<App>, request: Request, stop_strings: Vec<String>) -> Result<Self, ApiError> {
        let detokenizer = Detokenizer::new(&app.served.card.tokenizer, &request.prompt);
        Ok(Self {
            detokenizer: detokenizer.map_err(ApiError::internal)?,
            stops: StopStrings::new(stop_strings),
            prompt_tokens: request.prompt.len() as u64,
            completion_tokens: 0,
            outputs: app.engine.submit(request),
            app,
        })
    }

    /// Not to be called again after a piece with a finish reason.
    pub async fn next(&mut self) -> Result<Piece, ApiError> {
        let output = self.outputs.next().await;
        let Output { token, finish } = output.ok_or_else(|| ApiError::internal("the engine has stopped"))?;
        self.count_token();
        let text = match finish {
            Some(Finish::Stop) => String::new(),
            _ => self.detokenizer.push(&self.app.served.card.tokenizer, token).map_err(ApiError::internal)?,
        };
        let (text, stopped) = self.stops.push(&text, finish.is_some());
        Ok(Piece { text, finish: if stopped { Some(Finish::Stop) } else { finish } })
    }

    fn count_token(&mut self) {
        if self.completion_tokens == 0 {
            self.app.metrics.prompt_tokens.inc_by(self.prompt_tokens);
        }
        self.completion_tokens += 1;
        self.app.metrics.generation_tokens.inc();
    }

    pub fn usage(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        })
    }
}
