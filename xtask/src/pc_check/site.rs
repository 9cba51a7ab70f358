//! A folder with Wine's prefix, a board and some traces, in which both programs run.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{MINGW, relay};
use crate::repository;
use crate::tools::succeed;

/// For a program that is asked to end.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum System {
    Linux,
    Windows,
}

pub struct Site {
    folder: tempfile::TempDir,
    programs: [PathBuf; 2],
    relay: [(&'static str, String); 2],
}

impl Site {
    pub fn new(linux: PathBuf, windows: PathBuf) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let board = folder.path().join("boards/A1");
        [&board, &folder.path().join("forwards")].into_iter().try_for_each(fs::create_dir_all)?;
        symlink(linux.join("hiprofilerd"), board.join("hiprofilerd"))?;
        let site = Self { relay: relay::start(folder.path(), &board)?, folder, programs: [linux, windows] };

        // One server for all the commands, which holds none of their pipes.
        fs::create_dir(site.path("wine"))?;
        succeed(site.command("wineserver").arg("--persistent").stdout(Stdio::null()).stderr(Stdio::null()))?;
        succeed(site.command("wineboot").arg("--init").stdout(Stdio::null()).stderr(Stdio::null()))?;
        let source = |name: &str| repository().join("xtask/src/pc_check").join(name);
        let random = site.path("wine/drive_c/windows/system32/bcryptprimitives.dll");
        if !random.exists() {
            succeed(site.command(MINGW).arg(source("random.c")).args(["-shared", "-o"]).arg(random))?;
        }
        succeed(site.command(MINGW).arg(source("relay.c")).args(["-o", "the relay.exe", "-lws2_32"]))?;

        succeed(site.command("cc").args(["-O2", "-g", "-o", "spin"]).arg(repository().join("tests/workloads/spin.c")))?;
        site.output(System::Linux, "record --frames -e cpu-clock -o spin.hiprof -- ./spin 300")?;
        site.output(System::Linux, "record --heap -g -e cpu-clock -o heap.htrace -- ./spin 100")?;
        fs::copy(repository().join("tests/fixtures/release-0.1/workload.htrace"), site.path("früher.htrace"))?;
        Ok(site)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = Command::new(program.into());
        command.current_dir(&self.folder).stdin(Stdio::null()).envs(self.relay.clone());
        command.env("WINEPREFIX", self.path("wine")).env("WINEDEBUG", "-all").env("LC_ALL", "C.UTF-8");
        // Wine would offer to download these two.
        command.env("WINEDLLOVERRIDES", "mscoree,mshtml=").env_remove("DISPLAY").env_remove("DEBUGINFOD_URLS");
        command
    }

    /// The words of `line` have spaces between them, and in a word `~` stands for a space.
    pub fn hiprofiler(&self, system: System, line: &str) -> Command {
        let program = self.programs[system as usize].join("hiprofiler");
        let mut command = self.command(if system == System::Linux { program.clone() } else { "wine".into() });
        if system == System::Linux {
            command.env("HIPROFILER_HOME", self.path("home"));
        } else {
            command.arg(program.with_extension("exe")).env_remove("HIPROFILER_HOME");
            for tool in ["ssh", "hdc", "adb"] {
                command.env(format!("HIPROFILER_{}", tool.to_uppercase()), format!(r#"".\the relay.exe" {tool}"#));
            }
        }
        command.args(line.split(' ').map(|word| word.replace('~', " ")));
        command
    }

    /// It must succeed.
    pub fn output(&self, system: System, line: &str) -> Result<Vec<u8>> {
        let output = self.hiprofiler(system, line).output()?;
        ensure!(
            output.status.success(),
            "`{line}` ended with {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    }

    pub fn text(&self, system: System, line: &str) -> Result<String> {
        Ok(String::from_utf8(self.output(system, line)?)?)
    }

    /// The Windows program must fail with these words.
    pub fn refuses(&self, line: &str, words: &str) -> Result<()> {
        let output = self.hiprofiler(System::Windows, line).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.code() == Some(1) && said.contains(words),
            "`{line}` was not refused with {words:?}: {said}"
        );
        Ok(())
    }

    /// Returns once it has printed a line with this text, and with that line.
    pub fn start(&self, system: System, line: &str, text: &str) -> Result<(Running, String)> {
        let (output, theirs) = std::io::pipe()?;
        let child = self.hiprofiler(system, line).stdout(theirs.try_clone()?).stderr(theirs).spawn()?;
        let (mut running, mut said) = (Running(child, BufReader::new(output)), String::new());
        while running.1.read_line(&mut said)? > 0 {
            if let Some(found) = said.lines().last().filter(|last| last.contains(text)) {
                return Ok((running, found.into()));
            }
        }
        bail!("`{line}` has ended: {said}")
    }
}

impl Drop for Site {
    /// Only the server of this prefix ends.
    fn drop(&mut self) {
        _ = self.command("wineserver").arg("--kill").status().and(self.command("wineserver").arg("--wait").status());
    }
}

pub struct Running(Child, BufReader<std::io::PipeReader>);

impl Running {
    /// Wine makes a Ctrl-C of the signal. It must then succeed.
    pub fn interrupt(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.0), Signal::INT)?;
        let began = std::time::Instant::now();
        while self.0.try_wait()?.is_none() && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(20));
        }
        let status = self.0.try_wait()?.context("it goes on after Ctrl-C")?;
        ensure!(status.success(), "after Ctrl-C it ended with {status}: {}", std::io::read_to_string(self.1.by_ref())?);
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
