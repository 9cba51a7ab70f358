//! Lines, inlined functions and `--symfs`.

use super::*;

fn folded(site: &Site, trace: &Trace, flags: &[&str]) -> String {
    site.hiprofiler(&["export", text(&trace.path), "--format", "folded", "-o", "-"]).args(flags).run().ok().stdout
}

#[test]
fn stacks_that_differ_only_further_out_stay_apart_and_have_inlined_functions_and_lines() {
    let site = Site::new();
    let program = compile(&site, "cc", "heap_lines.c", &["-g"]);
    for config in ["", "offline_symbolization: true"] {
        let trace = launch(&site, &["--heap", "--plugin", &format!("{PLUGIN}:{config}")], &[text(&program)]);
        let stacks = folded(&site, &trace, &[]);
        for (caller, bytes) in [("first", 15_000), ("second", 10_000), ("third", 15_000)] {
            assert_contains(&stacks, &format!(";main;{caller};wrapper;inlined {bytes}\n"));
        }
        assert_contains(&folded(&site, &trace, &["--no-inline"]), ";main;second;wrapper 10000\n");
        let report = site.hiprofiler(&["report", text(&trace.path), "--heap"]).run().ok().stdout;
        assert!(
            report.lines().any(|row| row.contains("inlined < wrapper < second") && row.ends_with("[heap_lines.c:9]"))
        );
    }
}

#[test]
fn symfs_names_a_stripped_program_afterwards_but_only_from_the_same_build() {
    require_program!("strip");
    let site = Site::new();
    let [program, other] = [["-g", "-O2"], ["-g", "-O1"]].map(|flags| compile(&site, "cc", "heap_lines.c", &flags));
    site.command("strip").arg(&program).args(["-o", "service"]).run().ok();
    let trace = launch(&site, &["--heap"], &["./service"]);
    for (folder, binary, is_named) in [("right", &program, true), ("wrong", &other, false)] {
        std::fs::create_dir(site.path(folder)).unwrap();
        std::fs::copy(binary, site.path(&format!("{folder}/service"))).unwrap();
        let stacks = folded(&site, &trace, &["--symfs", folder]);
        assert_eq!(stacks.contains(";main;second;wrapper;inlined 10000\n"), is_named, "{stacks}");
        assert_eq!(stacks.contains(";service+0x"), !is_named, "{stacks}");
    }
}

#[test]
fn a_binary_that_only_its_own_process_can_see_has_lines_in_both_formats() {
    require_root!();
    let site = Site::new();
    let program = compile(&site, "cc", "heap_lines.c", &["-g"]);
    let script = "mkdir -p own && mount -t tmpfs tmpfs own && cp \"$0\" own/app && exec own/app";
    for name in ["t.hiprof", "t.htrace"] {
        site.hiprofiler(&["record", "--heap", "-o", name, "--", "unshare", "-m", "sh", "-c", script])
            .arg(&program)
            .run()
            .ok();
        let report = site.hiprofiler(&["report", name, "--heap"]).run().ok().stdout;
        let is_named = |row: &str| row.contains("inlined < wrapper < second") && row.ends_with("[heap_lines.c:9]");
        assert!(report.lines().any(is_named), "{report}");
    }
}
