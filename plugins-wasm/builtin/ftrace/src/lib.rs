//! Kernel events, from any tracepoint.

mod categories;
mod context;
mod encoder;
mod generic;
mod kernel;
mod markers;
mod output;
mod plan;
mod records;
mod schema;
mod settings;
mod threads;

use std::collections::BTreeMap;

use hiprofiler_sdk::markers::Reader;
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin, files, host, warn};

use context::Symbols;
use kernel::Kernel;
use messages::TracePluginConfig;
use messages::ftrace_cpu_stats_msg::Status;
use output::EventOutput;
use records::Records;
use settings::Settings;

hiprofiler_sdk::include_messages!();

/// The host's limit.
const MOST_RECORD_BYTES: usize = 16 << 20;
const MOST_KEPT_NAMES: usize = 1 << 15;

struct Ftrace {
    settings: Settings,
    /// `None` when only markers are recorded.
    kernel: Option<Kernel>,
    markers: Option<Reader>,
    records: Records,
    main: Output,
    events: EventOutput,
    /// Each segment's thread names. SmartPerf, which skips this stream, is unsafe with more than one record of them.
    names: Output,
    /// For that one record, at the stop. Beyond the limit the earliest stay: a later process is named by its events.
    kept_names: BTreeMap<i32, String>,
}

impl Plugin for Ftrace {
    type Config = TracePluginConfig;
    /// Records are written as they are encoded, never returned.
    type Report = ();

    fn start(config: TracePluginConfig) -> Result<Self> {
        let settings = Settings::new(config);
        settings.warnings.iter().for_each(|warning| warn!("{warning}"));
        let mut records = Records::default();
        let kernel = if settings.wants_kernel_events() { Kernel::prepare(&settings, &mut records)? } else { None };
        let markers = match settings.markers.as_ref().map(|wanted| markers::open(wanted, settings.options.clock)) {
            Some(Err(error)) if kernel.is_some() => {
                warn!("markers are not recorded: {error}");
                None
            }
            opened => opened.transpose()?,
        };
        if kernel.is_none() && markers.is_none() {
            return Err("it has nothing to record: name an event that this kernel has in ftrace_events, such as \
                        \"sched/sched_switch\", or a category in hitrace_categories"
                .into());
        }
        let host::Context { kernel_release, clock_resolutions, .. } = host::get_context();
        let clocks = context::clocks(host::now(), clock_resolutions, &kernel_release);
        let events = EventOutput::new(kernel_release, settings.trace_clock());
        let (main, names) = (Output::main(), Output::named("names"));
        let plugin = Self { settings, kernel, markers, records, main, events, names, kept_names: BTreeMap::new() };

        plugin.main.write_preamble(&clocks);
        plugin.main.write_preamble(&plugin.statistics(Status::TraceStart)?);
        if let Some(kernel) = &plugin.kernel {
            if plugin.settings.kernel_symbols {
                plugin.write_symbols();
            }
            kernel.tracer.start()?;
        }
        Ok(plugin)
    }

    fn report(&mut self, why: Wake) -> Result<Option<()>> {
        let has_caught_up = match (why, &mut self.kernel) {
            (Wake::Probe, Some(kernel)) => kernel.read(&mut self.records)?,
            _ => true,
        };
        if let (Wake::Probe, Some(reader)) = (why, &self.markers) {
            markers::read(reader, &mut self.records)?;
        }
        // Larger records are smaller for each event, and more is about to come.
        self.write_events(has_caught_up);
        if self.kernel.as_ref().is_some_and(|kernel| kernel.threads.is_full()) {
            self.write_thread_names();
        }
        Ok(None)
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.write_all_events();
        self.write_thread_names();
        Ok(())
    }

    fn stop(mut self) -> Result<()> {
        self.write_all_events();
        let names = self.take_thread_names();
        self.kept_names.extend(names);
        if !self.kept_names.is_empty() {
            self.main.write_encoded(&context::thread_names(std::mem::take(&mut self.kept_names)));
        }
        self.main.write_encoded(&self.statistics(Status::TraceEnd)?);
        Ok(())
    }
}

impl Ftrace {
    fn write_all_events(&mut self) {
        if let Some(kernel) = &mut self.kernel {
            kernel.encode(&mut self.records, true);
        }
        self.write_events(true);
    }

    fn write_events(&mut self, even_unfinished: bool) {
        self.records.take(even_unfinished).into_iter().for_each(|record| self.events.write(record));
    }

    fn statistics(&self, status: Status) -> Result<Vec<u8>> {
        let cpus = self.kernel.as_ref().map(|kernel| kernel.tracer.statistics()).transpose()?;
        Ok(context::statistics(status, self.settings.trace_clock(), &cpus.unwrap_or_default()))
    }

    fn write_symbols(&self) {
        let Symbols { record, left_out } = match files::read("/proc/kallsyms") {
            Ok(text) => Symbols::of(&text, MOST_RECORD_BYTES),
            Err(error) => return warn!("the trace has no kernel symbols: {error}"),
        };
        if record.as_slice().is_empty() {
            return warn!(
                "the kernel hides its symbols' addresses, which take CAP_SYSLOG and kernel.kptr_restrict below 2"
            );
        }
        self.main.write_preamble(record.as_slice());
        if left_out > 0 {
            host::count_loss("they are over the size of one record", "kernel symbols", left_out as u64);
        }
    }

    fn take_thread_names(&mut self) -> Vec<(i32, String)> {
        self.kernel.as_mut().map(|kernel| kernel.threads.take_names()).unwrap_or_default()
    }

    fn write_thread_names(&mut self) {
        let names = self.take_thread_names();
        for (tid, name) in &names {
            if self.kept_names.len() < MOST_KEPT_NAMES || self.kept_names.contains_key(tid) {
                self.kept_names.insert(*tid, name.clone());
            }
        }
        if !names.is_empty() {
            self.names.write_encoded(&context::thread_names(names));
        }
    }
}

export_plugin!(Ftrace);
