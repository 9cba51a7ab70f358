//! What the keepers of a process and of its descendants share.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use hiprofiler_access::{ErrorKind, ProbeError};

use crate::{Shared, lock};

/// With those whose events have yet to be read. Each takes a thread, four descriptors and a ring.
const MAX_PROCESSES: usize = 256;
const TOO_MANY: &str = "there were too many children at once";

#[derive(Clone)]
pub struct Family {
    pub shared: Arc<Shared>,
    /// Closed when every one of them has let its process go.
    pub _is_working: Sender<()>,
}

impl Family {
    /// Gives a process a thread of its own.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        if std::thread::Builder::new().name("heap-keeper".into()).spawn(work).is_err() {
            self.shared.miss(TOO_MANY);
        }
    }
}

impl Shared {
    /// Counts a process whose program is not recorded, and says which and why.
    pub(crate) fn refuse(&self, error: ProbeError) {
        self.miss(match error.kind {
            ErrorKind::Denied => "they could not be traced, or would have lost their set-user-id rights by it",
            ErrorKind::Unsupported => {
                "their programs cannot be hooked: static, confined, or with an allocator built in"
            }
            _ => "they were busy or gone before they could be hooked",
        });
        self.warn(error.message);
    }
}

/// Stands for a process that has a keeper.
pub struct Place(Arc<Shared>, u32);

impl Place {
    pub fn new(shared: &Arc<Shared>, pid: u32) -> Option<Self> {
        let is_new = lock(&shared.kept).insert(pid);
        is_new.then(|| Self(shared.clone(), pid))
    }

    /// `None` if it has a keeper already, or if there are too many.
    pub fn for_child(shared: &Arc<Shared>, pid: u32) -> Option<Self> {
        let place = Self::new(shared, pid)?;
        let rings = lock(&shared.beating).iter().filter(|feed| feed.strong_count() > 0).count();
        if lock(&shared.kept).len() > MAX_PROCESSES || rings >= MAX_PROCESSES {
            shared.miss(TOO_MANY);
            return None;
        }
        Some(place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.0.kept).remove(&self.1);
    }
}
