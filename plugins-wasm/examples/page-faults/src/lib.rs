//! Which service, job or shell is touching new memory: each process's page faults, with its ancestors as its stack.
//! It needs no root. A process is seen only at the samples that it lives through.

use std::collections::BTreeMap;
use std::iter::successors;

use hiprofiler_sdk::stacks::{Frame, Measure, StackWriter, Thread, Unit};
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin, files, host};

/// Processes are read one after another, so their parents may seem to form a circle.
const MOST_ANCESTORS: usize = 64;

#[derive(Debug, PartialEq)]
struct Process {
    name: String,
    parent: u32,
    /// Tells it from an earlier process with the same pid.
    started: u64,
    faults: u64,
}

struct PageFaults {
    writer: StackWriter,
    measure: u32,
    before: BTreeMap<u32, Process>,
}

impl Plugin for PageFaults {
    type Config = ();
    type Report = ();

    fn start(_config: ()) -> Result<Self> {
        let writer = StackWriter::new(Output::main());
        let measure = writer.measure(Measure::new("faults", Unit::Count));
        Ok(Self { writer, measure, before: processes()? })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<()>> {
        let (now, time_ns) = (processes()?, host::now().boot);
        for (&pid, process) in &now {
            let before = self.before.get(&pid).filter(|before| before.started == process.started);
            let faults = process.faults.saturating_sub(before.map_or(0, |before| before.faults));
            if faults > 0 {
                let family = successors(Some(process), |child| now.get(&child.parent)).take(MOST_ANCESTORS);
                let stack = self.writer.stack(family.map(|member| Frame::named(&member.name)));
                self.writer.sample(time_ns, Thread::new(pid, pid, &process.name), stack, self.measure, faults);
            }
        }
        self.before = now;
        Ok(None)
    }

    fn checkpoint(&mut self) -> Result<()> {
        // Processes come and go for ever, and the writer would remember them all.
        self.writer.forget();
        Ok(())
    }
}

export_plugin!(PageFaults);

fn processes() -> Result<BTreeMap<u32, Process>> {
    let paths: Vec<_> = files::process_ids()?.iter().map(|pid| format!("/proc/{pid}/stat")).collect();
    // One that has exited meanwhile cannot be read.
    Ok(files::read_each(&paths).filter_map(|stat| parse(&String::from_utf8_lossy(&stat.ok()?))).collect())
}

fn parse(stat: &str) -> Option<(u32, Process)> {
    let (pid, rest) = stat.split_once(" (")?;
    let (name, rest) = rest.rsplit_once(") ")?;
    // Fields are numbered as in proc_pid_stat(5).
    let field = |number: usize| rest.split(' ').nth(number - 3)?.parse::<u64>().ok();
    let (parent, faults) = (field(4)? as u32, field(10)? + field(12)?);
    Some((pid.parse().ok()?, Process { name: name.into(), parent, started: field(22)?, faults }))
}

#[test]
fn minor_and_major_faults_are_added_whatever_the_name() {
    let process = Process { name: "a) (b".into(), parent: 1, started: 900, faults: 43 };
    assert_eq!(parse("7 (a) (b) S 1 7 7 0 -1 0 40 5 3 6 0 0 0 0 20 0 1 0 900 0"), Some((7, process)));
}
