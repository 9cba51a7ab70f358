//! Ceilings, upgrades, removed keys, and pulled files.

use std::fs;

use super::{CEILING, World, quick_puppet};
use crate::support::*;

fn record(world: &World) -> Finished {
    world.site.hiprofiler(&["record", "--plugin", "puppet", "--duration", "0.05", "-o", "t"]).run()
}

#[test]
fn beyond_the_ceiling_it_needs_consent_each_time() {
    require_program!("docker-registry");
    let world = World::new();
    let greedy = |version: &str| quick_puppet(&world.site, &[("1.0.0", version), ("snapshots = true", "heap = true")]);
    world.push(&greedy("1"), "1", Some("team"));
    world.push(&greedy("2"), "2", Some("team"));
    let excess = "see their allocations, which is beyond the ceiling of team";
    world.install("1", &[]).fails_with(excess).fails_with("pass --yes");
    world.assert_nothing_installed();
    world.install("1", &["--yes"]).ok();
    world.install("1", &[]).ok();
    world.install("2", &[]).fails_with(excess);

    // What is denied stays denied, and the rest is within the ceiling.
    world.install("1", &["--yes", "--deny", "heap"]).ok();
    world.install("2", &[]).ok();
    record(&world).ok();
    let receipt = Trace::open(&world.site.path("t")).plugin("puppet");
    assert!(receipt.version == "2" && !receipt.grants.join("").contains("allocations"), "{receipt:?}");
}

#[test]
fn a_ceiling_holds_only_what_it_names() {
    require_program!("docker-registry");
    let world = World::new();
    let shown = world.trust("team", &["--files", "/proc/pressure/*", "--cpu-percent", "2"]).ok().stdout;
    let words =
        ["read the files /proc/pressure/*", "use 64 MiB of memory", "use 2% of one CPU", "write 8 MiB a second"];
    assert!(shown.lines().skip(1).eq(words.map(|words| format!("    its plugins may {words}"))), "{shown}");
    assert_eq!(world.plugin(&["trust", "list"]).ok().stdout, shown);

    let everything = "files,tracepoints,processes,samples,stacks,counters,kernel-addresses,markers,kernel-log,heap,\
                      snapshots,probes,arguments,pauses";
    let most = ["--memory-mib", "4096", "--cpu-percent", "100", "--output-mib-per-s", "4096"];
    world.trust("team", &[&["--allow", everything], &most[..]].concat()).ok();
    let more =
        "tracepoints = ['sched/*']\nprobes = ['uprobe:/usr/bin/a:f', 'usdt:/a:b:c', 'kprobe:vfs_*']\nsnapshots = true";
    world.push(&quick_puppet(&world.site, &[("snapshots = true", more)]), "1", Some("team"));
    world.install("1", &[]).ok();
}

#[test]
fn another_signer_or_an_older_version_needs_consent() {
    require_program!("docker-registry");
    let world = World::new();
    world.trust("stranger", &CEILING).ok();
    for (version, signer) in [("1.9.0", "team"), ("1.10.0", "team"), ("tip", "team"), ("2.0.0", "stranger")] {
        world.push(&world.version(version), version, Some(signer));
    }
    world.install("1.9.0", &[]).ok();
    world.install("1.10.0", &[]).ok();
    world.install("1.9.0", &[]).fails_with("go back from version 1.10.0 to 1.9.0");
    world.install("tip", &[]).fails_with("which may be older");
    world.install("2.0.0", &[]).fails_with("replace a version signed by team with one signed by stranger");
    world
        .plugin(&["install", world.version("3.0.0").to_str().unwrap()])
        .fails_with("with one signed by no trusted key");
    assert_contains(&world.list(), " 1.10.0 ");

    // With both signatures, the signer stays.
    world.push(&world.version("2.0.0"), "2.0.0", Some("team"));
    assert_contains(&world.install("2.0.0", &[]).ok().stdout, "Signed by team");
    world.install("1.9.0", &["--yes"]).ok();
    assert_contains(&world.list(), " 1.9.0 ");
}

