//! One request in flight, as the HTTP side sees it.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedReceiver;

use super::App;
use super::error::ApiError;
use crate::output::{Piece, Responder, Wishes};
use crate::scheduler::Request;

/// Dropping it early, as happens when the client disconnects, cancels the request and frees its blocks.
pub struct Generation {
    pub app: Arc<App>,
    id: u64,
    pieces: UnboundedReceiver<anyhow::Result<Piece>>,
    /// Its place in the queue, until it has finished. A client that does not read keeps it, which bounds
    /// the replies that can pile up.
    place: Option<OwnedSemaphorePermit>,
}

impl Generation {
    pub fn start(
        app: Arc<App>,
        request: Request,
        wishes: Wishes,
        place: OwnedSemaphorePermit,
    ) -> Result<Self, ApiError> {
        let responder =
            Responder::new(&request, wishes, app.served.card.tokenizer.clone(), app.metrics.clone());
        let (responder, pieces) = responder.map_err(ApiError::internal)?;
        Ok(Self { id: app.engine.submit(request, responder), pieces, place: Some(place), app })
    }

    /// Not to be called again after the piece that has the usage.
    pub async fn next(&mut self) -> Result<Piece, ApiError> {
        let piece = self.pieces.recv().await.ok_or_else(|| ApiError::internal("the engine has stopped"))?;
        let piece = piece.map_err(ApiError::internal)?;
        self.place.take_if(|_| piece.usage.is_some());
        Ok(piece)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if self.place.is_some() {
            self.app.engine.cancel(self.id);
        }
    }
}
