//! Trace markers for Rust apps. One whose tag is off costs one memory load, and none blocks or fails.
//!
//! ```
//! use hiprofiler_meter::Tag;
//!
//! const DRAWING: Tag = Tag::category("graphic");
//!
//! let _frame = DRAWING.slice("draw");
//! let _item = DRAWING.slice(format_args!("item {}", 7));
//! Tag::APP.count("queue length", 3);
//!
//! let download = Tag::APP.async_slice("download", 1);
//! std::thread::spawn(move || drop(download)).join().unwrap();
//! ```

use std::ffi::c_char;
use std::fmt::Display;
use std::io::Write;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use hiprofiler_marker_format::tags;

/// The C library cuts names here too.
const MAX_NAME_BYTES: usize = 960;

// SAFETY: these match c/hitrace_meter.h. The page begins with the mask of tags that are off, and all access to that is
// atomic.
unsafe extern "C" {
    safe static hitrace_switch_page: AtomicU64;
    safe fn UpdateTraceLabel();
    safe fn hitrace_is_on(tag: u64) -> bool;
    fn hitrace_write(tag: u64, phase: c_char, name: *const u8, most_bytes: usize, value: i64) -> bool;
}

/// Sets the library up now, which the first marker otherwise does. Call it before entering a sandbox.
pub fn set_up() {
    UpdateTraceLabel();
}

/// Says which captures take a marker. Names are formatted only while the tag is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tag(u64);

impl Tag {
    /// For an app's own markers: the category `app`.
    pub const APP: Self = Self(tags::APP);
    /// On in every capture of markers.
    pub const ALWAYS: Self = Self(tags::ALWAYS);

    /// The tag that a hitrace category turns on.
    ///
    /// # Panics
    /// If there is no such category. In a `const`, that is an error at compile time.
    pub const fn category(name: &str) -> Self {
        let mut index = 0;
        while !tags::CATEGORIES[index].0.eq_ignore_ascii_case(name) {
            index += 1;
            assert!(index < tags::CATEGORIES.len(), "no hitrace category has this name");
        }
        Self(1 << tags::CATEGORIES[index].1)
    }

    /// Whether a capture wants this tag, for skipping work that only a marker needs.
    #[inline]
    pub fn is_enabled(self) -> bool {
        self.may_be_on() && hitrace_is_on(self.0)
    }

    /// A slice on this thread, until the guard is dropped.
    #[inline]
    pub fn slice(self, name: impl Display) -> Slice {
        Slice { begun: (self.may_be_on() && self.write_formatted(b'B', &name, 0)).then_some(self), thread: PhantomData }
    }

    /// A slice on a lane of its own, until the guard is dropped on any thread. `id` tells apart those of one name.
    #[inline]
    pub fn async_slice(self, name: impl Display, id: i64) -> AsyncSlice {
        let name = self.may_be_on().then(|| name.to_string()).filter(|name| self.write(b'S', name.as_bytes(), id));
        AsyncSlice { tag: self, name, id }
    }

    /// Gives a counter of the process a new value.
    #[inline]
    pub fn count(self, name: impl Display, value: i64) {
        if self.may_be_on() {
            self.write_formatted(b'C', &name, value);
        }
    }

    #[inline]
    fn may_be_on(self) -> bool {
        !hitrace_switch_page.load(Ordering::Relaxed) & self.0 != 0
    }

    #[cold]
    fn write_formatted(self, phase: u8, name: &dyn Display, value: i64) -> bool {
        let mut text = [0; MAX_NAME_BYTES];
        // Its only error is a full buffer, which cuts the name. The C library stops at the first zero.
        let _ = write!(&mut text[..], "{name}");
        self.write(phase, &text, value)
    }

    fn write(self, phase: u8, name: &[u8], value: i64) -> bool {
        // SAFETY: it reads at most `name.len()` bytes, and keeps no pointer.
        unsafe { hitrace_write(self.0, phase as c_char, name.as_ptr(), name.len(), value) }
    }
}

/// Ends its slice when dropped. It stays on its thread, so use an [`AsyncSlice`] across an `await`.
#[derive(Debug)]
#[must_use = "the slice ends when this is dropped"]
pub struct Slice {
    begun: Option<Tag>,
    thread: PhantomData<*const ()>,
}

impl Drop for Slice {
    #[inline]
    fn drop(&mut self) {
        if let Some(tag) = self.begun {
            tag.write(b'E', b"\0", 0);
        }
    }
}

/// Ends its async slice when dropped.
#[derive(Debug)]
#[must_use = "the slice ends when this is dropped"]
pub struct AsyncSlice {
    tag: Tag,
    name: Option<String>,
    id: i64,
}

impl Drop for AsyncSlice {
    #[inline]
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            self.tag.write(b'F', name.as_bytes(), self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_c_header_gives_each_category_its_bit() {
        let in_header = include_str!("../c/hitrace_tags.h").lines().filter_map(|line| {
            let (bit, comment) = line.split_once("<< ")?.1.split_once(')')?;
            Some((comment.trim_matches([' ', '/', '*']), bit.parse::<u32>().ok()?))
        });
        assert_eq!(in_header.collect::<Vec<_>>(), tags::CATEGORIES);
        assert_eq!(Tag::category("app"), Tag::APP);
    }
}
