//! What is refused by name, even with `--yes`, and leaves nothing installed.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use hiprofiler_protos::v1::InstallPluginRequest;
use hiprofiler_protos::v1::install_plugin_request::{Header, Part};
use hiprofiler_protos::v1::profiler_client::ProfilerClient;
use serde_json::Value;
use tonic::Code;

use super::{World, digest_in};
use crate::support::grpc::{Grpc, assert_refused};
use crate::support::*;

fn with_a_changed_byte(file: &[u8]) -> Vec<u8> {
    let at = file.windows(7).position(|bytes| bytes == b"Behaves").unwrap();
    [&file[..at], b"b", &file[at + 1..]].concat()
}

#[test]
fn no_signature_a_wrong_key_and_a_changed_byte() {
    require_program!("docker-registry");
    let world = World::new();
    let path = world.version("1.0.0");
    world.install("1", &["--yes"]).fails_with("the registry does not have it");
    world.push(&path, "1", None);
    world.install("1", &["--yes"]).fails_with("it is not signed").fails_with("hiprofiler plugin pull");
    world.push(&path, "1", Some("stranger"));
    world.install("1", &["--yes"]).fails_with("not by a trusted key").fails_with("hiprofiler plugin trust add");
    world.plugin(&["verify", "--plain-http", &world.reference("1")]).fails_with("not by a trusted key");

    let pinned = world.push(&path, "1", Some("team"));
    world.plugin(&["pull", "--plain-http", &pinned]).ok();
    let file = fs::read(&path).unwrap();
    fs::write(world.site.path("puppet.wasm"), with_a_changed_byte(&file)).unwrap();
    for command in [&["install", "puppet.wasm", "--yes"][..], &["verify", "puppet.wasm"]] {
        world.plugin(command).fails_with("its file is not the one that was signed");
    }
    fs::write(world.registry.stored(&hiprofiler_manifest::digest(&file)), with_a_changed_byte(&file)).unwrap();
    world.install("1", &["--yes"]).fails_with("it was changed in the registry or on its way");
    world.assert_nothing_installed();
}

#[test]
fn another_plugins_signature() {
    require_program!("docker-registry");
    require_program!("oras");
    let world = World::new();
    let good = world.push(&world.version("1.0.0"), "good", Some("team"));
    for (version, ending) in [("6.6.6", ".sig"), ("6.6.7", "")] {
        let bad = world.push(&world.version(version), "bad", None);
        let [from, to] = [&good, &bad].map(|pinned| digest_in(pinned).replace(':', "-") + ending);
        let mut oras = world.registry.client(world.site.command("oras"));
        oras.args(["tag", "--plain-http", &world.reference(&from).replace("oci://", ""), &to]).run().ok();
        let named = format!("its signature is for another plugin, whose manifest is {}", digest_in(&good));
        world.install("bad", &["--yes"]).fails_with(&named);
    }
    world.assert_nothing_installed();
}

#[test]
fn an_attestation_by_the_same_key_is_no_signature() {
    require_program!("docker-registry");
    require_program!("cosign");
    let world = World::new();
    let pinned = world.push(&world.version("1.0.0"), "1", None).replace("oci://", "");
    let script = format!(
        "export COSIGN_PASSWORD= HOME=$PWD; cosign import-key-pair --key team.key; echo '{{}}' >found.json
        cosign attest --yes --key import-cosign.key --use-signing-config=false --tlog-upload=false \
            --predicate found.json {pinned}"
    );
    world.registry.client(world.site.shell(&script)).run().ok();
    world.install("1", &["--yes"]).fails_with("not by a trusted key");
    world.assert_nothing_installed();
}

