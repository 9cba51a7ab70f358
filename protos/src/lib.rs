//! The schemas of hiprofiler, their generated types and, with the `grpc` feature, the gRPC stubs.

/// Every schema that OpenHarmony's profiler shares with us, as a serialized `FileDescriptorSet`.
pub const UPSTREAM_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/upstream.pb"));

/// Both services and our own trace records, as a serialized `FileDescriptorSet`.
pub const SERVICE_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/service.pb"));
/// Those of `KernelEvents`, for a converted trace whose own schemas lack them.
pub const KERNEL_EVENTS_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernel_events.pb"));

/// Upstream's service and the record envelope, which have no package.
#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod upstream {
    include!(concat!(env!("OUT_DIR"), "/_.rs"));

    /// The package `hiprofiler`. Generated code expects it inside the root package.
    pub mod hiprofiler {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/hiprofiler.v1.rs"));
        }
    }
}

pub use upstream::hiprofiler::v1;

/// The names of the records that hiprofiler itself writes.
pub mod record_name {
    /// The plugin of a gap that stands for damage in the file that a trace was converted from. No plugin has this name.
    pub const WHOLE_FILE: &str = "";
    /// After the name of a plugin whose main stream is upstream's kernel events: those events in columns.
    pub const EVENTS_SUFFIX: &str = ".events";
    /// Holds a [`PluginSchema`](crate::v1::PluginSchema).
    pub const SCHEMA: &str = "hiprofiler.schema";
    /// Holds a [`Receipt`](crate::v1::Receipt).
    pub const RECEIPT: &str = "hiprofiler.receipt";
    /// Holds a [`Receipt`](crate::v1::Receipt) with only processes, in a capture that has `period_ms`.
    pub const PROCESSES: &str = "hiprofiler.processes";
    /// Holds a [`Gap`](crate::v1::Gap).
    pub const GAP: &str = "hiprofiler.gap";
    /// Follows a plugin's name in the record that holds its config.
    pub const CONFIG_SUFFIX: &str = "_config";
}

/// One of upstream's plugins, whose records are decoded even when the trace has no schema for them.
#[derive(Debug, Clone, Copy)]
pub struct UpstreamPlugin {
    /// The plugin's name, which is also that of its records.
    pub name: &'static str,
    /// The message of its config, in [`UPSTREAM_DESCRIPTORS`].
    pub config: &'static str,
    /// The message of its results, in [`UPSTREAM_DESCRIPTORS`].
    pub result: &'static str,
}

/// Upstream's plugins that write files of their own. Whatever runs under such a name keeps upstream's folder and fields.
pub const UPSTREAM_FILE_WRITERS: [&str; 2] = ["hiperf-plugin", "nativehook"];

/// Upstream's other plugins. Its readers take records with these names for theirs, whether or not we have such a plugin.
pub const UPSTREAM_OTHER_NAMES: [&str; 9] = [
    "arkts-plugin",
    "ffrt-profiler",
    "gpu-plugin",
    "hidump-plugin",
    "hiebpf-plugin",
    "hisysevent-plugin",
    "hookdaemon",
    "network-profiler",
    "xpower-plugin",
];

/// The plugins whose schemas are in [`UPSTREAM_DESCRIPTORS`].
pub const UPSTREAM_PLUGINS: &[UpstreamPlugin] = &[
    UpstreamPlugin { name: "cpu-plugin", config: "CpuConfig", result: "CpuData" },
    UpstreamPlugin { name: "diskio-plugin", config: "DiskioConfig", result: "DiskioData" },
    UpstreamPlugin { name: "ftrace-plugin", config: "TracePluginConfig", result: "TracePluginResult" },
    UpstreamPlugin { name: "hilog-plugin", config: "HilogConfig", result: "HilogInfo" },
    UpstreamPlugin { name: "memory-plugin", config: "MemoryConfig", result: "MemoryData" },
    UpstreamPlugin { name: "nativehook", config: "NativeHookConfig", result: "BatchNativeHookData" },
    UpstreamPlugin { name: "network-plugin", config: "NetworkConfig", result: "NetworkDatas" },
    UpstreamPlugin { name: "process-plugin", config: "ProcessConfig", result: "ProcessData" },
];
