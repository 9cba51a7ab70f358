//! A signed plugin, from a registry on this machine to the guest, which has no network.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::rig::{Rig, expect};
use super::{Check, output_of, packages};
use crate::repository;

pub const CHECKS: &[Check] = &[("signed", signed)];

const PREPARE: &str = "
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out team.key
    openssl pkey -in team.key -pubout -out team.pub
    echo '{version: 0.1, storage: {inmemory: {}}, http: {addr: \"127.0.0.1:0\"}}' >registry.yml";

fn signed(rig: &mut Rig) -> Result<String> {
    let folder = rig.guest.folder.clone();
    output_of(Command::new("sh").args(["-ec", PREPARE]).current_dir(&folder))?;
    let mut registry = Command::new(packages::registry()?);
    registry.args(["serve", "registry.yml"]).current_dir(&folder);
    let mut registry = registry.stdout(Stdio::null()).stderr(File::create(folder.join("registry.log"))?).spawn()?;
    let host = (0..600).find_map(|_| {
        std::thread::sleep(Duration::from_millis(100));
        let log = fs::read_to_string(folder.join("registry.log")).ok()?;
        Some(log.split_once("listening on ")?.1.split_once('"')?.0.to_owned())
    });
    let seen = host.context("the registry did not start: see registry.log").and_then(|host| carry(rig, &host));
    registry.kill().and_then(|()| registry.wait())?;
    seen
}

fn carry(rig: &mut Rig, host: &str) -> Result<String> {
    let reference = format!("oci://{host}/c-sdk:1");
    let mut push = rig.hiprofiler(&["plugin", "push", "--plain-http", "--key", "team.key"]);
    let pinned = output_of(push.arg(repository().join("tests/fixtures/release-0.1/c-sdk.wasm")).arg(&reference))?;
    // The upload check has installed the same file with no signature.
    rig.guest.run("hiprofiler plugin remove c-sdk || true")?;
    let mut on_guest = |arguments: &[&str]| {
        let mut command = rig.hiprofiler(arguments);
        rig.guest.serve(&mut command).map(|()| command)
    };
    let install = ["plugin", "install", "--plain-http", &reference];
    let refusal = String::from_utf8(on_guest(&install)?.output()?.stderr)?;
    ensure!(refusal.contains("not by a trusted key"), "an unknown signer was not refused: {refusal}");
    output_of(&mut on_guest(&["plugin", "trust", "add", "team", "team.pub", "--allow", "files,processes"])?)?;
    output_of(&mut on_guest(&install)?)?;

    rig.guest.run("record signed --duration 2 --plugin 'c-sdk:values { number: 2424 }'")?;
    expect("the plugin's number", rig.number("signed", "max(number) FROM plugin_c_sdk")?, 2424)?;
    let receipts = output_of(&mut rig.hiprofiler(&["dump", "signed.htrace"]))?;
    for part in [r#""signer":"team""#, pinned.trim(), &format!("\"{}", rig.machine.arch.name())] {
        ensure!(receipts.contains(part), "the receipt in signed.htrace has no {part}");
    }
    Ok("the guest refuses an unknown signer, then trusts it, verifies and records".into())
}