#[test]
fn a_plugin_runs_only_while_its_key_and_its_ceiling_stand() {
    require_program!("docker-registry");
    let world = World::new();
    let _daemon = world.site.daemon(&[]);
    let pinned = world.push(&world.version("1.0.0"), "1", Some("team"));
    world.install("1", &[]).ok();
    assert_contains(&world.list(), &format!("\n    signed by team, from {pinned}\n"));
    record(&world).ok();
    let receipt = Trace::open(&world.site.path("t")).plugin("puppet");
    let key = world.site.shell("openssl pkey -pubin -in team.pub -outform DER | sha256sum").run().ok().stdout;
    assert_eq!([&*receipt.signer, &receipt.signer_key, &receipt.source], ["team", &key[..64], &pinned]);

    assert_contains(&world.trust("team", &CEILING[..6]).ok().stderr, "puppet is disabled");
    record(&world).fails_with("the ceiling of team no longer lets it write 64 MiB a second");
    world.plugin(&["trust", "add", "team", "stranger.pub"]).fails_with("team is trusted already, with another key");
    world.plugin(&["trust", "add", "other", "team.pub"]).fails_with("team is trusted already, with this key");
    world.plugin(&["trust", "add", "../x", "stranger.pub"]).fails_with("must be a letter");
    assert_contains(&world.plugin(&["trust", "remove", "team"]).ok().stderr, "puppet is disabled");
    world.plugin(&["trust", "remove", "team"]).fails_with("no signer is named");
    assert_contains(&world.list(), "    disabled: the key with which team signed it is no longer trusted");
    record(&world).fails_with("puppet is disabled");
    world.trust("team", &CEILING).ok();
    record(&world).ok();

    // A new key under the old name takes over with no question, but vouches only for what it signs.
    world.plugin(&["trust", "remove", "team"]).ok();
    world.plugin(&[&["trust", "add", "team", "stranger.pub"], &CEILING[..]].concat()).ok();
    record(&world).fails_with("no longer trusted");
    world.push(&world.version("1.0.0"), "1", Some("stranger"));
    world.install("1", &[]).ok();
    record(&world).ok();
}

#[test]
fn a_pulled_file_verifies_and_installs_with_no_registry_however_it_was_saved() {
    require_program!("docker-registry");
    let mut world = World::new();
    let file = world.version("1.0.0");
    let pinned = world.push(&file, "1", Some("team"));
    world.plugin(&["pull", "--plain-http", &world.reference("1"), "-o", "usb/p.wasm"]).ok();
    world.registry.process.signal(Signal::KILL);
    world.registry.process.wait();
    assert!(fs::read(world.site.path("usb/p.wasm")).unwrap() == fs::read(file).unwrap());
    for name in ["team.pub", "usb/p.wasm.signatures"] {
        let text = format!("\u{feff}{}", fs::read_to_string(world.site.path(name)).unwrap().replace('\n', "\r\n"));
        fs::write(world.site.path(name), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    }
    assert_contains(&world.plugin(&["verify", "usb/p.wasm", "--key", "team.pub"]).ok().stdout, "signed by team.pub");
    world.plugin(&["verify", "usb/p.wasm", "--key", "stranger.pub"]).fails_with("not by a trusted key");
    world.plugin(&["verify", "usb.d/absent.wasm"]).fails_with("cannot read");
    world.plugin(&["install", "usb/p.wasm"]).ok();
    assert_contains(&world.list(), &format!("signed by team, from p.wasm, pulled from {pinned}"));
}

#[test]
fn a_local_file_needs_consent_and_a_setting_makes_it_need_a_signature() {
    require_program!("docker-registry");
    let world = World::new();
    let (unsigned, pull) = (world.version("1.0.0"), ["pull", "--plain-http", &world.reference("1")].map(String::from));
    let pull = || world.plugin(&pull.each_ref().map(String::as_str)).ok();
    world.push(&unsigned, "1", Some("stranger"));
    fs::write(world.site.path("puppet.wasm"), "mine").unwrap();
    world.plugin(&["pull", "--plain-http", &world.reference("1")]).fails_with("was not pulled");
    assert_eq!(fs::read(world.site.path("puppet.wasm")).unwrap(), b"mine");
    fs::remove_file(world.site.path("puppet.wasm")).unwrap();
    pull();
    world.plugin(&["install", "puppet.wasm"]).fails_with("not by a trusted key").fails_with("pass --yes");
    world.plugin(&["install", "puppet.wasm", "--yes"]).ok();
    assert_contains(&world.list(), "signed by no trusted key, from puppet.wasm");

    world.site.settings("require_signatures = true");
    record(&world).fails_with("puppet is disabled: it has no trusted signature");
    world.site.hiprofiler(&["record", "--memory", "--duration", "0.05", "-o", "t"]).run().ok();
    world.plugin(&["install", unsigned.to_str().unwrap(), "--yes"]).fails_with("require_signatures");
    world.plugin(&["install", "puppet.wasm", "--yes"]).fails_with("not by a trusted key");
    world.push(&unsigned, "1", Some("team"));
    pull();
    world.plugin(&["install", "puppet.wasm", "--yes"]).ok();
    record(&world).ok();
}

#[test]
fn only_root_and_the_owner_say_whom_to_trust() {
    require_program!("docker-registry");
    use hiprofiler_protos::v1::{AddSignerRequest, RemoveSignerRequest, ReviewPluginRequest};
    let world = World::new();
    let daemon = world.site.daemon(&["--no-auth"]);
    let grpc = grpc::Grpc::new(&world.site, &daemon);
    let mut anonymous = hiprofiler_protos::v1::profiler_client::ProfilerClient::new(grpc.channel.clone());
    for answer in [
        grpc.wait(anonymous.add_signer(AddSignerRequest::default())).map(drop),
        grpc.wait(anonymous.remove_signer(RemoveSignerRequest { name: "team".into() })).map(drop),
        grpc.wait(anonymous.review_plugin(ReviewPluginRequest::default())).map(drop),
    ] {
        grpc::assert_refused(answer, tonic::Code::PermissionDenied, "only root and the daemon's owner");
    }
}
