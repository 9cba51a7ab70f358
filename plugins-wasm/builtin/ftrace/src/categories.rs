//! The kernel events that hitrace's categories turn on. Their tags for markers are in `hiprofiler_marker_format`.

use hiprofiler_marker_format::tags;

/// Each category's events, in the forms that `ftrace_events` takes. Some exist only in vendors' kernels.
const KERNEL_EVENTS: &[(&str, &str)] = &[
    ("binder", "binder/binder_transaction binder/binder_transaction_received"),
    (
        "disk",
        "block/block_bio_remap block/block_rq_insert block/block_rq_issue block/block_rq_complete \
         ext4/ext4_da_write_begin ext4/ext4_da_write_end ext4/ext4_sync_file_enter ext4/ext4_sync_file_exit \
         f2fs/f2fs_sync_file_enter f2fs/f2fs_sync_file_exit f2fs/f2fs_readpage f2fs/f2fs_readpages f2fs/f2fs_sync_fs \
         erofs/erofs_readpage erofs/erofs_readpages erofs/erofs_read_folio erofs/erofs_readahead",
    ),
    ("erofs", "erofs/*"),
    ("freq", "power/cpu_frequency power/cpu_frequency_limits power/clock_set_rate"),
    ("hmfs", "hmfs/*"),
    ("i2c", "i2c/* smbus/*"),
    ("idle", "power/cpu_idle"),
    ("ipa", "thermal_power_allocator/*"),
    ("irq", "irq/* ipi/*"),
    ("irqoff", "preemptirq/irq_enable preemptirq/irq_disable"),
    ("load", "cpufreq_interactive/*"),
    ("membus", "memory_bus/*"),
    ("memory", "kmem/rss_stat kmem/ion_heap_grow kmem/ion_heap_shrink"),
    (
        "memreclaim",
        "vmscan/mm_vmscan_direct_reclaim_begin vmscan/mm_vmscan_direct_reclaim_end vmscan/mm_vmscan_kswapd_wake \
         vmscan/mm_vmscan_kswapd_sleep lowmemorykiller/*",
    ),
    ("mmc", "mmc/*"),
    ("pagecache", "filemap/*"),
    ("preemptoff", "preemptirq/preempt_enable preemptirq/preempt_disable"),
    ("regulators", "regulator/*"),
    ("sched", "sched/sched_switch sched/sched_wakeup sched/sched_wakeup_new sched/sched_blocked_reason"),
    ("schedlt", ""),
    ("sync", "dma_fence/*"),
    ("ufs", "ufs/*"),
    ("workq", "workqueue/workqueue_execute_start workqueue/workqueue_execute_end"),
    ("zbinder", ""),
];

/// The events of a category. `None` for one that has only a tag, and for an unknown one.
pub fn kernel_events(category: &str) -> Option<impl Iterator<Item = &'static str> + use<>> {
    KERNEL_EVENTS.iter().find(|(name, _)| *name == category).map(|(_, events)| events.split_whitespace())
}

/// Every category, sorted.
pub fn known() -> Vec<&'static str> {
    let mut names: Vec<_> = KERNEL_EVENTS.iter().map(|(name, _)| *name).chain(tags::names(tags::ALL)).collect();
    names.sort_unstable();
    names.dedup();
    names
}
