//! Kernel events and markers into tables.

use super::{Htrace, Input, switch, text_trace};

#[test]
fn states_come_from_switches_and_wakeups_with_the_true_waker() {
    let input = Input::new(text_trace(
        "1 0 idle-0 switch R a-10
         1 1 idle-0 switch R b-20
         3 0 a-10 switch D idle-0
         4 0 idle-0 sched_blocked_reason: pid=10 iowait=1 caller=io_schedule+0x10/0x20
         5 1 b-20 waking a-10
         6 0h idle-0 wakeup a-10
         9 0 idle-0 switch R a-10
         10 1 b-20 wakeup a-10
         11 0 a-10 switch S idle-0
         12 1h b-20 wakeup a-10
         14 1 b-20 switch R+ a-10",
    ));
    input.expect(
        "SELECT ms(ts), ms(dur), state, cpu FROM thread_state WHERE tid = 10",
        &[
            "1|2|Running|0",
            "3|3|D-IO|null",
            "6|3|R|null",
            "9|2|Running|0",
            "11|1|S|null",
            "12|2|R|null",
            "14|null|Running|1",
        ],
    );
    input.expect("SELECT ms(ts), delay / 1000000, thread, waker, by_irq FROM wakeups", &["6|3|a|b|0", "12|2|a|null|1"]);
    input.expect(
        "SELECT ms(ts), ts_end / 1000000, cpu, end_state, priority FROM sched_slice JOIN thread USING (itid) WHERE tid > 0 ORDER BY sched_slice.id",
        &["1|3|0|D|110", "1|14|1|R+|110", "9|11|0|S|110", "14|null|1|null|110"],
    );
    input.expect(
        "SELECT i.name, w.name FROM instant i JOIN thread w ON w.id = wakeup_from WHERE ts < 7e6",
        &["sched_waking|b", "sched_wakeup|b"],
    );
}

#[test]
fn without_wakeups_a_thread_is_runnable_from_its_waking() {
    let input = Input::new(text_trace("1 0 a-10 switch S b-20\n 2 0 b-20 waking a-10\n 5 0 b-20 switch S a-10"));
    input.expect("SELECT ms(ts), delay / 1000000, waker FROM wakeups", &["2|3|b"]);
}

#[test]
fn a_number_that_is_used_again_is_another_thread_and_another_process() {
    let input = Input::new(text_trace(
        "1 0 sh-5/5 task_newtask: pid=10 comm=sh clone_flags=1200000 oom_score_adj=0
         1 0 sh-5/5 sched_process_fork: comm=sh pid=5 child_comm=sh child_pid=10
         1 0 sh-5/5 wakeup_new sh-10
         2 0 sh-5/5 switch S sh-10
         3 0 sh-10/77 task_rename: pid=10 oldcomm=sh newcomm=first oom_score_adj=0
         4 0 first-10/77 sched_process_exit: comm=first pid=10 prio=120
         5 0 first-10/77 switch Z sh-5
         6 0 sh-5/5 task_newtask: pid=10 comm=sh clone_flags=3d0f00 oom_score_adj=0
         7 0 sh-5/5 switch S sh-10
         8 0 sh-10/5 sched_process_free: comm=first pid=10 prio=120
         9 0 sh-10/5 task_rename: oldcomm=sh newcomm=a b=c oom_score_adj=0
         9 0 sh-10/5 B|5|work",
    ));
    input.expect(
        "SELECT t.name, t.start_ts / 1000000, end_ts / 1000000, p.pid, parent_pid, is_main_thread
         FROM thread t JOIN process p USING (ipid) WHERE tid = 10",
        &["first|1|5|10|5|1", "a b=c|6|null|5|null|0"],
    );
    input.expect("SELECT thread, process FROM slices", &["a b=c|sh"]);
}

