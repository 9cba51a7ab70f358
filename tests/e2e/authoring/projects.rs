//! New projects, built outside the repository.

use std::fs;

use serde_json::{Value, json};

use super::shell;
use crate::sharing::registry::Registry;
use crate::support::*;

#[test]
fn the_tutorial_leads_from_nothing_to_a_published_plugin() {
    require_program!("docker-registry");
    require_program!("cosign");
    let site = Site::new();
    let registry = Registry::start(&site, true, false);
    let script = site.shell(&script_of(&fs::read_to_string(repository("docs/plugin-tutorial.md")).unwrap()));
    let mut script = registry.client(script).env("REGISTRY", &registry.host).env("COSIGN_PASSWORD", "secret").start();
    // Not under the watchdog: the first run compiles the SDK's dependencies twice, for wasm and for `cargo test`.
    script.child.wait().unwrap();
    let finished = script.wait().ok();
    // Both the new project's own test and the tutorial's.
    assert_eq!(finished.stdout.matches("test result: ok. 1 passed").count(), 2, "{}", finished.stdout);
    assert_contains(&finished.stdout, r#""threads":"#);

    let trace = Trace::open(&site.path("open-files/files.hiprof"));
    let file_nr = fs::read_to_string("/proc/sys/fs/file-nr").unwrap();
    let record = trace.records("open-files")[0];
    assert_eq!(record["limit"].to_string(), file_nr.split_whitespace().last().unwrap());
    assert!(record["open"].as_u64().unwrap() > 0);
    assert_eq!(trace.plugin("open-files").grants[0], "read the files /proc/sys/fs/file-nr");
    assert_contains(
        &finished.stdout,
        &format!("signed by my-team, from oci://{}/my-team/open-files:0.1.0@", registry.host),
    );
}

#[test]
fn a_new_project_in_c_passes_its_test_and_is_described() {
    require_program!("clang-19");
    let site = Site::new();
    assert!(shell(&site, "hiprofiler plugin new load --lang c; load/test.sh").ok().stdout.ends_with("passed\n"));

    let digest = hiprofiler_manifest::digest(&fs::read(site.path("load/load.wasm")).unwrap());
    let words = site.hiprofiler(&["plugin", "inspect", "load/load.wasm"]).run().ok().stdout;
    for part in ["load 0.1.0\n", &digest, "It asks to:\n  read the files /proc/loadavg\n", "double min_load = 1;"] {
        assert_contains(&words, part);
    }
    let facts = site.hiprofiler(&["plugin", "inspect", "load/load.wasm", "--json"]).run().ok().stdout;
    let facts: Value = facts.parse().unwrap();
    assert_eq!((&facts["digest"], &facts["capabilities"]["files"]), (&json!(digest), &json!(["/proc/loadavg"])));
    assert!(facts["imports"].as_array().unwrap().contains(&json!("hiprofiler:files/files@1.0.0")));
}

#[test]
fn without_a_toolchain_the_build_says_how_to_get_one() {
    let site = Site::new();
    let build = |folder: &str, arguments: &[&str]| {
        let mut build = site.hiprofiler(&["plugin", "build", folder]);
        build.env("PATH", site.path("tools")).env("HIPROFILER_WASM_TOOLCHAIN", site.path("toolchain"));
        build.env_remove("WASI_SDK_PATH").args(arguments).run()
    };
    shell(&site, "hiprofiler plugin new in-rust; hiprofiler plugin new in-c --lang c").ok();
    build("in-c", &[]).fails_with("apt-get install clang-19 lld-19 wasi-libc");
    build("in-rust", &[]).fails_with("https://rustup.rs").fails_with("rustup target add wasm32-unknown-unknown");

    // A stand-in that notes how it was called.
    shell(&site, r#"mkdir tools; printf '#!/bin/sh\necho "$@" >> called\n' > tools/rustup; chmod +x tools/rustup"#)
        .ok();
    let called = || fs::read_to_string(site.path("called")).unwrap();
    build("in-rust", &[]).fails_with("To install one, run:");
    assert_eq!(called(), "--version\n");
    build("in-rust", &["--yes"]);
    assert_contains(&called(), "target add wasm32-unknown-unknown\n");
}

#[test]
fn what_is_not_a_plugin_or_a_free_name_is_refused() {
    let site = Site::new();
    fs::write(site.path("text.wasm"), "hello").unwrap();
    for command in ["inspect", "test"] {
        site.hiprofiler(&["plugin", command, "text.wasm"]).run().fails_with("it is not WebAssembly");
        site.hiprofiler(&["plugin", command, "home"]).run().fails_with("is a folder");
        site.hiprofiler(&["plugin", command, "absent.wasm"]).run().fails_with("cannot read absent.wasm");
    }
    site.hiprofiler(&["plugin", "new", "memory-plugin"]).run().fails_with("built-in");
    assert!(!site.path("memory-plugin").exists());
}
