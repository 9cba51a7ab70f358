//! Watches markers, and asks the flight recorder for a snapshot when a named slice runs over its budget.

mod watch;

use hiprofiler_marker_format::{plain_name, tags};
use hiprofiler_sdk::markers::{Clock, Options, Reader};
use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, host, recorder, warn};

use messages::slow_slice::{Config, Report};
use watch::Watch;

hiprofiler_sdk::include_messages!();

struct SlowSlice {
    reader: Reader,
    watch: Watch,
    takes_snapshots: bool,
}

impl Plugin for SlowSlice {
    type Config = Config;
    type Report = Report;

    fn start(config: Config) -> Result<Self> {
        let budget_ms = if config.budget_ms == 0.0 { 16.6 } else { config.budget_ms };
        if !(0.0..1e9).contains(&budget_ms) {
            return Err(format!("budget_ms is {budget_ms}, and must be a positive number of milliseconds").into());
        }
        let slice = if config.slice.is_empty() { "FlushVsync" } else { plain_name(&config.slice) };
        Ok(Self {
            watch: Watch::new(slice, (budget_ms * 1e6) as u64),
            reader: Reader::open(&Options { tags: tags::ALL, apps: config.apps, clock: Clock::Boot })?,
            takes_snapshots: true,
        })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<Report>> {
        let markers = self.reader.read()?;
        let mut overruns: Vec<_> = markers.iter().filter_map(|marker| self.watch.follow(marker)).collect();
        // A slice that hangs never ends, so look at the open ones too, once there is no backlog that might end them.
        if markers.is_empty() {
            overruns.extend(self.watch.stuck(host::now().boot));
        }
        let Some(worst) = overruns.iter().max_by_key(|overrun| overrun.duration_ns) else { return Ok(None) };
        if self.takes_snapshots {
            let reason = format!("{} took {:.1} ms", worst.name, worst.duration_ns as f64 / 1e6);
            if let Err(error) = recorder::request_snapshot(&reason) {
                warn!("slow slices are recorded without snapshots: {error}");
                self.takes_snapshots = false;
            }
        }
        Ok(Some(Report { overruns }))
    }
}

export_plugin!(SlowSlice);
