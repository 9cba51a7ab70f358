//! What a config says of the way that events are written.

use super::messages::NativeHookConfig;

/// How a stack is written. SmartPerf's reader chooses its decoding from the config, so the same fields choose here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// Frames with their strings, in each event.
    Inline,
    /// Frames with the ids of their strings, in each event.
    StringIds,
    /// The id of a list of frame ids.
    StackIds,
    /// The id of a list of addresses, which the reader looks up in symbol tables.
    Addresses,
}

impl Encoding {
    /// The one that a reader expects of this config.
    pub fn of(config: &NativeHookConfig) -> Self {
        if config.offline_symbolization || config.response_library_mode {
            Self::Addresses
        } else if config.callframe_compress || config.statistics_interval > 0 {
            Self::StackIds
        } else if config.string_compressed {
            Self::StringIds
        } else {
            Self::Inline
        }
    }
}

/// Linux's number for a config's clock. It is the real clock's, zero, also for one that means nothing for a whole process.
/// A coarse clock is the fine one here.
pub fn clock_id(name: &str) -> u32 {
    match name {
        "mono" | "mono_coarse" => 1,
        "mono_raw" => 4,
        "boot" | "boot_alarm" => 7,
        _ => 0,
    }
}
