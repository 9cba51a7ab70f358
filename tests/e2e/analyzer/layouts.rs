//! The layouts in which the kernel, trace-cmd and perf print the same events.

use std::fs;
use std::path::Path;

use super::{Input, rows};
use crate::support::{CommandExt, Site, require_program, require_root};

/// Times are left out, since the layouts round them differently.
const TABLES: &str = "SELECT tid, thread, iif(state IN ('X', 'Z'), 'gone', substr(state, 1, 1)) FROM states
    UNION ALL SELECT tid, thread, name FROM slices WHERE dur > 0 UNION ALL SELECT count, unit, cause FROM loss";

/// Traces itself in an instance of its own, and prints that in each layout.
const SCRIPT: &str = r#"
    set -e; mkdir tracefs; mount -t tracefs nodev tracefs; name=hiprofiler-layouts-$$; at=tracefs/instances/$name
    mkdir $at; trap 'rmdir $at 2>/dev/null || true' EXIT
    echo 0 >$at/tracing_on; echo $$ >$at/set_event_pid; echo event-fork >$at/trace_options
    echo sched_switch sched_waking sched_wakeup sched_wakeup_new task_newtask task_rename >$at/set_event
    echo 1 >$at/tracing_on; echo "B|$$|nap: 1" >$at/trace_marker; sleep 0.01; echo "E|$$" >$at/trace_marker
    echo 0 >$at/tracing_on; cat $at/trace >plain
    for option in noirq-info record-tgid sym-offset sym-addr latency-format verbose; do
        echo $option >$at/trace_options; cat $at/trace >same-$option
    done
    echo nolatency-format >$at/trace_options
    for option in nocontext-info context-info raw noraw hex nohex; do
        echo $option >$at/trace_options; cat $at/trace >$option
    done
    mkdir parts; cp tracefs/events/header_* tracefs/saved_cmdlines parts; cp tracefs/events/ftrace/print/format parts/print
    for event in $(cat $at/set_event); do cp $at/events/${event/://}/format parts/event-$event; done
    for cpu in $at/per_cpu/*; do
        dd if=$cpu/trace_pipe_raw of=parts/${cpu##*/} bs=$(getconf PAGESIZE) iflag=nonblock 2>/dev/null || true
    done"#;

/// A trace.dat of version 6. `trace-cmd extract` would make one too, and empty the machine's main buffer as it did.
fn trace_dat(parts: &Path) -> Vec<u8> {
    let read = |name: &str| fs::read(parts.join(name)).unwrap();
    let sized = |name: &str| [&(read(name).len() as u64).to_le_bytes()[..], &read(name)].concat();
    let count = |count: usize| (count as u32).to_le_bytes().to_vec();
    let names = fs::read_dir(parts).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let events: Vec<_> = names.filter(|name| name.starts_with("event-")).collect();
    let cpus: Vec<_> = (0..).map_while(|cpu| fs::read(parts.join(format!("cpu{cpu}"))).ok()).collect();
    let page = rustix::param::page_size();
    let mut file = [b"\x17\x08Dtracing6\0\0\x08".into(), count(page)].concat();
    for name in ["header_page", "header_event"] {
        file.extend([name.as_bytes(), b"\0", &sized(name)].concat());
    }
    file.extend([count(1), sized("print"), count(events.len())].concat());
    for event in &events {
        let group = event["event-".len()..].split(':').next().unwrap();
        file.extend([group.as_bytes(), b"\0", &count(1), &sized(event)].concat());
    }
    file.extend([count(0), count(0), sized("saved_cmdlines"), count(cpus.len()), b"flyrecord\0".into()].concat());
    let start = (file.len() + 16 * cpus.len()).next_multiple_of(page);
    cpus.iter().fold(start, |at, pages| {
        file.extend([at, pages.len()].map(|number| (number as u64).to_le_bytes()).concat());
        at + pages.len()
    });
    file.resize(start, 0);
    [file, cpus.concat()].concat()
}

