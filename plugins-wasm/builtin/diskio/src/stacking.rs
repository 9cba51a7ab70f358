//! Which block devices pass their requests on to others, where they count a second time.

use hiprofiler_sdk::files;

use crate::devices::Device;

/// Whether a file system keeps its data, as it does a loop device's or a ZFS volume's. Its I/O is then submitted
/// twice, so that /proc/vmstat counts it twice too.
pub fn is_on_file_system(name: &str) -> bool {
    let is_numbered = |kind| name.strip_prefix(kind).is_some_and(|number: &str| number.parse::<u32>().is_ok());
    ["loop", "zd"].into_iter().any(is_numbered)
}

/// Tells the disks at the bottom from partitions, and from devices such as RAID, LVM and dm-crypt.
pub fn bottom_test(devices: &[Device]) -> impl Fn(&str) -> bool {
    // It holds no partition. A container may have no /sys.
    let disks = files::list("/sys/block").unwrap_or_default();
    let multipaths: Vec<String> = devices.iter().filter_map(|device| nvme_head_of(&device.name)).collect();
    move |name| {
        let in_sys = name.replace('/', "!");
        let has_members = || files::list(&format!("/sys/block/{in_sys}/slaves")).is_ok_and(|names| !names.is_empty());
        !is_on_file_system(name)
            && !multipaths.iter().any(|head| head == name)
            && (disks.is_empty() || disks.binary_search(&in_sys).is_ok() && !has_members())
    }
}

/// The path `nvme0c1n2` serves the device `nvme0n2`.
fn nvme_head_of(path: &str) -> Option<String> {
    let (subsystem, rest) = path.strip_prefix("nvme")?.split_once('c')?;
    Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
}

#[test]
fn names_tell_loop_devices_and_nvme_paths() {
    assert_eq!(["loop7", "zd16", "loop7p1", "zram0"].map(is_on_file_system), [true, true, false, false]);
    assert_eq!(["nvme0c1n2", "nvme0n2"].map(nvme_head_of), [Some("nvme0n2".into()), None]);
}
