//! Further files that debug info names. They are asked for as they are needed, since a large build has thousands.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// One such file. Its path is not to be trusted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs, reason = "what the debug info says of it")]
pub enum Part {
    /// What `dwz` has moved out of several debug files.
    Supplement { path: String, build_id: Vec<u8> },
    /// A `.dwo` file.
    Unit { path: String },
    /// All of those in one `.dwp` file.
    Package,
}

/// A part has been asked for, and has yet to be given or refused.
pub(crate) struct Pending;

pub(super) type Opener = Box<dyn Fn(&Part) -> Option<Bytes>>;

#[derive(Default)]
pub(super) struct Parts {
    pub known: RefCell<BTreeMap<Part, Option<Bytes>>>,
    pub wanted: RefCell<BTreeSet<Part>>,
    /// Where this process may open files.
    pub opener: Option<Opener>,
}

impl Parts {
    pub fn get(&self, part: Part) -> Result<Option<Bytes>, Pending> {
        let mut known = self.known.borrow_mut();
        match &self.opener {
            Some(open) => Ok(known.entry(part).or_insert_with_key(open).clone()),
            None => known.get(&part).cloned().ok_or_else(|| {
                self.wanted.borrow_mut().insert(part);
                Pending
            }),
        }
    }
}
