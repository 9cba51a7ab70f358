//! Cgroups, units and containers as targets and as filters.

use super::*;

/// As Docker names them. Each has a number of its own, since tests run side by side.
fn container(root: &std::path::Path, number: u32) -> (Cgroup, String) {
    let id = format!("{number:02x}{:08x}{:054}", std::process::id(), 0);
    (Cgroup::new(root.join(format!("docker-{id}.scope"))), id)
}

#[test]
fn two_containers_with_one_pid_and_one_path_are_told_apart() {
    require_root!();
    let root = Cgroup::root_with("cgroup.controllers").or(Cgroup::root_with("tasks"));
    require!(root.is_some(), "it needs cgroups");
    let (site, root) = (Site::new(), root.unwrap());
    let builds = [("shop", "-O2"), ("bank", "-O1 -DSLOW_REQUEST=7 -Drebuild_index=compact_store")];
    let containers = [0xa1, 0xb2].map(|number| container(&root, number));
    for (name, flags) in builds {
        std::fs::create_dir(site.path(name)).unwrap();
        let mut cc = site.command("cc");
        cc.args(["-g", "-static", "-pthread", "-o", &format!("{name}/app")]).args(flags.split(' '));
        cc.arg(repository("tests/workloads/requests.c")).run().ok();
    }
    let start = |at: usize| {
        let arguments = format!("--pid --fork --kill-child --mount --root={} /app serve {}", builds[at].0, 50 + at);
        held(&mut containers[at].0.command(&site, "unshare"), &arguments)
    };
    let [shop, bank] = [0, 1].map(|at| &containers[at].1[..12]);

    let mut both = [0, 1].map(start);
    let record = begin(&site, &format!("-g -f 999 --probe uprobe:/app:handle --container {bank}"));
    both.iter_mut().for_each(|it| _ = it.play());
    end(record);
    let sql = "SELECT count(*), min(dur) FILTER (WHERE args LIKE 'arg0=7 %') >= 50000000, own_pid, container, command_line \
               FROM track_slices JOIN process_detail USING (pid) GROUP BY pid";
    assert_eq!(rows(&site, sql), [format!("51|1|1|{}|/app serve 51", containers[1].1)]);

    let mut both = [0, 1].map(start);
    let parents = both.each_ref().map(|it| it.0.pid());
    let record = begin(&site, &format!("-g -f 999 --with-children -p {},{}", parents[0], parents[1]));
    both.iter_mut().for_each(|it| _ = it.play());
    end(record);
    for (filter, own, other) in [
        (format!("--container {shop}"), "rebuild_index", "compact_store"),
        (format!("--container {bank} --own-pid 1"), "compact_store", "rebuild_index"),
        ("--cmdline /app*51".into(), "compact_store", "rebuild_index"),
    ] {
        let table = run(&site, &format!("report --children {filter}")).stdout;
        assert!(table.contains(own) && !table.contains(other), "{filter}: {table}");
    }
    let wrong = format!("{}f", &containers[0].1[..63]).replacen("a1", "a2", 1);
    for command in ["report", "record", "stat", "stacks"] {
        hiprofiler(&site, &format!("{command} --container {wrong}")).run().fails_with(&containers[0].1);
    }
}

#[test]
fn every_source_follows_a_unit_through_a_restart_in_each_hierarchy() {
    require_root!();
    let roots = Vec::from_iter(["cgroup.controllers", "tasks"].into_iter().filter_map(Cgroup::root_with));
    require!(!roots.is_empty(), "it needs cgroups");
    for root in roots {
        let (site, unit) = (site(), format!("hiprofiler-shop-{}", std::process::id()));
        let cgroup = Cgroup::new(root.join(format!("{unit}.service")));
        let outsider = site.command("./app").args(["serve", "1000000"]).start();
        let mut first = held(&mut cgroup.command(&site, "./app"), "serve 60");
        let record =
            begin(&site, &format!("--unit {unit} -g -f 499 --memory --interval 50 --heap --probe uprobe:./app:handle"));
        let mut stat =
            hiprofiler(&site, &format!("stat --unit {unit} -e task-clock --per-thread --json --interval 50")).start();
        stat.wait_for_text("Counting");
        first.play();

        let mut second = held(&mut cgroup.command(&site, "./app"), "serve 70");
        let pid = second.0.pid();
        stat.wait_for_text(&format!("\"tid\":{pid}"));
        wait_until("the probes and the hook", || {
            let is_hooked = read_proc(&format!("{pid}/maps")).contains("hiprofiler");
            is_hooked && super::grants::code_of(pid) != super::grants::code_of(outsider.pid())
        });
        wait_until("its memory", || run(&site, &format!("dump {TRACE}")).stdout.contains(&format!("\"pid\":{pid},")));
        second.play();
        end(record);
        let both = [first.0.pid(), pid].map(|pid| pid.to_string());
        for table in ["track_slices", "stack_sample", "counters WHERE name = 'mem.vm.size'"] {
            assert_eq!(rows(&site, &format!("SELECT pid FROM {table} GROUP BY pid ORDER BY min(ts)")), both, "{table}");
        }
        assert_eq!(rows(&site, "SELECT count(*) FROM track_slices"), ["130"]);
        assert_eq!(rows(&site, "SELECT DISTINCT unit FROM process_detail"), [format!("{unit}.service")]);
        hiprofiler(&site, &format!("record --unit x{unit}"))
            .run()
            .fails_with(&format!("did you mean `{unit}.service`"));
        let wrong = format!("record --cgroup /x{unit}.service");
        hiprofiler(&site, &wrong).run().fails_with(&format!("did you mean `/{unit}.service`"));
    }
}

#[test]
fn inside_a_pid_namespace_a_process_has_one_id_in_all_tables() {
    require_root!();
    let site = site();
    let script = r#"./app serve 1000000 & echo $!
        "$0" record --sched -g -f 499 --memory --interval 100 --probe uprobe:./app:handle -p $! --duration 1
        "$0" record --sched --markers -o born.hiprof -- sh -c 'echo $$; sleep 0.1'"#;
    let mut inside = site.command("unshare");
    inside.args(["--pid", "--fork", "--mount-proc", "sh", "-c", script]).arg(site.hiprofiler(&[]).get_program());
    let pids = Vec::from_iter(inside.run().ok().stdout.lines().map(String::from));
    let of_app = |table: &str| format!("SELECT DISTINCT pid FROM {table} WHERE thread = 'app' AND pid < 10000000");
    for sql in [of_app("running"), of_app("wakeups"), of_app("samples"), of_app("track_slices")] {
        assert_eq!(rows(&site, &sql), pids[..1], "{sql}");
    }
    let sql = "SELECT count(DISTINCT ipid) FROM (SELECT ipid, pid FROM running UNION SELECT ipid, pid FROM counters) WHERE pid = ";
    assert_eq!(rows(&site, &format!("{sql}{}", pids[0])), ["1"]);
    // The kernel's threads are outside.
    assert_eq!(
        rows(&site, "SELECT min(tid) > 10000000 FROM running WHERE thread LIKE 'kworker%' OR thread LIKE 'rcu%'"),
        ["1"]
    );
    let execs = "SELECT min(pid) FROM ftrace_sched_process_exec WHERE pid < 10000000";
    assert_eq!(crate::analyzer::rows(&site, "born.hiprof".as_ref(), execs), pids[1..]);
}
