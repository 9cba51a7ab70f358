//! Serves the web page, and the parts of a trace that its timeline shows. The page's sources are in `analyzer/page`.

mod answers;
mod api;
mod assets;
mod error;
mod guard;
mod server;
mod timeline;
mod traces;

pub use error::ApiError;
pub use server::Server;
pub use traces::{TraceId, Traces};
