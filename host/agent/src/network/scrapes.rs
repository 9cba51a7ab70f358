//! Serves the page of metrics and the health checks. Each waits for the agent, so that one that hangs is not healthy.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::Task;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    pub text: String,
    pub is_ready: bool,
}

#[derive(Default)]
struct Exchange {
    wanted: Notify,
    page: watch::Sender<Page>,
}

#[derive(Default)]
pub struct Scrapes {
    exchange: Arc<Exchange>,
    /// The address that was asked for, and the one that it got.
    server: RefCell<Option<([SocketAddr; 2], Task)>>,
}

impl Scrapes {
    /// After a failure it listens where it did before.
    pub async fn listen(&self, address: Option<SocketAddr>) -> Result<Option<SocketAddr>> {
        let Some(address) = address else {
            self.server.take();
            return Ok(None);
        };
        if let Some(([_, bound], _)) = self.server.borrow().as_ref().filter(|(known, _)| known.contains(&address)) {
            return Ok(Some(*bound));
        }
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}, as a user with no privileges"))?;
        let bound = listener.local_addr()?;
        let routes = ["/metrics", "/healthz", "/readyz"]
            .into_iter()
            .fold(axum::Router::new(), |all, path| all.route(path, get(answer)));
        let serving = axum::serve(listener, routes.with_state(self.exchange.clone()));
        self.server.replace(Some(([address, bound], Task::spawn(async { drop(serving.await) }))));
        Ok(Some(bound))
    }

    pub async fn next(&self, page: Option<Page>) {
        page.map(|page| self.exchange.page.send_replace(page));
        self.exchange.wanted.notified().await;
    }
}

async fn answer(State(exchange): State<Arc<Exchange>>, uri: Uri) -> Response {
    let mut page = exchange.page.subscribe();
    exchange.wanted.notify_one();
    if tokio::time::timeout(PATIENCE, page.changed()).await.is_err() {
        return (StatusCode::SERVICE_UNAVAILABLE, "the agent does not answer\n").into_response();
    }
    let page = page.borrow();
    match uri.path() {
        "/metrics" => {
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text.clone()).into_response()
        }
        "/readyz" if !page.is_ready => (StatusCode::SERVICE_UNAVAILABLE, "it is not sampling\n").into_response(),
        _ => "ok\n".into_response(),
    }
}
