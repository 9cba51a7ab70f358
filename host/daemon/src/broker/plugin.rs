//! The calls of `hiprofiler:plugin`, which need no grant.

use hiprofiler_contract::host::{self, Clocks, Context};
use hiprofiler_contract::{Violation, outputs};
use hiprofiler_protos::v1::ClockSnapshot;

use super::{Broker, undeclared};
use crate::clock;

impl host::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        Ok(())
    }

    fn now(&mut self) -> Result<Clocks, Violation> {
        Ok(clocks(clock::snapshot()))
    }

    fn get_context(&mut self) -> Result<Context, Violation> {
        let system = rustix::system::uname();
        Ok(Context {
            kernel_release: system.release().to_string_lossy().into_owned(),
            architecture: system.machine().to_string_lossy().into_owned(),
            page_size: rustix::param::page_size() as u32,
            ticks_per_second: rustix::param::clock_ticks_per_second() as u32,
            clock_resolutions: clocks(clock::resolutions()),
            sample_interval_ms: self.sample_interval_ms,
        })
    }
}

impl outputs::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        Ok(())
    }

    /// The handle is the stream's index in the manifest.
    fn output_new(&mut self, name: String) -> Result<u32, Violation> {
        let index = self.plugin.package.manifest.all_outputs().position(|output| output == name);
        index.map(|index| index as u32).ok_or_else(|| undeclared(format_args!("opened the output {name:?}")))
    }
}

fn clocks(snapshot: ClockSnapshot) -> Clocks {
    let ClockSnapshot { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw } = snapshot;
    Clocks { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw }
}
