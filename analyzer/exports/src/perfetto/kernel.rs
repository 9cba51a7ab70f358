//! Kernel events as Perfetto's `FtraceEvent`.

use hiprofiler_columns::Value;
use hiprofiler_model::KernelEvent;
use hiprofiler_model::state::State;

use super::message::Message;

/// The events that Perfetto interprets: their name, their field in `FtraceEvent`, and the fields of their message from
/// number 1 on.
const TYPED: [(&str, u32, &str); 17] = [
    ("sched_switch", 4, "prev_comm prev_pid prev_prio prev_state next_comm next_pid next_prio"),
    ("cpu_frequency", 11, "state cpu_id"),
    ("cpu_frequency_limits", 12, "min_freq max_freq cpu_id"),
    ("cpu_idle", 13, "state cpu_id"),
    ("sched_wakeup", 17, "comm pid prio success target_cpu"),
    ("sched_blocked_reason", 18, "pid caller io_wait"),
    ("sched_waking", 20, "comm pid prio success target_cpu"),
    ("softirq_entry", 24, "vec"),
    ("softirq_exit", 25, "vec"),
    ("irq_handler_entry", 36, "irq name"),
    ("irq_handler_exit", 37, "irq ret"),
    ("sched_wakeup_new", 114, "comm pid prio success target_cpu"),
    ("task_newtask", 235, "pid comm clone_flags oom_score_adj"),
    ("task_rename", 236, "pid oldcomm newcomm oom_score_adj"),
    ("sched_process_exec", 237, "filename pid old_pid"),
    ("sched_process_exit", 238, "comm pid - prio"),
    ("sched_process_free", 240, "comm pid prio"),
];
const GENERIC: u32 = 327;

/// `name` stands for the event's own.
pub fn event(event: &KernelEvent<'_>, name: &str, tid: i64) -> Message {
    let head = Message::new().int(1, event.ts).int(2, tid).int(5, event.flags);
    match TYPED.iter().find(|typed| typed.0 == name) {
        Some(&(_, field, names)) => head.message(field, typed(event, names, tid)),
        None => head.message(GENERIC, generic(event)),
    }
}

fn typed(event: &KernelEvent<'_>, names: &str, tid: i64) -> Message {
    event.fields().fold(Message::new(), |message, (name, value)| {
        let Some(field) = names.split(' ').zip(1..).find(|known| known.0 == name).map(|known| known.1) else {
            return message;
        };
        match (name, value) {
            ("prev_state", Value::Int(bits)) => message.int(field, state_bits(State::of_bits(bits))),
            ("pid", Value::Int(0)) if event.name == "task_rename" => message.int(field, tid),
            ("ret", Value::Text(outcome)) => message.int(field, (outcome == "handled").into()),
            (_, Value::Text(text)) if name.ends_with("comm") || name.ends_with("name") => message.text(field, text),
            (_, Value::Int(number)) => message.int(field, number),
            _ => message,
        }
    })
}

/// As kernels since 4.14 report it.
fn state_bits(state: State) -> i64 {
    if state.is_uninterruptible() { State::Uninterruptible.bits() } else { state.bits() }
}

fn generic(event: &KernelEvent<'_>) -> Message {
    event.fields().fold(Message::new().text(1, event.name), |message, (name, value)| {
        let field = Message::new().text(1, name);
        match value {
            Value::Int(number) => message.message(2, field.int(4, number)),
            Value::Text(text) => message.message(2, field.text(3, text)),
            Value::Null | Value::Real(_) => message,
        }
    })
}
