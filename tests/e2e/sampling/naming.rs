//! Stacks and names where the code is unusual: in `clone` and `exec`, in our own hook, and without a build id.

use super::*;

#[test]
fn stacks_in_clone_and_exec_are_not_truncated() {
    require_root!();
    let options = ["-g", "-e", "cpu-clock,context-switches", "-f", "10000"];
    let profile = Profile::of(&record_command(&Site::new(), &options, &workload("sampled"), &["breed"]));
    for function in ["kernel_clone[k]", "ret_from_fork[k]", "load_elf_binary[k]"] {
        let inside = Vec::from_iter(profile.samples.iter().filter(|sample| sample.has(function)));
        let cut = Vec::from_iter(inside.iter().filter(|sample| sample.has("[truncated]")));
        assert!(!inside.is_empty() && cut.is_empty(), "{function}: {} of {}: {cut:?}", cut.len(), inside.len());
    }
    let mut cloning = profile.samples.iter().filter(|sample| sample.has("kernel_clone[k]"));
    assert!(cloning.all(|sample| sample.has("breed")));
}

#[test]
fn the_heap_hook_has_names_and_whole_stacks_and_gives_no_warning() {
    require_root!();
    let site = Site::new();
    let source = "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 100000; i++) { void *volatile p = malloc(9); free(p); } }";
    site.command("cc").args(["-O2", "-xc", "-", "-o", "app"]).input(source).run().ok();
    let trace = record_command(&site, &["-g", "-e", "cpu-clock:u", "--heap"], &site.path("app"), &[]);
    let profile = Profile::of(&trace);
    let hooked =
        Vec::from_iter(profile.samples.iter().filter(|it| it.stack.iter().any(|name| name.starts_with("hook_"))));
    assert!(!hooked.is_empty() && hooked.iter().all(|sample| sample.has("_start")), "{hooked:?}");
    assert!(!trace.stderr.contains("warning"), "{}", trace.stderr);
}

#[test]
fn without_a_build_id_symfs_gives_names_only_from_the_same_code() {
    require_root!();
    let (site, source) = (Site::new(), repository("tests/workloads/spin.c"));
    let script = "mkdir right wrong; cc -O2 -Wl,--build-id=none \"$0\" -o right/app; strip right/app -o app
        cc -O1 -Wl,--build-id=none -Dburn=nrub \"$0\" -o wrong/app";
    site.command("sh").args(["-ec", script]).arg(source).run().ok();
    let trace = record_command(&site, &["-g"], &site.path("app"), &["30"]);
    let report = |folder: &str| site.hiprofiler(&["report", "--symfs", folder]).arg(&trace.path).run().ok().stdout;
    assert_contains(&report("right"), "burn");
    let wrong = report("wrong");
    assert!(wrong.contains("app+0x") && !wrong.contains("nrub"), "{wrong}");
    let live = record_command(&site, &["-g", "--symfs", "wrong", "--symfs", "right"], &site.path("app"), &["30"]);
    assert!(Profile::of(&live).count("burn") > 0);
}
