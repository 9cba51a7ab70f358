//! Which interfaces count in the totals. A packet passes through each of a stack, such as a container's veth, a bridge,
//! a VLAN, a bond and a card, and counts only at the bottom. One that never leaves does not count.

use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_proc::text;
use hiprofiler_sdk::files;

const LOOPBACK: &str = "lo";
const CLASS: &str = "/sys/class/net";
const ETHERNET: u64 = 1;

/// What /sys says of an interface.
#[derive(Debug, Clone, Copy, Default)]
struct Interface {
    is_hardware: bool,
    is_on_another: bool,
    is_ethernet: bool,
    index: u64,
    /// The index of its other end or its parent, perhaps in another namespace. Otherwise its own, or 0.
    link: u64,
}

/// Chooses among the interfaces of one namespace.
#[derive(Default)]
pub struct Uplinks {
    /// /sys shows the namespace of whoever mounted it, which need not be this one.
    is_in_sys: bool,
}

impl Uplinks {
    /// Those of `names` that count.
    pub fn among(&mut self, mut names: BTreeSet<String>) -> BTreeSet<String> {
        let listed = |folder: &str| files::list(folder).map(BTreeSet::from_iter).unwrap_or_default();
        let known = listed(CLASS);
        self.is_in_sys |= known == names;
        names.remove(LOOPBACK);
        if !self.is_in_sys {
            return names;
        }
        let made_up = listed("/sys/devices/virtual/net");
        names.retain(|name| known.contains(name));
        // A host may have thousands of containers, whose interfaces need not be looked at.
        if !names.is_subset(&made_up) {
            names.retain(|name| !made_up.contains(name));
        }
        let describe = |name: String| {
            let folder = format!("{CLASS}/{name}");
            let paths = ["ifindex", "iflink", "type"].map(|file| format!("{folder}/{file}"));
            let mut numbers = files::read_each(&paths).map(|file| text::number(&file.ok()?));
            let (index, link, kind): (_, _, u64) = (numbers.next()??, numbers.next()??, numbers.next()??);
            let is_on_another = listed(&folder).iter().any(|entry| entry.starts_with("lower_"));
            let is_hardware = !made_up.contains(&name);
            Some((name, Interface { is_hardware, is_on_another, is_ethernet: kind == ETHERNET, index, link }))
        };
        choose(names.into_iter().filter_map(describe).collect())
    }
}

/// The cards or, in a container, the links to another namespace, or else whatever is left, such as a tunnel.
fn choose(interfaces: BTreeMap<String, Interface>) -> BTreeSet<String> {
    let links: BTreeSet<(u64, u64)> = interfaces.values().map(|it| (it.index, it.link)).collect();
    let has_both_ends = |it: &Interface| it.link != it.index && links.contains(&(it.link, it.index));
    let rank =
        |it: &Interface| (it.is_hardware, !it.is_hardware && it.is_ethernet && ![it.index, 0].contains(&it.link));
    let lowest = interfaces.iter().filter(|(_, it)| !it.is_on_another && !has_both_ends(it));
    let best = lowest.clone().map(|(_, it)| rank(it)).max();
    lowest.filter(|(_, it)| Some(rank(it)) == best).map(|(name, _)| name.clone()).collect()
}

#[test]
fn only_the_bottom_of_each_stack_counts() {
    let plain = |index| Interface { is_ethernet: true, index, link: index, ..Interface::default() };
    let card = |index| Interface { is_hardware: true, ..plain(index) };
    let upper = |of: Interface| Interface { is_on_another: true, ..of };
    let veth = |index, link| Interface { link, ..plain(index) };
    let tunnel = |index| Interface { is_ethernet: false, ..plain(index) };
    let chosen = |all: &[(&str, Interface)]| {
        Vec::from_iter(choose(all.iter().map(|&(name, it)| (name.to_owned(), it)).collect())).join(" ")
    };
    let bonded = [("eth0", card(2)), ("eth1", card(3)), ("bond0", upper(plain(4))), ("bond0.7", upper(veth(5, 4)))];
    assert_eq!(chosen(&[&bonded[..], &[("veth1", veth(7, 6)), ("wg0", tunnel(8))]].concat()), "eth0 eth1");
    assert_eq!(chosen(&[("eth0", upper(card(2))), ("its-vf", card(3))]), "its-vf");
    assert_eq!(chosen(&[("eth0", veth(6, 7)), ("br0", upper(plain(2))), ("tun0", tunnel(3))]), "eth0");
    assert_eq!(chosen(&[("a", veth(2, 3)), ("b", veth(3, 2)), ("tap0", plain(4))]), "tap0");
}
