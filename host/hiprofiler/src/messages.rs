//! Messages on standard error. They may quote a plugin, a trace or a config, so they are made safe for a terminal.
//! None of them can fail: a closed terminal must not cost a capture its file.

use std::io::Write;

use hiprofiler_text::for_terminal;

pub fn error(error: &anyhow::Error) {
    note(&format!("error: {error:#}"));
}

pub fn warning(text: &str) {
    note(&format!("warning: {text}"));
}

/// Later lines are indented, so that quoted text cannot pass for a message of ours.
pub fn note(text: &str) {
    let lines: Vec<_> = text.lines().map(for_terminal).collect();
    let _ = writeln!(std::io::stderr(), "{}", lines.join("\n  "));
}

/// An error that says nothing of the request: the daemon has ended, or is about to.
#[derive(Debug)]
pub struct DaemonGone(pub String);

impl std::fmt::Display for DaemonGone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The message of a refusal, without gRPC's wrapping.
pub fn refusal(status: tonic::Status) -> anyhow::Error {
    match std::error::Error::source(&status) {
        Some(_) => anyhow::Error::msg(DaemonGone("the connection to the daemon was lost".into())),
        None if status.code() == tonic::Code::Unavailable => anyhow::Error::msg(DaemonGone(status.message().into())),
        None => anyhow::anyhow!("{}", status.message()),
    }
}
