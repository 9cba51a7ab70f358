//! `hiprofilerd`.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// The hiprofiler daemon. It stays in the foreground, and SIGTERM finishes every capture and ends it.
///
/// HIPROFILER_HOME holds its socket, settings.toml, token and plugins. That is /var/lib/hiprofiler for root, and
/// ~/.local/state/hiprofiler for other users.
#[derive(Parser)]
#[command(name = "hiprofilerd", version)]
pub(crate) struct Options {
    /// The TCP address, on loopback [default: upstream's port, usually 127.0.0.1:50051, or else a free one]
    #[arg(long, value_name = "127.0.0.1:PORT")]
    pub listen: Option<SocketAddr>,
    /// Let every local user record over TCP with no token, as upstream does. They cannot manage plugins
    #[arg(long)]
    pub no_auth: bool,
    /// Join standard input and output to this machine's daemon, or to a private one. `--target` runs this
    #[arg(long, conflicts_with_all = ["listen", "no_auth"])]
    pub stdio: bool,
    /// With --stdio: join the private daemon that has this pid
    #[arg(long, value_name = "PID", requires = "stdio", hide = true)]
    pub private_daemon: Option<u32>,
    /// With --stdio: count or list events for `stat` or `list`, and join no daemon
    #[arg(long, requires = "stdio", hide = true)]
    pub errand: bool,
    /// With --stdio: use a connection on loopback in place of them, for hdc or adb to forward
    #[arg(long, requires = "stdio", hide = true)]
    pub tunnel: bool,
}

/// The entry of `hiprofilerd`.
pub fn main() -> Result<ExitCode> {
    crate::system::serving::run(Options::parse())
}
