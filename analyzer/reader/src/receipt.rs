//! Puts a receipt into words.

use std::io::{self, Write};

use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_protos::v1::{PluginReceipt, Receipt};
use hiprofiler_text::{for_terminal, size};

/// Writes what each plugin recorded and lost: the closing summary of a capture.
///
/// Upstream's IDE takes "failed", "FAIL" and "Signal" for trouble, so they appear only for a plugin that did fail.
pub fn write_receipt_summary(receipt: &Receipt, out: &mut dyn Write) -> io::Result<()> {
    for plugin in &receipt.plugins {
        let mut text = Vec::new();
        write_outcome(plugin, &mut text)?;
        let mut text = String::from_utf8_lossy(&text).into_owned();
        if plugin.state() != State::Failed {
            // A plugin words its own losses.
            text = text.replace("failed", "Failed").replace("FAIL", "Fail").replace("Signal", "signal");
        }
        out.write_all(text.as_bytes())?;
    }
    Ok(())
}

fn write_outcome(plugin: &PluginReceipt, out: &mut dyn Write) -> io::Result<()> {
    let records = if plugin.records == 1 { "record" } else { "records" };
    let mut losses = plugin.losses.iter().filter(|loss| loss.count > 0).peekable();
    let is_clean = losses.peek().is_none() && plugin.state() != State::Failed;
    let verdict = if is_clean { ", nothing lost" } else { "" };
    writeln!(out, "{}: {} {records}, {}{verdict}", for_terminal(&plugin.plugin), plugin.records, size(plugin.bytes))?;
    if plugin.state() == State::Failed {
        writeln!(out, "  failed: {}", for_terminal(&plugin.failure))?;
    }
    for loss in losses {
        writeln!(out, "  lost {} {}: {}", loss.count, for_terminal(&loss.unit), for_terminal(&loss.cause))?;
    }
    Ok(())
}

/// Writes all that a receipt says of one plugin.
pub fn write_details(plugin: &PluginReceipt, out: &mut dyn Write) -> io::Result<()> {
    let milliseconds = |ns: u64| format!("{:.1} ms", ns as f64 / 1e6);
    write_outcome(plugin, out)?;
    writeln!(out, "  version {}, sha256 {}", for_terminal(&plugin.version), for_terminal(&plugin.digest))?;
    if !plugin.signer.is_empty() {
        let [signer, key] = [&plugin.signer, &plugin.signer_key].map(|text| for_terminal(text));
        writeln!(out, "  signed by {signer}, the key with sha256 {key}")?;
    }
    if !plugin.source.is_empty() {
        writeln!(out, "  installed from {}", for_terminal(&plugin.source))?;
    }
    writeln!(out, "  used {} of CPU and {} of memory", milliseconds(plugin.cpu_ns), size(plugin.peak_memory_bytes))?;
    if plugin.throttled_ns > 0 {
        writeln!(out, "  held back for {} for using more than its share of CPU", milliseconds(plugin.throttled_ns))?;
    }
    if plugin.expired_records > 0 {
        writeln!(out, "  {} records were older than the flight recorder was asked to keep", plugin.expired_records)?;
    }
    for grant in &plugin.grants {
        writeln!(out, "  grant: {}", for_terminal(grant))?;
    }
    for (depth, frame) in plugin.backtrace.iter().enumerate() {
        writeln!(out, "  backtrace {depth:>2}: {}", for_terminal(frame))?;
    }
    for line in &plugin.log {
        let level = match line.level() {
            Level::Debug => "debug",
            Level::Unspecified | Level::Info => "info",
            Level::Warning => "warning",
            Level::Error => "error",
        };
        writeln!(out, "  log {:.6} {level}: {}", line.time_ns as f64 / 1e9, for_terminal(&line.text))?;
    }
    Ok(())
}
