//! The board's end of `--target hdc://` and `adb://`.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use hiprofiler_client::connection::board::{INVITATION, PATIENCE};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const SECRET_BYTES: usize = 16;
/// How long a caller may take to say the secret.
const CALLER_PATIENCE: Duration = Duration::from_secs(10);

/// Prints a port and a secret. The first caller who says it becomes standard input and output, and the port closes.
pub fn open() -> Result<()> {
    let mut random = [0; SECRET_BYTES];
    getrandom::fill(&mut random).map_err(anyhow::Error::msg)?;
    let secret = hex::encode(random);
    let socket = hiprofiler_client::block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
        writeln!(io::stdout(), "\n{INVITATION}{} {secret}", listener.local_addr()?.port())?;
        let caller = timeout(PATIENCE, first_to_say(&secret, listener)).await;
        Ok(caller.context("nobody came through the forwarded port")?.into_std()?)
    })?;
    socket.set_nonblocking(false).and_then(|()| socket.set_nodelay(true))?;
    Ok(rustix::stdio::dup2_stdin(&socket).and_then(|()| rustix::stdio::dup2_stdout(&socket))?)
}

/// All are heard at once, since hdc tries the port in silence and any app may do the same.
async fn first_to_say(secret: &str, listener: TcpListener) -> TcpStream {
    let mut callers = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => drop(callers.spawn(timeout(CALLER_PATIENCE, hear(socket)))),
                // Out of descriptors, until some callers have had their time.
                Err(_) => sleep(Duration::from_millis(10)).await,
            },
            Some(heard) = callers.join_next() => {
                // In constant time.
                if let Ok(Ok(Ok((said, socket)))) = heard
                    && said.iter().zip(secret.bytes()).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
                {
                    return socket;
                }
            }
        }
    }
}

async fn hear(mut socket: TcpStream) -> io::Result<([u8; 2 * SECRET_BYTES], TcpStream)> {
    let mut said = [0; 2 * SECRET_BYTES];
    socket.read_exact(&mut said).await.map(|_| (said, socket))
}