#[test]
fn reuse_is_seen_without_births_too() {
    let input = Input::new(text_trace(
        "1 0 old-10/10 switch X idle-0
         5000 0 idle-0 switch R new-10
         5001 1 x-30/30 B|30|a
         5002 1 y-30/31 B|31|b",
    ));
    input.expect(
        "SELECT tid, name, pid FROM thread WHERE tid IN (10, 30)",
        &["10|old|10", "10|new|10", "30|x|30", "30|y|31"],
    );
}

#[test]
fn a_process_goes_on_when_another_of_its_threads_calls_exec() {
    let input = Input::new(text_trace(
        "1 0 idle-0 switch R helper-11
         2 0 helper-11/10 B|10|exec
         2 1 main-10/10 switch Z idle-0
         3 0 next-10/10 sched_process_exec: filename=/bin/next pid=10 old_pid=11
         5000 0 next-10/10 switch S idle-0",
    ));
    input.expect("SELECT ms(ts), ms(dur), tid, process FROM running", &["1|2|11|next", "3|4997|10|next"]);
    input.expect("SELECT count(*), thread_count FROM process WHERE pid = 10", &["1|2"]);
}

#[test]
fn sync_slices_nest_and_async_slices_pair() {
    let input = Input::new(text_trace(
        "1 0 a-11 E|10
         2 0 a-11 B|10|H:outer|I3062|k=v
         3 0 a-11 B|10|H:[8b0e,2,1]#C##inner
         3 1 b-12 B|10|other
         4 0 a-11 E|10|M62
         5 0 a-11 S|10|H:load 7
         6 0 a-11 S|10|H:load|8|M62||x=1
         6 0 a-11 S|10|H:load|8
         7 1 b-12 F|10|H:load|7
         8 0 a-11 G|10|net|get|3
         9 0 a-11 H|10|net|3
         9 0 a-11 I|10|tap
         10 0 a-11 E|
         11 0 a-11 C|10|H:queue|-5000000000
         13 0 a-11 C|10|H:queue 4",
    ));
    input.expect(
        "SELECT ms(ts), ms(dur), name, tid, depth, parent_id, is_async, category, args FROM slices",
        &[
            "2|8|outer|11|0|null|0|null|k=v",
            "3|1|inner|11|1|0|0|null|null",
            "3|null|other|12|0|null|0|null|null",
            "5|2|load|10|0|null|1|null|null",
            "6|null|load|10|1|null|1|null|x=1",
            "8|1|get|10|0|null|1|net|null",
            "9|0|tap|11|1|0|0|null|null",
        ],
    );
    input.expect(
        "SELECT name, trace_level, trace_tag, chainId, spanId, flag FROM callstack WHERE id < 2",
        &["H:outer|I3062|k=v|I|3062|null|null|null", "H:[8b0e,2,1]#C##inner|null|null|8b0e|2|C"],
    );
    input.expect(
        "SELECT f.name, pid, value, ms(dur) FROM process_measure JOIN process_measure_filter f ON f.id = filter_id JOIN process USING (ipid)",
        &["H:queue|10|-5000000000|2", "H:queue|10|4|null"],
    );
    input.expect("SELECT count FROM stat WHERE stat_type = 'not_match'", &["2"]);
}

#[test]
fn interrupts_power_workqueues_and_binder_fill_smartperfs_tables() {
    let input = Input::new(text_trace(
        "1 0 a-1 softirq_entry: vec=3 [action=NET_RX]
         2 0 a-1 irq_handler_entry: irq=9 name=eth 0
         3 0 a-1 irq_handler_exit: irq=9 ret=handled
         5 0 a-1 softirq_exit: vec=3 [action=NET_RX]
         6 0 a-1 cpu_idle: state=4294967295 cpu_id=1
         7 0 a-1 cpu_frequency: state=1800000 cpu_id=1
         8 0 a-1 workqueue_execute_start: work struct 00000000c0ffee00: function flush_to_ldisc
         9 0 a-1 workqueue_execute_end: work struct 00000000c0ffee00: function flush_to_ldisc
         10 0 a-1 binder_transaction: transaction=5 dest_node=1 dest_proc=2 dest_thread=0 reply=0 flags=0x10 code=0x3
         11 1 b-2 binder_transaction_received: transaction=5
         13 1 b-2 binder_transaction: transaction=6 dest_node=0 dest_proc=1 dest_thread=1 reply=1 flags=0x0 code=0x0
         14 0 a-1 binder_transaction_received: transaction=6",
    ));
    input.expect("SELECT cat, name, ms(dur), depth FROM irq", &["softirq|NET_RX|4|0", "irq|eth 0|1|1"]);
    input.expect(
        "SELECT name, cpu, value FROM measure JOIN cpu_measure_filter ON id = filter_id",
        &["cpu_idle|1|0", "cpu_frequency|1|1800000"],
    );
    input.expect(
        "SELECT name, tid, ms(dur) FROM slices",
        &["flush_to_ldisc|1|1", "binder transaction|1|4", "binder reply|2|2"],
    );
}

