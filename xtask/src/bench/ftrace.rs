//! The CPU time and the bytes of a context switch with its waking, beside Perfetto's and beside only reading them.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use hiprofiler_ftrace_probe::{Clock, CpuStatistics, Instance, Tracefs};
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};

use super::recorder::{self, Recording};
use super::{Options, perfetto};
use crate::measure::{Started, cpu_of_children, median, workload};
use crate::tools::succeed;

const EVENTS: [&str; 2] = ["sched/sched_switch", "sched/sched_waking"];
const SUSTAINED_SECONDS: usize = 60;
const FLOOR_PERIOD: Duration = Duration::from_millis(20);

type Work<'a> = &'a mut dyn FnMut() -> Result<()>;

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    let mut crowd = Command::new(workload("crowd", folder)?);
    crowd.arg(options.rounds.to_string());
    // The tests' C files but that for Arm, several times over, with a compiler for each CPU and more.
    let mut build = Command::new("sh");
    build.args([
        "-c",
        "for _ in 1 2 3 4; do ls \"$0\"/[!a]*.c; done | xargs -P 8 -n 1 cc -O2 -w -pipe -S -o /dev/null -I \"$1\"",
    ]);
    build.args(["tests/workloads", "native-probes/meter/c"].map(|path| crate::repository().join(path)));
    // Compiles the plugin, which is done once on a machine.
    record(programs, folder, "trace.hiprof", options, &mut || Ok(()))?;
    compare("crowd", &mut crowd, options, programs, folder)?;
    compare("a build", &mut build, options, programs, folder)
}

fn compare(name: &str, load: &mut Command, options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    type Tool<'a> = &'a dyn Fn(Work) -> Result<Recording>;
    let tools: [(&str, Tool); 4] = [
        ("reading the ring", &|work| floor(options, work)),
        ("hiprofiler", &|work| record(programs, folder, "trace.hiprof", options, work)),
        ("  as .htrace", &|work| record(programs, folder, "trace.htrace", options, work)),
        ("Perfetto", &|work| perfetto::record(&EVENTS, options.buffer, folder, work)),
    ];
    let tools = &tools[..if perfetto::is_installed() { 4 } else { 3 }];
    let mut runs = Vec::new();
    for _ in 0..options.runs {
        let mut seconds = Vec::new();
        let work = &mut || {
            let before = cpu_of_children();
            succeed(load.stdout(Stdio::null())).map(|()| seconds.push((cpu_of_children() - before).as_secs_f64()))
        };
        work()?;
        let recordings = tools.iter().map(|(_, tool)| tool(work)).collect::<Result<Vec<_>>>()?;
        let figures = recordings.iter().zip(&seconds[1..]).map(|(it, load)| {
            let each = [it.cpu.as_nanos() as f64, it.bytes, it.compressed_bytes].map(|all| all / it.switches);
            [each[0], each[1], each[2], load / seconds[0], it.switches]
        });
        runs.push(Vec::from_iter(figures));
    }
    let switches = median(runs.iter().map(|run| run[1][4]));
    println!("{name}, {switches} switches, median of {} runs. For a switch with its waking:", options.runs);
    println!("                     CPU     bytes   after zstd -3   the load's own CPU");
    for (tool, (name, _)) in tools.iter().enumerate() {
        let [ns, bytes, compressed, slowdown] = std::array::from_fn(|at| median(runs.iter().map(|run| run[tool][at])));
        println!("  {name:16} {ns:5.0} ns {bytes:7.1} {compressed:15.1} {slowdown:19.2}x");
    }
    match tools.len() {
        4 => println!(
            "  hiprofiler takes {:.2}x Perfetto's CPU time, and lost nothing",
            median(runs.iter().map(|run| run[1][0] / run[3][0]))
        ),
        _ => println!("  Perfetto is left out, since tracebox is not on the PATH"),
    }
    Ok(())
}

