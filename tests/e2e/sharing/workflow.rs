//! The workflow that `plugin new` writes, from its build to a trace that names the signer.

use std::fs;

use super::registry::Registry;
use crate::support::*;

/// The lines of a step's `run`, which is its last key.
fn step(workflow: &str, name: &str) -> String {
    let (_, rest) = workflow.split_once(&format!("- name: {name}\n")).unwrap();
    format!("set -o pipefail\n{}", rest.split_once("run: |\n").unwrap().1.split("\n\n").next().unwrap())
}

#[test]
fn a_new_projects_workflow_builds_replays_signs_and_pushes() {
    require_program!("docker-registry");
    require_program!("clang-19");
    let site = Site::new();
    let registry = Registry::start(&site, true, false);
    let repository = format!("{}/team/load", registry.host);
    let prepare = "hiprofiler plugin new load --lang c
        openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 | tee team.key | openssl pkey -pubout >team.pub";
    site.shell(prepare).run().ok();
    let workflow = fs::read_to_string(site.path("load/.github/workflows/publish.yml")).unwrap();
    let run = |name: &str, tag: &str| {
        let mut shell = registry.client(site.shell(&step(&workflow, name)));
        shell.current_dir(site.path("load")).env("PLUGIN_REPOSITORY", &repository).env("GITHUB_REF_NAME", tag);
        shell.env("COSIGN_PRIVATE_KEY", fs::read_to_string(site.path("team.key")).unwrap()).run()
    };
    run("Build", "main").ok();
    assert_contains(&run("Replay", "main").ok().stdout, "No cassette is committed");
    fs::write(site.path("load/broken.cassette"), "not one").unwrap();
    run("Replay", "main").fails_with("broken.cassette");
    assert!(!run("Sign and push", "v9").status.success());
    let pinned = run("Sign and push", "v0.1.0").ok().stdout.lines().last().unwrap().to_owned();

    let operator = format!(
        "hiprofiler plugin trust add team team.pub --files /proc/loadavg
        hiprofiler plugin install oci://{repository}:0.1.0
        hiprofiler record --plugin load --duration 0.1 -o t; hiprofiler info t"
    );
    let said = registry.client(site.shell(&operator)).run().ok().stdout;
    assert_contains(&said, "  signed by team, the key with sha256 ");
    assert_contains(&said, &format!("  installed from {pinned}\n"));
}
