//! What the keepers of a process and of its descendants share.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use crate::{Shared, lock};

/// With those whose events have yet to be read. Each takes a thread, four descriptors and a ring.
const MAX_PROCESSES: usize = 256;

#[derive(Clone)]
pub struct Family {
    pub shared: Arc<Shared>,
    /// Closed when every one of them has let its process go.
    pub _is_working: Sender<()>,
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
            shared.miss_child();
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
