//! Children, and programs that start later.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;

use super::*;

fn child_leaks(trace: &Trace) -> Vec<u64> {
    let mut sizes = Vec::from_iter(Blocks::of(trace).from("leak_in_child").map(|block| block.left));
    sizes.sort_unstable();
    sizes
}

#[test]
fn each_way_to_make_a_child_is_followed_also_into_a_pid_namespace() {
    require_root!();
    require_program!("unshare");
    let (site, family) = (Site::new(), workload("heap_family"));
    for wrapper in [&[][..], &["unshare", "--pid", "--fork"]] {
        let trace = launch(&site, &["--heap"], &[wrapper, &[text(&family)]].concat());
        assert_eq!((&*trace.stdout, child_leaks(&trace)), ("done\n", Vec::from_iter(1001..=1013)), "{}", trace.stderr);
        let blocks = Blocks::of(&trace);
        assert_eq!(HashSet::<u64>::from_iter(blocks.from("leak_in_child").map(|block| block.pid)).len(), 13);
        assert!(blocks.from("leak_in_child").any(|block| block.functions[1] == "fork_from_thread"));
        assert_eq!(trace.plugin(PLUGIN).losses, []);
    }
}

#[test]
fn an_ordinary_user_records_children_and_what_wrappers_run() {
    require_root!();
    let site = Site::of_user(4244);
    let family = site.share(&workload("heap_family"));
    let (family, script) = (text(&family), format!("{} 77; true", text(&family)));
    let commands: [(&[&str], _); 3] = [
        (&[family], Vec::from_iter(1001..=1013)),
        (&["sh", "-c", &script], vec![77]),
        (&["env", "X=1", "nice", family, "each", family, "77"], vec![77; 5]),
    ];
    for (command, leaks) in commands {
        let trace = launch(&site, &["--heap"], command);
        assert_eq!((child_leaks(&trace), trace.plugin(PLUGIN).losses), (leaks, vec![]), "{}", trace.stderr);
    }
}

#[test]
fn an_ordinary_users_children_keep_the_rights_of_their_files_and_are_counted_as_lost() {
    require_root!();
    let site = Site::of_user(4245);
    let family = site.share(&workload("heap_family"));
    let [set_user, capable, script] = ["set-user", "capable", "script"].map(|name| site.path(name));
    for (copy, mode) in [(&set_user, 0o4755), (&capable, 0o755)] {
        std::fs::copy(&family, copy).unwrap();
        std::fs::set_permissions(copy, PermissionsExt::from_mode(mode)).unwrap();
    }
    // The second version of the format, with CAP_NET_RAW permitted and effective.
    let capabilities = [0x0200_0001u32, 1 << 13, 0, 0, 0].map(u32::to_le_bytes).concat();
    rustix::fs::setxattr(&capable, "security.capability", &capabilities, rustix::fs::XattrFlags::empty()).unwrap();
    std::fs::write(&script, format!("#!{} rights\n", text(&capable))).unwrap();
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    for program in [&set_user, &capable, &script] {
        let rights = site.command(program).arg("rights").run().ok().stdout;
        require!(rights != "4245 0\n", "the temporary folder is mounted nosuid");
        site.hiprofiler(&["record", "--heap", "--", text(program)]).run().fails_with("would lose those rights");
        let trace = launch(&site, &["--heap"], &[text(&family), "each", text(program), "rights"]);
        assert_eq!(trace.stdout, rights.repeat(5), "{}", trace.stderr);
        let losses = trace.plugin(PLUGIN).losses;
        let lost = Vec::from_iter(losses.iter().map(|loss| (loss.cause.contains("set-user-id"), loss.count)));
        assert_eq!(lost, [(true, 5)], "{losses:?}");
    }
}

#[test]
fn a_static_wrapper_is_seen_through_and_a_static_child_is_counted_as_lost() {
    require_root!();
    let site = Site::new();
    let wrapper = site.path("wrapper");
    std::fs::write(site.path("wrapper.c"), "#include <unistd.h>\nint main(int, char **v) { execv(v[1], v + 1); }")
        .unwrap();
    site.command("cc").args(["-static", "-o", "wrapper", "wrapper.c"]).run().ok();
    let trace = launch(&site, &["--heap"], &[text(&wrapper), text(&workload("heap_family")), "77"]);
    assert_eq!((child_leaks(&trace), trace.plugin(PLUGIN).losses), (vec![77], vec![]), "{}", trace.stderr);
    let trace = launch(&site, &["--heap"], &[text(&workload("heap_family")), "each", text(&wrapper), "/no/such/file"]);
    let losses = trace.plugin(PLUGIN).losses;
    assert_eq!(Vec::from_iter(losses.iter().map(|loss| (loss.cause.contains("static"), loss.count))), [(true, 5)]);
}

#[test]
fn a_thread_whose_exec_has_failed_is_let_go() {
    let trace = launch(&Site::new(), &["--heap"], &[text(&workload("heap_family")), "misses"]);
    assert_eq!((&*trace.stdout, trace.plugin(PLUGIN).losses), ("done\n", vec![]));
}

