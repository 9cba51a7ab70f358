//! Reads the config's `sampling`.

use hiprofiler_sdk::perf::{CallGraph, Options, Target};

use crate::arguments::Arguments;
use crate::messages::hiperf_plugin_config::{Sampling, sampling};

pub fn arguments(sampling: Sampling) -> Arguments {
    let call_graph = match sampling.call_graph() {
        sampling::CallGraph::None => CallGraph::None,
        sampling::CallGraph::FramePointers => CallGraph::FramePointers,
        sampling::CallGraph::Dwarf => CallGraph::Dwarf,
    };
    let Sampling { frequency, period, stack_bytes, off_cpu, buffer_pages, exclude_profiler, size_limit, .. } = sampling;
    let target = match sampling.launched_pid {
        _ if !sampling.group.is_empty() => Target::Group(sampling.group),
        0 if !sampling.app.is_empty() => Target::Named(sampling.app),
        0 if !sampling.tids.is_empty() => Target::Threads(sampling.tids),
        0 if !sampling.pids.is_empty() => Target::Processes(sampling.pids),
        0 => Target::All,
        pid => Target::Launch(pid),
    };
    let options = Options {
        events: sampling.events,
        target,
        frequency,
        period,
        call_graph,
        stack_bytes,
        off_cpu,
        inherit: !sampling.no_inherit,
        cpus: sampling.cpus,
        buffer_pages,
        exclude_profiler,
        symbol_folders: sampling.symbol_folders,
        ..Options::default()
    };
    Arguments {
        options,
        no_lines: sampling.no_lines,
        data_limit: (size_limit != 0).then_some(size_limit),
        ..Arguments::default()
    }
}
