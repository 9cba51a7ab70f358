//! Any plugin's stacks, from records of the stack model to tables, reports and diffs.

use hiprofiler_stack_format::{Encoder, Event, EventKind, Frame, MESSAGE, Meaning, Measure, Thread, Unit};
use prost::Message;

use super::{Htrace, Input, MS};
use crate::support::assert_contains;

/// Stacks are functions with bars between them, outermost first. One that begins with a bar is cut.
#[derive(Default)]
struct Stream(Encoder);

impl Stream {
    fn push(&mut self, ms: u64, (tid, name): (u32, &str), stack: &str, event: Event) -> &mut Self {
        let frames = stack.rsplit('|').filter(|it| !it.is_empty()).map(|it| self.0.frame(Frame::named(it))).collect();
        let stack = self.0.stack(frames, if stack.starts_with('|') { "it was too deep" } else { "" });
        let thread = self.0.thread(Thread::new(7, tid, name));
        self.0.push(&Event { time_ns: ms * MS, thread, stack, ..event });
        self
    }

    fn weigh(&mut self, name: &str, unit: Unit, meaning: Meaning) -> impl Fn(u64) -> Event<'static> + use<> {
        let measure = self.0.measure(Measure { meaning: meaning.into(), ..Measure::new(name, unit) });
        move |amount| Event { measure, amount, ..Event::default() }
    }

    fn input(&mut self) -> Input {
        let trace = Htrace::new().schema_of("queues", "import 'hiprofiler/v1/stacks.proto';", MESSAGE);
        trace.raw("queues", 1, &self.0.take().unwrap().encode_to_vec()).input()
    }
}

const MAIN: (u32, &str) = (7, "app");
const WORKER: (u32, &str) = (8, "worker");

fn folded(input: &Input, arguments: &[&str]) -> String {
    input.run("export", &[&["--format=folded", "-o-"], arguments].concat()).ok().stdout
}

fn queued() -> Input {
    let mut stream = Stream::default();
    let bytes = stream.weigh("queued", Unit::Bytes, Meaning::Other);
    stream.push(1, MAIN, "main|send", bytes(100)).push(2, WORKER, "run|send", bytes(30));
    stream.push(3, MAIN, "main|send", bytes(1)).push(4, WORKER, "|retry", bytes(5)).input()
}

#[test]
fn a_strangers_measure_has_its_tables_and_its_weight() {
    let input = queued();
    assert_eq!(folded(&input, &["--weight=queued"]), "[truncated];retry 5\nmain;send 101\nrun;send 30\n");
    assert_eq!(folded(&input, &["--comms=worker", "--under=run"]), "run;send 30\n");
    input.expect(
        "SELECT ms(ts), measure, weight, unit, thread, function FROM samples JOIN stacks USING (stack_id) WHERE depth = 0 ORDER BY ts",
        &["1|queued|100|bytes|app|main", "2|queued|30|bytes|worker|run", "3|queued|1|bytes|app|main", "4|queued|5|bytes|worker|[truncated]"],
    );
    input.expect("SELECT cut_because FROM stack WHERE cut_because IS NOT NULL", &["it was too deep"]);
    input.expect(
        "SELECT sum(event_count) FROM perf_sample JOIN perf_callchain USING (callchain_id) WHERE function = 'send'",
        &["131"],
    );
    let table = &input.report(&[])["samples"]["events"][0];
    assert_eq!([&table["total_weight"], &table["truncated_weight"]], [136, 5]);
}

#[test]
fn a_filter_or_a_weight_that_matches_nothing_is_an_error_with_the_nearest_name_everywhere() {
    let input = queued();
    let commands: [&[&str]; 6] = [
        &["report"],
        &["report", "--html=page.html"],
        &["diff", "trace"],
        &["export", "--format=pprof", "-o", "out"],
        &["export", "--format=script", "-o", "out"],
        &["export", "--format=perf", "-o", "out"],
    ];
    for command in commands {
        let fails =
            |options: &[&str], text| _ = input.run(command[0], &[&command[1..], options].concat()).fails_with(text);
        fails(&["--comms=app,wroker"], "did you mean `worker`?");
        fails(&["--under=sned"], "did you mean `send`?");
        fails(&["--pids=9"], "there is only `7`");
        fails(&["--weight=queue"], "did you mean `queued`?");
        fails(&["--symbols=main"], "no stack passes");
        fails(&["--comms=app", "--tids=8"], "no stack passes");
    }
    assert!(!input.0.path("out").exists() && !input.0.path("page.html").exists());
}

#[test]
fn perf_data_is_said_to_have_no_place_for_a_frame_with_no_address() {
    let exported = queued().run("export", &["--format=perf", "-o", "out"]).ok();
    assert_contains(&exported.stderr, "no place for the trace's frames that have only a name");
}

#[test]
fn a_wait_lasts_until_its_thread_is_back_or_the_watch_ends() {
    let mut stream = Stream::default();
    let running = stream.weigh("busy", Unit::Nanoseconds, Meaning::Running);
    let leaving = stream.weigh("switch", Unit::Count, Meaning::Leaving);
    stream.push(10, MAIN, "main|work", running(MS)).push(20, MAIN, "main|read", leaving(1));
    stream.push(25, WORKER, "run|sleep", leaving(1)).push(
        23,
        MAIN,
        "",
        Event { kind: EventKind::SwitchIn, ..Event::default() },
    );
    stream.0.watched_until(100 * MS);
    assert_eq!(
        folded(&stream.input(), &["--weight=wall"]),
        "main;read 3000000\nmain;work 1000000\nrun;sleep 75000000\n"
    );
}

