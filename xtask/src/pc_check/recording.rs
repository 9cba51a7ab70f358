//! The Windows program drives this machine, as it would a board.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use hiprofiler_plugin_build::toolchain;

use super::site::Site;
use super::site::System::{Linux, Windows};
use crate::repository;

const TARGETS: [&str; 3] = ["ssh://board", "hdc://A1", "adb://"];

struct Helper(Child);

impl Drop for Helper {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn targets(site: &Site) -> Result<()> {
    let spin = Helper(site.command(site.path("spin")).arg("10000000").spawn()?);
    let pid = spin.0.id();
    for (target, file) in TARGETS.into_iter().zip(["remote.hiprof", "remote.htrace", "remote.hiprof"]) {
        let record = format!("record -g -e cpu-clock:u -f 3989 -p {pid} -o {file} --target {target}");
        let (recording, _) = site.start(Windows, &record, "Recording as session")?;
        site.refuses(&record, "another capture is writing it")?;
        let count = format!("query {file} --format csv SELECT~count(*)~>~2000~AS~enough~FROM~samples");
        let has_enough =
            (0..100).map(|_| site.text(Windows, &count)).find(|it| !it.as_ref().is_ok_and(|it| it == "enough\n0\n"));
        ensure!(has_enough.transpose()?.is_some(), "no samples come through {target}");
        recording.interrupt()?;

        let folded = site.text(Linux, &format!("export {file} --format folded -o -"))?;
        let weight_of = |path: &str| -> f64 {
            let lines = folded.lines().filter(|line| line.contains(path));
            lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
        };
        for (function, wanted) in [("heavy", 50.0), ("medium", 30.0), ("light", 20.0)] {
            let share = 100.0 * weight_of(&format!("main;run;{function};burn")) / weight_of("");
            ensure!((share - wanted).abs() < 5.0, "through {target}, {function} has {share:.1}% and not {wanted}%");
        }
        let counts =
            site.text(Windows, &format!("stat -e task-clock -p {pid} --duration 0.2 --json --target {target}"))?;
        ensure!(counts.contains(r#""state":"counted""#), "through {target}, nothing was counted: {counts}");
    }
    ensure!(fs::read_dir(site.path("forwards"))?.count() == 0, "a forward was left behind");
    Ok(())
}

pub fn plugins(site: &Site) -> Result<()> {
    site.output(Windows, "plugin new mine --lang c")?;
    site.output(Linux, "plugin new linux/mine --lang c")?;
    crate::tools::succeed(site.command("diff").args(["--recursive", "mine", "linux/mine"]))?;

    fs::copy(repository().join("plugins-wasm/dist/memory-plugin.wasm"), site.path("plugin.wasm"))?;
    let inspect = |system| site.text(system, "plugin inspect plugin.wasm");
    ensure!(inspect(Windows)? == inspect(Linux)?, "`plugin inspect` differs");
    site.output(Windows, "plugin install plugin.wasm --yes --replace-built-in --target hdc://")?;
    let listed = site.text(Windows, "plugin list --target adb://A1")?;
    let is_installed = listed.lines().any(|line| line.starts_with("memory-plugin") && line.contains("installed"));
    ensure!(is_installed, "the plugin was not installed: {listed}");

    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let settings =
        format!("version: 0.1\nstorage: {{filesystem: {{rootdirectory: store}}}}\nhttp: {{addr: '{address}'}}");
    fs::write(site.path("registry.yml"), settings)?;
    let mut registry = site.command(toolchain::pinned_folder().with_file_name("registry/bin/docker-registry"));
    let _registry =
        Helper(registry.args(["serve", "registry.yml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    let is_up = |_| TcpStream::connect(address).inspect_err(|_| std::thread::sleep(Duration::from_millis(100))).is_ok();
    ensure!((0..600).any(is_up), "the registry does not listen");
    site.output(Windows, &format!("plugin push plugin.wasm oci://{address}/mine:1 --plain-http"))?;
    site.output(Windows, &format!("plugin pull oci://{address}/mine:1 --plain-http"))?;
    ensure!(fs::read(site.path("mine.wasm"))? == fs::read(site.path("plugin.wasm"))?, "another file was pulled");
    Ok(())
}
