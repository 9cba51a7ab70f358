//! hiprofiler's own parts: its folder, its daemon, its plugins and the tools that build more.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use hiprofiler_built_in::built_in_file;
use hiprofiler_daemon::trial::Trial;
use hiprofiler_daemon::{Home, Settings};
use hiprofiler_plugin_build::toolchain::{self, TARGET};
use hiprofiler_protos::v1::GetDaemonRequest;

use super::{Finding, Outcome};
use hiprofiler_client::connection::{Client, local};
use hiprofiler_client::messages::refusal;
use hiprofiler_client::request::presets::built_in_taking;

const DAEMON_PATIENCE: Duration = Duration::from_secs(10);

/// The home of a daemon that a capture would start, or `None` when it would use one that is running.
fn own_home() -> anyhow::Result<Option<Home>> {
    let home = Home::from_environment();
    match home.prepare() {
        Ok(()) => Ok(Some(home)),
        Err(_) if matches!(local::running(&home), Ok(Some(_))) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn home() -> Outcome {
    let Some(home) = own_home()? else { return Ok(Finding::Works("that of the running daemon".into())) };
    let shown = home.path().display();
    tempfile::tempfile_in(home.path())
        .with_context(|| format!("cannot write in {shown}: set HIPROFILER_HOME to a folder that you can write"))?;
    Settings::read(&home)?;
    Ok(Finding::Works(shown.to_string()))
}

pub fn daemon() -> Outcome {
    let ask = async {
        let Some(mut client) = Client::running(&Home::from_environment()).await? else { return Ok(None) };
        let daemon = client.api.get_daemon(GetDaemonRequest {}).await.map_err(refusal)?.into_inner();
        Ok(Some((daemon, client.plugins(Vec::new()).await?.len())))
    };
    let silent = |_| anyhow!("it is running and does not answer: end hiprofilerd, and start it again");
    let answer =
        hiprofiler_client::block_on(async { tokio::time::timeout(DAEMON_PATIENCE, ask).await.map_err(silent)? })?;
    let Some((daemon, plugins)) = answer else {
        return Ok(Finding::Works("none is running, so each capture starts its own".into()));
    };
    let (pid, version) = (daemon.pid, daemon.version);
    Ok(match version == env!("CARGO_PKG_VERSION") {
        true => Finding::Works(format!(
            "process {pid} answers, with {plugins} plugins\n\
             captures run there, so they may be allowed what the checks below are not"
        )),
        false => Finding::Partly(format!("process {pid} is version {version}: restart it to use this one")),
    })
}

pub fn plugins() -> Outcome {
    let name = built_in_taking("NetworkConfig");
    let scratch = tempfile::tempdir();
    let home = match own_home() {
        Ok(Some(home)) => home,
        _ => Home::at(
            scratch.as_ref().map_err(|error| anyhow!("cannot make a folder to try in: {error}"))?.path().join("home"),
        ),
    };
    let file = built_in_file(&name).with_context(|| format!("{name} is not built in"))?.to_vec();
    let (config, duration) = (Vec::new(), Duration::from_millis(1));
    let trial = Trial { pid: None, file, config, sample_interval_ms: None, duration, tap: None };
    let receipt =
        hiprofiler_client::block_on(trial.run(&home, std::future::pending()))?.plugins.pop().unwrap_or_default();
    ensure!(receipt.failure.is_empty(), "{name} failed: {}", receipt.failure);
    ensure!(receipt.records > 0, "{name} ran and wrote no record");
    Ok(Finding::Works(format!("{name} ran in the sandbox, and wrote a record")))
}

pub fn rust_toolchain() -> Outcome {
    let root = toolchain::find().ok_or_else(toolchain::Missing::here)?;
    let (rustc, scratch) = (root.join("bin/rustc"), tempfile::tempdir()?);
    let mut trial = Command::new(&rustc);
    trial.args(["-", "--crate-type=cdylib", "--target", TARGET, "--out-dir"]).arg(scratch.path()).stdin(Stdio::null());
    let output = trial.output().with_context(|| format!("cannot run {}", rustc.display()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} cannot link for {TARGET}: reinstall it\n{complaint}", rustc.display());
    Ok(Finding::Works(rustc.display().to_string()))
}

pub fn c_toolchain() -> Outcome {
    let clang = hiprofiler_plugin_build::find_clang(tempfile::tempdir()?.path())?;
    Ok(Finding::Works(clang.get_program().display().to_string()))
}
