//! The messages of `proto/perfetto.proto`.

include!(concat!(env!("OUT_DIR"), "/perfetto.rs"));
