//! Bytes and packets of each network interface. docs/system-plugins.md lists each field's source.

mod interfaces;
mod uplinks;

use hiprofiler_proc::{Missing, Reader, seconds_and_nanoseconds};
use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files, host, info, warn};

use interfaces::Namespace;
use messages::{NetworkConfig, NetworkData, NetworkDatas, NetworkDetails, NetworkSystemData};

hiprofiler_sdk::include_messages!();

struct Network {
    own: Namespace,
    /// The namespace of each chosen process that still runs.
    of_processes: Vec<(i32, Namespace)>,
    reader: Reader,
}

impl Plugin for Network {
    type Config = NetworkConfig;
    type Report = NetworkDatas;

    fn start(config: NetworkConfig) -> Result<Self> {
        for (field, value) in [
            ("test_file", &config.test_file),
            ("startup_process_name", &config.startup_process_name),
            ("restart_process_name", &config.restart_process_name),
        ] {
            if !value.is_empty() {
                warn!("ignoring {field}, which only OpenHarmony has a use for: the counters come from /proc/net/dev");
            }
        }
        let mut pids: Vec<i32> = config.pid.into_iter().chain([config.single_pid]).filter(|&pid| pid != 0).collect();
        pids.sort_unstable();
        pids.dedup();
        let mut reader = Reader::default();
        pids.retain(|&pid| {
            let exists = pid > 0 && reader.check("net/dev", files::read(&path_of(pid))) != Err(Missing::NotFound);
            if !exists {
                warn!("there is no process {pid}: check `pid` in the config");
            }
            exists
        });
        if !pids.is_empty() {
            warn!("Linux does not count traffic by process, so each `pid` gets that of its whole network namespace");
        }
        let of_processes = pids.into_iter().map(|pid| (pid, Namespace::default())).collect();
        Ok(Self { own: Namespace::default(), of_processes, reader })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<NetworkDatas>> {
        let system = self.own.sample(&files::read("/proc/net/dev")?);
        let (tv_sec, tv_nsec) = seconds_and_nanoseconds(host::now().real);
        let mut networkinfo = Vec::new();
        self.of_processes.retain_mut(|(pid, namespace)| {
            let file = self.reader.check("net/dev", files::read(&path_of(*pid)));
            match &file {
                Ok(file) => {
                    networkinfo.push(NetworkData { tv_sec, tv_nsec, ..for_process(*pid, namespace.sample(file)) })
                }
                Err(Missing::NotFound) => info!("process {pid} has exited"),
                Err(Missing::Lost) => {}
            }
            file != Err(Missing::NotFound)
        });
        // SmartPerf reads only the system's counters, so they are there whatever the config says.
        Ok(Some(NetworkDatas {
            networkinfo,
            network_system_info: Some(NetworkSystemData { tv_sec, tv_nsec, ..system }),
        }))
    }
}

fn path_of(pid: i32) -> String {
    format!("/proc/{pid}/net/dev")
}

fn for_process(pid: i32, NetworkSystemData { rx_bytes, tx_bytes, details, .. }: NetworkSystemData) -> NetworkData {
    let details = details.into_iter();
    let details =
        details.map(|one| NetworkDetails { tx_bytes: one.tx_bytes, rx_bytes: one.rx_bytes, r#type: one.r#type });
    NetworkData { pid, rx_bytes, tx_bytes, details: details.collect(), ..NetworkData::default() }
}

export_plugin!(Network);
