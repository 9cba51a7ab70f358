//! /proc/net/dev.

use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_proc::text;

use crate::messages::{NetworkSystemData, NetworkSystemDetails};
use crate::uplinks::Uplinks;

/// Bytes and packets received, then bytes and packets sent.
type Counters = [u64; 4];

/// The running totals of one network namespace.
///
/// A plain sum over the interfaces would fall whenever one goes away, as a container's does, and readers would show
/// that as a vast or negative rate. So the totals add up each interface's growth instead.
#[derive(Default)]
pub struct Namespace {
    totals: Counters,
    by_interface: BTreeMap<Vec<u8>, Counters>,
    has_sampled: bool,
    uplinks: Uplinks,
}

impl Namespace {
    pub fn sample(&mut self, file: &[u8]) -> NetworkSystemData {
        let counted = self.uplinks.among(lines(file).map(|(name, _)| text::lossy(name)).collect());
        self.add(file, &counted)
    }

    /// Every interface has its details, and only the `counted` ones add to the totals.
    fn add(&mut self, file: &[u8], counted: &BTreeSet<String>) -> NetworkSystemData {
        let previous = std::mem::take(&mut self.by_interface);
        let is_first = !std::mem::replace(&mut self.has_sampled, true);
        let mut details = Vec::new();
        for (name, columns) in lines(file) {
            let [rx_bytes, rx_packets, .., tx_bytes, tx_packets] = text::columns::<10>(columns);
            let counters = [rx_bytes, rx_packets, tx_bytes, tx_packets];
            // A new name may be an old interface, renamed or moved here, whose traffic so far is not new.
            let earlier = previous.get(name).copied().unwrap_or(if is_first { [0; 4] } else { counters });
            let counts = counted.contains(&text::lossy(name));
            for ((total, now), then) in self.totals.iter_mut().zip(counters).zip(earlier).filter(|_| counts) {
                // A counter that fell was reset.
                *total += now.checked_sub(then).unwrap_or(now);
            }
            self.by_interface.insert(name.to_vec(), counters);
            details.push(NetworkSystemDetails {
                r#type: text::lossy(name),
                rx_bytes,
                rx_packets,
                tx_bytes,
                tx_packets,
            });
        }
        let [rx_bytes, rx_packets, tx_bytes, tx_packets] = self.totals;
        NetworkSystemData { rx_bytes, rx_packets, tx_bytes, tx_packets, details, ..NetworkSystemData::default() }
    }
}

/// The two lines of headings have no colon, and no interface's name may have one.
fn lines(file: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    text::fields(file).map(|(name, columns)| (name.trim_ascii(), columns))
}

#[test]
fn totals_never_fall_when_an_interface_goes_or_is_reset_and_never_leap_when_it_is_renamed() {
    let mut namespace = Namespace::default();
    let mut totals = |lines: &str| {
        let counted = ["eth0", "veth1", "wan0"].map(String::from).into();
        let data =
            namespace.add(format!("Inter-|   Receive |  Transmit\n face |bytes|bytes\n{lines}").as_bytes(), &counted);
        [data.rx_bytes, data.rx_packets, data.tx_bytes, data.tx_packets]
    };
    assert_eq!(totals("  eth0:100 1 0 0 0 0 0 0 200 2 0\n veth1: 1000 10 0 0 0 0 0 0 0 0 0\n"), [1100, 11, 200, 2]);
    assert_eq!(totals("  eth0:150 2 0 0 0 0 0 0 200 2 0\n"), [1150, 12, 200, 2]);
    assert_eq!(totals("  eth0: 10 1 0 0 0 0 0 0 0 0 0\n"), [1160, 13, 200, 2]);
    assert_eq!(totals("  wan0: 10 1 0 0 0 0 0 0 0 0 0\n"), [1160, 13, 200, 2]);
    assert_eq!(totals("  wan0: 15 2 0 0 0 0 0 0 0 0 0\n"), [1165, 14, 200, 2]);
}
