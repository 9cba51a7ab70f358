//! What we push, others pull and verify, and the other way round.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::registry::{Registry, respond};
use super::{CEILING, World, digest_in, quick_puppet};
use crate::remote::Sshd;
use crate::support::*;

/// With these flags cosign asks no public service.
const COSIGN: &str = r#"
    export COSIGN_PASSWORD=secret HOME=$PWD
    sign() { cosign sign --yes --use-signing-config=false --tlog-upload=false "$@"; }
    verify() { cosign verify --insecure-ignore-tlog --offline "$@"; }
"#;

fn shell(site: &Site, registry: &Registry, script: &str) -> Finished {
    registry.client(site.shell(&format!("{COSIGN}{script}"))).run()
}

/// A P-256 key is much quicker to open when it is not encrypted.
fn make_keys(site: &Site, registry: &Registry) {
    let script = "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out ours.key
        openssl pkey -in ours.key -pubout -out ours.pub; cosign generate-key-pair";
    shell(site, registry, script).ok();
}

fn exchange(has_tls: bool, has_password: bool) {
    let site = Site::new();
    let registry = Registry::start(&site, has_tls, has_password);
    let (host, http) = (&registry.host, if has_tls { "" } else { "--plain-http" });
    let run = |script: &str| shell(&site, &registry, &format!("R={host}/team/puppet HTTP={http}\n{script}"));
    make_keys(&site, &registry);
    fs::copy(quick_puppet(&site, &[]), site.path("ours.wasm")).unwrap();
    let push = "hiprofiler plugin push $HTTP ours.wasm $R:ours --key ours.key";
    if has_password {
        run(push).fails_with("has no password for it").fails_with(&format!("docker login {host}"));
        registry.docker_config(&json!({ "auths": { host: { "username": "ada", "password": "wrong" } } }));
        run(push).fails_with("it refused the user \"ada\"");
        registry.docker_config(&json!({ "auths": { host: { "auth": "YWRhOnNlc2FtZQ==" } } }));
    }
    let pinned = run(push).ok().stdout;

    run("oras pull $HTTP $R:ours -o pulled; cmp pulled/puppet.wasm ours.wasm").ok();
    let config: Value = run("oras manifest fetch-config $HTTP $R:ours").ok().stdout.parse().unwrap();
    let layer = format!("sha256:{}", hiprofiler_manifest::digest(&fs::read(site.path("ours.wasm")).unwrap()));
    assert_eq!((&config["os"], &config["layerDigests"]), (&json!("wasip2"), &json!([layer])));
    assert_eq!(config["component"]["exports"], json!(["hiprofiler:plugin/callbacks@1.0.0"]));
    for (is_new, kind) in [(true, "https://sigstore.dev/cosign/sign/v1"), (false, "cosign container image signature")] {
        let verified = run(&format!("verify --key ours.pub --new-bundle-format={is_new} $R:ours")).ok().stdout;
        [kind, digest_in(pinned.trim())].iter().for_each(|part| assert_contains(&verified, part));
    }

    run(&format!("hiprofiler plugin trust add team cosign.pub '{}'", CEILING.join("' '"))).ok();
    for (version, is_new) in [("2.0.0", false), ("3.0.0", true)] {
        fs::copy(quick_puppet(&site, &[("1.0.0", version)]), site.path("theirs.wasm")).unwrap();
        let installed = run(&format!(
            r#"echo '{{"architecture":"wasm","os":"wasip2"}}' >config.json
            oras push $HTTP $R:theirs --config config.json:application/vnd.wasm.config.v0+json theirs.wasm:application/wasm
            pinned=$R@$(oras resolve $HTTP $R:theirs)
            sign --key cosign.key --new-bundle-format={is_new} $pinned
            hiprofiler plugin install $HTTP oci://{}
            hiprofiler plugin list"#,
            if is_new { "$R:theirs" } else { "$pinned" }
        ));
        let said = installed.ok().stdout;
        assert!(said.lines().any(|line| line.split_whitespace().take(2).eq(["puppet", version])), "{said}");
        assert_contains(&said, &format!("signed by team, from oci://{host}/team/puppet"));
    }
}

macro_rules! exchanges {
    ($($name:ident: $has_tls:literal, $has_password:literal;)*) => {$(
        #[test]
        fn $name() {
            require_program!("docker-registry");
            require_program!("cosign");
            require_program!("oras");
            exchange($has_tls, $has_password);
        }
    )*};
}

exchanges! {
    with_cosign_and_oras_in_the_clear: false, false;
    with_cosign_and_oras_over_tls: true, false;
    with_cosign_and_oras_and_a_password: false, true;
    with_cosign_and_oras_over_tls_and_a_password: true, true;
}

#[test]
fn cosigns_own_key_signs_here_and_signers_add_to_each_other() {
    require_program!("docker-registry");
    require_program!("cosign");
    let world = World::new();
    let run = |script: &str| shell(&world.site, &world.registry, script);
    let (file, reference) = (world.version("1.0.0"), world.reference("1"));
    let pinned = world.push(&file, "1", Some("team"));
    assert_eq!(world.push(&file, "1", Some("team")), pinned);
    run(&format!(
        "cosign generate-key-pair
        KEY=$(cat cosign.key) hiprofiler plugin push --plain-http {} {reference} --key env://KEY",
        file.display()
    ))
    .ok();
    let bare = pinned.trim_start_matches("oci://");
    run(&format!("for key in team cosign; do for new in true false; do verify --key $key.pub --new-bundle-format=$new {bare}; done; done")).ok();
    run(&format!("verify --key stranger.pub {bare}")).fails_with("rror");

    world.plugin(&["pull", "--plain-http", &reference]).ok();
    let kept: Value = fs::read_to_string(world.site.path("puppet.wasm.signatures")).unwrap().parse().unwrap();
    assert_eq!(kept["signatures"].as_array().unwrap().len(), 4, "two keys in two formats, and none twice");
    let push = |key: &str| world.plugin(&["push", "--plain-http", "puppet.wasm", &reference, "--key", key]);
    push("cosign.key").fails_with("the password is wrong: set COSIGN_PASSWORD");
    let pasted = fs::read_to_string(world.site.path("team.key")).unwrap();
    assert!(!push(&pasted).fails_with("not the key itself").stderr.contains(pasted.lines().nth(1).unwrap()));
    push("cosign.pub").fails_with("it is a public key");
    world.plugin(&["trust", "add", "oops", "cosign.key"]).fails_with("it is a private key");
}