/// One thread reads each CPU's pages, and does nothing with them. Half the events are taken for switches.
fn floor(options: &Options, work: Work) -> Result<Recording> {
    let instance = Instance::create(&Tracefs::open()?, Clock::Boot)?;
    instance.write("buffer_size_kb", options.buffer)?;
    instance.write("set_event", EVENTS.join(" ").replace('/', ":"))?;
    let cpus = instance.list("per_cpu")?;
    let pipe = |cpu| instance.open_file(&format!("per_cpu/{cpu}/trace_pipe_raw"), OFlags::RDONLY | OFlags::NONBLOCK);
    let (mut pipes, is_over) = (Vec::from_iter(cpus.iter().flat_map(pipe)), AtomicBool::new(false));
    let read = || {
        let (mut page, mut is_last) = (vec![0; 64 << 10], false);
        while !is_last {
            is_last = is_over.load(Ordering::Relaxed);
            pipes.iter_mut().for_each(|pipe| while pipe.read(&mut page).is_ok_and(|size| size > 0) {});
            std::thread::sleep(FLOOR_PERIOD);
        }
        clock_gettime(ClockId::ThreadCPUTime)
    };
    instance.set_tracing(true)?;
    let cpu = std::thread::scope(|scope| {
        let (reader, worked) = (scope.spawn(read), work());
        let stopped = instance.set_tracing(false);
        is_over.store(true, Ordering::Relaxed);
        worked.and(stopped.map_err(Into::into)).map(|()| reader.join().expect("it does not panic"))
    })?;
    let statistics = cpus.iter().flat_map(|cpu| instance.read(&format!("per_cpu/{cpu}/stats")));
    let events: u64 = statistics.map(|text| CpuStatistics::parse(&text).read_events).sum();
    Ok(Recording { switches: events as f64 / 2.0, cpu: cpu.try_into()?, bytes: 0.0, compressed_bytes: 0.0 })
}

/// Records crowd for a whole minute, and watches the memory of the command, its daemon and the worker.
pub fn sustain(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    let (crowd, mut megabytes) = (workload("crowd", folder)?, Vec::new());
    record(programs, folder, "trace.hiprof", options, &mut || Ok(()))?;
    let command = start(programs, folder, "trace.hiprof", options)?;
    let player = Started(Command::new(&crowd).arg(i64::MAX.to_string()).spawn()?);
    for _ in 0..SUSTAINED_SECONDS {
        std::thread::sleep(Duration::from_secs(1));
        megabytes.push(recorder::megabytes(command.0.id())?);
    }
    drop(player);
    command.finish()?;
    let [first, second] = [0, 1].map(|half| megabytes.chunks(SUSTAINED_SECONDS / 2).nth(half).unwrap_or_default());
    let most = |half: &[f64]| half.iter().copied().fold(0.0, f64::max);
    let (switches, bytes) =
        (count_switches(programs, folder, "trace.hiprof")?, fs::metadata(folder.join("trace.hiprof"))?.len());
    println!("crowd for {SUSTAINED_SECONDS} s, {switches} switches in {} MB, and none lost", bytes / 1_000_000);
    println!("  all our processes          {:7.1} MB (PSS) at most in the first half", most(first));
    println!("                             {:7.1} MB in the second", most(second));
    Ok(())
}

/// The command starts a daemon of its own and waits for it, and that for the worker.
fn start(programs: &Path, folder: &Path, name: &str, options: &Options) -> Result<Started> {
    let plugin = format!("ftrace-plugin:ftrace_events: {EVENTS:?} buffer_size_kb: {}", options.buffer);
    recorder::start(&programs.join("hiprofiler"), &["record", "--plugin", &plugin, "-o", name], folder, "Recording")
}

fn record(programs: &Path, folder: &Path, name: &str, options: &Options, work: Work) -> Result<Recording> {
    let command = start(programs, folder, name, options)?;
    work()?;
    let (cpu, switches) = (command.finish()?, count_switches(programs, folder, name)?);
    Recording::of(&folder.join(name), switches, cpu)
}

fn count_switches(programs: &Path, folder: &Path, name: &str) -> Result<f64> {
    let [switches, losses] =
        recorder::query(programs, folder, name, "SELECT count(*), (SELECT count(*) FROM loss) FROM sched_slice")?;
    ensure!(losses == 0.0, "the recorder did not keep up: use a quiet machine, or a larger --buffer");
    Ok(switches)
}
