//! The header's constants.

pub const PERF_TYPE_SOFTWARE: u32 = 1;
pub const PERF_TYPE_TRACEPOINT: u32 = 2;
pub const PERF_TYPE_RAW: u32 = 4;

pub const PERF_COUNT_HW_CPU_CYCLES: u32 = 0;
pub const PERF_COUNT_SW_CPU_CLOCK: u32 = 0;
pub const PERF_COUNT_SW_TASK_CLOCK: u32 = 1;
pub const PERF_COUNT_SW_CONTEXT_SWITCHES: u32 = 3;
pub const PERF_COUNT_SW_CPU_MIGRATIONS: u32 = 4;
pub const PERF_COUNT_SW_DUMMY: u32 = 9;
pub const PERF_COUNT_SW_BPF_OUTPUT: u32 = 10;

pub const PERF_FORMAT_TOTAL_TIME_ENABLED: u32 = 1;
pub const PERF_FORMAT_TOTAL_TIME_RUNNING: u32 = 1 << 1;
pub const PERF_FORMAT_GROUP: u32 = 1 << 3;
pub const PERF_FORMAT_LOST: u32 = 1 << 4;

pub const PERF_SAMPLE_REGS_ABI_NONE: u32 = 0;
pub const PERF_SAMPLE_REGS_ABI_32: u32 = 1;

pub const PERF_RECORD_MISC_USER: u32 = 2;
pub const PERF_RECORD_MISC_CPUMODE_MASK: u32 = 7;
pub const PERF_RECORD_MISC_COMM_EXEC: u32 = 1 << 13;
pub const PERF_RECORD_MISC_SWITCH_OUT: u32 = 1 << 13;
pub const PERF_RECORD_MISC_SWITCH_OUT_PREEMPT: u32 = 1 << 14;

pub const PERF_SAMPLE_IP: u32 = 1;
pub const PERF_SAMPLE_TID: u32 = 1 << 1;
pub const PERF_SAMPLE_TIME: u32 = 1 << 2;
pub const PERF_SAMPLE_READ: u32 = 1 << 4;
pub const PERF_SAMPLE_CALLCHAIN: u32 = 1 << 5;
pub const PERF_SAMPLE_CPU: u32 = 1 << 7;
pub const PERF_SAMPLE_PERIOD: u32 = 1 << 8;
pub const PERF_SAMPLE_RAW: u32 = 1 << 10;
pub const PERF_SAMPLE_REGS_USER: u32 = 1 << 12;
pub const PERF_SAMPLE_STACK_USER: u32 = 1 << 13;
pub const PERF_SAMPLE_IDENTIFIER: u32 = 1 << 16;

pub const PERF_RECORD_LOST: u32 = 2;
pub const PERF_RECORD_COMM: u32 = 3;
pub const PERF_RECORD_EXIT: u32 = 4;
pub const PERF_RECORD_THROTTLE: u32 = 5;
pub const PERF_RECORD_FORK: u32 = 7;
pub const PERF_RECORD_SAMPLE: u32 = 9;
pub const PERF_RECORD_MMAP2: u32 = 10;
pub const PERF_RECORD_LOST_SAMPLES: u32 = 13;
pub const PERF_RECORD_SWITCH: u32 = 14;
pub const PERF_RECORD_SWITCH_CPU_WIDE: u32 = 15;

pub const PERF_CONTEXT_MAX: u64 = (-4095_i64).cast_unsigned();
pub const PERF_CONTEXT_USER: u64 = (-512_i64).cast_unsigned();
pub const PERF_CONTEXT_KERNEL: u64 = (-128_i64).cast_unsigned();
