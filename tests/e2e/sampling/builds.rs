//! Whole, named stacks for the ways in which programs are built and shipped.

use crate::support::markers::Held;
use crate::support::*;

const RECORD: [&str; 8] = ["record", "-e", "cpu-clock", "-f", "999", "-g", "-o", "trace.hiprof"];

/// Builds `./app` with a script, in which `$W` is the folder of the workloads, and gives its heaviest stack.
#[track_caller]
fn heaviest_stack(site: &Site, build: &str) -> String {
    site.command("sh").args(["-ec", build]).env("W", repository("tests/workloads")).run().ok();
    site.hiprofiler(&RECORD).arg("./app").run().ok();
    heaviest(site)
}

fn heaviest(site: &Site) -> String {
    let folded = site.hiprofiler(&["export", "trace.hiprof", "--format", "folded", "-o", "-"]).run().ok().stdout;
    let stacks = folded.lines().filter_map(|line| line.rsplit_once(' '));
    stacks.max_by_key(|(_, weight)| weight.parse::<u64>().unwrap()).unwrap().0.into()
}

#[test]
fn inlined_functions_are_named_from_supplements_and_split_units_and_left_out_without_them() {
    require_root!();
    require_program!("dwz");
    require_program!("dwp");
    let site = Site::new();
    let (shared, split) = (
        "cc -O2 -g $W/chain.c -o app; cp app other; dwz -m $PWD/common app other",
        "cc -O2 -gdwarf-4 -gsplit-dwarf $W/chain.c -o app",
    );
    for (build, end) in [
        (shared.into(), "leaf;folded_in"),
        (format!("{shared}; rm common"), "leaf"),
        ("cc -O2 -g -gsplit-dwarf $W/chain.c -o app".into(), "leaf;folded_in"),
        (format!("{split}; rm *.dwo"), "leaf"),
        (format!("{split}; dwp -e app; rm *.dwo"), "leaf;folded_in"),
    ] {
        let stack = heaviest_stack(&site, &build);
        assert!(
            stack.starts_with("_start;") && stack.ends_with(&format!(";main;outer;middle;{end}")),
            "{build}: {stack}"
        );
    }
}

#[test]
fn a_musl_programs_stack_is_whole_and_a_report_says_which_file_has_no_names() {
    require_root!();
    require_program!("musl-gcc");
    let site = Site::new();
    for linking in ["", "-static"] {
        let stack = heaviest_stack(&site, &format!("musl-gcc -O2 -g {linking} $W/chain.c -o app"));
        assert!(!stack.contains("truncated") && stack.ends_with(";main;outer;middle;leaf;folded_in"), "{stack}");
    }
    let report = || site.hiprofiler(&["report", "trace.hiprof"]).run().ok().stdout;
    assert!(!report().contains("have no names"));
    heaviest_stack(&site, "cc -O2 -s $W/chain.c -o app");
    assert_contains(&report(), &format!("% is in functions of {} that have no names", site.path("app").display()));
}

#[test]
fn a_go_release_build_has_its_names_its_lines_and_every_caller() {
    require_root!();
    require_program!("go");
    let site = Site::new();
    for mode in ["exe", "pie"] {
        let stack = heaviest_stack(&site, &format!("go build -buildmode={mode} -ldflags '-s -w' -o app $W/chain.go"));
        assert_eq!(stack, "runtime.goexit;runtime.main;main.main;main.middle;main.leaf");
        let sql = "SELECT DISTINCT line, source_file LIKE '%/chain.go' FROM stacks WHERE function = 'main.main'";
        assert_eq!(crate::analyzer::rows(&site, "trace.hiprof".as_ref(), sql), ["20|1"]);
    }
}

#[test]
fn a_jit_that_runs_its_code_from_a_memfd_is_named_by_its_map() {
    require_root!();
    let site = Site::new();
    let mut record = Held::start(site.hiprofiler(&RECORD).arg(workload("jit")), ".map\n");
    wait_until("its samples", || site.hiprofiler(&["dump", "trace.hiprof"]).run().stdout.contains("compiled_loop"));
    std::fs::remove_file(record.play().stdout.trim()).unwrap();
    assert!(heaviest(&site).ends_with("compiled_loop"));
}
