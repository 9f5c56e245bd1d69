//! Decides who may use the routes that make the engine work or change it.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::App;
use super::error::ApiError;

pub async fn authorize(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let headers = request.headers();
    match &app.settings.api_key {
        Some(key) if !bearer_token(headers).is_some_and(|offered| same_secret(offered, key)) => {
            let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
            Err(ApiError::new(StatusCode::UNAUTHORIZED, message).with_code("invalid_api_key"))
        }
        None if is_from_another_site(headers) => {
            let message = "a web page of another origin may not use this server; start it with --api-key, and send the key";
            Err(ApiError::new(StatusCode::FORBIDDEN, message))
        }
        _ => Ok(next.run(request).await),
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Compares in constant time, so that timing does not reveal how much of a guessed key was right.
fn same_secret(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().zip(b.bytes()).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
}

/// A browser lets any page post to loopback, and names that page's site in `Origin`.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let [origin, host] =
        [ORIGIN, HOST].map(|name| headers.get(name).map(|value| value.to_str().unwrap_or_default()));
    origin.is_some_and(|origin| origin.split_once("://").is_none_or(|(_, site)| Some(site) != host))
}
