//! `hiprofiler view`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_analysis::reports::frames::Rule;
use hiprofiler_import::parse_duration;
use hiprofiler_web::{Server, Traces};

use hiprofiler_client::capture::REPEATED_SIGNAL;
use hiprofiler_client::signals::{any_of, ending_signals};
use hiprofiler_client::{messages, traces};
use hiprofiler_control::Control;

#[derive(clap::Args)]
pub struct Options {
    /// The trace, or a folder with the parts of a split capture. Without it, the page controls a daemon
    file: Option<PathBuf>,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// A folder with binaries or debug files, which give names to the samples. May be repeated
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
    /// A frame is a slice whose name begins with this [default: the vsync and composition slices]
    #[arg(long, value_name = "NAME")]
    frame_slice: Option<String>,
    /// A longer frame is late [default: the display's period, from the frames' cadence]
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_duration(text, "ms"))]
    budget: Option<i64>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    traces::check_symfs(&options.symfs)?;
    let traces = Traces::new(move |file| traces::open_part(file, &options.symfs, &traces::Range::default()))
        .with_frames(Rule { slice: options.frame_slice, budget_ns: options.budget });
    let server = Server::bind(options.port.unwrap_or(0), traces.clone())?;
    let trace = options.file.map(|file| traces.open(&file)).transpose()?;
    let control = Control::new(traces);
    // The URL of a trace may be passed on, and must not let its holder record.
    let server = if trace.is_none() { server.with_control(control.router()) } else { server };
    hiprofiler_client::block_on(async {
        let mut signals = ending_signals()?;
        writeln!(io::stdout(), "{}", server.url(trace))?;
        messages::note("Open that in a browser. Ctrl-C stops the server.");
        let outcome = tokio::select! {
            outcome = server.run() => outcome,
            () = any_of(&mut signals) => Ok(()),
        };
        let interrupted_again = async {
            tokio::time::sleep(REPEATED_SIGNAL).await;
            any_of(&mut ending_signals()?).await;
            anyhow::bail!("interrupted again before the captures had finished")
        };
        tokio::select! {
            () = control.close() => outcome.map(|()| ExitCode::SUCCESS),
            error = interrupted_again => error,
        }
    })
}
