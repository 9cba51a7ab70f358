//! Pressure stall information: how long tasks wait for CPU, memory and I/O. A model for a polled plugin.
//!
//! ```sh
//! hiprofiler plugin build plugins-wasm/examples/psi
//! hiprofiler plugin install plugins-wasm/examples/psi/psi.wasm
//! hiprofiler record --duration 10 --plugin 'psi:cgroups: "system.slice"'
//! ```

use hiprofiler_sdk::{ErrorKind, Plugin, Result, Wake, export_plugin, files, host, warn};

use messages::psi::{Config, Pressure, Sample};

// The types of proto/psi.proto, which build.rs generates.
hiprofiler_sdk::include_messages!();

const RESOURCES: [&str; 4] = ["cpu", "memory", "io", "irq"];
/// Where cgroup v2 is mounted: alone, or beside v1.
const HIERARCHIES: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// One pressure file.
struct Source {
    cgroup: String,
    resource: &'static str,
    path: String,
}

struct Psi {
    sources: Vec<Source>,
}

impl Plugin for Psi {
    type Config = Config;
    type Report = Sample;

    /// Finds out once what this machine has. What is missing is a warning, and only having nothing is an error.
    fn start(config: Config) -> Result<Self> {
        let mut sources = Vec::new();
        let cgroups = config.cgroups.iter().map(|cgroup| cgroup.trim_matches('/'));
        for cgroup in std::collections::BTreeSet::from_iter(cgroups.chain([""])) {
            match find_sources(cgroup) {
                Ok(found) => sources.extend(found),
                Err(error) => warn!("{error}"),
            }
        }
        if sources.is_empty() {
            return Err("there is no pressure to read: the kernel needs CONFIG_PSI, and perhaps `psi=1` at boot".into());
        }
        Ok(Self { sources })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<Sample>> {
        // Each call to a probe crosses to another process, so ask for all the files at once.
        let paths: Vec<String> = self.sources.iter().map(|source| source.path.clone()).collect();
        let mut pressures = Vec::new();
        for (source, file) in self.sources.iter().zip(files::read_each(&paths)) {
            match file {
                Ok(file) => {
                    pressures.extend(String::from_utf8_lossy(&file).lines().filter_map(|line| source.parse(line)))
                }
                // A service's cgroup goes when it stops, and is back when it starts again. The receipt shows the gap.
                Err(error) if error.kind == ErrorKind::NotFound => {
                    host::count_loss("the cgroup was removed", "files", 1)
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Some(Sample { pressures }))
    }
}

/// The files that can be read for a cgroup. The empty name stands for the whole machine.
fn find_sources(cgroup: &str) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    let mut fault = None;
    for resource in RESOURCES {
        let paths = match cgroup {
            "" => vec![format!("/proc/pressure/{resource}")],
            _ => HIERARCHIES.iter().map(|root| format!("{root}/{cgroup}/{resource}.pressure")).collect(),
        };
        for (path, file) in paths.iter().zip(files::read_each(&paths)) {
            match file {
                Ok(_) => sources.push(Source { cgroup: format!("/{cgroup}"), resource, path: path.clone() }),
                Err(error) if error.kind == ErrorKind::NotFound => {}
                Err(error) => fault = Some(error.message),
            }
        }
    }
    if sources.is_empty() {
        let fault = fault.unwrap_or_else(|| "there is no such v2 cgroup, or it has no pressure files".into());
        return Err(format!("leaving out the cgroup /{cgroup}: {fault}").into());
    }
    Ok(sources)
}

impl Source {
    /// Calls nothing in the host, so a plain `cargo test` can run it.
    fn parse(&self, line: &str) -> Option<Pressure> {
        let (kind, pairs) = line.split_once(' ')?;
        let value = |key: &str| pairs.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
        Some(Pressure {
            cgroup: self.cgroup.clone(),
            resource: self.resource.into(),
            kind: kind.into(),
            total_us: value("total")?.parse().ok()?,
            avg10: value("avg10")?.parse().ok()?,
        })
    }
}

export_plugin!(Psi);

#[test]
fn a_line_gives_its_total_and_its_shortest_average() {
    let source = Source { cgroup: "/".into(), resource: "io", path: String::new() };
    let pressure = source.parse("full avg10=1.50 avg60=0.25 avg300=0.05 total=123456").unwrap();
    assert_eq!((pressure.kind.as_str(), pressure.avg10, pressure.total_us), ("full", 1.5, 123_456));
    assert_eq!(source.parse("some avg10=1.50"), None);
}
