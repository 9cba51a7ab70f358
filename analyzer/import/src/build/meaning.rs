//! Which kernel events feed the tables beyond their own, and which of their fields that takes.

use hiprofiler_columns::{NULL, Type, Word, unmix};

use crate::kinds::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Switch,
    Waking,
    Wakeup,
    WakeupNew,
    BlockedReason,
    NewTask,
    Fork,
    Rename,
    Exec,
    Exit,
    Free,
    Marker,
    Frequency,
    FrequencyLimits,
    Idle,
    ClockRate,
    IrqEntry,
    IrqExit,
    SoftirqEntry,
    SoftirqExit,
    IpiEntry,
    IpiExit,
    WorkStart,
    WorkEnd,
    BinderSent,
    BinderReceived,
}

/// Each event's name, its meaning, and the fields that its handler is given. `$` marks a text.
const MEANINGS: [(&str, Meaning, &str); 27] = [
    ("sched_switch", Meaning::Switch, "prev_pid $prev_comm prev_state next_pid $next_comm next_prio"),
    ("sched_waking", Meaning::Waking, "pid $comm"),
    ("sched_wakeup", Meaning::Wakeup, "pid $comm"),
    ("sched_wakeup_new", Meaning::WakeupNew, "pid $comm"),
    ("sched_blocked_reason", Meaning::BlockedReason, "pid io_wait"),
    ("task_newtask", Meaning::NewTask, "pid $comm clone_flags"),
    ("sched_process_fork", Meaning::Fork, "child_pid $child_comm"),
    ("task_rename", Meaning::Rename, "pid $newcomm"),
    ("sched_process_exec", Meaning::Exec, "pid old_pid"),
    ("sched_process_exit", Meaning::Exit, "pid $comm"),
    ("sched_process_free", Meaning::Free, "pid"),
    ("print", Meaning::Marker, "$buf"),
    ("cpu_frequency", Meaning::Frequency, "cpu_id state"),
    ("cpu_frequency_limits", Meaning::FrequencyLimits, "cpu_id min_freq max_freq"),
    ("cpu_idle", Meaning::Idle, "cpu_id state"),
    ("clock_set_rate", Meaning::ClockRate, "$name state"),
    ("clk_set_rate", Meaning::ClockRate, "$name rate"),
    ("irq_handler_entry", Meaning::IrqEntry, "$name"),
    ("irq_handler_exit", Meaning::IrqExit, ""),
    ("softirq_entry", Meaning::SoftirqEntry, "vec"),
    ("softirq_exit", Meaning::SoftirqExit, ""),
    ("ipi_entry", Meaning::IpiEntry, "$reason"),
    ("ipi_exit", Meaning::IpiExit, ""),
    ("workqueue_execute_start", Meaning::WorkStart, "function $function"),
    ("workqueue_execute_end", Meaning::WorkEnd, ""),
    ("binder_transaction", Meaning::BinderSent, "debug_id reply flags"),
    ("binder_transaction_received", Meaning::BinderReceived, "debug_id"),
];

/// The fields that a handler is given, in the order of [`MEANINGS`]. One that is missing is 0, or the empty text.
pub type Arguments = [Word; 6];

/// Picks a handler's fields out of the events of one kind.
#[derive(Debug)]
pub struct Picker {
    pub meaning: Meaning,
    picks: Vec<Pick>,
}

#[derive(Debug)]
struct Pick {
    argument: usize,
    wanted: Type,
    slot: usize,
    stored: Type,
}

impl Picker {
    pub fn of(kind: &Kind) -> Option<Self> {
        let &(_, meaning, names) = MEANINGS.iter().find(|(name, ..)| *name == kind.name)?;
        let mut picks = Vec::new();
        for (argument, name) in names.split_whitespace().enumerate() {
            let (name, wanted) = name.strip_prefix('$').map_or((name, Type::Int), |name| (name, Type::Text));
            let slots = kind.fields.iter().enumerate().filter(|(_, field)| field.0 == name);
            picks.extend(slots.map(|(slot, field)| Pick { argument, wanted, slot, stored: field.1 }));
        }
        Some(Self { meaning, picks })
    }

    #[inline]
    pub fn pick(&self, fields: &[Word]) -> Arguments {
        let mut arguments = Arguments::default();
        for pick in &self.picks {
            if let Some((kind, word)) =
                fields.get(pick.slot).filter(|&&word| word != NULL).map(|&word| unmix(pick.stored, word))
                && kind == pick.wanted
            {
                arguments[pick.argument] = word;
            }
        }
        arguments
    }
}
