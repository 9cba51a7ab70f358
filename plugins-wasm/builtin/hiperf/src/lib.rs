//! hiperf-plugin: takes hiperf's `record_args`, and writes the pieces of a perf.data file in hiperf's dialect.

mod arguments;
mod encoder;
mod names;
mod preamble;
mod tasks;

use hiprofiler_perf_data::{PerfDataPiece, PerfFile, feature};
use hiprofiler_sdk::perf::{CallGraph, Happening, Sampler};
use hiprofiler_sdk::prost::Message;
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin, host, info, warn};

use arguments::{Arguments, Clock};
use encoder::Encoder;
use messages::HiperfPluginConfig;

hiprofiler_sdk::include_messages!();

/// A piece is written once its records are this large.
const PIECE_BYTES: usize = 512 << 10;
/// A larger share of truncated stacks is a warning, and a smaller one is only in the receipt.
const TRUNCATED_PERCENT_TO_WARN_OF: f64 = 1.0;
/// While every thread sleeps, a piece this often says that they still do.
const HEARTBEAT_NS: u64 = 500_000_000;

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
    sampler: Sampler,
    encoder: Encoder,
    output: Output,
    /// The boot time at which `-d` is over, or at which `--data-limit` was reached.
    until_ns: u64,
    /// The boot time up to which the entries have been encoded, and that which the last piece gave.
    encoded_until_ns: u64,
    told_until_ns: u64,
    bytes_left: u64,
}

impl Plugin for Hiperf {
    type Config = HiperfPluginConfig;
    type Report = ();

    fn start(config: HiperfPluginConfig) -> Result<Self> {
        let arguments = Arguments::parse(&config.record_args)?;
        for warning in &arguments.warnings {
            warn!("{warning}");
        }
        let sampler = Sampler::open(&arguments.options)?;
        let (events, now, output) = (sampler.events()?, host::now(), Output::main());
        if arguments.is_verbose || config.log_level != 0 {
            info!("sampling {events:?} with {:?}", arguments.options);
        }
        output.write_preamble(&preamble::preamble(&events, &arguments, &config.record_args)?.encode_to_vec());

        let clock_offset_ns = match arguments.clock {
            Clock::Boot => 0,
            Clock::Monotonic => now.monotonic.wrapping_sub(now.boot),
            Clock::Real => now.real.wrapping_sub(now.boot),
        };
        let duration_ns = (config.duration != 0).then(|| u64::from(config.duration) * 1_000_000_000);
        let until_ns = duration_ns.or(arguments.duration_ns).map_or(u64::MAX, |duration| now.boot + duration);
        let bytes_left = arguments.data_limit.unwrap_or(u64::MAX);
        let encoder = Encoder::new(arguments, events, clock_offset_ns);
        Ok(Self { sampler, encoder, output, until_ns, encoded_until_ns: now.boot, told_until_ns: 0, bytes_left })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<()>> {
        let is_timed = self.until_ns != u64::MAX || self.encoder.arguments.options.off_cpu;
        let now_ns = if is_timed { host::now().boot } else { 0 };
        if now_ns >= self.until_ns {
            self.sampler.stop()?;
        }
        let entries = self.sampler.read()?;
        if entries.is_empty() {
            self.encoded_until_ns = now_ns;
        }
        for mut entry in entries {
            // The last loss is reported only at the stop.
            if matches!(entry.what, Happening::Lost(_)) {
                entry.time_ns = entry.time_ns.min(self.until_ns);
            }
            if self.bytes_left > 0 && entry.time_ns <= self.until_ns {
                self.encoded_until_ns = entry.time_ns;
                self.encoder.add(&self.sampler, entry)?;
                if self.encoder.records.len() as u64 >= self.bytes_left.min(PIECE_BYTES as u64) {
                    self.write_piece()?;
                }
            }
        }
        self.write_piece().map(|()| None)
    }

    fn checkpoint(&mut self) -> Result<()> {
        // The probe is drained before a snapshot, a split and the end. After any other checkpoint a later piece counts.
        self.encoded_until_ns = host::now().boot;
        self.write(Vec::new(), Vec::new(), 0);
        self.encoder.begin_segment();
        self.encoder.names.end_segment(&self.sampler, |files| {
            if !files.is_empty() {
                self.output.write(&PerfDataPiece { files, ..PerfDataPiece::default() });
            }
        })
    }

    fn stop(mut self) -> Result<()> {
        self.checkpoint()?;
        let Encoder { samples, truncated, lost, .. } = self.encoder;
        if lost > 0 {
            warn!("to lose no samples, {}", remedies_for_loss(&self.encoder.arguments.options));
        }
        let percent = 100.0 * truncated as f64 / samples.max(1) as f64;
        let summary = format!("{truncated} of {samples} stacks ({percent:.1}%) are truncated");
        match self.encoder.arguments.options.call_graph {
            _ if samples == 0 => warn!("no sample was taken: the target did not run, or its events did not happen"),
            CallGraph::None => info!("took {samples} samples"),
            _ if percent <= TRUNCATED_PERCENT_TO_WARN_OF => info!("{summary}"),
            CallGraph::Dwarf => warn!("{summary}: they are longer than the kernel's copy, or lack unwind tables"),
            CallGraph::FramePointers => {
                warn!("{summary}: they are very deep, or need DWARF for lack of frame pointers")
            }
        }
        Ok(())
    }
}

impl Hiperf {
    /// The names go with the samples that need them, so that a capture that is killed has both.
    fn write_piece(&mut self) -> Result<()> {
        let records = std::mem::take(&mut self.encoder.records);
        let had_room = self.bytes_left > 0;
        self.bytes_left = self.bytes_left.saturating_sub(records.len() as u64);
        let files = self.encoder.names.take_tables(&self.sampler)?;
        self.write(records, files, HEARTBEAT_NS);
        if had_room && self.bytes_left == 0 {
            self.until_ns = self.encoded_until_ns;
            warn!("sampling has stopped at --data-limit");
            self.sampler.stop()?;
        }
        Ok(())
    }

    /// With nothing else to say, a piece is written only if the sampling has gone on for `silence_ns` since the last.
    fn write(&mut self, records: Vec<u8>, files: Vec<PerfFile>, silence_ns: u64) {
        let (until_ns, off_cpu) = (self.encoded_until_ns.min(self.until_ns), self.encoder.arguments.options.off_cpu);
        if !records.is_empty() || !files.is_empty() || (off_cpu && until_ns >= self.told_until_ns + silence_ns) {
            let until = || feature::number(feature::SAMPLED_UNTIL, until_ns.wrapping_add(self.encoder.clock_offset_ns));
            let features = Vec::from_iter(off_cpu.then(until));
            self.output.write(&PerfDataPiece { records, files, features, ..PerfDataPiece::default() });
            self.told_until_ns = until_ns;
        }
    }
}

export_plugin!(Hiperf);
