//! Checks each section against the SHA-256 in its header.

use std::io::{self, Read};

use hiprofiler_htrace::Header;
use sha2::{Digest, Sha256};

#[derive(Default)]
pub struct Digests {
    /// Of the section being read: the digest in its header, and that of its bytes so far.
    section: Option<([u8; 32], Sha256)>,
    has_mismatch: bool,
    /// Damage is reported by itself, and explains any mismatch.
    pub is_damaged: bool,
}

impl Digests {
    pub fn begin(&mut self, header: &Header) {
        self.end_section();
        self.section = Some((header.digest, Sha256::new()));
    }

    pub fn take_in(&mut self, bytes: &[u8]) {
        if let Some((_, hasher)) = &mut self.section {
            hasher.update(bytes);
        }
    }

    /// Takes in all that is read through it.
    pub fn reader<'a>(&'a mut self, source: &'a mut dyn Read) -> impl Read {
        Tee(self, source)
    }

    pub fn has_unexplained_mismatch(&mut self) -> bool {
        self.end_section();
        self.has_mismatch && !self.is_damaged
    }

    fn end_section(&mut self) {
        self.has_mismatch |= self.section.take().is_some_and(|(declared, hasher)| hasher.finalize()[..] != declared);
    }
}

struct Tee<'a>(&'a mut Digests, &'a mut dyn Read);

impl Read for Tee<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).inspect(|&count| self.0.take_in(&buffer[..count]))
    }
}
