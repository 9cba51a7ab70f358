//! Takes the place of `hook` under a 32-bit kernel, where every process is refused.

use std::io;
use std::path::Path;
use std::sync::Arc;

use hiprofiler_access::{Access, ErrorKind, ProbeError};

use crate::Options;
use crate::ring::Ring;
use crate::target::{Area, Target};

type Hooked<T> = Result<T, ProbeError>;

fn refuse<T>(target: &Target) -> Hooked<T> {
    let why = "the 32-bit daemon cannot record heaps: run the aarch64 one, under a 64-bit kernel";
    Err(target.refusal(ErrorKind::Unsupported, why))
}

/// Never, since nothing is traced.
pub fn would_lose_rights(_: &Path) -> bool {
    false
}

/// Always `None`, since nothing is traced.
pub fn registers_of_sleeper(_: u32, _: u32) -> Option<hiprofiler_stacks::Registers> {
    None
}

#[derive(Default)]
pub struct BlindSpots {
    pub found: Vec<String>,
}

/// There is no such value.
#[derive(Clone, Copy)]
pub enum Heritage {}

impl Heritage {
    pub fn ring_address(self) -> u64 {
        match self {}
    }
    pub fn hook(self, _: &Target, _: &Access, _: &Options) -> Hooked<Hook> {
        match self {}
    }
}

pub struct Hook {
    pub ring: Arc<Ring>,
    pub is_from_start: bool,
    never: Heritage,
}

impl Hook {
    pub fn attach(target: &Target, _: &Access, _: &Options) -> Hooked<Self> {
        refuse(target)
    }
    pub fn catch(target: &Target, _: &Access, _: &Options) -> Hooked<Self> {
        refuse(target)
    }
    pub fn heritage(&self) -> Heritage {
        self.never
    }
    pub fn is_inherited(&self) -> bool {
        match self.never {}
    }
    pub fn is_present(&self) -> bool {
        match self.never {}
    }
    pub fn list_code(&self, _: &Target, _: &mut BlindSpots) -> (Vec<Area>, Vec<[u64; 3]>) {
        match self.never {}
    }
    pub fn code_at(&self, _: &Target, _: u64) -> Option<(Area, u64)> {
        match self.never {}
    }
    pub fn code_version(&self) -> u64 {
        match self.never {}
    }
    pub fn set_code_version(&self, _: u64) {
        match self.never {}
    }
    pub fn wake_for_statistics(&self, _: &Target) -> io::Result<bool> {
        match self.never {}
    }
    pub fn remove(&self, _: &Target) -> Hooked<()> {
        match self.never {}
    }
}

pub mod launch {
    use super::*;

    pub fn at_next_exec(
        target: &Target,
        _: u32,
        _: &Access,
        _: &Options,
        _: impl FnMut() -> bool,
    ) -> Hooked<Option<Hook>> {
        refuse(target)
    }

    pub fn at_next_spawn(
        parent: &Target,
        _: u32,
        _: &Access,
        _: &Options,
        _: impl FnMut() -> bool,
        _: impl FnOnce(u32) -> bool,
    ) -> Hooked<Option<(Target, Hooked<Option<Hook>>)>> {
        refuse(parent)
    }
}
