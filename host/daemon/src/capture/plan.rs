//! Checks a request, and settles what a capture will run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hiprofiler_access::group;
use hiprofiler_protos::UPSTREAM_PLUGINS;
use hiprofiler_protos::upstream::profiler_session_config::BufferConfig;
use hiprofiler_protos::upstream::profiler_session_config::buffer_config::Policy;
use hiprofiler_protos::upstream::{CreateSessionRequest, ProfilerPluginConfig};
use hiprofiler_protos::v1::{KeepLast, Target};
use tonic::Status;

use super::Ledger;
use crate::Limits;
use crate::caller::Caller;
use crate::catalog::{Catalog, Plugin};
use crate::clock::StampClock;

const PAGE_BYTES: usize = 4096;
const DEFAULT_PAGES: u32 = 16384;
const MAX_PAGES: u32 = 131_072;
const DEFAULT_SPLIT_MIB: u32 = 200;
const MAX_PLUGINS: usize = 256;
const MAX_TARGET_LENGTH: usize = 4096;
/// Every receipt repeats it.
const MAX_COMMAND_BYTES: usize = 512;
const MAX_KEPT_BYTES: u64 = 16 << 30;
const MAX_GUEST_KEPT_BYTES: u64 = 512 << 20;
/// A flight recorder with no limit of its own may take one part in this many.
const KEPT_SHARE_OF_MEMORY: u64 = 10;

#[derive(Debug, Clone)]
pub struct Plan {
    pub caller: Caller,
    pub limits: Limits,
    pub seats: Vec<Seat>,
    /// The plugins that were asked for and that this daemon does not have.
    pub missing: Vec<String>,
    pub warnings: Vec<String>,
    /// `None` for the whole system.
    pub target: Option<Target>,
    /// Whether the last receipt says what the processes were.
    pub names_processes: bool,
    /// The plugins without which it fails.
    pub required: Vec<String>,
    /// Whether plugins should write columns, and not upstream's messages.
    pub is_compact: bool,
    pub duration: Option<Duration>,
    pub keep_last: Option<KeepLast>,
    /// For a reader that sums: no segment goes far past a multiple of this, and processes are told as they are met.
    pub period_ns: Option<u64>,
    pub split_at_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
    /// Whether a stop abandons the records that the reader has not taken yet.
    pub discard_at_stop: bool,
}

/// One plugin's place in a capture.
#[derive(Debug, Clone)]
pub struct Seat {
    pub plugin: Arc<Plugin>,
    pub config: Bytes,
    pub sample_interval_ms: u32,
    pub clock: StampClock,
    pub buffer_bytes: usize,
    pub policy: Policy,
    pub ledger: Arc<Ledger>,
    warning: Option<String>,
}

impl Seat {
    pub fn new(plugin: Arc<Plugin>, limits: &Limits) -> Self {
        Self {
            config: Bytes::new(),
            sample_interval_ms: plugin.package.manifest.sample_interval_ms,
            clock: StampClock::default(),
            buffer_bytes: DEFAULT_PAGES as usize * PAGE_BYTES,
            policy: Policy::Recycle,
            warning: None,
            ledger: Arc::new(Ledger::new(&plugin, limits)),
            plugin,
        }
    }

    fn configure(&mut self, config: &ProfilerPluginConfig) -> Result<(), Status> {
        let (name, digest) = (self.plugin.name(), &self.plugin.package.digest);
        if !config.plugin_sha256.is_empty() && !config.plugin_sha256.trim().eq_ignore_ascii_case(digest) {
            return Err(Status::failed_precondition(format!(
                "the config pins {name} to {:?}, but the one here is {digest}: install that version, or change plugin_sha256",
                config.plugin_sha256
            )));
        }
        // A copy, so that the whole request is not kept alive.
        self.config = Bytes::copy_from_slice(&config.config_data);
        if config.sample_interval != 0 {
            self.sample_interval_ms = config.sample_interval;
        }
        self.warning = None;
        let reason = match StampClock::named(&config.clock) {
            _ if config.clock.is_empty() => return Ok(()),
            None => "no such clock can stamp a record",
            Some(clock)
                if clock != StampClock::default() && UPSTREAM_PLUGINS.iter().any(|known| known.name == name) =>
            {
                "SmartPerf would misplace its records"
            }
            Some(clock) => {
                self.clock = clock;
                return Ok(());
            }
        };
        self.warning = Some(format!(
            "{name} uses the clock \"realtime\" and not {:?}: {reason}",
            hiprofiler_text::truncated(&config.clock, 64)
        ));
        Ok(())
    }
}

