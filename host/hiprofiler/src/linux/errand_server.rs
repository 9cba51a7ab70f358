//! The other machine's side of an errand.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use hiprofiler_client::connection::pulse::TICK;
use hiprofiler_client::connection::remote::GREETING;
use serde::Serialize;

use crate::commands::{list, stat};
use crate::errand::{END, Errand};

pub fn serve(is_tunnel: bool) -> Result<ExitCode> {
    writeln!(io::stdout(), "\n{GREETING}")?;
    std::thread::spawn(|| {
        while writeln!(io::stdout()).is_ok() {
            std::thread::sleep(TICK);
        }
    });
    let outcome = run_errand();
    if is_tunnel {
        writeln!(io::stdout(), "{END}")?;
    }
    outcome
}

fn run_errand() -> Result<ExitCode> {
    let line = io::stdin().lines().next().context("no errand came")??;
    match serde_json::from_str(&line).context("the errand is not understood: use one release on both machines")? {
        Errand::List => answer(list::Listing::read())?,
        Errand::Count(request) => {
            let (closed, stop) = tokio::sync::oneshot::channel();
            std::thread::spawn(move || closed.send(io::stdin().read(&mut [0])));
            hiprofiler_client::block_on(stat::count(&request, None, async { drop(stop.await) }, &mut answer))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn answer(value: impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&value)?)?)
}
