//! A second instance records the same events, and the kernel's text of them must equal what our fields spell.

use std::collections::BTreeMap;

use hiprofiler_ftrace_probe::{Clock, Instance, Tracefs};
use serde_json::Value;

use super::events::{events, generic_events, in_full};
use super::*;

/// Each event, and how the kernel's text of it begins. `{field}` is decimal or text, and `{field:x}` hexadecimal.
const SPELLINGS: [(&str, &str); 10] = [
    ("raw_syscalls/sys_enter", "NR {id} ({args:x})"),
    ("raw_syscalls/sys_exit", "NR {id} = {ret:signed}"),
    ("rcu/rcu_utilization", "{s}"),
    ("sched/sched_process_exec", "filename={filename} pid={pid} old_pid={old_pid}"),
    (
        "sched/sched_switch",
        "prev_comm={prev_comm} prev_pid={prev_pid} prev_prio={prev_prio} prev_state={prev_state:state} ==> \
         next_comm={next_comm} next_pid={next_pid} next_prio={next_prio}",
    ),
    (
        "signal/signal_generate",
        "sig={sig} errno={error_code} code={code} comm={comm} pid={pid} grp={group} res={result}",
    ),
    ("sock/inet_sock_set_state", "family=AF_INET protocol=IPPROTO_TCP sport={sport} dport={dport} saddr={saddr:ip} "),
    ("task/task_newtask", "pid={pid} comm={comm} clone_flags={clone_flags:x} oom_score_adj={oom_score_adj}"),
    ("task/task_rename", "pid={pid} oldcomm={oldcomm} newcomm={newcomm} oom_score_adj={oom_score_adj}"),
    ("timer/hrtimer_cancel", "hrtimer={hrtimer:x}"),
];

fn spell(value: &Value, style: &str) -> String {
    match (value, style) {
        (Value::Array(values), _) => values.iter().map(|value| spell(value, style)).collect::<Vec<_>>().join(", "),
        // Bytes are shown in base64.
        (Value::String(bytes), "ip") if bytes == "fwAAAQ==" => "127.0.0.1".into(),
        (Value::String(text), _) => text.clone(),
        (_, "x") => format!("{:x}", value.as_u64().unwrap()),
        // The schema has a uint64 for the kernel's long.
        (_, "signed") => (value.as_u64().unwrap() as i64).to_string(),
        (_, "state") => match value.as_u64().unwrap() {
            0 => "R".into(),
            256 => "R+".into(),
            bit => "SDTtXZPI"[bit.ilog2() as usize..][..1].into(),
        },
        _ => value.to_string(),
    }
}

fn spell_event(name: &str, fields: &Value) -> String {
    let template = SPELLINGS.iter().find(|(event, _)| event.ends_with(&format!("/{name}"))).unwrap().1;
    let mut pieces = template.split('{');
    let start = pieces.next().unwrap().to_owned();
    pieces.fold(start, |text, piece| {
        let (field, after) = piece.split_once('}').unwrap();
        let (field, style) = field.split_once(':').unwrap_or((field, ""));
        text + &spell(&fields[field], style) + after
    })
}

/// The microsecond and the text of each event of one thread, by the event's name.
type Texts = BTreeMap<String, Vec<(u64, String)>>;

fn ours(trace: &Trace, tid: i32) -> Texts {
    let mut texts = Texts::new();
    let mut add = |event: &Value, name: &str, fields: &Value| {
        let microsecond = (event["timestamp"].as_u64().unwrap() + 500) / 1000;
        texts.entry(name.into()).or_default().push((microsecond, spell_event(name, fields)));
    };
    for event in events(trace).iter().filter(|(head, _)| head.common.tid == tid).map(|(_, bytes)| in_full(bytes)) {
        let (body, fields) = event.as_object().unwrap().iter().find(|(key, _)| key.ends_with("_format")).unwrap();
        add(&event, body.trim_end_matches("_format"), fields);
    }
    for event in generic_events(trace).iter().filter(|event| event["tid"] == tid) {
        let named = |field: &Value| {
            let value = field.as_object().unwrap().iter().find(|(key, _)| *key != "name").unwrap().1;
            (field["name"].as_str().unwrap().to_owned(), value.clone())
        };
        let fields = Value::Object(event["fields"].as_array().unwrap().iter().map(named).collect());
        add(event, event["name"].as_str().unwrap().split_once('/').unwrap().1, &fields);
    }
    texts
}

