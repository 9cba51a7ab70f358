//! The durations of all calls, in buckets a sixteenth of their bound wide at most.

use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct Tally {
    /// By the greatest duration that each holds.
    pub buckets: BTreeMap<u64, u64>,
    pub last_ns: u64,
    pub total_ns: u64,
    pub failures: u64,
    pub bytes: u64,
}

impl Tally {
    pub fn add(&mut self, end_ns: u64, duration_ns: u64) {
        const KEPT_BITS: u32 = 5;
        let dropped_bits = (u64::BITS - duration_ns.leading_zeros()).saturating_sub(KEPT_BITS);
        *self.buckets.entry(duration_ns | ((1 << dropped_bits) - 1)).or_default() += 1;
        (self.last_ns, self.total_ns) = (end_ns, self.total_ns + duration_ns);
    }
}

#[test]
fn a_bound_is_never_below_its_values_nor_a_sixteenth_above() {
    for duration_ns in [0, 1, 31, 32, 1000, 1023, 1024, 50_000_000, 1 << 62] {
        let mut tally = Tally::default();
        tally.add(0, duration_ns);
        let bound = *tally.buckets.keys().next().unwrap();
        assert!((duration_ns..=duration_ns + duration_ns / 16).contains(&bound), "{duration_ns} {bound}");
    }
}
