//! How a request fails.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

/// A status and a message, which is sent as plain text and which the page shows. `?` makes one with status 400.
#[derive(Debug)]
pub struct ApiError(pub StatusCode, pub String);

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{:#}", error.into()))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
