//! `stat` and `list` on another machine. They need no daemon, so its program there runs them itself.
//!
//! The errand is one line of JSON, and so is each answer. An empty line is a sign of life. Closing the connection's
//! sending side stands for Ctrl-C.
//! An errand cannot name a command or a file, so it gives no more than the right to run `hiprofilerd` does.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::client::pulse::{TICK, Watched};
use crate::client::ssh::{GREETING, Remote};
use crate::commands::{list, stat};

#[derive(Serialize, Deserialize)]
pub enum Errand {
    Count(stat::Request),
    List,
}

impl Errand {
    /// Gives `take` each answer. `stop` is called once ssh has logged in, and its future ends the errand early.
    pub async fn send<A: DeserializeOwned, F: Future<Output = ()>>(
        &self,
        remote: &Remote,
        stop: impl FnOnce() -> Result<F>,
        take: &mut dyn FnMut(A) -> Result<()>,
    ) -> Result<()> {
        let mut ssh = remote.run(&["--stdio".into(), "--errand".into()])?;
        ssh.socket.set_nonblocking(true)?;
        let (answers, mut questions) = tokio::net::UnixStream::from_std(ssh.socket.try_clone()?)?.into_split();
        let mut answers = BufReader::new(Watched::new(answers, ssh.pulse.clone())).lines();
        let (mut stop, mut is_stopping) = (std::pin::pin!(stop()?), false);
        // If this fails, so has ssh, which its status says below.
        let _ = questions.write_all(format!("{}\n", serde_json::to_string(self)?).as_bytes()).await;
        loop {
            tokio::select! {
                line = answers.next_line() => match line? {
                    Some(line) if line.is_empty() => {}
                    Some(line) => take(serde_json::from_str(&line).context("the other machine's answer is malformed")?)?,
                    None => break,
                },
                () = &mut stop, if !is_stopping => {
                    is_stopping = true;
                    questions.shutdown().await?;
                }
            }
        }
        ensure!(ssh.close().is_some_and(|status| status.success()), "that failed on the other machine");
        Ok(())
    }
}

/// The other machine's side.
pub fn serve() -> Result<ExitCode> {
    writeln!(io::stdout(), "\n{GREETING}")?;
    std::thread::spawn(|| {
        while writeln!(io::stdout()).is_ok() {
            std::thread::sleep(TICK);
        }
    });
    let line = io::stdin().lines().next().context("no errand came")??;
    match serde_json::from_str(&line).context("the errand is not understood: use one release on both machines")? {
        Errand::List => answer(list::Listing::read())?,
        Errand::Count(request) => {
            let (closed, stop) = tokio::sync::oneshot::channel();
            std::thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
            crate::block_on(stat::count(&request, None, async { drop(stop.await) }, &mut answer))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn answer(value: impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&value)?)?)
}
