//! One request in flight, as the HTTP side sees it.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedReceiver;

use super::App;
use super::error::ApiError;
use crate::output::{Delta, OutputOptions, Responder};
use crate::scheduler::Request;

/// Dropping it early, as happens when the client disconnects, cancels the request and frees its blocks.
pub struct Generation {
    pub app: Arc<App>,
    id: u64,
    deltas: UnboundedReceiver<anyhow::Result<Delta>>,
    /// Counts towards `--max-num-queued-reqs` until the reply has been read. So clients that do not read
    /// cannot pile up replies without bound.
    permit: Option<OwnedSemaphorePermit>,
}

impl Generation {
    pub fn start(
        app: Arc<App>,
        request: Request,
        options: OutputOptions,
        permit: OwnedSemaphorePermit,
    ) -> Result<Self, ApiError> {
        let responder =
            Responder::new(&request, options, app.served.model.tokenizer.clone(), app.metrics.clone());
        let (responder, deltas) = responder.map_err(ApiError::internal)?;
        Ok(Self { id: app.engine.submit(request, responder), deltas, permit: Some(permit), app })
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
