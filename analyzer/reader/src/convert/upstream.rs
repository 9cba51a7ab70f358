//! From columns to upstream's messages, for a plugin whose main stream has those.

use std::collections::HashMap;

use hiprofiler_htrace::{Clocks, Envelope, Stamp};
use hiprofiler_kernel_events::KernelEvents;
use hiprofiler_protos::record_name;
use hiprofiler_stack_format::Stacks;
use hiprofiler_upstream::heap::messages::NativeHookConfig;
use hiprofiler_upstream::heap::{self, Encoding, Expander};
use hiprofiler_upstream::kernel::{self, Stream};
use prost::Message;

use super::StreamTypes;
use crate::boot_time;

/// No record of ours is larger, and a decoded one may take a hundred times its size.
const MOST_STACKS_BYTES: usize = 16 << 20;

/// Converts the records of one file.
#[derive(Debug, Default)]
pub struct ToUpstream {
    clocks: Clocks,
    types: StreamTypes,
    kernel: kernel::Writer,
    /// By plugin.
    heaps: HashMap<String, Expander>,
}

impl ToUpstream {
    /// With the clocks in the file's header.
    pub fn new(clocks: Clocks) -> Self {
        Self { clocks, ..Self::default() }
    }

    /// Gives `write` the records that stand for this one, or returns false if it stands as it is.
    pub fn convert(&mut self, record: &Envelope<'_>, write: &mut dyn FnMut(Envelope<'_>)) -> bool {
        self.types.learn(record);
        if let Some(plugin) = record.name.strip_suffix(record_name::CONFIG_SUFFIX)
            && self.types.of(plugin) == Some(heap::MESSAGE)
            && let Ok(config) = NativeHookConfig::decode(record.data)
        {
            let clock_began_ns = boot_time(Stamp { clock_id: heap::clock_id(&config.clock), time_ns: 0 }, &self.clocks);
            let shift_ns = clock_began_ns.unwrap_or(0).wrapping_neg().cast_unsigned();
            self.heaps.entry(plugin.into()).or_insert_with(|| Expander::new(Encoding::of(&config), shift_ns));
        }
        let Some((plugin, _)) = record.name.split_once('.') else { return false };
        match (self.types.of(record.name), self.types.of(plugin)) {
            (Some(hiprofiler_kernel_events::MESSAGE), Some(kernel::MESSAGE)) => {
                let (Some(events), generic) = (KernelEvents::parse(record.data), format!("{plugin}.generic")) else {
                    return false;
                };
                let name = |stream| if stream == Stream::Main { plugin } else { &generic };
                self.kernel.write(events, |stream, data| write(Envelope { name: name(stream), data, ..*record }));
                true
            }
            (Some(hiprofiler_stack_format::MESSAGE), Some(heap::MESSAGE)) if record.data.len() <= MOST_STACKS_BYTES => {
                let (Some(expander), Ok(stacks)) = (self.heaps.get_mut(plugin), Stacks::decode(record.data)) else {
                    return false;
                };
                expander.expand(stacks, &mut |data| write(Envelope { name: plugin, data, ..*record }));
                true
            }
            _ => false,
        }
    }
}