#[test]
fn every_layout_of_the_kernel_and_trace_cmd_gives_the_same_tables_or_is_refused() {
    require_root!();
    require_program!("trace-cmd");
    let site = Site::uncached();
    site.command("unshare").args(["--mount", "bash", "-c", SCRIPT]).run().ok();
    fs::write(site.path("trace.dat"), trace_dat(&site.path("parts"))).unwrap();
    for options in ["", "-l", "-t", "-R", "-N", "-w", "--ts-diff", "--align-ts", "-l -R -t --ts-diff"] {
        let text = site.command("trace-cmd").arg("report").args(options.split_whitespace()).run().ok().stdout;
        fs::write(site.path(&format!("same-trace-cmd{options}")), text).unwrap();
    }
    let expected = rows(&site, &site.path("plain"), TABLES);
    assert!(
        ["|bash|nap: 1", "|sleep|S"].iter().all(|end| expected.iter().any(|row| row.ends_with(end))),
        "{expected:?}"
    );
    let files = fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().path());
    let same: Vec<_> = files.filter(|file| file.to_string_lossy().contains("/same-")).collect();
    assert_eq!(same.len(), 15);
    same.iter().for_each(|file| assert_eq!(rows(&site, file, TABLES), expected, "{}", file.display()));
    for file in ["nocontext-info", "raw", "hex"] {
        site.hiprofiler(&["report", file]).run().fails_with("has no event that can be read");
    }
    site.hiprofiler(&["report", "trace.dat"]).run().fails_with("give the text of `trace-cmd report -t`");
}

#[test]
fn each_spelling_of_a_switch_gives_its_time_its_cpu_and_its_state() {
    let named = "prev_comm=a b prev_pid=5 prev_prio=120 prev_state=D ==> next_comm=c next_pid=6 next_prio=-1";
    let fields = "prev_comm=a b prev_pid=0x5 (5) prev_prio=0x78 (120) prev_state=0x2 (2) next_comm=c next_pid=0x6 (6) \
                  next_prio=0xffffffff (-1)";
    for line in [
        format!("a b-5    12d..2.   1.002000: (+17)    sched_switch:   {}", named.replace("D ==>", "2")),
        format!("a b-5    12-0x1   1.002000: sched_switch: {named}"),
        format!("a b-5    12d..2. 1002000us+: sched_switch: {named}"),
        format!("a b-5    12d..2. 1002000us : sched_switch: {named}"),
        format!("a b   5  12 1 00000002 00000005 [f4a10] 1002.000ms (+0.061ms): sched_switch: {named}"),
        format!("a b-5   [012] d..2.  1.002000: sched_switch: {fields}"),
        format!("a b     5 [012]   1.002000: sched:sched_switch: {named}"),
        format!("a b   4/5 [012]   1.002000000:   sched:sched_switch: {named}"),
        "t.dat: one:        a b-5  [012]  1.002000: sched_switch: a b:5 [120] D ==> c:6 [-1] Latency: 4.1 usecs".into(),
    ] {
        let input = Input::new(format!("{line}\n"));
        input.expect(
            "SELECT ms(ts), cpu, priority FROM running UNION ALL SELECT tid, thread, state FROM states WHERE tid = 5",
            &["1002|12|-1", "5|a b|D"],
        );
    }
}

#[test]
fn trace_cmds_marks_of_loss_are_counted_and_located() {
    let event = |seconds| format!("a-1 [003] {seconds}.0: note: x\n");
    let input = Input::new(format!("cpus=4\n{}CPU:3 [12 EVENTS DROPPED]\n{}", event(1), event(3)));
    input.expect("SELECT count, ms(ts), ms(dur), cpu FROM loss, gaps", &["12|1000|2000|3"]);
}

#[test]
fn text_with_no_event_that_can_be_read_is_refused_with_its_first_line() {
    for line in [
        "app  501 [000]   100.000000:     250000 cpu-clock:ppp:  ffffffff81000000 main+0x10 (/bin/app)",
        "app  501 [000]   100.000000: cycles:u:  401000 main+0x10 (/bin/app)",
        "a-1 [001] .....   123456: sched_waking: comm=b pid=2 prio=120 target_cpu=001",
        "a-1 [001] ..... 1.000000: mutex_unlock <-rb_simple_write",
    ] {
        Input::new(format!("{line}\n")).run("report", &[]).fails_with(&format!("line 1 is `{line}`"));
    }
    Input::new("# tracer: function_graph\n 0)   0.5 us  |  kfree();\n").run("report", &[]).fails_with("line 2 is `0)");
}
