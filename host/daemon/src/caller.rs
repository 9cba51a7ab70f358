//! Who is calling, and what that allows.

use std::fmt;

use hiprofiler_access::Guest;
use tonic::Status;

/// An admitted caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// Root, the daemon's owner, or whoever holds the owner's token.
    Administrator { uid: u32 },
    /// A member of the admitted group.
    Guest(Guest),
    /// A TCP client with no token, under `--no-auth`.
    Anonymous,
}

impl Caller {
    pub fn uid(self) -> Option<u32> {
        match self {
            Self::Administrator { uid } | Self::Guest(Guest { uid, .. }) => Some(uid),
            Self::Anonymous => None,
        }
    }

    pub fn is_administrator(self) -> bool {
        matches!(self, Self::Administrator { .. })
    }

    /// Whether this caller may see and control what `creator` made.
    pub fn may_control(self, creator: Self) -> bool {
        self.is_administrator() || self.uid() == creator.uid()
    }

    /// The limits that probes put on this caller.
    pub fn as_guest(self) -> Option<Guest> {
        match self {
            Self::Guest(guest) => Some(guest),
            _ => None,
        }
    }

    /// `action` completes "only root and the daemon's owner may ...".
    pub fn require_administrator(self, action: &str) -> Result<(), Status> {
        if self.is_administrator() {
            return Ok(());
        }
        Err(Status::permission_denied(format!("only root and the daemon's owner may {action}, and this is {self}")))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.uid() {
            Some(uid) => write!(f, "user {uid}"),
            None => write!(f, "a client with no token"),
        }
    }
}
