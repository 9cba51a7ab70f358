//! Runs one plugin with no daemon, through the same broker, sandbox and limits as a capture.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hiprofiler_built_in::built_in_file;
use hiprofiler_manifest::ProcessScope;
use hiprofiler_protos::v1::Receipt;
use hiprofiler_sandbox::Tap;
use prost::Message;
use prost_reflect::DynamicMessage;

use crate::caller::Caller;
use crate::capture::{Capture, Feed, Plan, Seat};
use crate::catalog::{Catalog, Plugin};
use crate::{Home, Settings};

/// A short capture would never reach a checkpoint, and that callback needs trying too.
const CHECKPOINT_PERIOD: Duration = Duration::from_millis(700);
const SAMPLER: &str = "hiperf-plugin";
const SAMPLER_CONFIG: &str = "record_args: '-a -e sw-cpu-clock -f 99 --call-stack dwarf'";

/// What to try.
pub struct Trial {
    /// The plugin's file. It is granted all that its manifest asks for.
    pub file: Vec<u8>,
    /// An encoded message of its config type.
    pub config: Vec<u8>,
    /// If given, the only process that it may observe.
    pub pid: Option<u32>,
    /// In place of the manifest's.
    pub sample_interval_ms: Option<u32>,
    /// How long it runs.
    pub duration: Duration,
    /// Sees all that the plugin is told and all that it writes.
    pub tap: Option<Tap>,
}

impl Trial {
    /// Runs it, with the limits and the cache in `home`. A plugin's failure is in the receipt, and is no error.
    /// It ends early once `stop` is ready.
    pub async fn run(self, home: &Home, stop: impl Future<Output = ()>) -> Result<Receipt> {
        let (catalog, limits) = open_catalog(home)?;
        let mut plugin = Plugin::from_file(self.file).map_err(plain)?;
        self.pid.into_iter().for_each(|pid| plugin.granted.processes = vec![ProcessScope::Pid(pid)]);
        let mut seat = Seat::new(Arc::new(plugin), &limits);
        seat.config = self.config.into();
        seat.sample_interval_ms = self.sample_interval_ms.unwrap_or(seat.sample_interval_ms);
        // An unwinder is tried on what the built-in sampler takes of the processes that it may read.
        let unwinder = seat.plugin.package.manifest.unwinder.is_some().then(|| seat.clone());
        if let Some(Seat { plugin, .. }) = &unwinder {
            let mut sampler = Plugin::from_file(built_in_file(SAMPLER).unwrap_or_default()).map_err(plain)?;
            sampler.granted.processes.clone_from(&plugin.granted.processes);
            let message = sampler.package.pool()?.get_message_by_name(&sampler.package.manifest.schema.config);
            let config =
                DynamicMessage::parse_text_format(message.context("the sampler has no config")?, SAMPLER_CONFIG)?;
            seat = Seat::new(Arc::new(sampler), &limits);
            seat.config = config.encode_to_vec().into();
        }
        let caller = Caller::Administrator { uid: rustix::process::geteuid().as_raw() };
        let plan = Plan { seats: vec![seat], duration: Some(self.duration), ..Plan::empty(caller, limits) };
        let capture = Capture::new(plan).map_err(plain)?;
        let mut tap = self.tap;
        unwinder.iter().for_each(|seat| capture.unwinders.set_only(seat.clone(), tap.take()));
        if capture.start(&Arc::new(catalog), tap).await.is_ok() {
            let mut feed = Feed::new(capture.clone());
            let drain = async { while feed.next().await.is_some() {} };
            let steer = async {
                let mut stop = std::pin::pin!(stop);
                while tokio::time::timeout(CHECKPOINT_PERIOD, &mut stop).await.is_err() {
                    capture.request_cut();
                }
                capture.stop();
                std::future::pending().await
            };
            tokio::select! {
                () = drain => {}
                () = steer => {}
            }
        }
        let receipt = capture.receipt(true);
        if let (Some(_), [sampler]) = (unwinder, &receipt.plugins[..]) {
            ensure!(sampler.failure.is_empty(), "nothing could be sampled for the unwinder: {}", sampler.failure);
            bail!("no process that has the unwinder's first symbol was running: start one, and try again");
        }
        Ok(receipt)
    }
}

/// A plugin's machine code, from the cache in `home` or from a compiling worker.
pub fn machine_code(file: Vec<u8>, home: &Home) -> Result<Vec<u8>> {
    Ok(open_catalog(home)?.0.machine_code(&Plugin::from_file(file).map_err(plain)?)?)
}

fn open_catalog(home: &Home) -> Result<(Catalog, crate::Limits)> {
    home.prepare()?;
    let limits = Settings::read(home)?.limits;
    Ok((Catalog::new(home, limits), limits))
}

fn plain(status: tonic::Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}
