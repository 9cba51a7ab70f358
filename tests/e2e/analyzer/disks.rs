//! An analysis fills no disk, and leaves nothing behind.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use super::files::cached;
use super::{FRAMES, Input, text_trace};
use crate::support::{CommandExt, Finished, assert_contains, require_program, require_root, wait_until};

const MIB: u64 = 1 << 20;

/// Runs a command with the cache and TMPDIR on a disk of 16 MiB of its own. The command must stop by itself: a write
/// that the disk refuses would give another message, and with `ulimit` no one file can get within 1 MiB of its end.
fn on_a_small_disk(input: &Input, arguments: &[&str]) -> Finished {
    let script = format!(
        "mkdir disk && mount -t tmpfs -o size=16m tmpfs disk && export TMPDIR=$PWD/disk HIPROFILER_HOME=$PWD/disk/home && \
         ulimit -f {} && exec \"$0\" \"$@\"",
        15 * MIB / 1024
    );
    let mut command = input.0.command("unshare");
    command.args(["--mount", "bash", "-c", &script]).arg(input.0.program("hiprofiler")).args(arguments).run()
}

#[test]
fn a_runaway_sort_is_stopped_while_there_is_room() {
    require_root!();
    require_program!("unshare");
    let sql =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT zeroblob(9999) FROM n ORDER BY -i";
    on_a_small_disk(&Input::new(text_trace(FRAMES)), &["query", "trace", sql])
        .fails_with("the query was stopped before its temporary files filled the disk");
}

#[test]
fn an_import_is_stopped_while_there_is_room() {
    require_root!();
    require_program!("unshare");
    let lines = (0..400).map(|number| format!("a-1 [000] 1.0: note: {number} {}\n", "x".repeat(50_000)));
    let failed = on_a_small_disk(&Input::new(lines.collect::<String>()), &["report", "trace"]);
    assert_contains(&failed.stderr, "the disk is nearly full");
    failed.fails_with("free some space there, or set TMPDIR");
}

#[test]
fn the_tables_of_a_deleted_or_changed_trace_go_with_the_next_command() {
    let input = Input::new(text_trace(FRAMES));
    fs::copy(input.0.path("trace"), input.0.path("other")).unwrap();
    input.0.hiprofiler(&["report", "other"]).run().ok();
    input.run("report", &[]).ok();
    assert_eq!(cached(&input).len(), 2);
    fs::write(input.0.path("trace"), text_trace("1 0 a-1 B|1|new")).unwrap();
    input.run("report", &[]).ok();
    assert_eq!(cached(&input).len(), 2);
    fs::remove_file(input.0.path("other")).unwrap();
    input.run("info", &[]).fails_with("is a text trace");
    assert_eq!(cached(&input).len(), 1);
}

#[test]
fn an_import_that_is_killed_leaves_no_file() {
    let input = Input::new("");
    let mut trace = fs::File::create(input.0.path("trace")).unwrap();
    trace.write_all(text_trace(FRAMES).repeat(3000).as_bytes()).unwrap();
    let mut import = input.command("report", &[]).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the import has its file", || {
        let mut open = fs::read_dir(format!("/proc/{}/fd", import.id())).unwrap().flatten();
        open.any(|file| {
            let is_in_cache = file.path().read_link().is_ok_and(|to| to.starts_with(input.0.home().join("cache")));
            is_in_cache && fs::metadata(file.path()).is_ok_and(|file| file.is_file())
        })
    });
    import.kill().unwrap();
    import.wait().unwrap();
    assert_eq!(cached(&input), [] as [std::path::PathBuf; 0]);
}
