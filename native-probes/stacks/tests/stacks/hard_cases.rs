use std::time::Duration;

use hiprofiler_skip::require_root;
use hiprofiler_stacks::*;

use crate::support::*;

/// Also builds `other`, which has the same layout and another name for `leaf`.
fn with_two_builds() -> Workshop {
    let workshop = Workshop::with_subject("");
    workshop.run("cc -O1 -fomit-frame-pointer -pthread -DLEAF=fael subject.c -o other");
    workshop
}

/// Runs a subject to its end, so that its mappings can be reported late, as they are for a short-lived process.
fn run_to_end(workshop: &Workshop, command: &str) -> (Snapshot, Vec<Mapping>) {
    let mut subject = workshop.start(command);
    (subject.snapshot(Arch::HOST), subject.mappings())
}

fn report(stacks: &mut Stacks, snapshot: &Snapshot, mappings: &[Mapping]) {
    for mapping in mappings {
        stacks.map(snapshot.pid, snapshot.time_ns, mapping);
    }
}

#[test]
fn a_running_program_keeps_its_names_when_its_file_is_deleted_or_replaced() {
    let workshop = with_two_builds();
    for change in ["rm running", "cp other new; mv new running"] {
        workshop.run("cp subject running");
        let mut subject = workshop.start("./running");
        let snapshot = subject.snapshot(Arch::HOST);
        workshop.run(change);
        assert_eq!(snapshot.functions(&mut seeded(&subject, options()))[..3], NAMED, "{change}");
    }
}

#[test]
fn a_process_that_has_ended_is_named_from_its_file_and_never_from_a_successor() {
    let workshop = with_two_builds();
    let build_id = Binary::parse(std::fs::read(workshop.path("subject")).unwrap()).unwrap().build_id().to_vec();
    for change in ["true", "cp other ended", "cp -p other ended", "rm ended; cp other ended", "rm ended; mkfifo ended"]
    {
        workshop.run("chmod 755 .; rm -f ended; cp subject ended");
        let (snapshot, by_inode) = run_to_end(&workshop, "./ended");
        let mut by_build_id = by_inode.clone();
        (by_build_id[0].inode, by_build_id[0].build_id) = (None, build_id.clone());
        // Files' times are only as fine as the kernel's tick.
        std::thread::sleep(Duration::from_millis(20));
        workshop.run(change);
        for mappings in [by_inode, by_build_id] {
            let mut stacks = Stacks::new(options());
            report(&mut stacks, &snapshot, &mappings);
            assert_eq!(snapshot.functions(&mut stacks)[0], if change == "true" { "leaf" } else { "" }, "{change}");
            let is_warned = stacks.take_warnings().iter().any(|warning| warning.contains("ended gives no names"));
            assert_eq!(is_warned, change != "true", "{change}");
        }
    }
}

#[test]
fn a_file_that_is_overwritten_after_it_was_opened_gives_no_names() {
    let workshop = with_two_builds();
    let mut subject = workshop.start("./subject");
    let snapshot = subject.snapshot(Arch::HOST);
    let mut stacks = seeded(&subject, options());
    drop(subject);
    workshop.run("cp other subject");
    assert_eq!(snapshot.functions(&mut stacks)[0], "");
    assert!(stacks.take_warnings()[0].contains("overwritten"));
}

#[test]
fn a_path_in_another_mount_namespace_means_the_file_there_even_for_a_child_that_has_ended() {
    require_root!();
    let workshop = with_two_builds();
    let mut parent = workshop.start("unshare -m sh -c 'mount --bind other subject; exec ./subject'");
    let mut snapshot = parent.snapshot(Arch::HOST);
    let mut stacks = seeded(&parent, options());
    assert_eq!(snapshot.functions(&mut stacks)[..3], ["fael", "middle", "main"]);

    // Above the kernel's highest pid, so that /proc knows as little of it as of a process that has ended.
    snapshot.pid = 1 << 23;
    stacks.fork(parent.pid(), snapshot.pid, snapshot.time_ns);
    stacks.exec(snapshot.pid, snapshot.time_ns);
    report(&mut stacks, &snapshot, &parent.mappings());
    assert_eq!(snapshot.functions(&mut stacks)[..3], ["fael", "middle", "main"]);
}

