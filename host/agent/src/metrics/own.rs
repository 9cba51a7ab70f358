//! The agent's own metrics.

use super::{Kind, Name};

macro_rules! metrics {
    ($($constant:ident: $kind:ident $source:literal $name:literal $help:literal)*) => {
        $(pub const $constant: Name<'static> =
            Name { name: concat!("hiprofiler_", $name), help: $help, kind: Kind::$kind, source: $source };)*
        pub const NAMES: &[&str] = &[$($constant.name),*];
    };
}

// Those whose labels come from processes or plugins have a source, and so a limit.
metrics! {
    CAPTURE_UP: Gauge "" "agent_capture_up" "Whether each capture is running."
    RESTARTS: Counter "" "agent_capture_failures_total" "How often each capture has ended by itself, or could not start."
    UNSAMPLED: Counter "" "agent_unsampled_seconds_total" "The time in which the CPU was not sampled, as during a restart."
    RATE: Gauge "" "agent_sampling_hertz" "The present rate of samples on each CPU, which the budget may have lowered."
    OFF_CPU: Gauge "" "agent_off_cpu_enabled" "Whether time off the CPU is being recorded."
    CPU: Counter "" "agent_cpu_seconds_total" "The CPU time of the agent, its daemon, and their workers and helpers."
    MEMORY: Gauge "" "agent_memory_bytes" "The anonymous resident memory of those processes."
    PERIODS: Counter "" "agent_periods_total" "Periods, by how they ended for each destination. It goes on across restarts."
    WAITING: Gauge "" "agent_spool_periods" "The periods that wait for each destination."
    SPOOL: Gauge "" "agent_spool_bytes" "Their size."
    SENT: Counter "" "agent_sent_bytes_total" "What each destination has taken."
    RETRIES: Counter "" "agent_retries_total" "The requests that had to be tried again."
    REJECTED: Counter "" "agent_rejected_profiles_total" "The profiles that a server rejected from requests that it took."
    LOST: Counter "losses" "agent_lost_total" "What was lost before it reached a profile or a metric."
    REFUSED_SERIES: Counter "" "agent_refused_readings_total" "Readings whose series would have been over the limit."
    RELOADS: Counter "" "agent_reloads_total" "Reloads of the config, by outcome."
    SNAPSHOTS: Counter "" "agent_snapshots_total" "The flight recorder's snapshots, by outcome."
    KUBERNETES_UP: Gauge "" "agent_kubernetes_up" "Whether the API server answered the last request."
    SERVICE_CPU: Counter "services" "service_cpu_seconds_total" "The sampled CPU time of each service."
}
