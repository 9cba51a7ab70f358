//! `stat` and `list` on another machine. They need no daemon, so its program there runs them itself.
//!
//! The errand is one line of JSON, and so is each answer. An empty line is a sign of life. Towards the other machine, a
//! further line or the end of the input stands for Ctrl-C.
//! An errand cannot name a command or a file, so it gives no more than the right to run `hiprofilerd` does.

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use hiprofiler_client::connection::remote::Remote;

/// The last line through a board's forward, which can break while the shell lives on and reports success.
pub const END: &str = "end";
/// ssh's status when its own connection fails.
const SSH_FAILED: i32 = 255;

#[derive(Serialize, Deserialize)]
pub enum Errand<Request> {
    Count(Request),
    List,
}

impl<Request: Serialize> Errand<Request> {
    /// Gives `take` each answer. `stop` is called once it is connected, and its future ends the errand early.
    pub async fn send<A: DeserializeOwned, F: Future<Output = ()>>(
        &self,
        remote: &Remote,
        stop: impl FnOnce() -> Result<F>,
        take: &mut dyn FnMut(A) -> Result<()>,
    ) -> Result<()> {
        let mut link = remote.run(&["--stdio".into(), "--errand".into()])?;
        let (answers, mut questions) = link.halves()?;
        let mut answers = BufReader::new(answers).lines();
        let (mut stop, mut is_stopping) = (std::pin::pin!(stop()?), false);
        let lost = || format!("the connection to {} was lost: check the link, and try again", remote.url);
        let mut is_whole = link.can_half_close();
        // If this fails, so has the link, which its status says below.
        let _ = questions.write_all(format!("{}\n", serde_json::to_string(self)?).as_bytes()).await;
        loop {
            tokio::select! {
                line = answers.next_line() => match line.with_context(lost)? {
                    Some(line) if line.is_empty() => {}
                    Some(line) if line == END => is_whole = true,
                    Some(line) => take(serde_json::from_str(&line).context("the other machine's answer is malformed")?)?,
                    None => break,
                },
                () = &mut stop, if !is_stopping => {
                    is_stopping = true;
                    // Earlier releases heed only the end.
                    if link.can_half_close() { questions.shutdown().await? } else { questions.write_all(b"\n").await? }
                }
            }
        }
        let status = link.close().filter(|&status| is_whole && status != SSH_FAILED).with_context(lost)?;
        ensure!(status == 0, "that failed on the other machine");
        Ok(())
    }
}
