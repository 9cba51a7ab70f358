//! Sessions: what callers have created, whichever service they used.

mod lifecycle;
mod offline;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tonic::Status;

pub use lifecycle::{Delivery, Session};
pub use offline::{OutputFolder, write_status};

use crate::caller::Caller;
use crate::capture::Plan;
use crate::lock;

#[derive(Debug)]
pub struct Sessions {
    table: Mutex<Table>,
}

#[derive(Debug)]
struct Table {
    sessions: BTreeMap<u32, Arc<Session>>,
    next_id: u32,
    /// Set when the daemon is about to exit.
    closing: bool,
}

impl Sessions {
    pub fn new(first_id: u32) -> Self {
        let table = Table { sessions: BTreeMap::new(), next_id: first_id, closing: false };
        Self { table: Mutex::new(table) }
    }

    pub fn create(&self, plan: Plan, delivery: Delivery, label: String) -> Result<Arc<Session>, Status> {
        let mut table = lock(&self.table);
        let (caller, limits) = (plan.caller, plan.limits);
        let own = table.sessions.values().filter(|session| session.creator.uid() == caller.uid()).count();
        if table.closing {
            return Err(Status::unavailable("the daemon is shutting down"));
        } else if table.sessions.len() >= limits.sessions.get() as usize {
            return Err(too_many("the daemon", limits.sessions, "sessions"));
        } else if !caller.is_administrator() && own >= limits.sessions_per_guest.get() as usize {
            return Err(too_many(caller, limits.sessions_per_guest, "sessions_per_guest"));
        }
        let id = table.next_id;
        table.next_id = id.checked_add(1).unwrap_or(1);
        let session = Arc::new(Session::new(id, plan, delivery, label));
        table.sessions.insert(id, session.clone());

        Ok(session)
    }

    pub fn get(&self, id: u32, caller: Caller) -> Result<Arc<Session>, Status> {
        let session = lock(&self.table).sessions.get(&id).cloned();
        let session = session
            .ok_or_else(|| Status::not_found(format!("there is no session {id}: it may have ended or expired")))?;
        if !caller.may_control(session.creator) {
            return Err(Status::permission_denied(format!("session {id} belongs to another user")));
        }
        Ok(session)
    }

    pub fn visible_to(&self, caller: Caller) -> Vec<Arc<Session>> {
        lock(&self.table).sessions.values().filter(|session| caller.may_control(session.creator)).cloned().collect()
    }

    /// Stops a session, completes its file, and forgets it.
    pub async fn destroy(&self, session: &Session) -> Result<(), Status> {
        let result = session.close().await;
        lock(&self.table).sessions.remove(&session.id);
        session.forget();
        hiprofiler_access::allocator::return_freed_memory();
        crate::rest::stir();
        result
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.table).sessions.is_empty()
    }

    /// Refuses new sessions from now on, unless there is one.
    pub fn close_if_idle(&self) -> Result<(), Status> {
        let mut table = lock(&self.table);
        if !table.sessions.is_empty() {
            let count = table.sessions.len();
            return Err(Status::failed_precondition(format!(
                "the daemon stays on, since it has {count} other session(s)"
            )));
        }
        table.closing = true;
        Ok(())
    }

    /// Refuses new sessions from now on, and returns those that there are.
    pub fn close(&self) -> Vec<Arc<Session>> {
        let mut table = lock(&self.table);
        table.closing = true;
        table.sessions.values().cloned().collect()
    }
}

fn too_many(who: impl std::fmt::Display, limit: impl std::fmt::Display, setting: &str) -> Status {
    Status::resource_exhausted(format!(
        "{who} already has {limit} sessions: end one, or raise `{setting}` in the settings"
    ))
}
