//! The API behind the control page. It is a client of daemons, as the commands are, and keeps the user's devices,
//! configs and captures under `HIPROFILER_HOME`.

mod captures;
mod configs;
mod counters;
mod devices;
mod form;
mod http;
mod library;
mod links;
mod plugins;
mod processes;
mod saved_configs;
mod sessions;
mod tail;
mod tally;
mod traces;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::{get, post};
use hiprofiler_daemon::Home;
use hiprofiler_web::{TraceId, Traces};

type Shared = axum::extract::State<Arc<Control>>;

/// The page's state, which all of its calls share.
pub struct Control {
    home: Home,
    traces: Traces,
    /// What we have opened, so that a deleted capture can be closed.
    opened: Mutex<BTreeMap<TraceId, PathBuf>>,
    links: links::Links,
    captures: captures::Captures,
}

impl Control {
    /// `traces` are those that the timeline shows.
    pub fn new(traces: Traces) -> Arc<Self> {
        hiprofiler_client::output::report_file_size_limit_as_error();
        let (opened, links, captures) = Default::default();
        Arc::new(Self { home: Home::from_environment(), traces, opened, links, captures })
    }

    /// Calls that reach a daemon take `device`, an ssh address. Without it, they mean this machine.
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/devices", get(devices::list).put(devices::save).delete(devices::remove))
            .route("/daemon", get(links::describe).delete(links::disconnect))
            .route("/processes", get(processes::list))
            .route("/plugins", get(plugins::list).put(plugins::install).delete(plugins::remove))
            .route("/plugins/review", post(plugins::review))
            .route("/config/check", post(configs::check))
            .route("/config/preset", post(configs::preset))
            .route("/configs", get(saved_configs::list))
            .route("/configs/file", get(saved_configs::read).put(saved_configs::save).delete(saved_configs::remove))
            .route("/captures", get(captures::list).post(captures::start))
            .route("/captures/{id}", axum::routing::delete(traces::delete))
            .route("/captures/{id}/stop", post(captures::stop))
            .route("/captures/{id}/counters", get(captures::counters))
            .route("/captures/{id}/config", get(traces::config))
            .route("/captures/{id}/download", get(traces::download))
            .route("/captures/{id}/open", post(traces::open_capture))
            .route("/import", post(traces::import))
            .route("/open", post(traces::open_path))
            .route("/sessions", get(sessions::list))
            .route("/sessions/stop", post(sessions::stop))
            .route("/sessions/snapshot", post(sessions::snapshot))
            .with_state(self.clone())
    }

    /// Ends our captures, and returns when their files are complete and our daemons have gone.
    pub async fn close(&self) {
        self.captures.finish_all().await;
        self.links.close_all().await;
    }

    /// A folder in the home that only its owner can enter. It is made if it is missing.
    fn folder(&self, name: &str) -> Result<PathBuf> {
        self.home.prepare()?;
        self.home.private_folder(name).with_context(|| format!("cannot make {}", self.home.path().join(name).display()))
    }
}

/// Nothing under our locks is left half done by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces a file whole or not at all.
fn write_file(path: &std::path::Path, bytes: &[u8]) -> Result<()> {
    let mut file = hiprofiler_client::output::PendingFile::create(path)?;
    std::io::Write::write_all(&mut file, bytes)?;
    file.finish()
}
