//! Pushing records.

use prost::Message;

use crate::bindings::hiprofiler::plugin::outputs;

/// One of the record streams that the manifest declares.
#[derive(Debug)]
pub struct Output(outputs::Output);

impl Output {
    /// The main stream, which has the plugin's own name and its `result` type.
    pub fn main() -> Self {
        Self::named("")
    }

    /// A stream from the manifest's `[streams]` table. Any other name stops the plugin.
    pub fn named(stream: &str) -> Self {
        Self(outputs::Output::new(stream))
    }

    /// Writes one record.
    pub fn write(&self, message: &impl Message) {
        self.write_encoded(&message.encode_to_vec());
    }

    /// Writes one record that the caller has encoded.
    pub fn write_encoded(&self, message: &[u8]) {
        self.0.write(message);
    }

    /// Writes an encoded record that every split file and snapshot repeats, and that is never dropped.
    pub fn write_preamble(&self, message: &[u8]) {
        self.0.write_preamble(message);
    }

    /// Hands what was written to the daemon now. That also happens when a callback returns.
    pub fn flush(&self) {
        self.0.flush();
    }
}
