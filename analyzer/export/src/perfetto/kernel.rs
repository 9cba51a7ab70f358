//! Kernel events as Perfetto's `FtraceEvent`.

use hiprofiler_columns::Value;
use hiprofiler_import::KernelEvent;
use hiprofiler_import::state::State;

use super::proto::ftrace_event::Body;
use super::proto::*;

/// `name` stands for the event's own. Those that Perfetto interprets have their own messages.
pub fn event(event: &KernelEvent<'_>, name: &str, tid: i64) -> FtraceEvent {
    let (int, text) = (|name| event.int(name), |name| event.text(name).to_owned());
    let wakeup = || Wakeup { comm: text("comm"), pid: int("pid"), prio: int("prio"), target_cpu: int("target_cpu") };
    let cpu_state = || CpuState { state: int("state"), cpu_id: int("cpu_id") };
    let body = match name {
        "sched_switch" => Body::SchedSwitch(Switch {
            prev_comm: text("prev_comm"),
            prev_pid: int("prev_pid"),
            prev_prio: int("prev_prio"),
            prev_state: state_bits(State::of_bits(int("prev_state"))),
            next_comm: text("next_comm"),
            next_pid: int("next_pid"),
            next_prio: int("next_prio"),
        }),
        "sched_wakeup" => Body::SchedWakeup(wakeup()),
        "sched_waking" => Body::SchedWaking(wakeup()),
        "sched_wakeup_new" => Body::SchedWakeupNew(wakeup()),
        "sched_blocked_reason" => {
            Body::SchedBlockedReason(BlockedReason { pid: int("pid"), caller: int("caller"), io_wait: int("io_wait") })
        }
        "cpu_frequency" => Body::CpuFrequency(cpu_state()),
        "cpu_idle" => Body::CpuIdle(cpu_state()),
        "cpu_frequency_limits" => Body::CpuFrequencyLimits(FrequencyLimits {
            min_freq: int("min_freq"),
            max_freq: int("max_freq"),
            cpu_id: int("cpu_id"),
        }),
        "softirq_entry" => Body::SoftirqEntry(Softirq { vec: int("vec") }),
        "softirq_exit" => Body::SoftirqExit(Softirq { vec: int("vec") }),
        "irq_handler_entry" => Body::IrqHandlerEntry(IrqEntry { irq: int("irq"), name: text("name") }),
        // A text trace has the word.
        "irq_handler_exit" => Body::IrqHandlerExit(IrqExit {
            irq: int("irq"),
            ret: if text("ret") == "handled" { 1 } else { int("ret") },
        }),
        "task_newtask" => Body::TaskNewtask(NewTask {
            pid: int("pid"),
            comm: text("comm"),
            clone_flags: int("clone_flags"),
            oom_score_adj: int("oom_score_adj"),
        }),
        "task_rename" => Body::TaskRename(Rename {
            pid: if int("pid") == 0 { tid } else { int("pid") },
            oldcomm: text("oldcomm"),
            newcomm: text("newcomm"),
            oom_score_adj: int("oom_score_adj"),
        }),
        "sched_process_exec" => {
            Body::SchedProcessExec(Exec { filename: text("filename"), pid: int("pid"), old_pid: int("old_pid") })
        }
        "sched_process_exit" => Body::SchedProcessExit(Exit { comm: text("comm"), pid: int("pid"), prio: int("prio") }),
        "sched_process_free" => Body::SchedProcessFree(Free { comm: text("comm"), pid: int("pid"), prio: int("prio") }),
        "sys_enter" => Body::SysEnter(SysEnter {
            id: int("id"),
            args: serde_json::from_str(event.text("args")).unwrap_or_default(),
        }),
        "sys_exit" => Body::SysExit(SysExit { id: int("id"), ret: int("ret") }),
        _ => Body::Generic(generic(event)),
    };
    FtraceEvent { timestamp: event.ts, pid: tid, body: Some(body) }
}

/// As kernels since 4.14 report it.
fn state_bits(state: State) -> i64 {
    if state.is_uninterruptible() { State::Uninterruptible.bits() } else { state.bits() }
}

fn generic(event: &KernelEvent<'_>) -> Generic {
    let fields = event.fields().filter_map(|(name, value)| match value {
        Value::Int(number) => Some(GenericField { name: name.into(), str_value: None, int_value: Some(number) }),
        Value::Text(text) => Some(GenericField { name: name.into(), str_value: Some(text.into()), int_value: None }),
        Value::Null | Value::Real(_) => None,
    });
    Generic { event_name: event.name.into(), field: fields.collect() }
}
