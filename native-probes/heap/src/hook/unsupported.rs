//! Stands in for `x86_64.rs` on other machines, where every target is refused before it is touched.

use std::io;

use super::modules::Module;
use super::tracee::Tracee;
use crate::target::Memory;

pub const IS_SUPPORTED: bool = false;
pub const AUDIT_ARCH: u32 = 0;
pub const IDLE_CALLS: [i64; 0] = [];

pub fn hide_interruption(_: Tracee) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn detour(_: Tracee, _: &Memory, _: &Module, _: u64) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

pub enum Remote {}

impl Remote {
    pub fn new(_: Tracee, _: &Memory, _: &[Module]) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn string(&self, _: &str) -> io::Result<u64> {
        match *self {}
    }

    pub fn call(&mut self, _: i64, _: [u64; 6]) -> io::Result<u64> {
        match *self {}
    }
}
