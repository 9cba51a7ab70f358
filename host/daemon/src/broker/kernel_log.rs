//! The calls of `hiprofiler:kernel-log`.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use hiprofiler_contract::kernel_log::{self, Line};
use hiprofiler_contract::{Answer, ProbeError, Violation};
use hiprofiler_kernel_log::KernelLog;

use super::sources::Source;
use super::{Broker, needs};
use crate::capture::Ledger;
use crate::clock;

impl kernel_log::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        needs(self.declared().kernel_log, "read the kernel's log")
    }

    fn reader_open(&mut self) -> Answer<u32> {
        self.sources.insert(Reader { log: KernelLog::open(&self.access)?, draining: None, is_stopped: false })
    }

    fn reader_read(&mut self, handle: u32) -> Answer<Vec<Line>> {
        Ok(self.sources.get::<Reader>(handle)?.read(&self.ledger)?)
    }
}

/// The kernel's log cannot be stopped, so a drain ends at the first batch that has nothing from before it began.
struct Reader {
    log: KernelLog,
    /// When the drain began, also as boot time.
    draining: Option<(Instant, u64)>,
    is_stopped: bool,
}

impl Reader {
    fn read(&mut self, ledger: &Ledger) -> Result<Vec<Line>, ProbeError> {
        if self.is_stopped && self.draining.is_none() {
            return Ok(Vec::new());
        }
        let lines = self.log.read()?;
        self.draining.take_if(|&mut (_, began_ns)| lines.first().is_none_or(|line| line.time_ns > began_ns));
        let lost = lines.iter().map(|line| line.lost_before).sum();
        ledger.count_loss("the kernel's log was overwritten before it was read", "lines", lost);
        Ok(lines)
    }
}

impl Source for Reader {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::from_iter((!self.is_stopped).then(|| self.log.as_fd()))
    }

    fn due(&self) -> Option<Instant> {
        self.draining.map(|(began, _)| began)
    }

    fn flush(&mut self) {
        if !self.is_stopped {
            self.draining = Some((Instant::now(), clock::boot_ns()));
        }
    }

    fn stop(&mut self) {
        self.flush();
        self.is_stopped = true;
    }

    fn close(&mut self, ledger: &Ledger) {
        self.stop();
        while self.draining.is_some() {
            let Ok(unread) = self.read(ledger) else { break };
            ledger.count_loss("the plugin did not read the kernel's log to its end", "lines", unread.len() as u64);
        }
    }
}