#[test]
fn samples_on_either_side_of_an_exec_get_their_own_programs_names() {
    let workshop = with_two_builds();
    workshop.run("chmod 755 .");
    let (before, first) = run_to_end(&workshop, "setarch -R ./subject");
    let (mut after, second) = run_to_end(&workshop, "setarch -R ./other");
    assert_eq!(before.registers.pc(), after.registers.pc());
    after.pid = before.pid;
    let mut stacks = Stacks::new(options());
    report(&mut stacks, &before, &first);
    stacks.exec(after.pid, after.time_ns);
    report(&mut stacks, &after, &second);
    assert_eq!([&after.functions(&mut stacks)[0], &before.functions(&mut stacks)[0]], ["fael", "leaf"]);
}

#[test]
fn a_library_loaded_where_a_closed_one_was_does_not_rename_earlier_samples() {
    let workshop = Workshop::with_subject("");
    workshop.run("for name in first second; do echo \"void $name(void) {}\" | cc -shared -xc - -o $name.so; done");
    let mut subject = workshop.start("./subject dlclose $PWD/first.so $PWD/second.so");
    let (address, first_ns, first) = (subject.word(), now_ns(), subject.mappings());
    subject.proceed();
    assert_eq!(subject.word(), address);
    let (second_ns, second) = (now_ns(), subject.mappings());

    // Both are reported now, when /proc shows only the second at that address.
    let mut stacks = Stacks::new(options());
    for (time_ns, mappings) in [(first_ns, first), (second_ns, second)] {
        for mapping in mappings {
            stacks.map(subject.pid(), time_ns, &mapping);
        }
    }
    let names = [first_ns, second_ns].map(|time_ns| function_at(&mut stacks, subject.pid(), time_ns, address));
    assert_eq!(names, ["first", "second"]);
}

#[test]
fn the_helper_is_confined_and_its_death_costs_one_batch() {
    let workshop = Workshop::with_subject("");
    let mut subject = workshop.start("./subject");
    let snapshot = subject.snapshot(Arch::HOST);
    let mut stacks = seeded(&subject, options());
    let helper = stacks.helper_pid().unwrap();
    let status = std::fs::read_to_string(format!("/proc/{helper}/status")).unwrap();
    for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000"] {
        assert!(status.contains(line), "{line}");
    }
    let limits = std::fs::read_to_string(format!("/proc/{helper}/limits")).unwrap();
    assert!(limits.lines().any(|line| line.starts_with("Max data size") && line.contains("2147483648")));

    let helper = rustix::process::Pid::from_raw(helper as i32).unwrap();
    rustix::process::kill_process(helper, rustix::process::Signal::KILL).unwrap();
    let stack = snapshot.unwind(&mut stacks);
    assert!(stack.frames.len() == 1 && stack.cut == Some(Cut::NoHelper));
    assert!(stacks.take_warnings()[0].contains("helper was killed"));
    assert_eq!(snapshot.functions(&mut stacks)[..3], NAMED);
}

#[test]
fn a_damaged_binary_never_panics() {
    let workshop = Workshop::with_subject("-g");
    let mut subject = workshop.start("./subject");
    let (snapshot, code) = (subject.snapshot(Arch::HOST), subject.mappings().remove(0));
    let intact = std::fs::read(workshop.path("subject")).unwrap();
    let mut named = 0;
    for round in 1..300_usize {
        let mut bytes = intact.clone();
        for flip in 1..20 {
            bytes[(round * 7919 + flip * round * 104_729) % intact.len()] ^= (round * flip) as u8 | 1;
        }
        let Ok(binary) = Binary::parse(bytes) else { continue };
        let offset = |address: u64| address.wrapping_sub(code.start).wrapping_add(code.offset);
        let (frames, _) =
            unwind(snapshot.registers, &snapshot.stack, &[], |address| Some(Some((&binary, offset(address)))));
        named +=
            frames.iter().filter_map(|frame| binary.name(offset(frame.address.raw()), Detail::Lines).symbol).count();
    }
    assert!(named > 300, "the damage left too little to exercise: {named}");
}
