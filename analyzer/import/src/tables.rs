//! The tables that every trace has, for those who write them and those who read them. docs/sql.md says what they hold.

#![expect(missing_docs, non_snake_case, reason = "tables and columns have their names in SQL")]

use crate::declare::{Kind::*, tables};

tables! {
    Thread "thread" {
        id itid: RowNumber, tid: Int, name: Text, start_ts end_ts ipid is_main_thread switch_count pid: Int
    }
    Process "process" {
        id ipid: RowNumber, pid: Int, name: Text, start_ts switch_count thread_count slice_count mem_count parent_pid: Int
    }
    ProcessDetail "process_detail" {
        pid start_ts own_pid: Int, name command_line cgroup cgroups unit container: Text
    }

    KernelEvent "kernel_event" { id: RowNumber, ts cpu itid: Int, name: Text, flags: Int }
    Symbols "symbols" { id: RowNumber, funcname: Text, addr: Int }
    SchedSlice "sched_slice" {
        id: RowNumber, ts dur: Int, ts_end: Sum("ts", "dur"), end_state: Text, cpu itid: Int,
        ipid: Lookup("itid", "thread"), priority: Int, arg_setid: Null
    }
    SchedLead "sched_lead" { ts dur cpu itid: Int }
    ThreadState "thread_state" {
        id: RowNumber, ts dur: Int, state: Text, cpu itid: Int, tid pid: Lookup("itid", "thread"), arg_setid: Null,
        waker_itid woken_by_irq: Int
    }
    Instant "instant" { ts: Int, name: Text, r#ref wakeup_from: Int, ref_type: Always("itid"), value: RealZero }
    Irq "irq" {
        id: RowNumber, ts dur callid: Int, cat name: Text, depth: Int, cookie: Null, parent_id: Int, argsetid flag: Null
    }

    Callstack "callstack" {
        id: RowNumber, ts dur callid: Int, cat name: Text, depth cookie parent_id: Int, argsetid: Null,
        chainId spanId parentSpanId flag trace_level trace_tag custom_category custom_args: Text, child_callid: Int,
        plain_name: Text
    }
    FrameSlice "frame_slice" {
        id ts vsync ipid itid callstack_id dur: Int, src: Text, dst r#type: Int, type_desc: Text, flag depth: Int,
        frame_no: Zero
    }
    GpuSlice "gpu_slice" { id: RowNumber, frame_row dur: Int }

    Track "track" { id: RowNumber, name unit source table_name: Text, cpu ipid itid: Int, plain_name: Text }
    TrackSlice "track_slice" { id: RowNumber, ts dur track_id depth: Int, name args: Text }
    Histogram "histogram" { ts: Int, name unit source: Text, pid tid: Int, bound: Real, count: Int, slice: Text }
    // `process_measure` and `sys_mem_measure` are the same as this.
    Measure "measure" { r#type: Always("measure"), ts dur value filter_id: Int }
    TrackMeasure "track_measure" { r#type: Always("measure"), ts dur: Int, value: Real, filter_id: Int }

    CpuUsage "cpu_usage" { ts dur: Int, total_load user_load system_load: Real, process_num: Int }
    Diskio "diskio" {
        ts dur rd wr: Int, rd_speed wr_speed: Real, rd_count wr_count: Int, rd_count_speed wr_count_speed: Real
    }
    Network "network" {
        ts dur tx rx: Int, tx_speed rx_speed: Real, packet_in: Int, packet_in_sec: Real, packet_out: Int,
        packet_out_sec: Real, net_type: Always("undefined")
    }
    LiveProcess "live_process" {
        ts dur cpu_time process_id: Int, process_name: Text, parent_process_id uid: Int, user_name: Text, cpu_usage: Real,
        pss_info thread_num disk_writes disk_reads: Int
    }
    Log "log" { seq: RowNumber, ts pid tid: Int, level tag context: Text, origints: Int, plugin: Text }

    StackBinary "stack_binary" { id: RowNumber, path build_id: Text, path_id: Int }
    StackFrame "stack_frame" {
        id: RowNumber, kind function source_file: Text,
        line binary_id file_offset address process_address function_offset is_call is_inlined: Int,
        function_id source_file_id serial_id place_id place_depth: Int
    }
    Stack "stack" { id: RowNumber, cut_because: Text, is_sampled is_allocating last_lib_id last_symbol_id: Int }
    StackLink "stack_link" {
        id: RowNumber, stack_id depth frame_id call_depth: Int, is_sampled is_allocating: Lookup("stack_id", "stack")
    }
    StackMeasure "stack_measure" { id: RowNumber, name unit meaning plugin: Text, r#type config frequency period: Int }
    StackSample "stack_sample" {
        id: RowNumber, ts dur measure_id weight stack_id cpu pid tid: Int, thread: Text, recorded_ts is_preempted: Int
    }
    StackDetail "stack_detail" { id: RowNumber, name value: Text }
    PerfThread "perf_thread" { id: RowNumber, thread_id process_id: Int, thread_name: Text }
    PerfFiles "perf_files" { id: RowNumber, file_id serial_id: Int, symbol path: Text }

    Allocation "allocation" {
        id: RowNumber, stack_id ipid itid: Int, kind: Text,
        tag_id ts end_ts lifetime address size total_size total_size_dur allocation_id: Int,
        last_lib_id last_symbol_id: Lookup("stack_id", "stack")
    }
    AllocationSource "allocation_source" { plugin: Text }
    NativeHookStatistic "native_hook_statistic" {
        id: RowNumber, callchain_id ipid ts r#type: Int, sub_type_id: Null,
        apply_count release_count apply_size release_size: Int,
        last_lib_id last_symbol_id: Lookup("callchain_id", "stack"),
        estimated_apply_count estimated_release_count estimated_apply_size estimated_release_size: Int
    }
    NativeHookExit "native_hook_exit" { ts ipid: Int }

    TraceRange "trace_range" { start_ts end_ts: Int }
    SourceSpan "source_span" { source: Text, start_ts end_ts: Int }
    SourceTable "source_table" { name kind source: Text, row_count: Int }
    Loss "loss" { source: Text, count: Int, unit cause: Text, from_ts to_ts: Int }
    CpuGap "cpu_gap" { ts dur cpu: Int, plugin cause: Text }
    PerfGap "perf_gap" { ts dur cpu samples: Int, plugin: Text }
    RecordGap "record_gap" { ts dur: Int, plugin cause: Text, records bytes: Int }
    Stat "stat" { event_name stat_type: Text, count: Int, serverity: Text, source: Always("trace") }
    Receipt "receipt" {
        plugin version digest state failure grants log: Text, records bytes cpu_ns peak_memory_bytes: Int
    }
    Config "config" { plugin json: Text }
    Meta "meta" { name value: Text }
    ImportWarning "import_warning" { text: Text }
}
