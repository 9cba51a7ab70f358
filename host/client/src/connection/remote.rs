//! Reaches another machine's daemon by running `hiprofilerd --stdio` there, through the user's own ssh, hdc or adb.

use std::io::{ErrorKind, Read};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use socket2::Socket;

use super::Connection;
use super::board::{Board, Bridge};
use super::ssh::Host;
use crate::messages::{self, SLOW};

/// The line after which gRPC begins. Whatever a login script prints comes before it.
pub const GREETING: &str = "hiprofiler-stdio 1";
pub(super) const DAEMON_VARIABLE: &str = "HIPROFILER_REMOTE_DAEMON";
pub(super) const SHELL_COMMAND_NOT_FOUND: i32 = 127;
const MAX_NOISE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone)]
pub struct Remote {
    pub url: String,
    way: Way,
    /// Whether what ssh says goes into the error, for a user who is not looking at the terminal.
    pub quotes_ssh: bool,
}

#[derive(Debug, Clone)]
enum Way {
    Ssh(Host),
    Board(Board),
}

impl FromStr for Remote {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let way = match text.split_once("://").map(|(scheme, rest)| (scheme, rest.trim_end_matches('/'))) {
            Some(("ssh", host)) => Way::Ssh(Host::parse(host).ok_or("write ssh://HOST, or ssh://USER@HOST:PORT")?),
            Some(("hdc", serial)) => Way::Board(Board::parse(Bridge::Hdc, serial)?),
            Some(("adb", serial)) => Way::Board(Board::parse(Bridge::Adb, serial)?),
            _ => return Err("write ssh://HOST, ssh://USER@HOST:PORT, hdc://[SERIAL] or adb://[SERIAL]"),
        };
        Ok(Self { url: text.into(), way, quotes_ssh: false })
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
        match &self.way {
            Way::Ssh(host) => host.run(arguments, self.quotes_ssh),
            Way::Board(board) => board.run(arguments),
        }
    }
}

/// A byte at a time, since what follows is not ours to read. `waiting` is said if that takes long.
pub(super) fn wait_for_greeting(mut socket: &Socket, waiting: &str, patience: Duration) -> Result<(), ErrorKind> {
    let set_patience = move |patience| socket.set_read_timeout(patience).map_err(|error| error.kind());
    let (wanted, mut seen, mut byte, mut is_slow) = (format!("\n{GREETING}\n"), Vec::new(), [0], false);
    set_patience(Some(SLOW))?;
    while !seen.ends_with(wanted.as_bytes()) {
        match socket.read_exact(&mut byte).map_err(|error| error.kind()) {
            Ok(()) if seen.len() >= MAX_NOISE_BYTES => return Err(ErrorKind::InvalidData),
            Ok(()) => seen.push(byte[0]),
            Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) if is_slow => return Err(ErrorKind::TimedOut),
            Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                messages::note(waiting);
                is_slow = true;
                set_patience(Some(patience))?;
            }
            Err(kind) => return Err(kind),
        }
    }
    set_patience(None)
}

#[test]
fn nothing_but_a_host_or_a_serial_is_passed_on() {
    let of_ssh = ["board", "ssh://", "ssh://-oProxyCommand=x", "ssh://a@-x", "ssh://a b", "ssh://a;b", "ssh://a:x"];
    let of_boards = ["adb://-a", "adb://a b", "adb://$(x)", "hdc://1\"", "hdc://-m", "hdc://kill", "hdc://1 kill"];
    for text in of_ssh.iter().chain(&of_boards) {
        assert!(text.parse::<Remote>().is_err(), "{text}");
    }
    let of_hdc = ["hdc://", "hdc://7001005458323933328a", "hdc://COM5", "hdc:///dev/ttyUSB0"];
    let of_adb = ["adb://", "adb://[::1]:5555/", "adb://board", "adb://adb-R5-a (2)._adb-tls-connect._tcp"];
    for text in of_hdc.iter().chain(&of_adb) {
        assert!(text.parse::<Remote>().is_ok(), "{text}");
    }
}
