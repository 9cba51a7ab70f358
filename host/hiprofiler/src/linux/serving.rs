//! `hiprofilerd` at work, and the daemons that the other programs start.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_client::connection::{local, remote};
use hiprofiler_daemon::{Home, Mode};

use crate::daemon::Options;

pub fn run(Options { listen, no_auth, stdio, private_daemon, errand, tunnel }: Options) -> Result<ExitCode> {
    if tunnel {
        super::tunnel::open()?;
    }
    match (stdio, errand) {
        (true, true) => super::errand_server::serve(tunnel),
        (true, false) => relay(private_daemon),
        (false, _) => serve(Mode::Shared { listen, no_auth }),
    }
}

pub fn shared_main() -> Result<ExitCode> {
    serve(Mode::Shared { listen: None, no_auth: false })
}

pub fn private_main() -> Result<ExitCode> {
    serve(Mode::Private(io::stdin().as_fd().try_clone_to_owned()?.into()))
}

fn serve(mode: Mode) -> Result<ExitCode> {
    let _ = rustix::thread::set_name(c"hiprofilerd");
    hiprofiler_access::allocator::use_one_heap();
    hiprofiler_client::output::report_file_size_limit_as_error();
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    hiprofiler_client::block_on(hiprofiler_daemon::serve(Home::from_environment(), mode)).map(|()| ExitCode::SUCCESS)
}

fn relay(private_daemon: Option<u32>) -> Result<ExitCode> {
    let home = Home::from_environment();
    let connection = match private_daemon {
        Some(pid) => local::connect(&home.private_socket(pid))?,
        None => local::running_or_private(&home)?,
    };
    let mut stdout = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    writeln!(stdout, "\n{}", remote::GREETING)?;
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
