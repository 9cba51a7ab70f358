//! The listener and the routes.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use axum::{Router, middleware};

use crate::guard::{self, Guard};
use crate::{TraceId, Traces, assets};

/// The page's server. It listens on loopback, and answers only requests that have its token.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    token: String,
    traces: Traces,
    control: Option<Router>,
}

impl Server {
    /// Listens at once, on any free port if `port` is 0. Requests wait until [`Server::run`].
    pub fn bind(port: u16, traces: Traces) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on port {port}: choose another, or leave out --port"))?;
        listener.set_nonblocking(true)?;
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(anyhow::Error::msg)?;
        let token = hex::encode(random);
        Ok(Self { address: listener.local_addr()?, listener, token, traces, control: None })
    }

    /// Adds the control page's routes under `/api/control`, behind the same guard.
    #[must_use]
    pub fn with_control(self, control: Router) -> Self {
        Self { control: Some(control), ..self }
    }

    /// The address of a trace's timeline, or else of the control page.
    pub fn url(&self, trace: Option<TraceId>) -> String {
        let place = trace.map_or(String::new(), |id| format!("#/trace/{id}"));
        format!("http://{}/?token={}{place}", self.address, self.token)
    }

    /// Answers requests until the future is dropped.
    pub async fn run(self) -> Result<()> {
        let remedy = "this server shows one trace: for the control page, run `hiprofiler view` with no file";
        let refusal = || Router::new().fallback((StatusCode::NOT_FOUND, remedy));
        let routes = assets::router(&self.token, self.control.is_some())
            .nest("/api/traces", crate::api::router(self.traces))
            .nest("/api/control", self.control.unwrap_or_else(refusal))
            .fallback((StatusCode::NOT_FOUND, "there is nothing at this address"));
        let guarded = routes.layer(middleware::from_fn_with_state(Guard::new(&self.token), guard::admit));
        let listener = tokio::net::TcpListener::from_std(self.listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
        Ok(axum::serve(listener, guarded).await?)
    }
}
