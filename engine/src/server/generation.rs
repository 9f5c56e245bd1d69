//! One request in flight, as the HTTP side sees it.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedReceiver;

use super::App;
use super::error::ApiError;
use super::request::{Delivery, Job};
use crate::output::{Delta, Responder};
use crate::quota::Charge;
use crate::sampling::Token;

/// How far a stream's reader may fall behind. A whole reply has only the limit that all replies share.
const UNREAD_BYTES: usize = 32 << 20;

/// Dropping it early, as happens when the client disconnects, cancels the request and frees its blocks.
pub struct Generation {
    pub app: Arc<App>,
    pub prompt_tokens: usize,
    id: u64,
    _prompt: Charge,
    deltas: UnboundedReceiver<anyhow::Result<Delta>>,
    /// Counts towards `--max-num-queued-reqs` until the reply has been read. So clients that do not read
    /// cannot pile up replies without bound.
    permit: Option<OwnedSemaphorePermit>,
}

impl Generation {
    pub fn start(app: Arc<App>, job: Job, permit: OwnedSemaphorePermit) -> Result<Self, ApiError> {
        let Job { request, options, format, .. } = job;
        let prompt_tokens = request.prompt.len();
        // Each sequence has a copy of the prompt and of the stop strings.
        let each =
            prompt_tokens * size_of::<Token>() + options.stop_strings.iter().map(String::len).sum::<usize>();
        let prompt = app.inputs.account(usize::MAX).charge(each * request.search.width());
        let _prompt = prompt.ok_or_else(|| app.too_much_input())?;
        let unsent = app.outputs.account(if let Delivery::Whole = format.delivery {
            usize::MAX
        } else {
            UNREAD_BYTES
        });
        let responder = Responder::new(
            &request,
            options,
            app.served.model.tokenizer.clone(),
            app.metrics.clone(),
            unsent,
        );
        let (responder, deltas) = responder.map_err(ApiError::internal)?;
        Ok(Self {
            id: app.engine.submit(request, responder),
            prompt_tokens,
            _prompt,
            deltas,
            permit: Some(permit),
            app,
        })
    }

    /// Not to be called again after the delta that has the usage.
    pub async fn next(&mut self) -> Result<Delta, ApiError> {
        let delta = self.deltas.recv().await.ok_or_else(|| ApiError::internal("the engine has stopped"))?;
        let delta = delta.map_err(ApiError::internal)?;
        self.permit.take_if(|_| delta.usage.is_some());
        Ok(delta)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if self.permit.is_some() {
            self.app.engine.cancel(self.id);
        }
    }
}
