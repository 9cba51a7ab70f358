//! The layouts of `native-probes/heap-hook/c/hook.h`, as offsets in bytes.

use hiprofiler_stacks::ArmRule;

/// The words of `struct ring`.
#[derive(Clone, Copy)]
pub enum Field {
    Head = 0,
    Tail = 64,
    Heartbeat = 128,
    Closed = 136,
    LostToFullRing = 192,
    LostInHook = 200,
    Bell = 208,
    LeftForSeccomp = 216,
    ModulesAsked = 256,
    ModulesAnswered = 264,
    ModuleCount = 272,
    StatisticsState = 280,
    StatisticsSize = 288,
    ForksUnderWay = 296,
    WantedCode = 304,
}

pub const ANNOUNCEMENTS: usize = 320;
pub const ANNOUNCEMENT_COUNT: usize = 64;
pub const QUESTIONS: usize = 832;
pub const QUESTION_COUNT: usize = 64;
pub const MODULES: usize = 4096;
pub const MAX_MODULES: usize = 4096;
pub const STATISTICS: usize = 128 << 10;
pub const CELLS: usize = 1 << 20;
pub const CELL_BYTES: usize = 32;
pub const MAX_FRAMES: usize = 256;

/// `enum kind`.
pub mod kind {
    pub const NOTHING: u8 = 0;
    pub const ALLOCATE: u8 = 1;
    pub const RELEASE: u8 = 2;
    pub const MAP: u8 = 3;
    pub const UNMAP: u8 = 4;
    pub const STACK: u8 = 5;
    pub const FRAMES: u8 = 6;
    pub const THREAD: u8 = 7;
    pub const RESERVE: u8 = 8;
    pub const MAP_UNBACKED: u8 = 9;
    pub const OPEN: u8 = 10;
    pub const CLOSE: u8 = 11;
    pub const MOVE_FROM: u8 = 12;
    pub const COPY_FROM: u8 = 13;
    pub const MOVE_TO: u8 = 14;
}

/// `enum cut`.
pub mod cut {
    pub const TOO_DEEP: u64 = 1;
    pub const UNREADABLE: u64 = 2;
    pub const RULELESS: u64 = 3;
}

/// `enum news`.
pub mod news {
    pub const FORKED: u64 = 1;
    pub const EXECUTES: u64 = 2;
    pub const SPAWNS: u64 = 3;
    pub const TAKEN: u64 = 1 << 63;
}

/// The values of `statistics_state`.
pub mod statistics {
    pub const WANTED: u64 = 1;
    pub const BUSY: u64 = 2;
    pub const TEXT: u64 = 3;
    pub const MALLINFO: u64 = 4;
}

/// The parts of `struct state`, which begins with its settings.
pub mod state {
    pub const LAST_STACK_ID: u64 = 192;
    pub const THREADS: u64 = 4096;
    pub const THREAD_BYTES: u64 = 2816;
    pub const THREAD_COUNT: u64 = 2048;
}

/// `struct settings`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Settings {
    pub ring: u64,
    pub session: u64,
    pub options: u64,
    pub max_frames: u64,
    pub min_size: u64,
    pub sample_interval: u64,
    pub main_stack_top: u64,
    pub allocator_start: u64,
    pub allocator_end: u64,
}

/// `enum option`.
pub fn option_bits(options: &crate::Options) -> u64 {
    let crate::Options { blocked, frame_pointers, blocks, mappings, release_stacks, unmap_stacks, .. } = *options;
    let asked = [blocked, frame_pointers, blocks, mappings, release_stacks, unmap_stacks];
    let flags = asked.into_iter().chain([options.children, crate::clock::is_counter_used()]);
    flags.enumerate().map(|(bit, is_set)| u64::from(is_set) << bit).sum()
}

/// `union rule`, for 32-bit Arm.
pub fn arm_rule_bits(rule: ArmRule) -> u64 {
    const NO_RULE: u64 = 8;
    let (base, top, [link, r7, r11]) = match rule {
        ArmRule::NoCall => return 0,
        ArmRule::Outermost => return 1,
        ArmRule::Frame { base: 13, top, saved } => (2, top, saved),
        ArmRule::Frame { base: 7, top, saved } => (3, top, saved),
        ArmRule::Frame { base: 11, top, saved } => (7, top, saved),
        ArmRule::Signal(registers) => (5, registers, [0; 3]),
        ArmRule::Frame { .. } | ArmRule::Unknown => return NO_RULE,
    };
    let fields = [(r11, 12), (r7, 12), (link, 12), (top, 23), (base, 5)];
    let pack = |all: u64, (value, bits): (i64, u32)| {
        matches!(value >> (bits - 1), 0 | -1).then(|| all << bits | value as u64 & ((1 << bits) - 1))
    };
    fields.into_iter().try_fold(0, pack).unwrap_or(NO_RULE)
}
