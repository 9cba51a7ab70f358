//! Reads capture configs, which are in the protobuf text format.
//!
//! Text becomes a syntax tree first and meets a schema afterwards. That order lets each `config_data` block be read
//! with the schema of the plugin named beside it, and lets an unknown field be a warning.
//!
//! ```
//! use hiprofiler_config::Document;
//!
//! let document = Document::parse(b"plugin_configs { plugin_name: 'cpu-plugin' sample_intervall: 500 }")?;
//! assert_eq!(document.plugin_names(), ["cpu-plugin"]);
//! let (request, warnings) = document.to_request(&|_plugin| None)?;
//! assert_eq!(request.plugin_configs[0].name, "cpu-plugin");
//! assert!(warnings[0].message.contains("did you mean `sample_interval`?"));
//! # Ok::<(), hiprofiler_config::Diagnostic>(())
//! ```

mod bind;
mod diagnostic;
mod document;
mod syntax;

pub use diagnostic::Diagnostic;
pub use document::{Document, parse_message};
pub use hiprofiler_encoding::decode_text;
