//! Reads a request's body, within limits on its size, its time and the memory of all requests.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;

use super::App;
use super::error::ApiError;
use crate::quota::Charge;

/// A client that sends nothing of its body for this long is refused.
const SILENCE: Duration = Duration::from_secs(30);

/// Returns the body, and the charges for the memory that it takes.
pub async fn read(body: Body, app: &App) -> Result<(Vec<u8>, Vec<Charge>), ApiError> {
    // The limit is far above any prompt that fits, but bounds the work of refusing a larger one.
    let limit = (4 << 20) + 32 * app.served.max_model_len;
    let (account, mut frames) = (app.inputs.account(usize::MAX), body.into_data_stream());
    let (mut bytes, mut charges) = (Vec::new(), Vec::new());
    let silent = |_| {
        ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("the body stopped for {SILENCE:?}; send it again"))
    };
    while let Some(frame) = tokio::time::timeout(SILENCE, frames.next()).await.map_err(silent)? {
        let frame = frame.map_err(|error| {
            ApiError::new(StatusCode::BAD_REQUEST, format!("the body cannot be read: {error}"))
        })?;
        if bytes.len() + frame.len() > limit {
            let message = format!("the body is larger than {limit} bytes; shorten the prompt");
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        charges.push(account.charge(frame.len() + size_of::<Charge>()).ok_or_else(|| app.too_much_input())?);
        bytes.extend_from_slice(&frame);
    }
    Ok((bytes, charges))
}
