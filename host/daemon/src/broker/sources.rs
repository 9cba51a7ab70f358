//! The streaming probes that a plugin has open, by handle.

use std::any::Any;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use hiprofiler_contract::{Answer, ErrorKind, ProbeError, Violation};

use crate::capture::Ledger;

/// An open streaming probe. Its plugin gets `report(probe)` while a descriptor is readable or the probe is due.
pub trait Source: Any {
    /// Those that become readable at the probe's fill mark.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// When the plugin should read, whatever the descriptors say. A time that has passed means now.
    fn due(&self) -> Option<Instant>;

    /// Makes the probe due until all that it holds now has been read. Before a snapshot or a split.
    fn flush(&mut self);

    /// Stops the flow, and makes the probe due until it is empty. Before the plugin's `stop`.
    fn stop(&mut self);

    /// Counts what the plugin left unread. Called once, before the probe is dropped.
    fn close(&mut self, _ledger: &Ledger) {}
}

pub struct Sources {
    open: Vec<Option<Box<dyn Source>>>,
    limit: usize,
    ledger: Arc<Ledger>,
    used: bool,
}

impl Sources {
    pub fn new(ledger: Arc<Ledger>, limit: usize) -> Self {
        Self { open: Vec::new(), limit, ledger, used: false }
    }

    /// Returns the probe's handle.
    pub fn insert(&mut self, source: impl Source) -> Answer<u32> {
        let handle = self.open.iter().position(Option::is_none).unwrap_or(self.open.len());
        if handle >= self.limit {
            return Err(Violation(format!("it opened more than its limit of {} handles", self.limit)).into());
        }
        self.open.resize_with(self.open.len().max(handle + 1), || None);
        self.open[handle] = Some(Box::new(source));
        Ok(handle as u32)
    }

    pub fn get<S: Source>(&mut self, handle: u32) -> Result<&mut S, Violation> {
        self.used = true;
        let source = self.open.get_mut(handle as usize).and_then(Option::as_deref_mut);
        source.and_then(|source| (source as &mut dyn Any).downcast_mut()).ok_or_else(unknown_handle)
    }

    /// For a probe that takes kernel memory, a thread or a helper, which no limit of the worker covers.
    pub fn refuse_a_second<S: Source>(&self, name: &str) -> Result<(), ProbeError> {
        if self.open.iter().flatten().any(|source| (&**source as &dyn Any).is::<S>()) {
            return Err(ProbeError::new(ErrorKind::Invalid, format!("a plugin may have only one {name} at a time")));
        }
        Ok(())
    }

    pub fn close(&mut self, handle: u32) -> Result<(), Violation> {
        self.open.get_mut(handle as usize).and_then(Option::take).ok_or_else(unknown_handle)?.close(&self.ledger);
        Ok(())
    }

    /// Whether the plugin has called any probe since this was last asked.
    pub fn take_used(&mut self) -> bool {
        std::mem::take(&mut self.used)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.open.iter().flatten().flat_map(|source| source.descriptors())
    }

    pub fn due(&self) -> Option<Instant> {
        self.open.iter().flatten().filter_map(|source| source.due()).min()
    }

    pub fn flush(&mut self) {
        self.open.iter_mut().flatten().for_each(|source| source.flush());
    }

    pub fn stop(&mut self) {
        self.open.iter_mut().flatten().for_each(|source| source.stop());
    }
}

impl Drop for Sources {
    fn drop(&mut self) {
        self.open.iter_mut().flatten().for_each(|source| source.close(&self.ledger));
    }
}

fn unknown_handle() -> Violation {
    Violation("it used a handle that it does not have".into())
}
