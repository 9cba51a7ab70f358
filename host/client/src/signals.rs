//! The signals that end a capture or a server.

use anyhow::Result;
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};

pub type Signals = cfg_select! { unix => (Signal, Signal, Signal), _ => (CtrlC, CtrlBreak, CtrlClose) };

pub fn ending_signals() -> Result<Signals> {
    Ok(cfg_select! {
        unix => (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, hang_up_unless_ignored()?),
        _ => (ctrl_c()?, ctrl_break()?, ctrl_close()?),
    })
}

pub async fn any_of((interrupt, terminate, hang_up): &mut Signals) {
    tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hang_up.recv() => {} }
}

/// Under nohup, a closed terminal must not end the capture.
#[cfg(unix)]
fn hang_up_unless_ignored() -> Result<Signal> {
    // SAFETY: a zeroed `sigaction` is valid, and with no new action the call only fills it in.
    let is_ignored = unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    };
    Ok(signal(if is_ignored { SignalKind::terminate() } else { SignalKind::hangup() })?)
}
