//! Writes a range of an imported trace for other tools.

mod edges;
mod flamegraph;
mod folded;
pub mod html;
pub mod labelled;
mod linux_perf;
pub mod otlp;
mod parquet;
pub mod perfetto;
mod pprof;
pub mod pyroscope;
mod script;
pub mod sqlite;
pub mod systrace;

pub use flamegraph::flamegraph;
pub use folded::folded;
pub use linux_perf::linux_perf;
pub use parquet::parquet;
pub use pprof::{Recording, pprof};
pub use script::script;