#[test]
fn an_oversized_layer_and_a_download_that_is_cut_hangs_or_never_ends() {
    require_program!("docker-registry");
    let world = World::new();
    let mut file = fs::read(world.version("1.0.0")).unwrap();
    // A custom section of 1 MiB.
    file.extend([0, 0x80, 0x80, 0x40].into_iter().chain(vec![0; 1 << 20]));
    fs::write(world.site.path("large.wasm"), &file).unwrap();
    world.push(&world.site.path("large.wasm"), "1", Some("team"));
    let layer = hiprofiler_manifest::digest(&file);
    type Misdeed = fn(&[u8], &mut TcpStream) -> std::io::Result<()>;
    let install = |at: &str, misdeed: Misdeed, timeout: &str| {
        let at = at.to_owned();
        let front = world.registry.front(move |head, response, client| match head.contains(&at) {
            true => misdeed(response, client),
            false => client.write_all(response),
        });
        world.plugin(&[
            "install",
            &format!("oci://{front}/team/puppet:1"),
            "--plain-http",
            "--yes",
            "--timeout",
            timeout,
        ])
    };
    let cut: Misdeed = |response, client| client.write_all(&response[..response.len() - 100]);
    let hang: Misdeed = |response, client| {
        client.write_all(&response[..response.len() - 100]).and_then(|()| client.read_exact(&mut [0]))
    };
    let flood: Misdeed = |_, client| {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        loop {
            client.write_all(&[b' '; 1 << 16])?;
        }
    };
    install(&layer, cut, "200").fails_with("the download was cut short");
    install("/manifests/1", cut, "200").fails_with("the connection to 127.0.0.1");
    for at in [&*layer, "/manifests/1"] {
        install(at, hang, "2").fails_with("the registry did not finish a request in 2 s");
    }
    install(&layer, flood, "200").fails_with(&format!("sent more than the {} bytes", file.len()));
    install("/manifests/1", flood, "200").fails_with("answer is over the limit of 128");
    world.site.settings("[limits]\nupload_mib = 1");
    install(&layer, cut, "200").fails_with("its layer is 1.0 MiB, over the limit of 1.0 MiB");
    world.assert_nothing_installed();
}

#[test]
fn the_daemon_verifies_whatever_a_client_has_checked() {
    require_program!("docker-registry");
    let world = World::new();
    world.push(&world.version("1.0.0"), "1", Some("team"));
    world.plugin(&["pull", "--plain-http", &world.reference("1")]).ok();
    let [file, signatures] =
        ["puppet.wasm", "puppet.wasm.signatures"].map(|name| fs::read(world.site.path(name)).unwrap());
    let daemon = world.site.daemon(&[]);
    let grpc = Grpc::new(&world.site, &daemon);
    let upload = |file: &[u8], signatures: &[u8]| {
        let (size, source, signatures) = (file.len() as u64, world.reference("1"), signatures.to_vec().into());
        let header = Part::Header(Header { size, source, signatures, ..Header::default() });
        let parts = [header, Part::Content(file.to_vec().into())].map(|part| InstallPluginRequest { part: Some(part) });
        grpc.wait(ProfilerClient::new(grpc.channel.clone()).install_plugin(grpc.signed(tokio_stream::iter(parts))))
    };
    let mut many: Value = serde_json::from_slice(&signatures).unwrap();
    many["signatures"] = vec![many["signatures"][0].clone(); 65].into();
    assert_refused(
        upload(&with_a_changed_byte(&file), &signatures),
        Code::PermissionDenied,
        "not the one that was signed",
    );
    assert_refused(upload(&file, b""), Code::PermissionDenied, "it is not signed");
    assert_refused(upload(&file, &signatures[..100]), Code::PermissionDenied, "cannot be read");
    assert_refused(upload(&file, many.to_string().as_bytes()), Code::PermissionDenied, "more than 64 signatures");
    world.trust("team", &[]).ok();
    assert_refused(upload(&file, &signatures), Code::FailedPrecondition, "beyond the ceiling of team");
    world.assert_nothing_installed();
    world.trust("team", &super::CEILING).ok();
    assert_eq!(upload(&file, &signatures).unwrap().into_inner().plugin.unwrap().signer, "team");
}
