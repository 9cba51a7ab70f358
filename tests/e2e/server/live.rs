//! `stacks`, `top`, and threads that never wake.

use std::io::Write;

use super::*;

#[test]
fn a_deadlock_is_shown_in_its_locks_and_the_process_is_unchanged() {
    require_root!();
    let site = site();
    let mut stuck = Held::start(site.command("./app").arg("deadlock"), "stuck");
    let pid = stuck.0.pid();
    let calls = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        Vec::from_iter(threads.map(|it| std::fs::read_to_string(it.unwrap().path().join("syscall")).unwrap()))
    };
    let before =
        wait_for("all to sleep", || Some(calls()).filter(|it| !it.concat().contains("running") && *it == calls()));
    let maps = read_proc(&format!("{pid}/maps"));

    let text = run(&site, &format!("stacks -p {pid}")).stdout;
    let groups = Vec::from_iter(text.trim_end().split("\n\n"));
    let group =
        |function: &str| *groups.iter().find(|it| it.contains(&format!("    {function}  (requests.c:"))).expect(&text);
    for locker in ["transfer", "audit"].map(group) {
        // Which of the futex's functions a thread sleeps in depends on the kernel's build.
        let sleep = locker.strip_prefix("1 thread, sleeping in ").expect(locker).trim_start_matches('_');
        assert!(sleep.starts_with("futex") && locker.contains("pthread_mutex_lock"), "{locker}");
    }
    assert!(
        groups.len() == 4 && group("idle").starts_with("6 threads, sleeping") && !text.contains("truncated"),
        "{text}"
    );
    assert_eq!(run(&site, &format!("stacks --json -p {pid}")).stdout.lines().count(), 9);

    run(&site, &format!("record --trace-offcpu --duration 0.3 -p {pid}"));
    for weight in ["off-cpu", "wall"] {
        let table = &report(&site, &format!("--weight {weight} --sort state,symbol"))["samples"]["events"][0]["rows"];
        let [idle, audit] = ["idle", "audit"].map(|function| entry(table, "symbol", function));
        assert_eq!((&idle["self_count"], &audit["state"]), (&6.into(), &"sleeping".into()));
        assert!(number(&audit["self_weight"]) > 200_000_000, "{audit}");
    }
    assert_eq!((calls(), read_proc(&format!("{pid}/maps"))), (before, maps));
    assert!(stuck.play().stdout.starts_with("stuck\nread "));
    hiprofiler(&site, &format!("stacks -p {pid}")).run().fails_with(&format!("there is no process {pid}"));
}

#[test]
fn waiting_for_a_cpu_is_parted_from_sleeping_and_one_programs_processes_are_merged() {
    require_root!();
    require_program!("taskset");
    let (site, cpu) = (site(), rustix::thread::sched_getcpu());
    let twice = "./app serve 45 & ./app serve 45 & wait";
    hiprofiler(&site, &format!("record --trace-offcpu -f 999 -- taskset -c {cpu} sh -c")).arg(twice).run().ok();
    let table = &report(&site, "--weight off-cpu --no-inline --comms a*")["samples"]["events"][0]["rows"];
    let state_in =
        |function: &str, state: &str| entries(table).iter().any(|it| it["symbol"] == function && it["state"] == state);
    assert!(
        state_in("serve", "sleeping")
            && state_in("rebuild_index", "waiting for a CPU")
            && !state_in("rebuild_index", "sleeping"),
        "{table}"
    );

    let pids = |arguments: &str| {
        let rows =
            report(&site, &format!("--no-inline --symbols rebuild* --weight cpu{arguments}"))["samples"]["events"][0]["rows"]
                .take();
        Vec::from_iter(entries(&rows).iter().map(|row| row["pid"].is_null()))
    };
    assert_eq!((pids(""), pids(" --sort pid,symbol")), (vec![true], vec![false, false]));
}

#[test]
fn top_shows_the_hottest_function_and_on_a_key_its_callers() {
    require_root!();
    require_program!("script");
    let site = site();
    let busy = site.command("./app").args(["serve", "1000000"]).start();
    let mut batch = hiprofiler(&site, &format!("top -g --top 1 --period 0.5 -p {}", busy.pid())).start();
    batch.wait_for_text("handle\n");
    batch.wait_for_text("< serve < main");
    end(batch);

    let top = format!(
        "stty -g; {} top --period 0.5 -p {}; stty -g",
        site.hiprofiler(&[]).get_program().display(),
        busy.pid()
    );
    let mut terminal = Held::start(site.command("script").args(["-qefc", &top, "/dev/null"]), "  handle");
    let press = |terminal: &mut Held, key| write!(terminal.0.child.stdin.as_mut().unwrap(), "{key}").unwrap();
    press(&mut terminal, '\n');
    terminal.0.wait_for_text("< serve < main");
    press(&mut terminal, 'q');
    let shown = terminal.0.wait().ok().stdout;
    let (modes, after) = (shown.lines().next().unwrap(), shown.rsplit_once("\x1b[?1049l").unwrap().1);
    assert_eq!(after.trim(), modes);
}
