//! The OpenAI-compatible HTTP server.

mod api;
mod body;
mod choices;
mod connections;
mod error;
mod fields;
pub mod fuzz;
mod generation;
mod guard;
mod ignored;
mod listener;
mod logprobs;
mod profile;
mod prompt;
mod reply;
mod request;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router, middleware};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};
use tokio::sync::{Semaphore, watch};

use crate::driver::Handle;
use crate::metrics::Metrics;
use crate::model::ModelInfo;
use crate::quota::Quota;
use crate::scheduler::Limits;
use api::Api;
use error::ApiError;
use generation::Generation;
use ignored::IgnoredFields;
pub use listener::{Listener, Serving};
use reply::Reply;
use request::Job;

/// A body up to this size is tokenised in less time than a hand-over to another thread can take.
const SMALL_BODY: usize = 2048;
/// The memory for the bodies and prompts of all requests in flight, and for all replies that are not yet sent.
const INPUT_BYTES: usize = 256 << 20;
const OUTPUT_BYTES: usize = 1 << 30;

/// The served model and its limits.
pub struct Served {
    pub name: String,
    pub model: ModelInfo,
    pub max_model_len: usize,
    pub limits: Limits,
    pub prefix_caching: bool,
    /// Gives a seed to each request that has none.
    pub seeds: Mutex<ChaCha8Rng>,
    /// The effective settings, for `/server_info`.
    pub info: Map<String, Value>,
}

pub struct Settings {
    pub api_key: Option<String>,
    /// Where the profiler writes its traces, if it is on.
    pub trace_folder: Option<PathBuf>,
    pub max_num_queued_reqs: usize,
    /// `/health` fails while a step has taken longer than this.
    pub step_timeout: Duration,
}

pub struct App {
    served: Served,
    engine: Handle,
    metrics: Metrics,
    settings: Settings,
    /// A permit for each request that may be in flight.
    permits: Arc<Semaphore>,
    inputs: Quota,
    outputs: Quota,
    /// Each request holds a receiver, from when its body has come until its reply has been written.
    replies: watch::Sender<()>,
    ignored: IgnoredFields,
}

impl App {
    pub fn new(served: Served, engine: Handle, metrics: Metrics, settings: Settings) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(settings.max_num_queued_reqs)),
            inputs: Quota::new(INPUT_BYTES),
            outputs: Quota::new(OUTPUT_BYTES),
            replies: watch::Sender::new(()),
            ignored: IgnoredFields::default(),
            served,
            engine,
            metrics,
            settings,
        }
    }

    fn overloaded(&self, message: impl Into<String>) -> ApiError {
        self.metrics.rejections.inc();
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message).with_code("queue_full")
    }

    fn too_much_input(&self) -> ApiError {
        self.overloaded(format!(
            "the requests in flight fill their {} MiB; try again later",
            INPUT_BYTES >> 20
        ))
    }
}

fn router(app: Arc<App>) -> Router {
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
        .route_layer(middleware::from_fn_with_state(app.clone(), guard::authorize))
        .route("/health", get(health))
        .route("/version", constant(json!({"version": env!("CARGO_PKG_VERSION")})))
        .route("/server_info", constant(app.served.info.clone().into()))
        .route("/metrics", get(metrics))
        .fallback(|method, uri| no_route(StatusCode::NOT_FOUND, method, uri))
        .method_not_allowed_fallback(|method, uri| no_route(StatusCode::METHOD_NOT_ALLOWED, method, uri))
        .with_state(app)
}

fn constant(value: Value) -> MethodRouter<Arc<App>> {
    get(Json(value))
}

async fn generate(api: Api, State(app): State<Arc<App>>, body: Body) -> Result<Response, ApiError> {
    let (body, charges) = body::read(body, &app).await?;
    let in_flight = app.replies.subscribe();
    // Check the queue before parsing, so that a refusal is quick however busy the server is.
    let permit = app.permits.clone().try_acquire_owned();
    let permit = permit
        .map_err(|_| app.overloaded("the queue is full; try again later, or raise --max-num-queued-reqs"))?;
    let (is_large, shared) = (body.len() > SMALL_BODY, app.clone());
    let parse = move || {
        // The body counts until it is parsed, even if its client has left.
        let _charges = charges;
        Job::parse(api, &body, &shared.served)
    };
    let job = off_thread_if(is_large, parse).await??;
    let (format, ignored) = (job.format, app.ignored.report(&job.ignored));
    Ok((ignored, Reply::send(format, Generation::start(app, job, permit)?, in_flight).await).into_response())
}

/// Does large work on another thread, so that it holds up no other connection.
async fn off_thread_if<T: Send + 'static>(
    is_large: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    if is_large { tokio::task::spawn_blocking(work).await.map_err(ApiError::internal) } else { Ok(work()) }
}

async fn health(State(app): State<Arc<App>>) -> Result<(), ApiError> {
    let message = match app.engine.busy_for() {
        Some(time) if time <= app.settings.step_timeout => return Ok(()),
        Some(time) => {
            format!("a step has taken {time:.1?} so far; restart the engine, or raise --step-timeout")
        }
        None => "the engine has stopped; restart it".into(),
    };
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message))
}

/// Commands keep their order, so no request that is sent after the answer can find the old blocks.
async fn reset_prefix_cache(State(app): State<Arc<App>>) -> Json<Value> {
    app.engine.reset_prefix_cache();
    Json(json!({"success": true}))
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