#[test]
fn any_other_event_is_queryable_by_its_fields() {
    let text =
        Input::new(text_trace("1 2 a-1 my_event: ptr=0xff, cpu=4 why=no room\n 2 2 a-1 my_event: why=7 extra=-1"));
    text.expect(
        "SELECT cpu, ptr, cpu_2, why, extra FROM ftrace_my_event",
        &["2|255|4|no room|null", "2|null|null|7|-1"],
    );

    let generic = "events { timestamp: 1000000 tid: 7 cpu: 1 name: 'own/Odd-Event' fields { name: 'n' int_value: -3 }
        fields { name: 'raw' bytes_value: '\\001\\377' } fields { name: 'list' uint_values { values: [1, 2] } } }
        trace_clock: 'mono'";
    let input = Htrace::new()
        .events(
            "cpu: 3",
            &[(2, 7, "sys_enter_format { id: 9 args: [1, 2] }"), (3, 7, "rss_stat_format { member: -1 }")],
        )
        .schema_of_ours("own.events", "hiprofiler.v1.GenericEvents")
        .record("own.events", 0, "hiprofiler.v1.GenericEvents", generic)
        .input();
    input.expect("SELECT cpu, tid, e.id, args ->> 1 FROM ftrace_sys_enter e JOIN thread USING (itid)", &["3|7|9|2"]);
    input.expect("SELECT member, size FROM ftrace_rss_stat", &["-1|0"]);
    input.expect("SELECT ms(ts), n, raw, list FROM ftrace_odd_event", &["101|-3|01ff|[1,2]"]);
    input.expect("SELECT name FROM kernel_event", &["sys_enter", "rss_stat", "Odd-Event"]);
}

#[test]
fn batches_are_merged_by_time_and_lost_pages_charge_no_thread() {
    let statistics =
        |status, overrun| format!("ftrace_cpu_stats {{ status: {status} per_cpu_stats {{ overrun: {overrun} }} }}");
    let input = Htrace::new()
        .record("ftrace-plugin", 0, "TracePluginResult", &statistics("TRACE_START", 2))
        .events("cpu: 0", &[(20, 0, &switch(0, 0, 7)), (22, 7, "print_format { buf: 'E|7\\n' }")])
        .events("cpu: 0 overwrite: 1", &[(90, 8, &switch(8, 1, 0))])
        .events("cpu: 1", &[(1, 0, &switch(0, 0, 7)), (5, 7, &switch(7, 256, 0))])
        .events("cpu: 1", &[(2, 7, "print_format { buf: 'B|7|work\\n' }")])
        .record("ftrace-plugin", 0, "TracePluginResult", &statistics("TRACE_END", 42))
        .input();
    input
        .expect("SELECT ms(ts), ms(dur), state FROM states WHERE tid = 7", &["1|4|Running", "5|15|R+", "20|2|Running"]);
    input.expect("SELECT name, ms(dur), thread FROM slices", &["work|20|t7"]);
    input.expect("SELECT ms(ts), ms(dur), cpu FROM gaps", &["22|68|0"]);
    input.expect("SELECT count, unit FROM loss", &["40|events"]);
}
