//! Files as people bring them, and the cache.

use std::fs;
use std::os::unix::fs::MetadataExt;

use hiprofiler_import::{Options, Trace};

use super::{FRAMES, Htrace, Input, rows, switch, text_trace};
use crate::support::{CommandExt, assert_contains};

const STATES: &str = "SELECT ts, dur, state, thread FROM states UNION ALL SELECT ts, dur, name, thread FROM slices";

pub fn cached(input: &Input) -> Vec<std::path::PathBuf> {
    fs::read_dir(input.0.home().join("cache/analyzer")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn text_gives_the_same_tables_however_it_was_saved() {
    let clean = text_trace(&FRAMES.replace("Image", "图片😀"));
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let page = format!(
        "<!DOCTYPE html>\n<html><script>{}\n</script><script class=\"trace-data\">\n{clean}  </script>\n</html>",
        "a[0];".repeat(30_000)
    );
    let saved = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        page.into_bytes(),
        format!("capturing trace... done\nTRACE:\n{}", clean.trim_end()).into_bytes(),
        clean.replace("# tracer: nop\n", "").replace(" (-----)", "").replace(" .... ", " ").into_bytes(),
    ];
    let expected = Input::new(&clean).rows(STATES);
    assert!(expected.iter().any(|row| row.contains("Decode图片😀")));
    for bytes in saved {
        let input = Input::new(bytes);
        assert_eq!(input.rows(STATES), expected);
        input.expect("SELECT * FROM loss", &[]);
    }
}

#[test]
fn trace_cmds_lines_and_odd_thread_names_are_read() {
    let input = Input::new(
        "cpus=2\n a [1]: b-c-10 [000] 1.000000001: sched_switch: a [1]: b-c:10 [120] S ==> kworker/0:1:7 [120]\n\
         <...>-7 [000] 1.5: sched_switch: prev_comm=x prev_pid=1 prev_pid=7 prev_prio=1 prev_state=D|K ==> next_comm= next_pid=10 next_prio=-1\n",
    );
    input.expect(
        "SELECT ts, state, thread FROM states WHERE state != 'Running'",
        &["1000000001|S|a [1]: b-c", "1500000000|DK|x prev_pid=1"],
    );
}

#[test]
fn lines_that_are_lost_or_broken_are_counted_and_located() {
    let good = text_trace("1 0 a-1 B|1|x");
    let input =
        Input::new(format!("{good}CPU:0 [LOST 12 EVENTS]\nnoise\n a-1 [000] 0.002: sched_switch: prev_comm=a prev_p"));
    input.expect("SELECT count, unit FROM loss", &["12|events", "2|lines"]);
    assert_contains(&input.run("query", &["SELECT 1"]).ok().stderr, "line 5 of trace is the first that cannot be read");
}

#[test]
fn a_cut_file_gives_what_is_whole_and_warns_again_from_the_cache() {
    let first = Htrace::new().events("", &[(1, 0, &switch(0, 0, 7))]);
    let (whole, bytes) = (first.bytes().len(), first.events("", &[(2, 7, &switch(7, 1, 0))]).bytes());
    let input = Input::new(&bytes[..bytes.len() - 3]);
    for _ in 0..2 {
        assert_contains(
            &input.run("report", &[]).ok().stderr,
            &format!("at byte {whole} of trace, the file ends inside a record"),
        );
    }
    input.expect("SELECT count(*) FROM sched_slice", &["1"]);
}

#[test]
fn the_parts_of_a_split_capture_are_one_trace_as_a_folder_joined_or_piped() {
    let parts = [(1, 0, 7), (4, 7, 0)]
        .map(|(ms, prev, next)| Htrace::new().events("", &[(ms, prev, &switch(prev, 1, next))]).bytes());
    let (input, sql) = (Input::new(parts.concat()), "SELECT dur FROM running");
    input.expect(sql, &["3000000"]);
    let folder = input.0.path("parts");
    fs::create_dir(&folder).unwrap();
    for (number, part) in (1..).zip(&parts) {
        fs::write(folder.join(format!("run_20260101_000000_{number}.htrace")), part).unwrap();
    }
    assert_eq!(rows(&input.0, &folder, sql), ["3000000"]);
    let piped = format!("cat trace | \"$0\" query /dev/stdin '{sql}'");
    assert_contains(
        &input.0.command("sh").args(["-c", &piped]).arg(input.0.program("hiprofiler")).run().ok().stdout,
        "3000000",
    );
}

#[test]
fn what_is_no_trace_is_refused_and_leaves_nothing_in_the_cache() {
    let input = Input::new("name,age\nAda,36\n");
    input.run("report", &[]).fails_with("trace is not a trace: expected a .hiprof or .htrace file");
    assert_eq!(cached(&input).len(), 0);
    input.0.hiprofiler(&["report", "absent"]).run().fails_with("cannot read absent: No such file");
}

#[test]
fn the_cache_is_used_until_the_file_changes_and_is_never_needed() {
    let (input, sql) = (Input::new(text_trace("1 0 a-1 B|1|old")), "SELECT name FROM slices");
    let together: Vec<_> = (0..3).map(|_| input.command("query", &[sql]).start()).collect();
    together.into_iter().for_each(|mut query| assert_contains(&query.wait().ok().stdout, "old"));
    let [entry] = &cached(&input)[..] else { panic!("{:?}", cached(&input)) };
    let held = fs::File::open(entry).unwrap();
    input.expect(sql, &["old"]);
    assert_eq!(entry.metadata().unwrap().ino(), held.metadata().unwrap().ino());

    fs::write(entry, "ruined").unwrap();
    input.expect(sql, &["old"]);
    fs::write(input.0.path("trace"), text_trace("1 0 a-1 B|1|new")).unwrap();
    input.expect(sql, &["new"]);
    fs::remove_dir_all(input.0.home().join("cache")).unwrap();
    fs::write(input.0.home().join("cache"), "not a folder").unwrap();
    input.expect(sql, &["new"]);
}

#[test]
fn the_cache_keeps_to_its_limit_and_an_evicted_trace_stays_readable() {
    let inputs = ["a", "b"].map(|name| Input::new(text_trace(&format!("1 0 a-1 B|1|{name}"))));
    let cache = inputs[0].0.home().join("cache/analyzer");
    let options = Options { cache: Some(&cache), cache_limit: 1, ..Options::default() };
    let traces = inputs.each_ref().map(|input| Trace::open(&input.0.path("trace"), options).unwrap());
    assert_eq!(cached(&inputs[0]).len(), 1);
    assert_eq!(traces.each_ref().map(|trace| trace.slice()(0).name), ["a", "b"]);
}

#[test]
fn no_room_for_the_tables_is_an_error_with_a_remedy() {
    let input = Input::new(text_trace(FRAMES));
    let mut limited = input.0.command("sh");
    limited.args(["-c", "ulimit -f 2; exec \"$0\" report trace"]).arg(input.0.program("hiprofiler"));
    limited.run().fails_with("free some space there, or set TMPDIR");
}

/// Damage in a record's data passes every check of the container, and reaches the decoders.
#[test]
fn no_changed_byte_makes_an_import_or_a_reader_panic() {
    let events =
        [(1, 0, &*switch(0, 0, 7)), (2, 7, "print_format { buf: 'B|7|FlushVsync' }"), (40, 7, &switch(7, 1, 0))];
    let binary =
        Htrace::new().events("cpu: 1", &events).record("memory-plugin", 9, "MemoryData", "processesinfo { pid: 7 }");
    let text = text_trace("1 0 a-1/1 switch S b-2\n 2 0 b-2 S|1|x|1\n 3 0 b-2 softirq_entry: vec=3");
    let input = Input::new("");
    for (clean, start) in [(binary.bytes(), 1024), (text.into_bytes(), 16)] {
        for at in start..clean.len() {
            let mut changed = clean.clone();
            changed[at] = [0xff, 0x7f, b'9', 0][at % 4];
            fs::write(input.0.path("trace"), changed).unwrap();
            let trace = Trace::open(&input.0.path("trace"), Options::default()).unwrap();
            let (span, out) = (trace.span(), &mut Vec::new());
            hiprofiler_analysis::reports::overview::Report::new(&trace, span, &Default::default(), 5)
                .write(5, out)
                .unwrap();
            hiprofiler_export::perfetto::export(&trace, span, out).unwrap();
            hiprofiler_export::systrace::export(&trace, span, out).unwrap();
        }
    }
}
