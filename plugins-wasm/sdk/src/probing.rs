//! The hits of dynamic probes. Beside what [`crate::perf`] needs, the manifest names them in `probes` or `tracepoints`.
//!
//! ```no_run
//! use hiprofiler_sdk::perf::{Happening, Options, Probe, Sampler, Target};
//!
//! let probes = vec![Probe { arguments: true, ..Probe::new("uprobe:libc:malloc") }];
//! let sampler = Sampler::open(&Options { events: Vec::new(), probes, target: Target::of_capture()?, ..Options::default() })?;
//! let probes = sampler.get_probes()?;
//! for entry in sampler.read()? {
//!     if let Happening::Sampled(sample) = &entry.what
//!         && let Some(hit) = probes.hit(sample)
//!     {
//!         hiprofiler_sdk::info!("{} {:?}", hit.probed.name, hit.arguments().next());
//!     }
//! }
//! # Ok::<(), hiprofiler_sdk::Error>(())
//! ```

use std::borrow::Cow;
use std::fmt;

use crate::perf::{Probe, Probed, Probes, Sample, Shape, Site};

const FIRST_SITE: u32 = 1 << 16;
/// The call's word, the result, and six arguments.
const WORDS: usize = 8;

impl Probe {
    /// With no arguments and no stack.
    pub fn new(spec: impl Into<String>) -> Self {
        Self { spec: spec.into(), arguments: false, text_argument: None, stack: false, everywhere: false, budget: 0 }
    }
}

impl Probes {
    /// `None` for a sample that is of no probe.
    pub fn hit<'a>(&'a self, sample: &'a Sample) -> Option<Hit<'a>> {
        let site = *self.sites.get(sample.event.checked_sub(FIRST_SITE)? as usize)?;
        Some(Hit { site, probed: self.probed.get(site.probed as usize)?, raw: &sample.raw })
    }
}

/// One firing of a probe.
#[derive(Debug, Clone, Copy)]
pub struct Hit<'a> {
    /// What begins and ends there.
    pub site: Site,
    /// What begins there, or else one function that may end there.
    pub probed: &'a Probed,
    /// A tracepoint's payload, which [`Probed::format`] describes.
    pub raw: &'a [u8],
}

impl<'a> Hit<'a> {
    fn word(&self, index: usize) -> Option<u64> {
        self.raw.as_chunks().0.get(index).copied().map(u64::from_le_bytes)
    }

    /// The same where a call begins and where it ends.
    pub fn call(&self) -> u64 {
        self.word(0).unwrap_or(0)
    }

    /// Where a call begins, or at a USDT probe.
    pub fn arguments(self) -> impl Iterator<Item = Option<Value>> + 'a {
        self.probed.arguments.iter().enumerate().map(move |(index, &shape)| Value::of(self.word(2 + index)?, shape))
    }

    /// Where a call of `function` returns.
    pub fn result(&self, function: &Probed) -> Option<Value> {
        Value::of(self.word(1)?, function.result)
    }

    /// What the probe's `text_argument` pointed at. Empty if that memory was not there.
    pub fn text(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.raw.get(8 * WORDS..).unwrap_or_default())
    }
}

/// An argument or a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Value {
    Signed(i64),
    Unsigned(u64),
    Address(u64),
}

impl Value {
    /// A word of no known shape is taken for an address if it is too large for a usual number.
    pub fn of(word: u64, shape: Shape) -> Option<Self> {
        let spare = |bytes: u8| 64 - 8 * u32::from(bytes.clamp(1, 8));
        Some(match shape {
            Shape::Missing => return None,
            Shape::Signed(bytes) => Self::Signed((word << spare(bytes)).cast_signed() >> spare(bytes)),
            Shape::Unsigned(bytes) => Self::Unsigned(word << spare(bytes) >> spare(bytes)),
            Shape::Unknown if word.cast_signed().unsigned_abs() < 1 << 36 => Self::Signed(word.cast_signed()),
            Shape::Unknown | Shape::Address => Self::Address(word),
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Signed(number) => number.fmt(f),
            Self::Unsigned(number) => number.fmt(f),
            Self::Address(address) => write!(f, "{address:#x}"),
        }
    }
}
