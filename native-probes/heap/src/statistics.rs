//! The allocator's own statistics.

use std::time::{Duration, Instant};

use crate::hook::Hook;
use crate::layout::{Field, statistics as state};
use crate::target::Target;

/// How long a program gets to call its allocator, before a sleeping thread is borrowed.
const OWN_CALL_PATIENCE: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);
/// The fields of glibc's `struct mallinfo2`.
const MALLINFO: [(&str, &str); 10] = [
    ("arena", "bytes taken from the system, mapped blocks apart"),
    ("ordblks", "free chunks"),
    ("smblks", "free fastbin chunks"),
    ("hblks", "mapped blocks"),
    ("hblkhd", "bytes in mapped blocks"),
    ("usmblks", "unused"),
    ("fsmblks", "bytes in free fastbin chunks"),
    ("uordblks", "bytes in use"),
    ("fordblks", "bytes free"),
    ("keepcost", "bytes that could be given back"),
];

#[derive(Debug, thiserror::Error)]
pub enum NoStatistics {
    #[error("none of its threads came to a place where it is safe to ask")]
    NoSafeThread,
    #[error("only jemalloc, and glibc from 2.33 on, have them")]
    OtherAllocator,
}

/// `serve` answers the hook meanwhile.
pub fn collect(hook: &Hook, target: &Target, serve: impl Fn()) -> Result<String, NoStatistics> {
    let (ring, began, mut has_woken) = (&hook.ring, Instant::now(), false);
    ring.set(Field::StatisticsState, state::WANTED);
    loop {
        match ring.get(Field::StatisticsState) {
            state::TEXT => {
                let bytes = ring.statistics().flat_map(u64::to_le_bytes).take(ring.get(Field::StatisticsSize) as usize);
                return Ok(String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned());
            }
            state::MALLINFO => {
                let lines = MALLINFO.iter().zip(ring.statistics());
                let lines = lines.map(|((name, meaning), value)| format!("{name:<9}{value:>16}  {meaning}\n"));
                return Ok(format!("glibc malloc statistics (mallinfo2)\n{}", lines.collect::<String>()));
            }
            _ if began.elapsed() > PATIENCE => return Err(NoStatistics::NoSafeThread),
            state::WANTED if !has_woken && began.elapsed() > OWN_CALL_PATIENCE => {
                has_woken = hook.wake_for_statistics(target).unwrap_or(false);
            }
            state::WANTED | state::BUSY => {}
            _ => return Err(NoStatistics::OtherAllocator),
        }
        serve();
        std::thread::sleep(Duration::from_millis(5));
    }
}
