//! What stands on Windows and macOS for the modules that need Linux. A PC has no daemon, and no process to profile.

use anyhow::anyhow;
use hiprofiler_protos::v1::capture_event::{SharedMemory, Span};

fn refusal() -> anyhow::Error {
    anyhow!("a daemon runs only on Linux: {}, or as the control page's device", crate::connection::NAME_A_TARGET)
}

/// There is no memory to share with another machine.
pub enum Taker {}

impl Taker {
    pub fn accept(_: &SharedMemory) -> Option<Self> {
        None
    }

    pub fn take(&self, _: Span) -> Option<prost::bytes::Bytes> {
        match *self {}
    }
}

pub mod local {
    use anyhow::Result;
    use hiprofiler_home::Home;

    use crate::connection::Connection;

    pub fn running(_: &Home) -> Result<Option<Connection>> {
        Ok(None)
    }

    pub fn listening(_: &std::path::Path) -> Result<Option<Connection>> {
        Ok(None)
    }

    pub fn running_or_private(_: &Home) -> Result<Connection> {
        Err(super::refusal())
    }

    pub fn ensure_shared(_: &Home) -> Result<()> {
        Err(super::refusal())
    }

    pub fn upload_limit(_: &Home) -> Result<u64> {
        Ok(u64::from(hiprofiler_home::DEFAULT_UPLOAD_MIB) << 20)
    }

    pub(crate) fn wake(_leader: i32) {}
}

pub mod launch {
    use anyhow::Result;

    pub enum Launched {}

    impl Launched {
        pub fn hold(_: &[std::ffi::OsString]) -> Result<Self> {
            Err(super::refusal())
        }

        pub fn pid(&self) -> u32 {
            match *self {}
        }

        pub fn release(&mut self) -> Result<()> {
            match *self {}
        }

        pub fn finish(self) -> Result<std::process::ExitCode> {
            match self {}
        }
    }

    pub fn would_lose_rights(_: &std::path::Path) -> bool {
        false
    }
}

pub mod processes {
    use std::future::{Pending, pending};

    use anyhow::Result;
    use hiprofiler_manifest::Group;

    pub fn named(_: &str) -> Vec<i32> {
        Vec::new()
    }

    pub fn group(name: &str) -> Result<Group> {
        name.parse().map_err(anyhow::Error::msg::<String>)
    }

    pub fn check(_: &Group) -> Result<()> {
        Err(super::refusal())
    }

    pub fn members(_: &Group) -> Vec<i32> {
        Vec::new()
    }

    pub fn of_threads(_: &[u32]) -> Result<Vec<i32>> {
        Err(super::refusal())
    }

    pub fn app_ended(_: &str, _: Option<std::time::Duration>) -> Pending<()> {
        pending()
    }

    pub fn threads_ended(_: &[u32]) -> Pending<()> {
        pending()
    }

    pub fn all_exited(pids: &[i32]) -> Result<Pending<()>> {
        if pids.is_empty() { Ok(pending()) } else { Err(super::refusal()) }
    }
}
