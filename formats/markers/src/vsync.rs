//! What OpenHarmony's graphics stack says of a frame in its slices' names.

/// The slice in which a thread handles a vsync: `ReceiveVsync dataCount:24bytes now:N expectedEnd:N vsyncId:N`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Vsync {
    /// When the display signalled it, by the monotonic clock.
    pub now_ns: i64,
    /// When its frame is due.
    pub due_ns: i64,
    /// Its number.
    pub id: Option<i64>,
}

impl Vsync {
    /// From a name without its `H:`. A zero means that the vsync was not a real one.
    pub fn of(name: &str) -> Option<Self> {
        let arguments = name.strip_prefix("ReceiveVsync ")?;
        let [now_ns, due_ns, id] = ["now:", "expectedEnd:", "vsyncId:"].map(|key| number_after(arguments, key));
        (![now_ns, due_ns, id].contains(&Some(0))).then_some(Self { now_ns: now_ns?, due_ns: due_ns?, id })
    }
}

/// The number that follows `key` in a name.
pub fn number_after(name: &str, key: &str) -> Option<i64> {
    name.split_once(key)?.1.trim_start().split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
