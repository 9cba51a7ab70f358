//! Reaches another machine's daemon by running `hiprofilerd --stdio` there, through the user's own ssh.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Connection;
use super::pulse::{Peer, Pulse};
use crate::messages::{self, SLOW};

/// The line after which gRPC begins. Whatever a login script prints comes before it.
pub const GREETING: &str = "hiprofiler-stdio 1";
const MAX_NOISE_BYTES: usize = 64 << 10;
const QUOTED_BYTES: i64 = 2048;
/// As long as sshd gives a user to log in.
const LOGIN_PATIENCE: Duration = Duration::from_secs(120);
const SHELL_COMMAND_NOT_FOUND: i32 = 127;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remote {
    /// `[USER@]HOST`.
    destination: String,
    port: Option<u16>,
    /// Whether what ssh says goes into the error, for a user who is not looking at the terminal.
    pub quotes_ssh: bool,
}

impl FromStr for Remote {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let authority = text.strip_prefix("ssh://")?.trim_end_matches('/');
            let (destination, port) = match authority.rsplit_once(':') {
                Some((destination, port)) if !authority.ends_with(']') => (destination, Some(port.parse().ok()?)),
                _ => (authority, None),
            };
            let destination = destination.replace(['[', ']'], "");
            // Nothing that ssh could take for an option, or that a ProxyCommand's shell would act on.
            let is_plain = destination.chars().all(|c| c.is_alphanumeric() || "@.-_:%".contains(c));
            let is_named = destination.split('@').all(|part| !part.is_empty() && !part.starts_with('-'));
            (is_plain && is_named).then_some(Self { destination, port, quotes_ssh: false })
        };
        parse().ok_or_else(|| "write ssh://HOST, or ssh://USER@HOST:PORT".to_owned())
    }
}

impl Remote {
    /// Joins the daemon there, or with a pid one of its private daemons.
    pub fn connect(&self, private_daemon: Option<u32>) -> Result<Connection> {
        let private = private_daemon.map(|pid| format!("--private-daemon={pid}"));
        self.run(&Vec::from_iter(["--stdio".into()].into_iter().chain(private)))
    }

    /// Runs `hiprofilerd` there, with arguments that its shell leaves as they are, and waits for its greeting.
    pub fn run(&self, arguments: &[String]) -> Result<Connection> {
        let setting =
            |name, default: &str| std::env::var(name).ok().filter(|value| !value.is_empty()).unwrap_or(default.into());
        let daemon = setting("HIPROFILER_REMOTE_DAEMON", "hiprofilerd");
        let (socket, theirs) = UnixStream::pair()?;

        // Through a shell, as git runs GIT_SSH_COMMAND, so that the setting may have options.
        let mut ssh = Command::new("sh");
        ssh.arg("-c").arg(format!("exec {} \"$@\"", setting("HIPROFILER_SSH", "ssh"))).args(["ssh", "-T"]);
        ssh.args(self.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        ssh.args(["--", &self.destination, &daemon]).args(arguments);
        ssh.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let said = self.quotes_ssh.then(tempfile::tempfile).transpose()?;
        if let Some(said) = &said {
            ssh.stderr(said.try_clone()?);
        }
        // SAFETY: `signal` is safe between fork and exec. ssh keeps the terminal, for its prompts, and leaves an
        // ignored signal ignored, so Ctrl-C ends the capture and not its connection.
        unsafe {
            ssh.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_IGN);
                Ok(())
            })
        };
        let (host, child) = (&self.destination, Some(ssh.spawn().context("cannot run ssh")?));
        drop(ssh);

        let mut connection = Connection { socket, child, pulse: Pulse::new(Peer::Remote(host.clone())) };
        match wait_for_greeting(&connection.socket, host) {
            Ok(()) => return Ok(connection),
            Err(ErrorKind::WouldBlock) => connection.pulse.abandon(),
            Err(_) => {}
        }
        let status = connection.close();
        let said = said.map(last_words).unwrap_or_default();
        match status.and_then(|status| status.code()) {
            Some(SHELL_COMMAND_NOT_FOUND) => bail!(
                "either ssh is missing here or {daemon} is missing on {host}: install it, or have \
                 HIPROFILER_REMOTE_DAEMON name the command that runs it there{said}"
            ),
            _ => bail!("cannot reach the daemon on {host}: check that `ssh {host} {daemon} --version` works{said}"),
        }
    }
}

/// The end of the file, with a line break before each line.
fn last_words(mut file: File) -> String {
    let mut bytes = Vec::new();
    let _ = file.seek(SeekFrom::End(-QUOTED_BYTES)).or_else(|_| file.seek(SeekFrom::Start(0)));
    let _ = file.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).trim().lines().flat_map(|line| ["\n", line]).collect()
}

/// A byte at a time, since what follows is not ours to read.
fn wait_for_greeting(mut socket: &UnixStream, host: &str) -> Result<(), ErrorKind> {
    let set_patience = move |patience| socket.set_read_timeout(patience).map_err(|error| error.kind());
    let (wanted, mut seen, mut byte, mut is_slow) = (format!("\n{GREETING}\n"), Vec::new(), [0], false);
    set_patience(Some(SLOW))?;
    while !seen.ends_with(wanted.as_bytes()) {
        match socket.read_exact(&mut byte).map_err(|error| error.kind()) {
            Ok(()) if seen.len() >= MAX_NOISE_BYTES => return Err(ErrorKind::InvalidData),
            Ok(()) => seen.push(byte[0]),
            Err(ErrorKind::WouldBlock) if !is_slow => {
                messages::note(&format!("Waiting for ssh to log in to {host}"));
                is_slow = true;
                set_patience(Some(LOGIN_PATIENCE))?;
            }
            Err(kind) => return Err(kind),
        }
    }
    set_patience(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_port_and_ipv6_are_understood() {
        for (text, destination, port) in [
            ("ssh://board", "board", None),
            ("ssh://me@board.lab:2222/", "me@board.lab", Some(2222)),
            ("ssh://[::1]", "::1", None),
            ("ssh://me@[::1]:22", "me@::1", Some(22)),
        ] {
            assert_eq!(text.parse(), Ok(Remote { destination: destination.into(), port, quotes_ssh: false }));
        }
    }

    #[test]
    fn nothing_but_a_host_is_passed_to_ssh() {
        for text in ["board", "ssh://", "ssh://-oProxyCommand=x", "ssh://a@-x", "ssh://a b", "ssh://a;b", "ssh://a:x"] {
            assert!(text.parse::<Remote>().is_err(), "{text}");
        }
    }
}
