//! The API behind the control page. It is a client of daemons, as the commands are, and keeps the user's devices,
//! configs and captures under `HIPROFILER_HOME`.

mod captures;
mod configs;
mod contents;
mod counters;
mod devices;
mod files;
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

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRef;
use axum::routing::{get, post};
use hiprofiler_home::Home;
use hiprofiler_web::Traces;

/// The page's state. Each call takes the parts that it needs, and clones share them.
#[derive(Clone, FromRef)]
pub struct Control {
    home: Home,
    opened: Arc<traces::Opened>,
    links: Arc<links::Links>,
    captures: Arc<captures::Captures>,
}

impl Control {
    /// `traces` are those that the timeline shows.
    pub fn new(traces: Traces) -> Self {
        hiprofiler_client::output::report_file_size_limit_as_error();
        let (opened, links, captures) = (Arc::new(traces::Opened::new(traces)), Arc::default(), Arc::default());
        Self { home: Home::from_environment(), opened, links, captures }
    }

    /// Calls that reach a daemon take `device`, an ssh address. Without it, they mean this machine.
    pub fn router(&self) -> Router {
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
}

#[test]
fn the_page_has_these_types() {
    type Reads = (links::Greeting, devices::Saved, processes::Process, plugins::PluginList, plugins::Reviewed);
    type Records = (configs::Checked, saved_configs::Saved, captures::CaptureList, counters::Shown, sessions::Session);
    hiprofiler_page_types::check::<(Reads, Records)>("control");
}
