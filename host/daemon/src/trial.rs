//! Runs one plugin with no daemon, through the same broker, sandbox and limits as a capture.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hiprofiler_protos::v1::Receipt;
use hiprofiler_sandbox::Tap;

use crate::caller::Caller;
use crate::capture::{Capture, Feed, Plan, Seat};
use crate::catalog::{Catalog, Plugin};
use crate::{Home, Settings};

/// A short capture would never reach a checkpoint, and that callback needs trying too.
const CHECKPOINT_PERIOD: Duration = Duration::from_millis(700);

/// What to try.
pub struct Trial {
    /// The plugin's file. It is granted all that its manifest asks for.
    pub file: Vec<u8>,
    /// An encoded message of its config type.
    pub config: Vec<u8>,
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
        let mut seat = Seat::new(Arc::new(Plugin::from_file(self.file).map_err(plain)?), &limits);
        seat.config = self.config.into();
        seat.sample_interval_ms = self.sample_interval_ms.unwrap_or(seat.sample_interval_ms);
        let caller = Caller::Administrator { uid: rustix::process::geteuid().as_raw() };
        let plan = Plan { seats: vec![seat], duration: Some(self.duration), ..Plan::empty(caller, limits) };
        let capture = Capture::new(plan).map_err(plain)?;
        if capture.start(&Arc::new(catalog), self.tap).await.is_ok() {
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
        Ok(capture.receipt(true))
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
