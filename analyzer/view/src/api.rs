//! The routes under `/api/traces`.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::{ApiError, TraceId, Traces};

pub fn router(traces: Traces) -> Router {
    Router::new().route("/{id}", get(outline)).with_state(traces)
}

async fn outline(State(traces): State<Traces>, Path(id): Path<TraceId>) -> Result<Json<Value>, ApiError> {
    let timeline = traces.get(id).ok_or(ApiError(StatusCode::NOT_FOUND, "that trace is not open".into()))?;
    Ok(Json(json!({ "name": timeline.name, "duration": timeline.trace.span().duration() })))
}