#[test]
fn tls_is_the_default_and_its_certificate_is_checked() {
    require_program!("docker-registry");
    let world = World::new();
    world.plugin(&["pull", &world.reference("1")]).fails_with("pass --plain-http");
    world.plugin(&["install", &world.reference("1")[6..]]).fails_with(&format!("write {}", world.reference("1")));
    for hostless in ["puppet", "team/puppet:1", "oci://team/puppet"] {
        world.plugin(&["pull", hostless]).fails_with("names no registry");
    }

    let other = Site::new();
    let registry = Registry::start(&other, true, false);
    let reference = format!("{}/puppet", registry.host);
    world.plugin(&["pull", &reference]).fails_with("Set SSL_CERT_FILE");
    let pull = || registry.client(other.hiprofiler(&["plugin", "pull", &reference]));
    pull().run().fails_with("the registry does not have it");
    pull().env("SSL_CERT_FILE", "/dev/null").env_remove("SSL_CERT_DIR").run().fails_with("install ca-certificates");
}

#[test]
fn a_credential_helper_gives_the_password() {
    require_program!("docker-registry");
    let site = Site::new();
    let registry = Registry::start(&site, false, true);
    let helper = site.path("docker-credential-test");
    let script =
        format!(r#"[ "$1 $(cat)" = "get {}" ] && echo '{{"Username":"ada","Secret":"sesame"}}'"#, registry.host);
    fs::write(&helper, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(helper, PermissionsExt::from_mode(0o755)).unwrap();
    let push = format!("PATH=$PWD:$PATH hiprofiler plugin push --plain-http cpu-plugin {}/cpu", registry.host);
    registry.docker_config(&json!({ "credsStore": "absent" }));
    shell(&site, &registry, &push).fails_with("gave no password");
    registry.docker_config(&json!({ "credHelpers": { &registry.host: "test" } }));
    assert_contains(&shell(&site, &registry, &push).ok().stderr, "no daemon installs it until it is signed");
}

/// Hosted registries have both, and the one that the tests run has neither.
#[test]
fn bearer_tokens_and_the_referrers_api_are_used() {
    require_program!("docker-registry");
    require_program!("oras");
    let world = World::new();
    let pinned = world.push(&world.version("1.0.0"), "1", Some("team"));
    let fallback = world.reference(&digest_in(&pinned).replace(':', "-")).replace("oci://", "");
    let index =
        shell(&world.site, &world.registry, &format!("oras manifest fetch --plain-http {fallback}")).ok().stdout;
    let front = world.registry.front(move |head, response, client| {
        let challenge = format!("401 No\r\nWWW-Authenticate: Bearer realm=\"http://{}/token\"", client.local_addr()?);
        match head {
            _ if head.starts_with("GET /token?") => respond(client, "200 OK", r#"{"token":"ticket"}"#),
            _ if !head.contains("Bearer ticket") => respond(client, &challenge, ""),
            _ if head.contains("/referrers/") => respond(client, "200 OK", &index),
            _ if head.contains("/manifests/sha256-") => respond(client, "404 Not Found", ""),
            _ => client.write_all(response),
        }
    });
    let verified = world.plugin(&["verify", "--plain-http", &format!("{front}/team/puppet:1")]).ok();
    assert_contains(&verified.stdout, "is signed by team");

    let front = world.registry.front(|head, response, client| match head {
        _ if head.contains("/referrers/") => respond(client, "405 Not Allowed", ""),
        _ if head.contains(".sig ") => respond(client, "404 Not Found", ""),
        _ => client.write_all(response),
    });
    world.plugin(&["verify", "--plain-http", &format!("{front}/team/puppet:1")]).ok();
}

#[test]
fn a_device_verifies_what_the_command_carries_to_it() {
    require_root!();
    require_program!("docker-registry");
    require_program!("sshd");
    let (laptop, device) = (World::new(), Site::new());
    let sshd = Sshd::start(&device);
    let remote = |arguments: &[&str]| {
        let mut command = laptop.registry.client(laptop.site.hiprofiler(arguments));
        command.env("HIPROFILER_SSH", &sshd.client).args(["--target", &sshd.target]).run()
    };
    let pinned = laptop.push(&puppet::file(), "1", Some("team"));
    let install = ["plugin", "install", "--plain-http", "--yes", &pinned];
    remote(&install).fails_with("not by a trusted key");
    remote(&[&["plugin", "trust", "add", "fleet", "team.pub"], &CEILING[..]].concat()).ok();
    assert_contains(&remote(&["plugin", "trust", "list"]).ok().stdout, "fleet: the key");
    remote(&install).ok();
    laptop.assert_nothing_installed();
    remote(&["record", "--plugin", "puppet", "--duration", "0.1", "-o", "t"]).ok();
    let trace = Trace::open(&laptop.site.path("t"));
    puppet::assert_complete(&trace, "puppet");
    assert_eq!((trace.plugin("puppet").signer.as_str(), trace.plugin("puppet").source), ("fleet", pinned));
}
