//! Waiting for a child.

use std::io;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

/// The shortest and the longest pause between two looks at a child.
const POLL: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(10)];

/// `None` if the child outlasts `patience`.
pub fn wait_at_most(child: &mut Child, patience: Duration) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    loop {
        match child.try_wait()? {
            None if began.elapsed() < patience => std::thread::sleep((began.elapsed() / 8).clamp(POLL[0], POLL[1])),
            status => return Ok(status),
        }
    }
}
