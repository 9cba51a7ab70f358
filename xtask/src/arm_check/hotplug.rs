//! The checks that take a CPU offline, which only a guest may have done to it.

use anyhow::{Result, ensure};

use super::Check;
use super::rig::Rig;

pub const CHECKS: &[Check] = &[("hotplug", hotplug)];

/// The second CPU is offline at each start. `spin` runs on it once it has come, and `spin_fp` after a brief absence.
const SCRIPT: &str = r#"
    cat >comings <<'END'
        cpu=/sys/devices/system/cpu/cpu1/online
        echo 1 >$cpu; sleep 3; taskset 2 spin 50
        echo 0 >$cpu; echo 1 >$cpu; sleep 3; taskset 2 spin_fp 50
END
    away() { echo 0 >/sys/devices/system/cpu/cpu1/online; }
    away; record hotplug-command -e cpu-clock -f 499 -- sh comings
    away; begin hotplug-system -a -e cpu-clock -f 499; sh comings; stop
    away; hiprofiler stat -a --per-core --csv -e sched:sched_process_exec -o /share/hotplug.csv 2>stat.log &
    counting=$!; await $counting grep -q Counting stat.log
    sh comings; kill -TERM $counting; wait $counting"#;

fn hotplug(rig: &mut Rig) -> Result<String> {
    rig.guest.run(SCRIPT)?;
    for trace in ["hotplug-command", "hotplug-system"] {
        for program in ["spin", "spin_fp"] {
            let samples = format!("count(*) FROM perf_sample WHERE cpu_id = 1 AND thread_name = '{program}'");
            ensure!(rig.number(trace, &samples)? > 0, "{trace} has no sample of {program}");
        }
    }
    let csv = std::fs::read_to_string(rig.guest.folder.join("hotplug.csv"))?;
    let rows = csv.lines().map(|line| Vec::from_iter(line.split(',')));
    let execs = rows.filter(|row| row.get(5) == Some(&"1")).find_map(|row| row[1].parse::<u64>().ok());
    ensure!(execs >= Some(2), "the second CPU lacks the two programs' execs:\n{csv}");
    Ok("a CPU that comes online, or back, is sampled and counted".into())
}
