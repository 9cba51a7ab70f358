//! A connection over ssh's standard input and output.

use std::io::{self, ErrorKind};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use socket2::Socket;

use super::pulse::Peer;
use super::remote::{DAEMON_VARIABLE, SHELL_COMMAND_NOT_FOUND, wait_for_greeting};
use super::{Connection, tool};

/// As long as sshd gives a user to log in.
const LOGIN_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    /// `[USER@]HOST`.
    destination: String,
    port: Option<u16>,
}

impl Host {
    pub fn parse(authority: &str) -> Option<Self> {
        let (destination, port) = match authority.rsplit_once(':') {
            Some((destination, port)) if !authority.ends_with(']') => (destination, Some(port.parse().ok()?)),
            _ => (authority, None),
        };
        let destination = destination.replace(['[', ']'], "");
        // Nothing that ssh could take for an option, or that a ProxyCommand's shell would act on.
        let is_plain = destination.chars().all(|c| c.is_alphanumeric() || "@.-_:%".contains(c));
        let is_named = destination.split('@').all(|part| !part.is_empty() && !part.starts_with('-'));
        (is_plain && is_named).then_some(Self { destination, port })
    }

    pub fn run(&self, arguments: &[String], quotes_ssh: bool) -> Result<Connection> {
        let (host, daemon) = (&self.destination, tool::setting(DAEMON_VARIABLE, "hiprofilerd"));
        let mut ssh = tool::command("ssh");
        ssh.arg("-T").args(self.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        ssh.args(["--", host, &daemon]).args(arguments);
        let said = quotes_ssh.then(tempfile::tempfile).transpose()?;
        if let Some(said) = &said {
            ssh.stderr(said.try_clone()?);
        }
        let (socket, child) = spawn(ssh).context("cannot run ssh: install it, or have HIPROFILER_SSH name it")?;

        let mut connection = Connection::new(socket, Peer::Remote(host.clone()), Some(child));
        match wait_for_greeting(&connection.socket, &format!("Waiting for ssh to log in to {host}"), LOGIN_PATIENCE) {
            Ok(()) => return Ok(connection),
            Err(ErrorKind::TimedOut) => connection.pulse.abandon(),
            Err(_) => {}
        }
        let status = connection.close();
        let said = said.map(tool::last_words).unwrap_or_default();
        match status {
            Some(SHELL_COMMAND_NOT_FOUND) => bail!(
                "either ssh is missing here or {daemon} is missing on {host}: install it, or have \
                 HIPROFILER_REMOTE_DAEMON name the command that runs it there{said}"
            ),
            _ => bail!("cannot reach the daemon on {host}: check that `ssh {host} {daemon} --version` works{said}"),
        }
    }
}

/// With its input and output on the other end of the socket.
#[cfg(unix)]
fn spawn(mut ssh: Command) -> io::Result<(Socket, Child)> {
    use std::os::fd::OwnedFd;
    let (socket, theirs) = std::os::unix::net::UnixStream::pair()?;
    Ok((socket.into(), ssh.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).spawn()?))
}

/// Windows has no pair of sockets, and a pipe cannot be polled. So threads copy to a connection over loopback.
#[cfg(windows)]
fn spawn(mut ssh: Command) -> io::Result<(Socket, Child)> {
    use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let socket = TcpStream::connect(listener.local_addr()?)?;
    let theirs = loop {
        // Another user may have connected first.
        match listener.accept()? {
            (theirs, peer) if peer == socket.local_addr()? => break std::sync::Arc::new(theirs),
            _ => {}
        }
    };
    socket.set_nodelay(true).and(theirs.set_nodelay(true))?;
    let ((input, mut to_ssh), (mut from_ssh, output), also_theirs) = (io::pipe()?, io::pipe()?, theirs.clone());
    let child = ssh.stdin(input).stdout(output).spawn()?;
    std::thread::spawn(move || io::copy(&mut &*also_theirs, &mut to_ssh));
    std::thread::spawn(move || (io::copy(&mut from_ssh, &mut &*theirs), theirs.shutdown(Shutdown::Write)));
    Ok((socket.into(), child))
}

#[test]
fn user_port_and_ipv6_are_understood() {
    for (text, destination, port) in [
        ("board", "board", None),
        ("me@board.lab:2222", "me@board.lab", Some(2222)),
        ("[::1]", "::1", None),
        ("me@[::1]:22", "me@::1", Some(22)),
    ] {
        assert_eq!(Host::parse(text), Some(Host { destination: destination.into(), port }));
    }
}
