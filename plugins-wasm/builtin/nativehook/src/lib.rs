//! nativehook: the allocations of processes, as events, as unmatched events, or as sums by stack.

mod columns;
mod live;
mod packed;
mod process;
mod settings;
mod sums;
mod symbols;
mod text;
mod writer;

use std::collections::BTreeMap;

use hiprofiler_sdk::heap::{EventKind, Reader};
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin, host, warn};
use hiprofiler_upstream::heap::messages::NativeHookConfig;

use process::{Process, Rules};
use settings::{Mode, Settings};
use symbols::Symbols;
use writer::Writer;

/// Of the manifest's `memory_mib`, this much may fill with live blocks: 2.5 GiB, in pages of wasm.
const MOST_MEMORY_PAGES: usize = 2560 * 16;
/// A block that waits for the end of its window takes several times the room, so this many end the window.
const MOST_HELD_BLOCKS: usize = 800_000;

struct NativeHook {
    reader: Reader,
    writer: Writer,
    rules: Rules,
    processes: BTreeMap<u32, Process>,
    /// How many blocks were live when the memory filled.
    most_blocks: Option<usize>,
    has_hooked: bool,
    /// On the boot clock.
    window_began_ns: u64,
}

impl Plugin for NativeHook {
    type Config = NativeHookConfig;
    type Report = ();

    fn start(config: NativeHookConfig) -> Result<Self> {
        let Settings { options, mode, warnings } = Settings::new(&config)?;
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let is_filtered = options.min_size > 0 || !config.target_so_name.is_empty();
        let symbols = Symbols::new(config.target_so_name.clone(), config.response_library_mode);
        let open = if config.follow_children { Reader::open_with_children } else { Reader::open };
        let now = host::now();
        Ok(Self {
            writer: Writer::new(symbols, &config, mode, &now),
            reader: open(&options)?,
            most_blocks: None,
            has_hooked: false,
            rules: Rules {
                mode,
                page_size: host::get_context().page_size.into(),
                sample_interval: options.sample_interval,
                sees_everything: options.blocks && options.mappings && !is_filtered,
            },
            processes: BTreeMap::new(),
            window_began_ns: now.boot,
        })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<()>> {
        let batch = self.reader.read()?;
        self.writer.symbols.add(batch.frames, batch.stacks, &self.reader);
        self.writer.name_threads(batch.threads);
        let has_room = self.has_room();
        let mut rest = batch.events.as_slice();
        while let Some(pid) = rest.first().map(|event| event.pid) {
            let process = self.processes.entry(pid).or_insert_with(|| Process::new(pid, self.rules));
            let events;
            (events, rest) = rest.split_at(process.follow(rest, has_room, &mut self.writer));
            process.count_losses();
            self.writer.symbols.assign(pid, events);
            if events.last().is_some_and(|last| last.kind == EventKind::End && last.size == 1) {
                self.processes.remove(&pid);
                self.writer.forget(pid);
            }
            self.has_hooked = true;
        }
        for statistics in batch.statistics {
            let text = format!("process {}\n{}\n", statistics.pid, statistics.text);
            Output::named("allocator").write_encoded(text.as_bytes());
        }
        if let Mode::Unmatched { window_ns: length } | Mode::Statistics { period_ns: length } = self.rules.mode {
            let elapsed = host::now().boot - self.window_began_ns;
            let held: usize = self.processes.values().map(|process| process.live.unpacked_count()).sum();
            if elapsed >= length || (held > MOST_HELD_BLOCKS && matches!(self.rules.mode, Mode::Unmatched { .. })) {
                self.window_began_ns += elapsed - elapsed % length;
                self.write_held();
            }
        }
        self.writer.flush();
        Ok(None)
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.write_held();
        self.writer.begin_segment();
        self.processes.values_mut().for_each(Process::begin_segment);
        Ok(())
    }

    fn stop(mut self) -> Result<()> {
        self.checkpoint()?;
        let remedy = "check the pid or the name, and that the process runs during the capture";
        if self.has_hooked { Ok(()) } else { Err(format!("no process was hooked: {remedy}").into()) }
    }
}

impl NativeHook {
    /// Memory never shrinks, but what released blocks leave is used again.
    fn has_room(&mut self) -> bool {
        let blocks = || self.processes.values().map(|process| process.live.count()).sum();
        if self.most_blocks.is_none() && memory_pages() > MOST_MEMORY_PAGES {
            self.most_blocks = Some(blocks());
        }
        self.most_blocks.is_none_or(|most| blocks() < most)
    }

    fn write_held(&mut self) {
        let time_ns = host::now().real;
        self.processes.values_mut().for_each(|process| process.write_held(time_ns, &mut self.writer));
    }
}

fn memory_pages() -> usize {
    std::cfg_select! {
        target_arch = "wasm32" => core::arch::wasm32::memory_size::<0>(),
        _ => 0,
    }
}

export_plugin!(NativeHook);
