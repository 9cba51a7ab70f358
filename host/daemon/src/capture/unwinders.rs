//! The unwinders of one capture, which all its samplers use.

use std::sync::{Mutex, OnceLock};

use hiprofiler_protos::v1::PluginReceipt;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_sandbox::Tap;

use super::{Capture, Seat};
use crate::catalog::Catalog;
use crate::lock;

#[derive(Default)]
pub struct Unwinders {
    seats: OnceLock<Vec<Seat>>,
    tap: Mutex<Option<Tap>>,
}

impl std::fmt::Debug for Unwinders {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.seats.fmt(f)
    }
}

impl Unwinders {
    /// For a trial: in place of the catalog's.
    pub fn set_only(&self, seat: Seat, tap: Option<Tap>) {
        self.seats.get_or_init(|| vec![seat]);
        *lock(&self.tap) = tap;
    }

    pub fn take_tap(&self) -> Option<Tap> {
        lock(&self.tap).take()
    }

    /// Of those that met a process of theirs.
    pub(super) fn receipts(&self) -> impl Iterator<Item = PluginReceipt> {
        let receipts = self.seats.get().into_iter().flatten().map(|seat| seat.ledger.receipt());
        receipts.filter(|receipt| receipt.state() != State::Unspecified)
    }
}

impl Capture {
    /// The first call compiles them, which would take too long once samples are waiting.
    pub fn unwinder_seats(&self, catalog: &Catalog) -> &[Seat] {
        self.unwinders.seats.get_or_init(|| {
            let plugins = catalog.unwinders();
            plugins.iter().for_each(|plugin| catalog.prepare(plugin));
            plugins.into_iter().map(|plugin| Seat::new(plugin.into(), self.limits())).collect()
        })
    }
}