impl Plan {
    /// A capture with no plugin and no end.
    pub fn empty(caller: Caller, limits: Limits) -> Self {
        Self {
            caller,
            limits,
            seats: Vec::new(),
            missing: Vec::new(),
            warnings: Vec::new(),
            target: None,
            names_processes: false,
            required: Vec::new(),
            is_compact: false,
            duration: None,
            keep_last: None,
            period_ns: None,
            split_at_bytes: None,
            max_bytes: None,
            discard_at_stop: false,
        }
    }

    /// The plan for a capture that ends up in a file.
    pub fn new(
        request: &CreateSessionRequest,
        catalog: &Catalog,
        caller: Caller,
        limits: Limits,
    ) -> Result<Self, Status> {
        let session = request.session_config.clone().unwrap_or_default();
        let split_mib =
            if session.split_file_max_size_mb == 0 { DEFAULT_SPLIT_MIB } else { session.split_file_max_size_mb };
        let mut plan = Self {
            duration: (session.sample_duration != 0).then(|| Duration::from_millis(session.sample_duration.into())),
            period_ns: (session.period_ms != 0).then(|| u64::from(session.period_ms) * 1_000_000),
            split_at_bytes: session.split_file.then_some(u64::from(split_mib) << 20),
            max_bytes: (session.result_max_size != 0).then_some(u64::from(session.result_max_size) << 10),
            discard_at_stop: session.discard_cache_data,
            ..Self::empty(caller, limits)
        };
        check_buffers(&session.buffers, request.plugin_configs.len())?;
        let mut named = BTreeSet::new();
        for (index, config) in request.plugin_configs.iter().enumerate() {
            if config.name.is_empty() {
                return Err(Status::invalid_argument(format!("plugin_configs number {} has no name", index + 1)));
            } else if !named.insert(&config.name) {
                let name = &config.name;
                return Err(Status::invalid_argument(format!("the config names {name:?} twice: merge the two blocks")));
            }
            let Some(mut plugin) = catalog.find(&config.name)? else {
                plan.missing.push(hiprofiler_text::truncated(&config.name, 64).to_owned());
                continue;
            };
            if plugin.package.manifest.unwinder.is_some() {
                let name = plugin.name();
                return Err(Status::invalid_argument(format!(
                    "{name} is an unwinder, which serves every capture with stacks: leave it out of the config"
                )));
            }
            // Any local user can be this caller, and kernel addresses would help them attack the kernel.
            plugin.granted.kernel_addresses &= caller != Caller::Anonymous;
            let mut seat = Seat::new(Arc::new(plugin), &limits);
            seat.configure(config)?;
            if let Some(buffer) = session.buffers.get(index).or(session.buffers.first()) {
                seat.policy = buffer.policy();
                let most = if caller.is_administrator() { MAX_PAGES } else { DEFAULT_PAGES };
                seat.buffer_bytes =
                    if buffer.pages == 0 { DEFAULT_PAGES } else { buffer.pages.min(most) } as usize * PAGE_BYTES;
            }
            plan.seats.push(seat);
        }
        if !plan.missing.is_empty() {
            let available = Vec::from_iter(catalog.names()).join(", ");
            let message = format!("not available here: {}. The plugins here are {available}", plan.missing.join(", "));
            if plan.seats.is_empty() {
                return Err(Status::not_found(message));
            }
            plan.warnings.push(message);
        } else if plan.seats.is_empty() {
            plan.warnings.push("the config names no plugin, so the trace will be empty".into());
        }
        Ok(plan)
    }

