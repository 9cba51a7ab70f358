//! What the handlers share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use axum::Json;
use axum::body::Body;
use hiprofiler_web::ApiError;
use tokio_stream::StreamExt;

pub type Answer<T> = Result<Json<T>, ApiError>;
pub type Done = Result<(), ApiError>;

/// A request's body, or the error `too_large`.
pub async fn read_body(body: Body, limit: u64, too_large: &str) -> Result<Vec<u8>> {
    let (mut pieces, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    // All of it is read, since a browser that is still sending does not see the answer.
    while let Some(piece) = pieces.next().await.transpose()? {
        size += piece.len() as u64;
        if size <= limit {
            bytes.extend_from_slice(&piece);
        }
    }
    if size > limit {
        bail!("{too_large}");
    }
    Ok(bytes)
}

/// Nothing under our locks is left half done by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
