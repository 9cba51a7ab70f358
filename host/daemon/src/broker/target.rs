//! What a plugin is told of the capture's target.

use hiprofiler_access::{Access, group, task};
use hiprofiler_contract::host::Target;
use hiprofiler_manifest::ProcessScope;
use hiprofiler_protos::v1;
use procfs::process::Process;

fn process_of(tid: &u32) -> Option<u32> {
    task::Status::read(tid)?.tgid()
}

/// The processes of `target` now, in rising order.
pub fn present_pids(target: &v1::Target) -> Vec<u32> {
    let given = || target.pids.iter().copied().chain(target.tids.iter().filter_map(process_of)).collect();
    let mut pids = group::parse(&target.group).map_or_else(|_| given(), |it| group::members(&it));
    pids.sort_unstable();
    pids.dedup();
    pids
}

/// The part of `target` that the plugin may observe, if any, and how many of its processes it may not.
pub fn within_grant(target: &v1::Target, access: &Access) -> Option<(Target, usize)> {
    let mut pids = present_pids(target);
    let asked = pids.len();
    // A launched process takes its name only once the plugin has started.
    let future_name = target.command.first().and_then(|program| program.rsplit('/').next());
    pids.retain(|&pid| {
        Process::new(pid.cast_signed()).is_ok_and(|process| access.check_process(&process).is_ok())
            || (future_name.is_some() && access.covered_exited(pid, future_name) == Some(true))
    });
    let may_come = |scope: &ProcessScope| match scope {
        ProcessScope::All | ProcessScope::Uid(_) | ProcessScope::Group(_) => true,
        ProcessScope::Name(name) => *name == target.app,
        ProcessScope::Pid(_) => false,
    };
    if pids.is_empty()
        && ((target.app.is_empty() && (target.group.is_empty() || asked > 0))
            || !access.granted.processes.iter().any(may_come))
    {
        return None;
    }
    let tids =
        target.tids.iter().copied().filter(|tid| process_of(tid).is_some_and(|pid| pids.contains(&pid))).collect();
    let withheld = asked - pids.len();
    Some((Target { pids, tids, name: target.app.clone(), is_launched: future_name.is_some() }, withheld))
}
