//! Debian's Redis and PostgreSQL, on sockets of their own. The loads are ones that a debug build keeps up with.

use std::os::unix::fs::symlink;

use hiprofiler_skip::find_program;

use super::*;

#[test]
#[ignore = "it asks which stretch was the longest, and other tests would lengthen some"]
fn one_slow_keys_in_a_busy_redis_is_named() {
    require_root!();
    require_program!("redis-check-rdb");
    let site = Site::new();
    // One file is the server and its tools, by the name that it is called.
    symlink(find_program("redis-check-rdb").unwrap(), site.path("redis-server")).unwrap();
    let flags = ["--port", "0", "--unixsocket", "socket", "--save", "", "--enable-debug-command", "yes"];
    let mut server = site.command("./redis-server").args(flags).start();
    server.wait_for_text("eady to accept");
    let client = |words: &str| site.command("redis-cli").args(["-s", "socket"]).args(words.split(' ')).start();
    client("debug populate 1000000").wait().ok();
    let _load = client("-r -1 -i 0.002 get key:7");
    for (flags, section, stack) in [("--syscalls", "busy time", "stack"), ("-g", "sampled runs", "sampled_stack")] {
        let record = begin(&site, &format!("{flags} -p {}", server.pid()));
        for words in ["-r 100 ping", "keys none*", "-r 100 -i 0.002 ping"] {
            client(words).wait().ok();
        }
        end(record);
        assert_contains(&path(&latency(&site, section)["slowest"][0][stack]), "keysCommand<call<");
        assert_contains(&run(&site, "report --latency").stdout, "keysCommand");
    }
}

#[test]
#[ignore = "beside other tests, a debug build would not keep up"]
fn postgresql_by_its_first_process_or_its_cgroup_shows_fdatasync_and_its_callers() {
    require_root!();
    require_program!("pgbench");
    let root = Cgroup::root_with("cgroup.controllers").or(Cgroup::root_with("tasks"));
    require!(root.is_some(), "it needs cgroups");
    let (site, data) = (Site::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let cgroup = Cgroup::new(root.unwrap().join(format!("hiprofiler-postgres-{}", std::process::id())));
    // It refuses to run as root.
    let as_user = |words: &str| {
        let mut unshare = cgroup.command(&site, "unshare");
        unshare.args(["--map-user=1", "--map-group=1"]).args(words.split(' ')).env("PGDATA", data.path()).start()
    };
    as_user("initdb --no-sync --username me --no-locale").wait().ok();
    let mut server = as_user(&format!("postgres --listen_addresses= -k {}", site.path("").display()));
    server.wait_for_text("ready to accept");
    let bench = |words: &str| {
        site.command("pgbench")
            .args(words.split(' '))
            .args(["-U", "me", "postgres"])
            .env("PGHOST", site.path(""))
            .start()
    };
    bench("--initialize --quiet").wait().ok();
    let mut load = bench("--client 3 --rate 60 --time 600 --progress 1");
    load.wait_for_text("progress");

    let hint = run(&site, &format!("record --syscalls -p {} --duration 0.1", server.pid())).stderr;
    assert_contains(&hint, "children that run already are left out: --with-children");
    for target in [format!("-p {} --with-children", server.pid()), format!("--cgroup {}", cgroup.0.display())] {
        run(&site, &format!("record --syscalls --duration 3 {target}"));
        let calls = latency(&site, "syscall time");
        let (row, slowest) = (entry(&calls["rows"], "name", "fdatasync"), slowest_of(&calls, "fdatasync"));
        assert!(number(&row["count"]) > 50 && number(&row["p99_ns"]) >= number(&row["p50_ns"]).max(1), "{row}");
        assert_contains(&path(&slowest["stack"]), "<XLog");
        assert_contains(slowest["arguments"].as_str().unwrap(), "/pg_wal/");
    }
    drop(load);
    server.signal(Signal::INT);
    server.wait().ok();
}
