//! Messages on standard error. They may quote a plugin, a trace or a config, so they are made safe for a terminal.
//! None of them can fail: a closed terminal must not cost a capture its file.

use std::io::Write;
use std::time::Duration;

use hiprofiler_text::for_terminal;

/// A wait that is longer gets a message.
pub const SLOW: Duration = Duration::from_secs(10);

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

/// Awaits `work`, and says what for if that takes long.
pub async fn saying_if_slow<T>(text: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(done) = tokio::time::timeout(SLOW, &mut work).await {
        return done;
    }
    note(text);
    work.await
}

/// An error that says nothing of the request: the daemon has ended, or is about to.
#[derive(Debug)]
pub struct DaemonGone(pub String);

impl std::fmt::Display for DaemonGone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Begins what is said of a silent daemon. Only an error's text survives the way through HTTP/2.
pub const NO_ANSWER: &str = "the daemon does not answer";

/// The message of a refusal, without gRPC's wrapping.
pub fn refusal(status: tonic::Status) -> anyhow::Error {
    let mut causes = anyhow::Chain::new(&status).skip(1).map(ToString::to_string);
    if let Some(silence) = causes.find(|cause| cause.starts_with(NO_ANSWER)) {
        return anyhow::Error::msg(silence);
    }
    match std::error::Error::source(&status) {
        Some(_) => anyhow::Error::msg(DaemonGone("the connection to the daemon was lost".into())),
        None if status.code() == tonic::Code::Unavailable => anyhow::Error::msg(DaemonGone(status.message().into())),
        None => anyhow::anyhow!("{}", status.message()),
    }
}
