//! The events of upstream's schema, and how a kernel's fields are joined to theirs.

use hiprofiler_sdk::ftrace::format::{Content, Field};

/// The message that holds one event.
#[derive(Debug)]
pub struct Message {
    /// The event's name, in lower case.
    pub event: &'static str,
    /// Its field in `FtraceEvent`.
    pub number: u16,
    pub fields: &'static [Slot],
}

/// A field of such a message.
#[derive(Debug)]
pub struct Slot {
    pub name: &'static str,
    pub number: u16,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Int32,
    Uint32,
    Int64,
    Uint64,
    Text,
    Numbers,
}

pub const MESSAGES: &[Message] = include!(concat!(env!("OUT_DIR"), "/schema.rs"));

/// The groups of those events. A driver's or a user's own event may have the same name in another group.
const GROUPS: &str = "binder block cgroup clk compaction cpuhp dma_fence ext4 f2fs filelock filemap ftrace gpio gpu_mem \
                      i2c ipi irq kmem mmc net oom pagemap power printk raw_syscalls rcu regulator sched signal sunrpc \
                      task timer v4l2 vmscan workqueue writeback";

/// SmartPerf's reader aborts when it meets this one.
const CRASHES_THE_READER: &str = "binder/binder_alloc_lru_end";

/// The kernel's name for a field and the schema's, where they differ.
const RENAMED: [(&str, &str); 7] = [
    ("errno", "error_code"),
    ("new", "seq_new"),
    ("sa_flags", "sig_flags"),
    ("sa_handler", "sig_handler"),
    ("wb_dirty", "bdi_dirty"),
    ("wb_setpoint", "bdi_setpoint"),
    ("workqueue", "workqueue_new"),
];

/// The message for `group/name`, unless it belongs in the generic stream.
pub fn message_of(event: &str) -> Option<&'static Message> {
    let (group, name) = event.split_once('/')?;
    let is_upstreams = event != CRASHES_THE_READER && GROUPS.split(' ').any(|known| known == group);
    MESSAGES.iter().find(|message| is_upstreams && message.event.eq_ignore_ascii_case(name))
}

impl Message {
    /// Where a field of the kernel goes: by name, since kernels add, drop and reorder fields.
    pub fn slot_for(&self, field: &Field) -> Option<&'static Slot> {
        let fitting = || self.fields.iter().filter(|slot| slot.kind.holds(field.content));
        // Newer kernels dropped the `fl_` of file locks' fields.
        let is_other_name = |slot: &&Slot| {
            RENAMED.contains(&(&field.name, slot.name)) || slot.name.strip_prefix("fl_") == Some(&field.name)
        };
        fitting().find(|slot| slot.name.eq_ignore_ascii_case(&field.name)).or_else(|| fitting().find(is_other_name))
    }
}

impl Kind {
    fn holds(self, content: Content) -> bool {
        match self {
            Self::Int32 | Self::Uint32 | Self::Int64 | Self::Uint64 => {
                matches!(content, Content::Integer(_) | Content::TextPointer(_))
            }
            Self::Text => matches!(content, Content::Text | Content::TextPointer(_) | Content::Bytes),
            Self::Numbers => matches!(content, Content::Array(_)),
        }
    }
}
