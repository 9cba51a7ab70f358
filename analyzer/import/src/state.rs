//! The states of a thread, under SmartPerf's names.

/// What a thread is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// On a CPU.
    Running,
    /// Ready, and waiting for a CPU.
    Runnable,
    /// The same, after the CPU was taken from it.
    Preempted,
    /// In a wait that a signal can end: a lock, a timer, a socket.
    Sleeping,
    /// In a wait that no signal ends, usually for a disk.
    Uninterruptible,
    /// The same, and the kernel says that it is for I/O.
    UninterruptibleIo,
    /// The same, and the kernel says that it is not for I/O.
    UninterruptibleOther,
    /// The same, but a fatal signal ends it.
    Killable,
    /// Stopped by a signal.
    Stopped,
    /// Stopped by a debugger.
    Traced,
    /// Gone.
    Dead,
    /// Gone, and not yet waited for.
    Zombie,
    /// A kernel thread that is set aside.
    Parked,
    /// A kernel thread with nothing to do.
    Idle,
}

/// Each state in the order of its variants, with its name and its `prev_state` in an `.htrace` file.
pub(crate) const STATES: [(State, &str, i64); 14] = [
    (State::Running, "Running", 3),
    (State::Runnable, "R", 0),
    (State::Preempted, "R+", 256),
    (State::Sleeping, "S", 1),
    (State::Uninterruptible, "D", 2),
    (State::UninterruptibleIo, "D-IO", 21),
    (State::UninterruptibleOther, "D-NIO", 22),
    (State::Killable, "DK", 130),
    (State::Stopped, "T", 4),
    (State::Traced, "t", 8),
    (State::Dead, "X", 16),
    (State::Zombie, "Z", 32),
    (State::Parked, "P", 64),
    (State::Idle, "I", 128),
];

impl State {
    /// Its name in the tables.
    pub fn name(self) -> &'static str {
        STATES[self as usize].1
    }

    /// The state of this name in the tables.
    pub fn named(name: &str) -> Option<Self> {
        STATES.iter().find(|state| state.1 == name).map(|state| state.0)
    }

    /// Its `prev_state` in a `sched_switch` event.
    pub fn bits(self) -> i64 {
        STATES[self as usize].2
    }

    /// The state that a `sched_switch` event leaves a thread in. Kernels before 4.14 report their raw flags, with the
    /// mark of preemption above them all.
    pub fn of_bits(bits: i64) -> Self {
        match bits {
            0 | 3 => Self::Runnable,
            256 | 1024 | 2048 | 2049 => Self::Preempted,
            1026 => Self::Idle,
            130 | 258 => Self::Killable,
            21 | 22 => Self::Uninterruptible,
            512 => Self::Parked,
            _ => {
                let lowest = 1 << (bits | 256).trailing_zeros();
                STATES.iter().find(|state| state.2 == lowest && lowest < 256).map_or(Self::Sleeping, |state| state.0)
            }
        }
    }

    /// The state that the kernel prints as `letters`, such as `R+` or `D|K`.
    pub fn of_letters(letters: &str) -> Option<Self> {
        match letters {
            "D|K" | "D|W" => Some(Self::Killable),
            // trace-cmd has the letters of kernels before 4.14, in which that bit was another.
            "D|N" | "W" => Some(Self::Idle),
            "K" | "N" | "n" => Some(Self::Sleeping),
            "x" => Some(Self::Dead),
            _ if letters.ends_with('+') => Some(Self::Preempted),
            _ => Self::named(letters).or_else(|| Self::named(letters.split('|').next()?)),
        }
    }

    /// Whether the thread wants a CPU and has none.
    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Runnable | Self::Preempted)
    }

    /// Whether it is in a wait that an ordinary signal does not end.
    pub fn is_uninterruptible(self) -> bool {
        matches!(self, Self::Uninterruptible | Self::UninterruptibleIo | Self::UninterruptibleOther | Self::Killable)
    }

    /// Whether it has exited.
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Dead | Self::Zombie)
    }
}
