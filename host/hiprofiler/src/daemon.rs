//! `hiprofilerd`, and the daemons that the other programs start.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use hiprofiler_daemon::{Home, Mode};

use hiprofiler_client::connection::{Connection, local, ssh};

/// The hiprofiler daemon. It stays in the foreground, and SIGTERM finishes every capture and ends it.
///
/// HIPROFILER_HOME holds its socket, settings.toml, token and plugins. That is /var/lib/hiprofiler for root, and
/// ~/.local/state/hiprofiler for other users.
#[derive(Parser)]
#[command(name = "hiprofilerd", version)]
pub(crate) struct Options {
    /// The TCP address, on loopback [default: upstream's port, usually 127.0.0.1:50051, or else a free one]
    #[arg(long, value_name = "127.0.0.1:PORT")]
    listen: Option<SocketAddr>,
    /// Let every local user record over TCP with no token, as upstream does. They cannot manage plugins
    #[arg(long)]
    no_auth: bool,
    /// Join standard input and output to this machine's daemon, or to a private one. `--target ssh://` runs this
    #[arg(long, conflicts_with_all = ["listen", "no_auth"])]
    stdio: bool,
    /// With --stdio: join the private daemon that has this pid
    #[arg(long, value_name = "PID", requires = "stdio", hide = true)]
    private_daemon: Option<u32>,
    /// With --stdio: count or list events for `stat` or `list`, and join no daemon
    #[arg(long, requires = "stdio", hide = true)]
    errand: bool,
}

/// The entry of `hiprofilerd`.
pub fn main() -> Result<ExitCode> {
    let Options { listen, no_auth, stdio, private_daemon, errand } = Options::parse();
    match (stdio, errand) {
        (true, true) => crate::errand_server::serve(),
        (true, false) => relay(private_daemon),
        (false, _) => serve(Mode::Shared { listen, no_auth }),
    }
}

pub(crate) fn shared_main() -> Result<ExitCode> {
    serve(Mode::Shared { listen: None, no_auth: false })
}

pub(crate) fn private_main() -> Result<ExitCode> {
    serve(Mode::Private(io::stdin().as_fd().try_clone_to_owned()?.into()))
}

fn serve(mode: Mode) -> Result<ExitCode> {
    let _ = rustix::thread::set_name(c"hiprofilerd");
    hiprofiler_client::output::report_file_size_limit_as_error();
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    hiprofiler_client::block_on(hiprofiler_daemon::serve(Home::from_environment(), mode)).map(|()| ExitCode::SUCCESS)
}

fn relay(private_daemon: Option<u32>) -> Result<ExitCode> {
    let home = Home::from_environment();
    let connection = match private_daemon {
        Some(pid) => Connection::local(Home::connect(&home.private_socket(pid))?),
        None => local::running_or_private(&home)?,
    };
    let mut stdout = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    writeln!(stdout, "\n{}", ssh::GREETING)?;
    let to_daemon = connection.socket.try_clone()?;
    std::thread::spawn(move || {
        pump(io::stdin(), &to_daemon);
        to_daemon.shutdown(Shutdown::Both)
    });
    pump(&connection.socket, stdout);
    Ok(ExitCode::SUCCESS)
}

/// Copies until either side closes.
fn pump(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; 256 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..count]).is_err() {
            return;
        }
    }
}
