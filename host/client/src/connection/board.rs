//! A connection through hdc or adb.
//!
//! Their shells cannot carry gRPC. hdc's takes no input, mixes in standard error and has no exit status, and on Windows
//! both treat what passes as text. So the shell only starts `hiprofilerd --tunnel`, and the bytes go through a forwarded
//! port. Anyone on either machine can reach that port, so it takes only the secret that was printed in our shell.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::pulse::Peer;
use super::remote::{DAEMON_VARIABLE, SHELL_COMMAND_NOT_FOUND, wait_for_greeting};
use super::{Connection, tool};
use crate::child::wait_at_most;
use crate::messages;

/// Begins the line that gives the board's port and the secret.
pub const INVITATION: &str = "hiprofiler-tunnel 1 ";
/// For each step. The first may have to start the tool's server.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Comes before the exit status, in the shell's last line.
const STATUS: &str = "hiprofiler-status=";
/// A board can write only here, and on OpenHarmony the `hiprofilerd` on the PATH is upstream's.
const DAEMON: &str = "HIPROFILER_HOME=/data/local/tmp/hiprofiler-home /data/local/tmp/hiprofilerd";
/// How long output may still come after the tool has exited. A server that it has started can hold the pipe open.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
const MAX_LINE_BYTES: u64 = 4096;
const QUOTED_LINES: usize = 20;
const PORTS_TRIED: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Bridge {
    Hdc,
    Adb,
}

#[derive(Debug, Clone)]
pub(super) struct Board {
    bridge: Bridge,
    /// Empty for the only one.
    serial: String,
}

/// A forwarded port, which is removed when this is dropped, and the rest of the shell's output.
pub(super) struct Tunnel {
    board: Board,
    /// Here, and on the board.
    ports: [u16; 2],
    lines: std::sync::Mutex<Receiver<String>>,
}