/// Reads lines such as `sh-42 [001] d..2. 12.345678: sched_switch: prev_comm=...`.
fn kernels(text: &str, tid: i32) -> Texts {
    let mut texts = Texts::new();
    let lines = text.lines().filter_map(|line| line.split_once(" ["));
    for (_, rest) in lines.filter(|(task, _)| task.trim_end().ends_with(&format!("-{tid}"))) {
        let [head, name, fields] = rest.splitn(3, ": ").collect::<Vec<_>>()[..] else { panic!("{rest}") };
        let microsecond = head.rsplit(' ').next().unwrap().replace('.', "").parse().unwrap();
        texts.entry(name.into()).or_default().push((microsecond, fields.into()));
    }
    texts
}

fn wait_until_blocked(process: &mut Running, after: &str) {
    process.wait_for_text(after);
    // The file says "running" until the process is off its CPU.
    let path = format!("/proc/{}/syscall", process.pid());
    wait_until("the workload to block", || !std::fs::read_to_string(&path).unwrap().starts_with("running"));
}

#[test]
fn every_kind_of_field_equals_the_kernels_own_text() {
    require_root!();
    let (site, mut fields) = (Site::new(), Command::new(workload("fields")).stdin(Stdio::piped()).start());
    wait_until_blocked(&mut fields, "ready");
    let wanted = SPELLINGS.map(|(event, _)| event);
    let witness = Instance::create(&Tracefs::open().unwrap(), Clock::Boot).unwrap();
    witness.write("set_event_pid", fields.pid()).unwrap();
    witness.write("set_event", wanted.join(" ").replace('/', ":")).unwrap();
    witness.set_option("hash-ptr", false).unwrap();
    witness.set_tracing(true).unwrap();
    // Every system call of the machine would be too many.
    narrow(&site, &["--processes", &format!("pid:{}", fields.pid())]);
    let capture = site.capture(&config(&wanted, ""));
    release(&mut fields);
    wait_until_blocked(&mut fields, "done");
    let trace = capture.stop();

    let tid = fields.pid() as i32;
    let [mut ours, mut kernels] = [ours(&trace, tid), kernels(&witness.read("trace").unwrap(), tid)];
    for texts in [&mut ours, &mut kernels] {
        // An interrupt may come between the two instances' records of one event, and reorder its own.
        texts.get_mut("rcu_utilization").unwrap().retain(|(_, text)| text.ends_with("context switch"));
    }
    assert!(
        ours.keys().eq(kernels.keys()) && ours.len() >= SPELLINGS.len() - 1,
        "{:?}\n{:?}",
        ours.keys(),
        kernels.keys()
    );
    for ((name, ours), kernels) in ours.iter().zip(kernels.values()) {
        assert_eq!(ours.len(), kernels.len(), "{name}");
        for (index, (microsecond, text)) in ours.iter().enumerate() {
            let theirs = &kernels[index].1;
            assert!(
                if text.ends_with(' ') { theirs.starts_with(text) } else { theirs == text },
                "{name}:\n{text}\n{theirs}"
            );
            // Each instance reads the clock for itself, so the times only interleave.
            let not_before = index.checked_sub(1).map_or(0, |before| kernels[before].0);
            let not_after = kernels.get(index + 1).map_or(u64::MAX, |after| after.0);
            assert!((not_before..=not_after).contains(microsecond), "{name} at {microsecond}");
        }
    }
    assert!(ours["sys_exit"].iter().any(|(_, text)| text.ends_with("= -2")));
    assert_contains(&ours["task_rename"][1].1, "oldcomm=fifteen bytes.. newcomm=grün oom_score_adj=7");
}
