//! What a config means.

use hiprofiler_sdk::heap::Options;
use hiprofiler_upstream::heap::clock_id;
use hiprofiler_upstream::heap::messages::NativeHookConfig;

const SECOND_NS: u64 = 1_000_000_000;
const MAX_MATCHING_SECONDS: u32 = 3600;
const MAX_FILTER_BYTES: i32 = 65535;
const MIN_FRAMES: u32 = 5;

/// Which events are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Everything,
    /// Blocks that are released in the window in which they were allocated are left out.
    Unmatched {
        window_ns: u64,
    },
    /// Only sums by stack.
    Statistics {
        period_ns: u64,
    },
}

pub struct Settings {
    pub options: Options,
    pub mode: Mode,
    pub warnings: Vec<String>,
}

impl Settings {
    pub fn new(config: &NativeHookConfig) -> Result<Self, String> {
        let given = config.expand_pids.iter().copied().chain((config.pid != 0).then_some(config.pid));
        let pids = given.map(|pid| u32::try_from(pid).map_err(|_| format!("there is no process {pid}")));
        let pids = pids.collect::<Result<Vec<_>, _>>()?;
        if pids.is_empty() && config.process_name.is_empty() && config.group.is_empty() {
            return Err("the config names no process: set pid, expand_pids or process_name".into());
        } else if config.startup_mode && config.process_name.is_empty() {
            return Err("startup_mode needs process_name".into());
        } else if config.save_file && config.file_name.is_empty() {
            return Err("save_file needs file_name".into());
        }
        let options = Options {
            pids,
            name: config.process_name.clone(),
            group: config.group.clone(),
            next_launch: config.startup_mode,
            blocks: !config.malloc_disable && config.filter_size >= 0,
            mappings: !config.mmap_disable,
            min_size: config.filter_size.clamp(0, MAX_FILTER_BYTES) as u64,
            sample_interval: if config.sample_interval > 1 { config.sample_interval.into() } else { 0 },
            max_frames: u32::try_from(config.max_stack_depth)
                .ok()
                .filter(|&depth| depth > 0)
                .map_or(0, |depth| depth.max(MIN_FRAMES)),
            frame_pointers: config.fp_unwind,
            release_stacks: config.free_stack_report,
            unmap_stacks: config.munmap_stack_report,
            buffer_kib: (config.smb_pages.max(0) as u32).saturating_mul(4),
            blocked: config.blocked,
            allocator_statistics: config.dump_nmd,
            ..Options::default()
        };
        let mode = match (config.malloc_free_matching_interval.min(MAX_MATCHING_SECONDS), config.statistics_interval) {
            (0, 0) => Mode::Everything,
            (0, seconds) => Mode::Statistics { period_ns: u64::from(seconds) * SECOND_NS },
            (seconds, _) => Mode::Unmatched { window_ns: u64::from(seconds) * SECOND_NS },
        };
        Ok(Self { options, mode, warnings: warnings(config) })
    }
}

fn warnings(config: &NativeHookConfig) -> Vec<String> {
    let foreign = [
        ("js_stack_report", config.js_stack_report != 0),
        ("max_js_stack_depth", config.max_js_stack_depth != 0),
        ("filter_napi_name", !config.filter_napi_name.is_empty()),
        ("async_stack_enable", config.async_stack_enable),
        ("async_type", !config.async_type.is_empty()),
        ("memtrace_enable", config.memtrace_enable),
        ("restrace_tag", !config.restrace_tag.is_empty()),
    ];
    let foreign: Vec<&str> = foreign.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect();
    let both_modes = config.malloc_free_matching_interval > 0 && config.statistics_interval > 0;
    let is_real = ["", "real", "realtime", "realtime_coarse", "realtime_alarm"].contains(&config.clock.as_str());
    let warnings = [
        (!foreign.is_empty()).then(|| format!("these need OpenHarmony, and are ignored: {}", foreign.join(", "))),
        both_modes.then(|| "statistics_interval is ignored, since malloc_free_matching_interval is set".into()),
        (!is_real).then(|| match clock_id(&config.clock) {
            1.. => "SmartPerf takes heap events to be of the real clock: leave clock out for it".into(),
            0 => format!("clock {:?} is ignored: use realtime, boot, mono or mono_raw", config.clock),
        }),
    ];
    warnings.into_iter().flatten().collect()
}

#[test]
fn matching_switches_statistics_off_and_limits_apply() {
    let (malloc_free_matching_interval, statistics_interval) = (9999, 10);
    let config = NativeHookConfig {
        pid: 1,
        filter_size: 1 << 20,
        max_stack_depth: 2,
        malloc_free_matching_interval,
        statistics_interval,
        ..Default::default()
    };
    let settings = Settings::new(&config).unwrap();
    assert_eq!(settings.mode, Mode::Unmatched { window_ns: 3600 * SECOND_NS });
    assert_eq!((settings.options.min_size, settings.options.max_frames, settings.warnings.len()), (65535, 5, 1));
}
