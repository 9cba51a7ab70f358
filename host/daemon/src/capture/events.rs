//! What has happened to a capture's plugins, for `SubscribeProfilerEvt`. A late subscriber gets it all.

use hiprofiler_protos::upstream::ProfilerPluginState;
use hiprofiler_protos::upstream::profiler_plugin_state::{Event, State};
use tokio::sync::watch;

use crate::catalog::Plugin;

#[derive(Debug, Default)]
struct History {
    events: Vec<ProfilerPluginState>,
    ended: bool,
}

#[derive(Debug, Default)]
pub struct Events(watch::Sender<History>);

impl Events {
    pub(super) fn add(&self, plugin: &Plugin, event: Event, detail: &str) {
        let failed = matches!(event, Event::PluginErr | Event::RunningErr);
        let event = ProfilerPluginState {
            name: plugin.name().to_owned(),
            state: if failed { State::Registered } else { State::InSession }.into(),
            event: event.into(),
            version: plugin.package.manifest.version.clone(),
            error_code: if failed { event.as_str_name().to_owned() } else { String::new() },
            event_detail: detail.to_owned(),
        };
        self.0.send_modify(|history| history.events.push(event));
    }

    pub(super) fn end(&self) {
        self.0.send_modify(|history| history.ended = true);
    }

    pub(super) async fn ended(&self) {
        let _ = self.0.subscribe().wait_for(|history| history.ended).await;
    }

    /// The events so far.
    pub fn all(&self) -> Vec<ProfilerPluginState> {
        self.0.borrow().events.clone()
    }

    /// Waits for the events after the first `seen`. There are none only when the capture has finished.
    pub async fn after(&self, seen: usize) -> Vec<ProfilerPluginState> {
        let mut history = self.0.subscribe();
        let history = history.wait_for(|history| history.ended || history.events.len() > seen).await;
        history.map(|history| history.events[seen..].to_vec()).unwrap_or_default()
    }
}
