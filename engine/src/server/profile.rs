//! vLLM's profiler routes. As there, they work only in a server that was given a folder for its traces.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use formats::tell;

use super::App;
use super::error::ApiError;

pub async fn start(State(app): State<Arc<App>>) -> Result<(), ApiError> {
    folder(&app).map(|_| app.engine.start_profile())
}

/// Answers once the trace is on disk.
pub async fn stop(State(app): State<Arc<App>>) -> Result<(), ApiError> {
    let folder = folder(&app)?;
    let Some(trace) = app.engine.stop_profile().await else { return Ok(()) };
    let is_full = trace.is_full();
    let written =
        tokio::task::spawn_blocking(move || trace.write(&folder)).await.map_err(ApiError::internal)?;
    let path = written.map_err(|error| {
        ApiError::internal(format!("cannot write the trace ({error}); check torch_profiler_dir"))
    })?;
    tell!("Wrote {}", path.display());
    if is_full {
        return Err(ApiError::internal(
            "the trace was full before the end, and holds only its start; profile fewer requests",
        ));
    }
    Ok(())
}

fn folder(app: &App) -> Result<PathBuf, ApiError> {
    let advice = r#"the profiler is off; start the engine with --profiler-config '{"profiler": "torch", "torch_profiler_dir": "DIR"}'"#;
    app.settings.trace_folder.clone().ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, advice))
}
