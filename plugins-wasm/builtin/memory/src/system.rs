//! The machine's counters: /proc/meminfo, /proc/vmstat and zram.

use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_proc::{Reader, text};
use hiprofiler_sdk::{Result, files, info, warn};

use crate::messages::{MemoryConfig, MemoryData, SysMeminfo, SysMeminfoType, SysVMeminfo, SysVMeminfoType};

/// The keys of /proc/meminfo, in the order of `SysMeminfoType` from 1. The last three are OpenHarmony's own.
const MEMINFO_KEYS: &str = "MemTotal MemFree MemAvailable Buffers Cached SwapCached Active Inactive Active(anon) \
    Inactive(anon) Active(file) Inactive(file) Unevictable Mlocked SwapTotal SwapFree Dirty Writeback AnonPages \
    Mapped Shmem Slab SReclaimable SUnreclaim KernelStack PageTables CommitLimit Committed_AS VmallocTotal \
    VmallocUsed VmallocChunk CmaTotal CmaFree KReclaimable Active(purg) Inactive(purg) Pined(purg)";

pub struct System {
    meminfo: Counters,
    vmstat: Counters,
    zram: bool,
}

impl System {
    /// An empty list of counters gives none, as upstream, unless the capture would then hold nothing.
    pub fn start(config: &MemoryConfig, records_processes: bool) -> Result<Self> {
        let (wants_meminfo, wants_vmstat) = (config.report_sysmem_mem_info, config.report_sysmem_vmem_info);
        let listed = |is_on: bool, counters: &[i32]| -> BTreeSet<i32> {
            counters.iter().copied().filter(|&counter| is_on && counter != 0).collect()
        };
        let from_meminfo = listed(wants_meminfo, &config.sys_meminfo_counters);
        let from_vmstat = listed(wants_vmstat, &config.sys_vmeminfo_counters);
        let mut system = Self { meminfo: Counters::of_meminfo(), vmstat: Counters::of_vmstat(), zram: wants_meminfo };
        if from_meminfo.is_empty() && from_vmstat.is_empty() && !records_processes {
            info!("the config selects no counter and no process, so every counter is recorded");
            system.zram = wants_meminfo || !wants_vmstat;
            system.meminfo.by_key.retain(|_, _| system.zram);
            system.vmstat.by_key.retain(|_, _| wants_vmstat);
            return Ok(system);
        }
        let meminfo_name = |counter| SysMeminfoType::try_from(counter).unwrap_or_default().as_str_name();
        let vmstat_name = |counter| SysVMeminfoType::try_from(counter).unwrap_or_default().as_str_name();
        let mut absent: Vec<&str> = system.meminfo.keep(&from_meminfo)?.map(meminfo_name).collect();
        absent.extend(system.vmstat.keep(&from_vmstat)?.map(vmstat_name));
        if !absent.is_empty() {
            warn!("leaving out the counters that this kernel lacks: {}", absent.join(", "));
        }
        Ok(system)
    }

    pub fn sample(&self, data: &mut MemoryData, reader: &mut Reader) -> Result<()> {
        data.meminfo = self.meminfo.read()?.into_iter().map(|(key, value)| SysMeminfo { key, value }).collect();
        data.vmeminfo = self.vmstat.read()?.into_iter().map(|(key, value)| SysVMeminfo { key, value }).collect();
        if self.zram {
            data.zram = zram_bytes(reader) / 1024;
        }
        Ok(())
    }
}

/// The memory that all zram devices take up, which is the third column of `mm_stat`.
fn zram_bytes(reader: &mut Reader) -> u64 {
    let devices = reader.check("mm_stat", files::list("/sys/block")).unwrap_or_default();
    let paths: Vec<String> = devices.iter().map(|device| format!("/sys/block/{device}/mm_stat")).collect();
    let stats = files::read_each(&paths).filter_map(|stat| reader.check("mm_stat", stat).ok());
    stats.map(|stat| text::columns::<3>(&stat)[2]).sum()
}

