//! The routes under `/api/traces`. Times are nanoseconds after the trace's start.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::answers::{capture, details, frames, locate, outline, range, search, sql, stacks, window};
use crate::timeline::Timeline;
use crate::{ApiError, TraceId, Traces};

pub fn router(traces: Traces) -> Router {
    Router::new()
        .route("/{id}", route(outline::outline))
        .route("/{id}/window", route(window::window))
        .route("/{id}/details", route(details::details))
        .route("/{id}/search", route(search::search))
        .route("/{id}/frames", route(frames::late_frames))
        .route("/{id}/threads", route(range::threads))
        .route("/{id}/slices", route(range::slices))
        .route("/{id}/flame", route(stacks::flame))
        .route("/{id}/comparison", route(stacks::comparison))
        .route("/{id}/held", route(stacks::held))
        .route("/{id}/latency", route(range::latency))
        .route("/{id}/locate", route(locate::locate))
        .route("/{id}/log", route(range::log))
        .route("/{id}/capture", route(capture::capture))
        .route("/{id}/sql", post(run_sql))
        .with_state(traces)
}

/// A GET that `answer` answers from the trace and the URL's query.
fn route<Asked, Answer>(answer: fn(&Timeline, Asked) -> Result<Answer>) -> MethodRouter<Traces>
where
    Asked: DeserializeOwned + Send + 'static,
    Answer: Serialize + 'static,
{
    get(move |State(traces): State<Traces>, Path(id): Path<TraceId>, Query(asked): Query<Asked>| async move {
        let timeline = find(&traces, id)?;
        in_background(move || answer(&timeline, asked)).await
    })
}

async fn run_sql(
    State(traces): State<Traces>,
    Path(id): Path<TraceId>,
    Json(asked): Json<sql::Asked>,
) -> Result<Response, ApiError> {
    let timeline = find(&traces, id)?;
    // This future is dropped when the page hangs up, which stops the query.
    let waiting = Arc::new(());
    let listener = Arc::downgrade(&waiting);
    in_background(move || sql::run(&timeline, &asked, listener)).await
}

fn find(traces: &Traces, id: TraceId) -> Result<Arc<Timeline>, ApiError> {
    traces.get(id).ok_or_else(|| ApiError(StatusCode::NOT_FOUND, "That trace is not open in this server.".into()))
}

/// A slow answer must not hold up the others.
async fn in_background<Answer: Serialize>(
    work: impl FnOnce() -> Result<Answer> + Send + 'static,
) -> Result<Response, ApiError> {
    let outcome = tokio::task::spawn_blocking(|| work().map(|answer| Json(answer).into_response())).await;
    Ok(outcome.map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))??)
}

#[test]
fn the_page_has_these_types() {
    use hiprofiler_analysis::reports::{latency::distributions::Distributions, slices::Total};
    use hiprofiler_analysis::{heap::HeldCurve, pages::Comparison};
    type Drawn =
        (outline::Outline, window::Window, details::Details, search::Found, frames::LateFrames, locate::Located);
    type Summed = (stacks::Flame, Comparison, HeldCurve, Distributions);
    type Listed = (range::Listing<range::ThreadTimes>, Total, range::LogLine, capture::Capture, sql::Rows);
    hiprofiler_page_types::check::<(Drawn, Summed, Listed)>("timeline");
}