    pub fn set_target(&mut self, target: Option<Target>) -> Result<(), Status> {
        if target.as_ref().is_some_and(|it| it.pids.len().max(it.tids.len()).max(it.app.len()) > MAX_TARGET_LENGTH) {
            let most = MAX_TARGET_LENGTH;
            return Err(Status::invalid_argument(format!("a target may have {most} ids, or a name of {most} bytes")));
        }
        if let Some(name) = target.as_ref().map(|it| &it.group).filter(|name| !name.is_empty()) {
            group::parse(name).and_then(|it| group::check(&it)).map_err(|error| Status::not_found(error.message))?;
        }
        self.names_processes = target.is_some();
        self.target =
            target.filter(|it| !(it.pids.is_empty() && it.tids.is_empty() && it.app.is_empty() && it.group.is_empty()));
        Ok(())
    }

    /// The launched command, for the receipt. A word that is not plain is quoted.
    pub fn command(&self) -> String {
        let shown = |word: &String| {
            let word = hiprofiler_text::truncated(word, MAX_COMMAND_BYTES);
            let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c));
            if is_plain { word.to_owned() } else { format!("{word:?}") }
        };
        let words = self.target.iter().flat_map(|target| &target.command).take(MAX_COMMAND_BYTES / 2);
        hiprofiler_text::truncated(&Vec::from_iter(words.map(shown)).join(" "), MAX_COMMAND_BYTES).to_owned()
    }

    /// Makes the capture a flight recorder. `has_buffers` says that the config gives their sizes.
    pub fn set_keep_last(&mut self, mut keep_last: KeepLast, has_buffers: bool) -> Result<(), Status> {
        let most = if self.caller.is_administrator() { MAX_KEPT_BYTES } else { MAX_GUEST_KEPT_BYTES };
        if keep_last.bytes > most {
            let most = hiprofiler_text::size(most);
            return Err(Status::invalid_argument(format!("a flight recorder may keep at most {most}")));
        } else if self.split_at_bytes.is_some() || self.max_bytes.is_some() {
            return Err(Status::invalid_argument(
                "a flight recorder has its own limit: leave out split_file and result_max_size",
            ));
        }
        // The time is what was asked for, and the memory is taken only as far as that needs it.
        if keep_last.bytes == 0 && keep_last.milliseconds != 0 && !has_buffers {
            let least = self.seats.iter().map(|seat| seat.buffer_bytes as u64).sum();
            keep_last.bytes = (super::memory::spare_bytes() / KEPT_SHARE_OF_MEMORY).min(most).max(least);
        }
        self.keep_last = Some(keep_last);
        Ok(())
    }

    pub fn all_warnings(&self) -> Vec<String> {
        self.warnings.iter().chain(self.seats.iter().filter_map(|seat| seat.warning.as_ref())).cloned().collect()
    }

    /// Replaces the configs of the plugins with these names, all of them or none.
    pub fn update(&mut self, configs: &[ProfilerPluginConfig]) -> Result<(), Status> {
        let mut updated = self.clone();
        for config in configs.iter().filter(|config| !self.missing.contains(&config.name)) {
            let seat = updated.seats.iter_mut().find(|seat| seat.plugin.name() == config.name).ok_or_else(|| {
                Status::invalid_argument(format!(
                    "update_configs names {:?}, which is not in this session",
                    config.name
                ))
            })?;
            seat.configure(config)?;
        }
        *self = updated;
        Ok(())
    }
}

fn check_buffers(buffers: &[BufferConfig], plugins: usize) -> Result<(), Status> {
    let fault = if plugins > MAX_PLUGINS {
        format!("the config names {plugins} plugins, and the limit is {MAX_PLUGINS}")
    } else if buffers.len() > 1 && buffers.len() != plugins {
        format!("the config has {} buffers for {plugins} plugins: give one for all, or one for each", buffers.len())
    } else if let Some(buffer) = buffers.iter().find(|buffer| buffer.pages > MAX_PAGES) {
        format!("a buffer has {} pages, and the limit is {MAX_PAGES}", buffer.pages)
    } else if let Some(buffer) = buffers.iter().find(|buffer| Policy::try_from(buffer.policy).is_err()) {
        format!("a buffer has the policy {}: write RECYCLE or FLATTEN", buffer.policy)
    } else {
        return Ok(());
    };
    Err(Status::invalid_argument(fault))
}
