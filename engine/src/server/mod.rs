//! The OpenAI-compatible HTTP server.

mod choices;
mod error;
mod fields;
pub mod fuzz;
mod generation;
mod listener;
mod logprobs;
mod profile;
mod reply;
mod request;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use crate::driver::Handle;
use crate::metrics::Metrics;
use crate::model::ModelInfo;
use crate::scheduler::Limits;
use error::ApiError;
use generation::Generation;
pub use listener::{Listener, Serving};
use reply::Reply;
use request::{Api, Job};

/// A body up to this size is tokenised in less time than a hand-over to another thread can take.
const SMALL_BODY: usize = 2048;

/// The served model and its limits.
pub struct Served {
    pub name: String,
    pub model: ModelInfo,
    pub max_model_len: usize,
    pub limits: Limits,
    pub prefix_caching: bool,
    /// The effective settings, for `/server_info`.
    pub info: Map<String, Value>,
}

pub struct App {
    pub served: Served,
    pub engine: Handle,
    pub metrics: Metrics,
    pub api_key: Option<String>,
    /// Where the profiler writes its traces, if it is on.
    pub trace_folder: Option<PathBuf>,
    /// A permit for each request that may be in flight.
    pub permits: Arc<Semaphore>,
}

fn router(app: Arc<App>) -> Router {
    // The limit is far above any prompt that fits, but bounds the work of refusing a larger one.
    let body_limit = (4 << 20) + 32 * app.served.max_model_len;
    let model = json!({
        "id": app.served.name,
        "object": "model",
        "created": unix_time(),
        "owned_by": "servemark",
        "root": app.served.model.root,
        "max_model_len": app.served.max_model_len,
    });
    Router::new()
        .route("/v1/completions", post(|app, body| generate(Api::Completions, app, body)))
        .route("/v1/chat/completions", post(|app, body| generate(Api::Chat, app, body)))
        .route("/v1/models", constant(json!({"object": "list", "data": [model]})))
        .route("/reset_prefix_cache", post(reset_prefix_cache))
        .route("/start_profile", post(profile::start))
        .route("/stop_profile", post(profile::stop))
        .route_layer(middleware::from_fn_with_state(app.clone(), authorize))
        .route("/health", get(()))
        .route("/version", constant(json!({"version": env!("CARGO_PKG_VERSION")})))
        .route("/server_info", constant(app.served.info.clone().into()))
        .route("/metrics", get(metrics))
        .fallback(|method, uri| no_route(StatusCode::NOT_FOUND, method, uri))
        .method_not_allowed_fallback(|method, uri| no_route(StatusCode::METHOD_NOT_ALLOWED, method, uri))
        .layer(DefaultBodyLimit::max(body_limit))
        .with_state(app)
}

fn constant(value: Value) -> MethodRouter<Arc<App>> {
    get(Json(value))
}

async fn generate(
    api: Api,
    State(app): State<Arc<App>>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let body = body.map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
    // Check the queue before parsing, so that a refusal is quick however busy the server is.
    let permit = app.permits.clone().try_acquire_owned().map_err(|_| {
        app.metrics.rejections.inc();
        let message = "the queue is full; try again later, or raise --max-num-queued-reqs";
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message).with_code("queue_full")
    })?;
    let job = if body.len() <= SMALL_BODY {
        Job::parse(api, &body, &app.served)?
    } else {
        let app = app.clone();
        let parsing = tokio::task::spawn_blocking(move || Job::parse(api, &body, &app.served));
        parsing.await.map_err(ApiError::internal)??
    };
    Ok(Reply::send(job.format, Generation::start(app, job.request, job.options, permit)?).await)
}

/// Commands keep their order, so no request that is sent after the answer can find the old blocks.
async fn reset_prefix_cache(State(app): State<Arc<App>>) -> Json<Value> {
    app.engine.reset_prefix_cache();
    Json(json!({"success": true}))
}

async fn authorize(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response, ApiError> {
    let offered = request.headers().get(AUTHORIZATION).and_then(|v| v.as_bytes().strip_prefix(b"Bearer "));
    let accepted = |key: &String| offered.is_some_and(|offered| same_secret(offered, key.as_bytes()));
    if !app.api_key.as_ref().is_none_or(accepted) {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message).with_code("invalid_api_key"));
    }
    Ok(next.run(request).await)
}

/// Compares in constant time, so that timing does not reveal how much of a guessed key was right.
fn same_secret(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
}

async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    let format = "text/plain; version=0.0.4; charset=utf-8";
    ([(CONTENT_TYPE, format)], app.metrics.render())
}

async fn no_route(status: StatusCode, method: Method, uri: Uri) -> ApiError {
    let message = format!("there is no {method} {}; try POST /v1/completions or GET /v1/models", uri.path());
    ApiError::new(status, message)
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
