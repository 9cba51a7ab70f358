//! The allow-list itself. docs/file-probe.md describes it.
//!
//! A file belongs here when it is a statistic or a setting, and reading it neither waits for an event nor changes
//! anything. Use `*` only in folders where the kernel will never add another kind of file: /proc/sys/net holds
//! secret keys, a read of /proc/sys/vm/stat_refresh runs work on every CPU, and /sys/power/wakeup_count blocks.

/// What a file takes beyond a grant that names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// The grant is enough.
    Nothing,
    /// It names processes, which might be outside a narrower grant.
    AllProcesses,
    /// It prints kernel pointers.
    KernelAddresses,
}

/// Each of `names` in each of `folders`. Both are patterns with white space between them.
pub(crate) struct Entry {
    pub folders: &'static str,
    pub names: &'static str,
    pub needs: Needs,
}

const fn plain(folders: &'static str, names: &'static str) -> Entry {
    Entry { folders, names, needs: Needs::Nothing }
}

const fn needing(needs: Needs, folders: &'static str, names: &'static str) -> Entry {
    Entry { folders, names, needs }
}

const TASKS: &str = "/proc/[pid] /proc/[pid]/task/[pid]";
const NETWORKS: &str = "/proc/net /proc/[pid]/net";
const CGROUPS: &str = "/sys/fs/cgroup/**";

