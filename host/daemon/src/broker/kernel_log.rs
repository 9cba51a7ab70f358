//! The calls of `hiprofiler:kernel-log`.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use hiprofiler_access::ProbeError;
use hiprofiler_kernel_log::{KernelLog, Line};
use hiprofiler_seam::kernel_log_request::Request;
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::{KernelLogReply, KernelLogRequest, kernel_log_reply};

use super::sources::Source;
use super::{Answer, Broker, undeclared};
use crate::capture::Ledger;
use crate::clock;

impl Broker {
    pub(super) fn kernel_log(&mut self, request: KernelLogRequest) -> Answer {
        match request.request {
            _ if !self.declared().kernel_log => Err(undeclared("read the kernel's log")),
            Some(Request::Open(_)) => {
                let reader = Reader { log: KernelLog::open(&self.access)?, draining: None, is_stopped: false };
                Ok(Some(Reply::Handle(self.sources.insert(reader)?)))
            }
            Some(Request::Read(handle)) => {
                let lines = self.sources.get::<Reader>(handle)?.read(&self.ledger)?;
                Ok(Some(Reply::KernelLog(KernelLogReply { lines: lines.into_iter().map(seam_line).collect() })))
            }
            None => Ok(None),
        }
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

fn seam_line(Line { time_ns, level, facility, thread, subsystem, text, lost_before }: Line) -> kernel_log_reply::Line {
    let (level, facility) = (level.into(), facility.into());
    kernel_log_reply::Line { time_ns, level, facility, thread, subsystem, text, lost_before }
}