#[test]
fn a_service_is_followed_by_its_name_through_restarts() {
    require_root!();
    for site in [Site::new(), Site::of_user(4246)] {
        let (program, name) = renamed(&site, &workload("heap_hazards"));
        let mut instance = Hazard::start(&site, &mut site.command(&program), "sleeps", "");
        let capture = site.record(&["--heap", "--app", &name]);
        for _ in 0..2 {
            instance.ends_well();
            instance = Hazard::start(&site, &mut site.command(&program), "sleeps", "");
            let is_free = || proc_status(instance.process.pid(), "TracerPid").unwrap() == "0";
            wait_until("the new instance to be hooked", || instance.maps().contains("heap-ring") && is_free());
        }
        instance.ends_well();
        assert_eq!(Blocks::of(&capture.stop()).leaked_by("last_leak"), 3 * 4242);
    }
}

#[test]
fn the_mappings_of_a_large_program_are_not_read_for_each_library_and_each_fork() {
    require_root!();
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version = Vec::from_iter(release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok()));
    require!(version >= vec![6, 11], "it needs Linux 6.11");
    let site = Site::new();
    let (daemon, library) = (site.daemon(&[]), compile(&site, "cc", "heap_library.c", &["-shared", "-fPIC"]));
    let copies = Vec::from_iter((0..40).map(|number| format!("./library{number}.so")));
    copies.iter().for_each(|copy| _ = std::fs::copy(&library, site.path(copy)).unwrap());
    let family = workload("heap_family");
    let mut command = vec![text(&family), "large"];
    command.extend(copies.iter().map(String::as_str));
    let bytes_read = || proc_counter(&read_proc(&format!("{}/io", daemon.process.pid())), "rchar");
    launch(&site, &["--heap"], &["true"]);
    let before = bytes_read();
    let trace = launch(&site, &["--heap"], &command);
    // Each reading of them is about 0.5 MB.
    let read = bytes_read() - before;
    assert!(read < 16 << 20, "{read}");
    let blocks = Blocks::of(&trace);
    assert_eq!((child_leaks(&trace), trace.plugin(PLUGIN).losses), (vec![998; 20], vec![]));
    let leaks = ["library_constructor", "library_work", "open_in_child"].map(|function| blocks.leaked_by(function));
    assert_eq!(leaks, [40 * 555, 60 * 777, 1 << 16]);
    assert!(blocks.from("library_work").all(|block| block.functions.contains(&"main".into())));
}

#[test]
fn children_past_the_limit_are_counted_and_unharmed() {
    require_root!();
    let site = Site::new();
    let trace = launch(&site, &["--heap"], &[text(&workload("heap_family")), "crowd"]);
    let losses = &trace.plugin(PLUGIN).losses;
    let missed: u64 = losses.iter().filter(|loss| loss.unit == "processes").map(|loss| loss.count).sum();
    assert_eq!((&*trace.stdout, child_leaks(&trace).len(), missed), ("done\n", 255, 45), "{losses:?}");
}

#[test]
fn children_are_left_alone_unless_they_are_asked_for() {
    let site = Site::new();
    let trace = launch(&site, &["--heap-no-children"], &[text(&workload("heap_family"))]);
    assert_eq!((&*trace.stdout, child_leaks(&trace)), ("done\n", vec![]));
}

#[test]
fn each_program_of_a_pipeline_is_recorded_from_its_start() {
    require_root!();
    let script = "\"$0\" 100 | tr a-z A-Z; \"$0\" 100 | cat";
    let site = Site::new();
    let trace = launch(&site, &["--heap"], &["sh", "-c", script, text(&workload("churn"))]);
    assert_eq!(trace.stdout, "DONE\ndone\n");
    let blocks = Blocks::of(&trace);
    let first = blocks.from("pair").next().unwrap().pid;
    let (one, others) = blocks.0.into_iter().partition(|block| block.pid == first);
    [one, others].into_iter().for_each(|blocks| Blocks(blocks).assert_churn(100));
}

#[test]
fn startup_mode_takes_the_next_launch_from_its_constructors_on_or_says_that_it_was_late() {
    require_root!();
    let site = Site::new();
    let (program, name) = renamed(&site, &workload("heap_hazards"));
    let earlier = Hazard::start(&site, &mut site.command(&program), "sleeps", "");
    // It is a race, which a loaded machine may lose now and then.
    wait_until("a launch to be caught before its constructors", || {
        let config = format!("process_name: '{name}' startup_mode: true {EXACT}");
        let capture = site.capture(&plugin_config(PLUGIN, 0, &config));
        let later = Hazard::start(&site, &mut site.command(&program), "threads", "");
        capture.wait_for_records(PLUGIN, 1);
        later.ends_well();
        let trace = capture.stop();
        let (blocks, was_late) = (Blocks::of(&trace), trace.stderr.contains("its first allocations may be missing"));
        assert_eq!(blocks.leaked_by("last_leak"), 4242);
        assert!(was_late || blocks.leaked_by("in_constructor") == 1111, "{}", trace.stderr);
        !was_late
    });
    assert!(!earlier.maps().contains("hiprofiler"));
    earlier.ends_well();
}
