//! Installing by reference with nobody to ask.

use std::fs;

use hiprofiler_client::connection::Client;
use hiprofiler_client::installation::registry::Access;
use hiprofiler_client::installation::{Order, Outcome, ensure_installed};
use hiprofiler_daemon::Home;

use super::{World, quick_puppet};
use crate::support::*;

fn ensure(world: &World, tag: &str) -> String {
    let access = Access { plain_http: true, docker_config: Some(world.site.path("docker")), ..Access::default() };
    let ensured = hiprofiler_client::block_on(async {
        let mut client = Client::running(&Home::at(world.site.home())).await?.unwrap();
        ensure_installed(&mut client, &world.reference(tag).parse().unwrap(), &access, Order::fetch).await
    });
    match ensured.map(|ensured| (format!("{} {}", ensured.name, ensured.version), ensured.outcome)) {
        Ok((plugin, Outcome::Kept(why))) => format!("{plugin} Kept: {why:#}"),
        Ok((plugin, outcome)) => format!("{plugin} {outcome:?}"),
        Err(error) => format!("failed: {error:#}"),
    }
}

#[track_caller]
fn assert_said(said: String, start: &str, cause: &str) {
    assert!(said.starts_with(start) && said.contains(cause), "{said}");
}

#[test]
fn a_reference_rolls_out_within_the_policy_and_outlives_its_registry() {
    require_program!("docker-registry");
    let mut world = World::new();
    let _daemon = world.site.daemon(&[]);
    world.push(&world.version("1"), "stable", None);
    assert_said(ensure(&world, "stable"), "failed", "it is not signed");
    world.push(&world.version("1"), "stable", Some("team"));
    assert_eq!(ensure(&world, "stable"), "puppet 1 Installed");
    world.push(&world.version("2"), "stable", Some("team"));
    assert_eq!(ensure(&world, "stable"), "puppet 2 Installed");
    fs::remove_file(world.registry.stored(&hiprofiler_manifest::digest(&fs::read(world.version("2")).unwrap())))
        .unwrap();
    assert_eq!(ensure(&world, "stable"), "puppet 2 Current");

    world.push(&world.version("1"), "stable", Some("team"));
    assert_said(ensure(&world, "stable"), "puppet 2 Kept", "go back from version 2 to 1");
    world.push(&quick_puppet(&world.site, &[("1.0.0", "3"), ("snapshots", "heap")]), "next", Some("team"));
    assert_said(ensure(&world, "next"), "puppet 2 Kept", "beyond the ceiling of team");

    world.registry.process.signal(Signal::KILL);
    world.registry.process.wait();
    for tag in ["stable", "next"] {
        assert_said(ensure(&world, tag), "puppet 2 Kept", "Connection refused");
    }
    world.plugin(&["trust", "remove", "team"]).ok();
    assert_said(ensure(&world, "stable"), "failed", "Connection refused");
}

#[test]
fn the_agent_installs_what_its_config_lists_and_keeps_it_when_the_registry_is_down() {
    require_root!();
    require_program!("docker-registry");
    let mut world = World::new();
    let config = format!(
        "frequency = 0\n[parquet]\nfolder = 'none'\n[[plugin]]\nname = 'puppet'\nreference = '{}'\nplain_http = true",
        world.reference("stable")
    );
    fs::write(world.site.path("agent.toml"), config).unwrap();
    let start = |site: &Site| site.hiprofiler(&["agent", "--config", "agent.toml", "--metrics", "127.0.0.1:0"]).start();
    // It starts, and keeps trying, while there is nothing to install.
    let mut agent = start(&world.site);
    agent.wait_for_text("plugin puppet is not running, and will be tried again");
    world.push(&world.version("1"), "stable", Some("team"));
    agent.wait_for_text("Installed puppet 1");
    agent.wait_for_text("plugin puppet is running again");
    drop(agent);

    world.registry.process.signal(Signal::KILL);
    world.registry.process.wait();
    let mut agent = start(&world.site);
    agent.wait_for_text("puppet 1 goes on");
    agent.wait_for_text("Profiling");
    assert!(!agent.stderr().contains("is not running"), "{}", agent.stderr());
}
