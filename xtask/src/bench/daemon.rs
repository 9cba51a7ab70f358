//! What the daemon costs when it has nothing to do, and how long a short capture waits for it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Options, recorder};
use crate::measure::median;
use crate::tools::succeed;

const CONFIG: &str = "plugin_configs { plugin_name: 'memory-plugin' sample_interval: 1000 \
                      config_data { report_process_tree: true report_sysmem_mem_info: true } }";
/// Longer than an idle thread is kept after a capture.
const SETTLE: Duration = Duration::from_secs(13);
const WATCH: Duration = Duration::from_secs(20);

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    fs::write(folder.join("config"), CONFIG)?;
    let capture = |flags: &[&str]| -> Result<f64> {
        let (mut command, began) = (Command::new(programs.join("hiprofiler_cmd")), Instant::now());
        command.args(["-c", "config", "-o", "trace", "-t", "1"]).args(flags).current_dir(folder);
        succeed(command.env("HIPROFILER_HOME", folder.join("home")).stdout(Stdio::null()).stderr(Stdio::null()))?;
        Ok(began.elapsed().as_secs_f64())
    };
    // Compiles the plugin, which is done once on a machine.
    capture(&["-s", "-k"])?;
    let seconds: Vec<f64> = (0..options.runs).map(|_| capture(&["-s", "-k"])).collect::<Result<_>>()?;
    println!("hiprofiler_cmd -s -k -t 1 with memory-plugin, median of {} runs", options.runs);
    println!("  from start to exit         {:7.3} s", median(seconds.into_iter()));

    let daemon = recorder::daemon(programs, folder)?;
    let pid = daemon.0.id();
    std::thread::sleep(Duration::from_secs(1));
    println!("the idle daemon");
    println!("  before any capture         {:7.1} MB (PSS)", recorder::megabytes(pid)?);
    capture(&[])?;
    std::thread::sleep(SETTLE);
    let before = recorder::switches(pid)?;
    std::thread::sleep(WATCH);
    println!("  after one                  {:7.1} MB", recorder::megabytes(pid)?);
    println!("  wake-ups in {} s           {:7}", WATCH.as_secs(), recorder::switches(pid)?.abs_diff(before));
    daemon.finish().map(drop)
}
