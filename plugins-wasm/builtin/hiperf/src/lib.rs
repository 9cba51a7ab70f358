//! hiperf-plugin: samples with their stacks, from typed settings or from hiperf's `record_args`.

mod arguments;
mod typed;

use hiprofiler_sdk::perf::{CallGraph, Entry, Happening};
use hiprofiler_sdk::sampling::StackSampler;
use hiprofiler_sdk::stacks::{StackWriter, Thread, flat_bytes};
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin, host, info, warn};

use arguments::Arguments;
use messages::HiperfPluginConfig;

hiprofiler_sdk::include_messages!();

/// A larger share of truncated stacks is a warning, and a smaller one is only in the receipt.
const TRUNCATED_PERCENT_TO_WARN_OF: f64 = 1.0;
const KERNEL_NAME_BYTES: usize = 15;

/// Only those that the options leave open.
fn remedies_for_loss(options: &hiprofiler_sdk::perf::Options) -> String {
    let is_dwarf = options.call_graph == CallGraph::Dwarf;
    let has_largest_buffer = options.buffer_pages == 1024 || (options.buffer_pages == 0 && is_dwarf);
    let copies_much = is_dwarf && !(1..=16384).contains(&options.stack_bytes);
    let remedies = [
        (!has_largest_buffer).then_some("raise -m"),
        Some(if options.period == 0 { "lower -f" } else { "raise the period" }),
        copies_much.then_some("copy less of each stack, as with dwarf,16384"),
    ];
    Vec::from_iter(remedies.into_iter().flatten()).join(", or ")
}

struct Hiperf {
    sampler: StackSampler,
    arguments: Arguments,
    /// Under `--data-limit`.
    bytes_left: u64,
    samples: u64,
    truncated: u64,
    has_lost: bool,
}

impl Plugin for Hiperf {
    type Config = HiperfPluginConfig;
    type Report = ();

    fn start(config: HiperfPluginConfig) -> Result<Self> {
        let arguments = Arguments::parse(&config.record_args, config.sampling.map(typed::arguments))?;
        for warning in &arguments.warnings {
            warn!("{warning}");
        }
        let writer = StackWriter::new(Output::main());
        if !config.record_args.is_empty() {
            writer.encoder().detail("cmdline", &format!("hiperf record {}", config.record_args));
        }
        let mut sampler = StackSampler::open_on(arguments.clock, &arguments.options, writer)?;
        if arguments.no_lines {
            sampler.leave_out_lines();
        }
        if arguments.is_verbose || config.log_level != 0 {
            info!("sampling {:?} with {:?}", sampler.sampler().events()?, arguments.options);
        }
        let duration_ns = (config.duration != 0).then(|| u64::from(config.duration) * 1_000_000_000);
        if let Some(duration_ns) = duration_ns.or(arguments.duration_ns) {
            sampler.end_at(host::now().boot + duration_ns);
        }
        let bytes_left = arguments.data_limit.unwrap_or(u64::MAX);
        Ok(Self { sampler, arguments, bytes_left, samples: 0, truncated: 0, has_lost: false })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<()>> {
        let mut full_ns = None;
        self.sampler.read(|&Entry { time_ns, ref what, .. }, thread| {
            let is_loss = matches!(what, Happening::Lost(_));
            if self.bytes_left == 0 || (!is_loss && is_excluded(&self.arguments, thread)) {
                return false;
            }
            self.has_lost |= is_loss;
            let mut bytes = flat_bytes(0, 0);
            if let Happening::Sampled(sample) = what {
                self.samples += 1;
                self.truncated += u64::from(sample.truncated);
                bytes = flat_bytes(sample.frames.len(), sample.raw.len());
            }
            self.bytes_left = self.bytes_left.saturating_sub(bytes);
            full_ns = (self.bytes_left == 0).then_some(time_ns);
            true
        })?;
        if let Some(time_ns) = full_ns {
            warn!("sampling has stopped at --data-limit");
            self.sampler.end_at(time_ns);
        }
        Ok(None)
    }

    fn checkpoint(&mut self) -> Result<()> {
        Ok(self.sampler.checkpoint()?)
    }

    fn stop(mut self) -> Result<()> {
        self.checkpoint()?;
        let Self { samples, truncated, has_lost, .. } = self;
        if has_lost {
            warn!("to lose no samples, {}", remedies_for_loss(&self.arguments.options));
        }
        let percent = 100.0 * truncated as f64 / samples.max(1) as f64;
        let summary = format!("{truncated} of {samples} stacks ({percent:.1}%) are truncated");
        match self.arguments.options.call_graph {
            _ if samples == 0 => warn!("no sample was taken: the target did not run, or its events did not happen"),
            CallGraph::None => info!("took {samples} samples"),
            _ if percent <= TRUNCATED_PERCENT_TO_WARN_OF => info!("{summary}"),
            CallGraph::Dwarf => warn!("{summary}: `hiprofiler report` gives the reasons"),
            CallGraph::FramePointers => {
                warn!("{summary}: they are very deep, or need DWARF for lack of frame pointers")
            }
        }
        Ok(())
    }
}

fn is_excluded(arguments: &Arguments, thread: &Thread) -> bool {
    let is_among = |names: &[String], name: &str| {
        names.iter().any(|listed| listed[..listed.floor_char_boundary(KERNEL_NAME_BYTES)] == *name)
    };
    arguments.excluded_tids.contains(&thread.tid)
        || is_among(&arguments.excluded_threads, &thread.name)
        || is_among(&arguments.excluded_processes, &thread.process_name)
}

export_plugin!(Hiperf);
