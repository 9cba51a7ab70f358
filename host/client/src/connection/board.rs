//! A connection through hdc or adb.
//!
//! Their shells cannot carry gRPC. hdc's takes no input, mixes in standard error and has no exit status, and on Windows
//! both treat what passes as text. So the shell only starts `hiprofilerd --tunnel`, and the bytes go through a forwarded
//! port. Anyone on either machine can reach that port, so it takes only the secret that was printed in our shell.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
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
/// A board can write only here, and on OpenHarmony the `hiprofilerd` on the PATH is upstream's. Its shell changes
/// between a user and root, who cannot share a home.
const DAEMON: &str = "HIPROFILER_HOME=/data/local/tmp/hiprofiler-home-$(id -u) /data/local/tmp/hiprofilerd";
const SHELL_CANNOT_EXECUTE: i32 = 126;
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
    /// The tool's arguments for that.
    removal: Vec<String>,
    /// Removes it if this process ends first, as by Ctrl-C.
    heir: Option<Child>,
    lines: std::sync::Mutex<Receiver<String>>,
}

impl Board {
    pub fn parse(bridge: Bridge, serial: &str) -> Result<Self, &'static str> {
        // hdc names a serial line by its path, and adb numbers a wireless board that it has seen before.
        let signs = if bridge == Bridge::Adb && serial.starts_with("adb-") { ".-_ ()" } else { ".-_:[]%/" };
        let is_plain = serial.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c));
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
            let here = self.forward(port)?;
            let tunnel = Tunnel::new(self, [here, port], lines);
            let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, here)).with_context(|| {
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

    fn addressed(&self, mut command: Command, arguments: &[impl AsRef<str>]) -> Command {
        if !self.serial.is_empty() {
            command.args([if self.bridge == Bridge::Hdc { "-t" } else { "-s" }, &self.serial]);
        }
        command.args(arguments.iter().map(AsRef::as_ref));
        command
    }

    fn spawn(&self, arguments: &[&str], stdout: impl Into<Stdio>, stderr: impl Into<Stdio>) -> Result<Child> {
        let mut command = self.addressed(tool::command(self.tool()), arguments);
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().with_context(|| self.missing_tool())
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
            (None, Some(Some(SHELL_COMMAND_NOT_FOUND | SHELL_CANNOT_EXECUTE))) => {
                bail!("{}{said}", self.missing_tool())
            }
            (None, Some(_)) => {
                let choose = self.serial.is_empty().then(|| format!(". Name one of several as {tool}://SERIAL"));
                let choose = choose.unwrap_or_default();
                bail!("cannot reach {self}: `{tool} {list}` must show it, connected and authorised{choose}{said}")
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
    /// The ports are here, and on the board.
    fn new(board: &Board, ports: [u16; 2], lines: Receiver<String>) -> Self {
        let [here, there] = ports.map(|port| format!("tcp:{port}"));
        let removal = match board.bridge {
            Bridge::Hdc => vec!["fport".into(), "rm".into(), here, there],
            Bridge::Adb => vec!["forward".into(), "--remove".into(), here],
        };
        let heir = tool::after_our_end(board.tool()).and_then(|tool| board.addressed(tool, &removal).spawn().ok());
        Self { board: board.clone(), removal, heir, lines: lines.into() }
    }

    /// Of `hiprofilerd`, once the shell has ended.
    pub fn status(mut self) -> Option<i32> {
        status_in(&self.lines.get_mut().ok()?.recv_timeout(LAST_OUTPUT).ok()?)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        // A board that is unplugged has lost its forwards already.
        let _ = self.board.ask(&Vec::from_iter(self.removal.iter().map(String::as_str)));
        let _ = self.heir.take().map(|mut heir| heir.kill().and_then(|()| heir.wait()));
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
