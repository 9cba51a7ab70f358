//! The calls of `hiprofiler:plugin`, which need no grant.

use hiprofiler_contract::host::{self, Aim, Clocks, Context};
use hiprofiler_contract::{Violation, outputs};
use hiprofiler_protos::v1::ClockSnapshot;
use hiprofiler_protos::v1::log_line::Level;

use super::{Broker, target, undeclared};
use crate::clock;

impl host::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        Ok(())
    }

    fn now(&mut self) -> Result<Clocks, Violation> {
        Ok(clocks(clock::snapshot()))
    }

    fn get_target(&mut self) -> Result<Aim, Violation> {
        let Some(whole) = &self.capture.plan().target else { return Ok(Aim::WholeSystem) };
        let Some((target, withheld)) = target::within_grant(whole, &self.access) else { return Ok(Aim::Withheld) };
        if withheld > 0 && !std::mem::replace(&mut self.has_told_of_withheld, true) {
            self.ledger.log(Level::Warning, &format!("it may not observe {withheld} of the target's processes"));
        }
        Ok(Aim::Processes(target))
    }

    fn get_group(&mut self) -> Result<String, Violation> {
        let target = self.capture.plan().target.as_ref().filter(|it| target::within_grant(it, &self.access).is_some());
        Ok(target.map(|target| target.group.clone()).unwrap_or_default())
    }

    fn wants_compact(&mut self) -> Result<bool, Violation> {
        Ok(self.capture.plan().is_compact)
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
