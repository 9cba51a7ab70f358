//! A worker's main loop without its confinement, since qemu-user offers no seccomp. Only the cross-check runs this.

use std::os::fd::AsFd;
use std::process::ExitCode;

use hiprofiler_seam::{Channel, ChannelError};

fn main() -> std::io::Result<ExitCode> {
    let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
    let was_closed = matches!(hiprofiler_sandbox::serve(Channel::new(socket.into())), ChannelError::Closed);
    Ok(if was_closed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