#[test]
fn allocations_get_the_heaps_weights_and_report_for_each_thread() {
    let mut stream = Stream::default();
    let event = |kind, address, amount| Event { kind, address, amount, ..Event::default() };
    stream.push(1, MAIN, "main|cache", event(EventKind::Allocate, 16, 5000));
    stream.push(2, WORKER, "run|decode", event(EventKind::Allocate, 32, 1111));
    stream.push(3, WORKER, "run|scratch", event(EventKind::Allocate, 48, 700));
    let input = stream.push(4, MAIN, "", event(EventKind::Release, 48, 0)).input();
    assert_eq!(folded(&input, &["--by-command"]), "app;main;cache 5000\nworker;run;decode 1111\n");
    assert_eq!(folded(&input, &["--weight=peak", "--tids=8"]), "run;decode 1111\nrun;scratch 700\n");
    let heap = &input.report(&["--heap", "--comms=worker"])["heap"];
    assert_eq!([&heap["leaked"]["bytes"], &heap["allocated"]["bytes"]], [1111, 1811]);
    assert_eq!(input.report(&["--heap", "--symbols=cache"])["heap"]["leaked"]["bytes"], 5000);
}

#[test]
fn a_diff_leaves_an_unchanged_function_alone_when_another_gets_slower() {
    let trace = |is_launched: bool, samples: [u64; 3]| {
        let mut stream = Stream::default();
        let time = stream.weigh("busy", Unit::Nanoseconds, Meaning::Running);
        is_launched.then(|| stream.0.detail("workload_cmd", "./app"));
        for (stack, count) in ["main|parse|burn", "main|draw|burn", "main|save|burn"].into_iter().zip(samples) {
            (0..count).for_each(|_| _ = stream.push(1, MAIN, stack, time(MS)));
        }
        stream.input()
    };
    let changes = |is_launched, after, options: &[&str]| {
        let (before, after) = (trace(is_launched, [100, 60, 40]), trace(is_launched, after));
        let diff = before.command("diff", &["--json"]).arg(after.0.path("trace")).args(options).output().unwrap();
        let diff: serde_json::Value = serde_json::from_slice(&diff.stdout).unwrap();
        let change = |name| diff["changes"].as_array().unwrap().iter().find(|it| it["symbol"] == name);
        ["parse", "draw", "save"].map(|name| change(name).map_or(0.0, |it| it["children_change"].as_f64().unwrap()))
    };
    for is_launched in [true, false] {
        assert_eq!(changes(is_launched, [200, 60, 40], &[]), [100e6, 0.0, 0.0]);
    }
    // A service that was recorded for longer, or that got through less work in the same time.
    assert_eq!(changes(false, [600, 180, 120], &[]), [100e6, 0.0, 0.0]);
    assert_eq!(changes(false, [150, 30, 20], &[]), [200e6, 0.0, 0.0]);
    assert_eq!(changes(true, [200, 120, 80], &[]), [100e6, 60e6, 40e6]);
    assert_eq!(changes(true, [200, 120, 80], &["--shares"]), [0.0; 3]);
}

#[test]
fn deep_recursion_is_folded_in_the_printed_tree() {
    let mut stream = Stream::default();
    let calls = stream.weigh("calls", Unit::Count, Meaning::Other);
    stream.push(1, MAIN, &format!("main|{}leaf", "walk|visit|".repeat(50)), calls(3));
    let input = stream.push(2, MAIN, &format!("main|{}leaf", "walk|visit|".repeat(7)), calls(1)).input();
    let tree = input.run("report", &["-g", "--sort=symbol", "--under=main"]).ok().stdout;
    let lines = ["|--100.00%-- walk [recursive]", "|            visit [recursive]", "|            leaf\n\n"];
    assert_contains(&tree, &format!("  main\n          {}", lines.join("\n          ")));
}

#[test]
fn an_event_whose_stack_was_never_defined_is_counted() {
    let mut stream = Stream::default();
    let calls = stream.weigh("calls", Unit::Count, Meaning::Other);
    stream.push(1, MAIN, "main", calls(1)).0.push(&Event { stack: 99, ..calls(1) });
    stream.input().expect("SELECT source, count, unit FROM loss WHERE source != 'capture'", &["queues|1|events"]);
}

#[test]
fn filters_choose_by_the_innermost_function_or_by_any() {
    let mut stream = Stream::default();
    let calls = stream.weigh("calls", Unit::Count, Meaning::Other);
    stream.push(1, MAIN, "main|draw(int)|burn", calls(4)).push(2, MAIN, "main|draw(int)", calls(2));
    let input = stream.push(3, MAIN, "main|drawing", calls(1)).input();
    assert_eq!(folded(&input, &["--symbols=draw"]), "main;draw(int) 2\n");
    assert_eq!(folded(&input, &["--under=draw"]), "main;draw(int) 2\nmain;draw(int);burn 4\n");
}

#[test]
fn hostile_names_stay_text() {
    let mut stream = Stream::default();
    let calls = stream.weigh("<script>\x1b", Unit::Count, Meaning::Other);
    let input = stream.push(1, MAIN, "main|</title><script>&;\n\x1b", calls(3)).input();
    assert_eq!(folded(&input, &["--by-command"]), "app;main;</title><script>&:\\n\\u{1b} 3\n");
    let svg = input.run("export", &["--format=flamegraph", "-o-"]).ok().stdout;
    assert!(svg.matches("<script>").count() == 1 && svg.contains("&lt;/title&gt;&lt;script&gt;&amp;;\\n"));
    assert!(!input.run("report", &["-g"]).ok().stdout.contains('\x1b'));
}