/// The busiest entries come first. A file of /sys is listed under its usual name and under the one that its links
/// lead to.
pub(crate) const SERVED: &[Entry] = &[
    plain(
        TASKS,
        "status stat cmdline oom_score_adj io smaps_rollup smaps statm comm maps numa_maps sched schedstat wchan \
         limits cgroup cpuset oom_score oom_adj ksm_stat ksm_merging_pages autogroup timerslack_ns mounts mountinfo \
         mountstats",
    ),
    plain("/proc/[pid]/fdinfo", "[pid]"),
    plain(
        "/proc",
        "meminfo vmstat stat diskstats loadavg uptime version cpuinfo interrupts softirqs schedstat buddyinfo \
         zoneinfo slabinfo swaps partitions mdstat mounts filesystems devices cgroups",
    ),
    plain("/proc/pressure", "cpu memory io irq"),
    plain(
        NETWORKS,
        "dev snmp snmp6 netstat sockstat sockstat6 softnet_stat protocols wireless rt6_stats xfrm_stat tls_stat \
         ip_vs_stats",
    ),
    plain("/proc/net/stat /proc/[pid]/net/stat /proc/net/dev_snmp6 /proc/[pid]/net/dev_snmp6", "*"),
    plain("/proc/net/rpc", "nfs nfsd"),
    plain("/proc/fs/jbd2/*", "info"),
    plain("/proc/spl/kstat/zfs", "arcstats zil"),
    plain("/proc/irq/[pid]", "smp_affinity* effective_affinity* spurious node"),
    plain("/proc/sys/fs", "file-nr file-max inode-nr inode-state dentry-state aio-nr aio-max-nr nr_open"),
    plain(
        "/proc/sys/kernel",
        "osrelease ostype version hostname tainted pid_max threads-max sched_* numa_balancing task_delayacct \
         perf_event_*",
    ),
    plain("/proc/sys/kernel/random", "boot_id entropy_avail poolsize"),
    plain(
        "/proc/sys/vm",
        "swappiness dirty_* overcommit_* min_free_kbytes watermark_* nr_hugepages nr_overcommit_hugepages \
         max_map_count vfs_cache_pressure zone_reclaim_mode",
    ),
    plain("/proc/sys/net/core", "somaxconn netdev_max_backlog netdev_budget rmem_* wmem_*"),
    plain("/proc/sys/net/ipv4", "tcp_mem tcp_rmem tcp_wmem udp_mem tcp_congestion_control ip_local_port_range"),
    plain("/proc/sys/net/netfilter", "nf_conntrack_count nf_conntrack_max"),
    needing(Needs::AllProcesses, "/proc", "locks"),
    needing(Needs::AllProcesses, "/proc/[pid]/task/[pid]", "children"),
    needing(Needs::KernelAddresses, "/proc", "kallsyms modules vmallocinfo"),
    needing(Needs::KernelAddresses, NETWORKS, "tcp tcp6 udp udp6 raw raw6 unix packet netlink"),
    plain(
        CGROUPS,
        "cpu.* cpuacct.* cpuset.* memory.* io.* blkio.* irq.* pids.* hugetlb.* rdma.* misc.* dmem.* freezer.state \
         cgroup.controllers cgroup.subtree_control cgroup.events cgroup.stat* cgroup.type cgroup.freeze \
         cgroup.pressure cgroup.max.*",
    ),
    needing(Needs::AllProcesses, CGROUPS, "cgroup.procs cgroup.threads tasks"),
    plain("/sys/devices/system/cpu", "online offline possible present isolated nohz_full kernel_max"),
    plain("/sys/devices/system/cpu/cpu*", "online cpu_capacity"),
    plain(
        "/sys/devices/system/cpu/cpu*/cpufreq /sys/devices/system/cpu/cpufreq/policy*",
        "cpuinfo_* scaling_* affected_cpus related_cpus base_frequency energy_performance_preference",
    ),
    plain(
        "/sys/devices/system/cpu/cpu*/cpufreq/stats /sys/devices/system/cpu/cpufreq/policy*/stats",
        "time_in_state total_trans trans_table",
    ),
    plain(
        "/sys/devices/system/cpu/cpu*/cpuidle/state* /sys/devices/system/cpu/cpu*/topology \
         /sys/devices/system/cpu/cpu*/cache/index* /sys/devices/system/cpu/cpu*/thermal_throttle \
         /sys/devices/system/cpu/vulnerabilities /sys/devices/system/cpu/smt /sys/devices/system/cpu/cpuidle",
        "*",
    ),
    plain("/sys/devices/system/clocksource/*", "current_clocksource available_clocksource"),
    plain("/sys/devices/system/node", "online possible has_*"),
    plain("/sys/devices/system/node/node*", "meminfo vmstat numastat cpulist cpumap distance"),
    plain("/sys/devices/system/node/node*/hugepages/* /sys/kernel/mm/hugepages/*", "*_hugepages"),
    plain("/sys/devices/system/edac/mc/**", "*_count size_mb"),
    plain("/sys/kernel/mm/transparent_hugepage/** /sys/kernel/mm/ksm /sys/module/zswap/parameters", "*"),
    plain("/sys/kernel/irq/[pid]", "per_cpu_count actions chip_name hwirq name type"),
    plain("/sys/kernel/slab/*", "objects object_size objs_per_slab order slabs total_objects"),
    plain("/sys/kernel/dmabuf/buffers/[pid]", "size exporter_name"),
    plain("/sys/kernel", "oops_count warn_count rcu_stall_count softlockup_count hardlockup_count"),
    plain("/sys/power/suspend_stats", "*"),
    plain("/sys/fs/ext4/*", "*_write_kbytes errors_count delayed_allocation_blocks"),
    plain("/sys/fs/xfs/stats /sys/fs/xfs/*/stats", "stats"),
    plain("/sys/fs/btrfs/*/allocation/*", "bytes_* disk_* total_bytes"),
    plain(
        "/sys/block/* /sys/block/*/* /sys/class/block/* /sys/devices/**/block/* /sys/devices/**/block/*/* \
         /sys/devices/**/nvme*n* /sys/devices/**/nvme*n*/nvme*p*",
        "stat inflight size dev ro removable partition mm_stat io_stat bd_stat disksize",
    ),
    plain(
        "/sys/block/*/queue /sys/class/block/*/queue /sys/devices/**/block/*/queue /sys/devices/**/nvme*n*/queue",
        "scheduler rotational nr_requests read_ahead_kb *_block_size max_sectors_kb",
    ),
    plain("/sys/class/net/*/statistics /sys/devices/**/net/*/statistics", "*"),
    plain(
        "/sys/class/net/* /sys/devices/**/net/*",
        "operstate carrier carrier_* mtu speed duplex type ifindex iflink flags",
    ),
    // Listing these tells what a device is stacked on.
    plain("/sys/class/net/*/lower_*", "ifindex"),
    plain("/sys/block/*/slaves/*", "dev"),
    plain("/sys/class/infiniband/*/ports/*/*counters /sys/devices/**/infiniband/*/ports/*/*counters", "*"),
    plain("/sys/class/thermal/* /sys/devices/virtual/thermal/*", "type temp trip_point_* cur_state max_state"),
    plain("/sys/class/hwmon/* /sys/devices/**/hwmon*", "name *_input *_label *_average *_max *_crit"),
    plain(
        "/sys/class/power_supply/* /sys/devices/**/power_supply/*",
        "type status online present health capacity cycle_count temp voltage_* current_* power_* energy_* charge_*",
    ),
    plain("/sys/class/powercap/* /sys/devices/virtual/powercap/**", "name energy_uj max_energy_range_uj"),
    plain("/sys/class/devfreq/* /sys/devices/**/devfreq/*", "name governor *_freq available_frequencies trans_stat"),
    plain("/sys/class/backlight/* /sys/devices/**/backlight/*", "*brightness"),
    plain("/sys/class/wakeup/* /sys/devices/**/wakeup/wakeup*", "name *_count *_time_ms"),
    plain("/sys/class/drm/*/device /sys/devices/**", "gpu_busy_percent mem_busy_percent mem_info_*"),
    plain("/sys/class/drm/* /sys/devices/**/drm/*", "dev gt_*_freq_mhz"),
    plain("/sys/class/dma_heap/* /sys/devices/virtual/dma_heap/*", "dev"),
];