impl Board {
    pub fn parse(bridge: Bridge, serial: &str) -> Result<Self, &'static str> {
        let is_plain = serial.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c));
        // hdc looks for its commands among its options too.
        let is_word = !serial.is_empty() && serial.chars().all(|c| c.is_ascii_lowercase() || c == '-');
        if !is_plain || serial.starts_with('-') || (bridge == Bridge::Hdc && is_word) {
            return Err("write a serial as `hdc list targets` or `adb devices` shows it, or none for the only board");
        }
        Ok(Self { bridge, serial: serial.into() })
    }

    pub fn run(&self, arguments: &[String]) -> Result<Connection> {
        let (tool, daemon) = (self.tool(), tool::setting(DAEMON_VARIABLE, DAEMON));
        let script = format!("{daemon} {} --tunnel; echo {STATUS}$?", arguments.join(" "));
        let ((output, theirs), (sender, lines)) = (io::pipe()?, mpsc::sync_channel(QUOTED_LINES));
        let mut shell = self.spawn(&["shell", &script], theirs.try_clone()?, theirs)?;
        std::thread::spawn(move || listen(output, &sender));
        let opened = self.invitation(&mut shell, &lines, &daemon).and_then(|(port, secret)| {
            let tunnel = Tunnel { board: self.clone(), ports: [self.forward(port)?, port], lines: lines.into() };
            let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, tunnel.ports[0])).with_context(|| {
                format!("cannot reach the port that {tool} forwards: its server must run on this machine")
            })?;
            socket.set_nodelay(true).and_then(|()| socket.write_all(secret.as_bytes()))?;
            Ok((socket, tunnel))
        });
        let (socket, tunnel) = opened.inspect_err(|_| _ = shell.kill().and_then(|()| shell.wait()))?;
        let mut connection = Connection::new(socket, Peer::Remote(self.to_string()), Some(shell));
        connection.tunnel = Some(tunnel);
        if wait_for_greeting(&connection.socket, &format!("Waiting for the daemon on {self}"), PATIENCE).is_err() {
            connection.pulse.abandon();
            bail!("the daemon on {self} did not start, or {tool} may not connect to a port on the board's loopback");
        }
        Ok(connection)
    }

    fn tool(&self) -> &'static str {
        if self.bridge == Bridge::Hdc { "hdc" } else { "adb" }
    }

    fn spawn(&self, arguments: &[&str], stdout: impl Into<Stdio>, stderr: impl Into<Stdio>) -> Result<Child> {
        let mut command = tool::command(self.tool());
        if !self.serial.is_empty() {
            command.args([if self.bridge == Bridge::Hdc { "-t" } else { "-s" }, &self.serial]);
        }
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .with_context(|| self.missing_tool())
    }

    fn missing_tool(&self) -> String {
        format!("cannot run {}: put it on the PATH, or have {} name it", self.tool(), tool::variable(self.tool()))
    }

    /// The board's port and the secret.
    fn invitation(&self, shell: &mut Child, lines: &Receiver<String>, daemon: &str) -> Result<(u16, String)> {
        let (tool, began, mut said, mut status) = (self.tool(), Instant::now(), Vec::new(), None);
        while status.is_none() && began.elapsed() < PATIENCE {
            let has_exited = shell.try_wait()?.is_some();
            let line = match lines.recv_timeout(LAST_OUTPUT) {
                Err(mpsc::RecvTimeoutError::Timeout) if !has_exited => continue,
                Err(_) => break,
                Ok(line) => line,
            };
            let invited = line.strip_prefix(INVITATION).and_then(|rest| rest.split_once(' '));
            if let Some((Ok(port), secret)) = invited.map(|(port, secret)| (port.parse(), secret)) {
                return Ok((port, secret.into()));
            }
            status = status_in(&line);
            said.extend((status.is_none() && said.len() < QUOTED_LINES).then(|| format!("\n{line}")));
        }
        let (said, own_status) = (said.concat(), wait_at_most(shell, LAST_OUTPUT)?.map(|status| status.code()));
        let (list, copy) = if self.bridge == Bridge::Hdc { ("list targets", "file send") } else { ("devices", "push") };
        match (status, own_status) {
            (Some(SHELL_COMMAND_NOT_FOUND), _) => bail!(
                "hiprofilerd is missing on {self}: run `{tool} {copy} hiprofilerd /data/local/tmp/` with a static one, or \
                 have {DAEMON_VARIABLE} name the command that runs it there{said}"
            ),
            (Some(_), _) => bail!(
                "`{daemon}` failed on {self}: it must be executable, built for that board, and of this release{said}"
            ),
            (None, Some(Some(SHELL_COMMAND_NOT_FOUND))) => bail!(self.missing_tool()),
            (None, Some(_)) => {
                bail!("cannot reach {self}: `{tool} {list}` must show it. Name one of several as {tool}://SERIAL{said}")
            }
            (None, None) => bail!(
                "{self} did not answer in {} s: check that `{tool} shell {daemon} --version` works{said}",
                PATIENCE.as_secs()
            ),
        }
    }

    /// Returns the port here.
    fn forward(&self, there: u16) -> Result<u16> {
        let (there, mut said) = (format!("tcp:{there}"), String::new());
        if self.bridge == Bridge::Adb {
            said = self.ask(&["forward", "tcp:0", &there])?;
            if let Some(port) = said.lines().find_map(|line| line.parse().ok()) {
                return Ok(port);
            }
        }
        // hdc cannot choose a port, and the one that we find free may be taken meanwhile.
        for _ in (0..PORTS_TRIED).filter(|_| self.bridge == Bridge::Hdc) {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            said = self.ask(&["fport", &format!("tcp:{port}"), &there])?;
            if said.contains("Forwardport result:OK") {
                return Ok(port);
            }
        }
        bail!("{} cannot forward a port to {self}{said}", self.tool())
    }

    /// What the tool prints. hdc exits with 0 whatever happens.
    fn ask(&self, arguments: &[&str]) -> Result<String> {
        let said = tempfile::tempfile()?;
        let mut child = self.spawn(arguments, said.try_clone()?, said.try_clone()?)?;
        let has_ended = wait_at_most(&mut child, PATIENCE)?.is_some();
        let _ = child.kill().and_then(|()| child.wait());
        ensure!(has_ended, "`{0} {1}` hangs: restart {0}'s server", self.tool(), arguments.join(" "));
        Ok(tool::last_words(said))
    }
}

impl std::fmt::Display for Board {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.serial.as_str() {
            "" => write!(formatter, "{}'s board", self.tool()),
            serial => write!(formatter, "{}://{serial}", self.tool()),
        }
    }
}

impl Tunnel {
    /// Of `hiprofilerd`, once the shell has ended.
    pub fn status(mut self) -> Option<i32> {
        status_in(&self.lines.get_mut().ok()?.recv_timeout(LAST_OUTPUT).ok()?)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        let [here, there] = self.ports.map(|port| format!("tcp:{port}"));
        // A board that is unplugged has lost its forwards already.
        let _ = match self.board.bridge {
            Bridge::Hdc => self.board.ask(&["fport", "rm", &here, &there]),
            Bridge::Adb => self.board.ask(&["forward", "--remove", &here]),
        };
    }
}

fn status_in(line: &str) -> Option<i32> {
    line.rsplit_once(STATUS)?.1.parse().ok()
}

/// Sends the lines up to the invitation, and the status. Those between are messages for the user, as ssh shows them.
fn listen(output: PipeReader, lines: &SyncSender<String>) -> Option<()> {
    let (mut output, mut is_open) = (BufReader::new(output), false);
    loop {
        let mut line = Vec::new();
        output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok().filter(|&count| count > 0)?;
        match String::from_utf8_lossy(&line).trim_end() {
            "" => {}
            line if is_open && status_in(line).is_none() => messages::note(line),
            line => {
                is_open |= line.starts_with(INVITATION);
                lines.send(line.into()).ok()?;
            }
        }
    }
}
