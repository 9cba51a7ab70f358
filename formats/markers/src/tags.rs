//! hitrace's tags. Each marker has a mask of them, and each has the name of the category that turns it on.

/// The tag of markers that every capture of markers takes, whatever its categories.
pub const ALWAYS: u64 = 1;

/// The tag for an app's own markers.
pub const APP: u64 = 1 << 62;

/// Every tag. hitrace reserves bit 63.
pub const ALL: u64 = u64::MAX >> 1;

/// Each category that turns markers on, with the number of its bit.
#[rustfmt::skip]
pub const CATEGORIES: &[(&str, u32)] = &[
    ("commercial", 5), ("drm", 6), ("security", 7), ("animation", 9), ("push", 10), ("virse", 11), ("musl", 12),
    ("ffrt", 13), ("cloud", 14), ("deviceauth", 15), ("commonlibrary", 16), ("hdcd", 17), ("hdf", 18), ("usb", 19),
    ("interconn", 20), ("dlpcre", 21), ("accesscontrol", 22), ("net", 23), ("nweb", 24), ("huks", 25), ("useriam", 26),
    ("daudio", 27), ("dslm", 28), ("filemanagement", 29), ("ohos", 30), ("ability", 31), ("zcamera", 32),
    ("zmedia", 33), ("zimage", 34), ("zaudio", 35), ("distributeddatamgr", 36), ("mdfs", 37), ("graphic", 38),
    ("ace", 39), ("notification", 40), ("misc", 41), ("multimodalinput", 42), ("sensors", 43), ("msdp", 44),
    ("dsoftbus", 45), ("rpc", 46), ("ark", 47), ("window", 48), ("account", 49), ("dscreen", 50), ("dcamera", 51),
    ("dhfwk", 52), ("gresource", 53), ("devicemanager", 54), ("samgr", 55), ("power", 56), ("dsched", 57),
    ("deviceprofile", 58), ("dinput", 59), ("bluetooth", 60), ("accessibility", 61), ("app", 62),
];

/// The mask that a category turns on. `None` for an unknown one, and for one that has only kernel events.
///
/// ```
/// assert_eq!(hiprofiler_marker_format::tags::by_name("graphic"), Some(1 << 38));
/// assert_eq!(hiprofiler_marker_format::tags::by_name("sched"), None);
/// ```
pub fn by_name(category: &str) -> Option<u64> {
    CATEGORIES.iter().find(|(name, _)| *name == category).map(|(_, bit)| 1 << bit)
}

/// The categories of the bits in `mask`.
///
/// ```
/// assert!(hiprofiler_marker_format::tags::names(3 << 38).eq(["graphic", "ace"]));
/// ```
pub fn names(mask: u64) -> impl Iterator<Item = &'static str> {
    CATEGORIES.iter().filter(move |(_, bit)| mask >> bit & 1 == 1).map(|(name, _)| *name)
}