/// The counters to take from one file.
struct Counters {
    path: &'static str,
    /// The enum's number for each of the file's keys. Several keys may add up to one counter.
    by_key: BTreeMap<Vec<u8>, i32>,
}

impl Counters {
    fn of_meminfo() -> Self {
        Self { path: "/proc/meminfo", by_key: MEMINFO_KEYS.split(' ').map(Vec::from).zip(1..).collect() }
    }

    fn of_vmstat() -> Self {
        use SysVMeminfoType::*;

        let mut by_key = BTreeMap::new();
        for counter in (1..).map_while(|number| SysVMeminfoType::try_from(number).ok()) {
            let key = counter.as_str_name().trim_start_matches("VMEMINFO_").to_ascii_lowercase();
            // Later kernels have renamed these, or split them in two.
            let endings: &[&str] = match counter {
                VmeminfoWorkingsetRefault | VmeminfoWorkingsetActivate | VmeminfoWorkingsetRestore => {
                    &["", "_anon", "_file"]
                }
                VmeminfoNrSwapcache => &["", "d"],
                _ => &[""],
            };
            by_key.extend(endings.iter().map(|ending| (format!("{key}{ending}").into_bytes(), counter.into())));
        }
        Self { path: "/proc/vmstat", by_key }
    }

    /// Drops all but the wanted counters, and yields those of them that this kernel lacks.
    fn keep(&mut self, wanted: &BTreeSet<i32>) -> Result<impl Iterator<Item = i32>> {
        self.by_key.retain(|_, counter| wanted.contains(counter));
        let present = self.read()?;
        Ok(wanted.iter().copied().filter(move |wanted| !present.iter().any(|(counter, _)| counter == wanted)))
    }

    fn read(&self) -> Result<Vec<(i32, u64)>> {
        Ok(if self.by_key.is_empty() { Vec::new() } else { self.parse(&files::read(self.path)?) })
    }

    /// In the file's order.
    fn parse(&self, file: &[u8]) -> Vec<(i32, u64)> {
        let mut values: Vec<(i32, u64)> = Vec::new();
        for (counter, value) in text::counters(file).filter_map(|(key, value)| Some((*self.by_key.get(key)?, value))) {
            match values.iter_mut().find(|(earlier, _)| *earlier == counter) {
                Some((_, sum)) => *sum += value,
                None => values.push((counter, value)),
            }
        }
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_meminfo_key_stands_at_its_enums_number() {
        let letters = |text: &str| text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
        let by_key = Counters::of_meminfo().by_key;
        assert_eq!(by_key.len(), SysMeminfoType::PmemPinedPurg as usize);
        for (key, number) in by_key {
            let spelled_out = match str::from_utf8(&key).unwrap() {
                "SReclaimable" => "SlabReclaimable",
                "SUnreclaim" => "SlabUnreclaimable",
                "KReclaimable" => "KernelReclaimable",
                "Committed_AS" => "Commited_AS",
                key => key,
            };
            let name = SysMeminfoType::try_from(number).unwrap().as_str_name();
            assert_eq!(letters(name), format!("pmem{}", letters(spelled_out)));
        }
    }

    #[test]
    fn vmstat_counters_are_found_under_old_and_new_names() {
        use SysVMeminfoType::*;

        let parse = |file: &[u8]| Counters::of_vmstat().parse(file);
        let new = b"pswpout 3\nworkingset_refault_anon 1\nworkingset_refault_file 4\nnr_swapcached 2\nnuma_hit 9\n";
        let expected = [(VmeminfoPswpout, 3), (VmeminfoWorkingsetRefault, 5), (VmeminfoNrSwapcache, 2)];
        let expected = expected.map(|(counter, value)| (counter as i32, value));
        assert_eq!(parse(new), expected);
        assert_eq!(parse(b"pswpout 3\nworkingset_refault 5\nnr_swapcache 2\n"), expected);
    }
}
