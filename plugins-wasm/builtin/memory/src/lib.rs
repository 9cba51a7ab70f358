//! System and process memory from /proc. docs/system-plugins.md lists each field's source.

mod buffers;
mod chosen;
mod processes;
mod smaps;
mod system;

use hiprofiler_proc::{Reader, write_all_but_last};
use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, warn};

use buffers::Buffers;
use messages::{MemoryConfig, MemoryData};
use processes::Processes;
use system::System;

hiprofiler_sdk::include_messages!();

struct Memory {
    system: System,
    processes: Processes,
    buffers: Buffers,
    reader: Reader,
}

impl Plugin for Memory {
    type Config = MemoryConfig;
    type Report = MemoryData;

    fn start(config: MemoryConfig) -> Result<Self> {
        warn_of_fields_with_no_source(&config);
        let buffers = Buffers::start(&config);
        let processes = Processes::start(&config, buffers.is_on())?;
        let system = System::start(&config, processes.is_on())?;
        Ok(Self { system, processes, buffers, reader: Reader::default() })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<MemoryData>> {
        let mut data = MemoryData::default();
        self.system.sample(&mut data, &mut self.reader)?;
        let processes = self.processes.sample(&mut self.reader)?;
        let is_chosen = |pid| self.processes.is_chosen(pid);
        self.buffers.sample(processes.iter().filter(|process| is_chosen(process.pid)), &mut data, &mut self.reader);
        let processes = self.processes.with_mappings(processes, &mut self.reader);
        data.processesinfo =
            write_all_but_last(processes, |processesinfo| MemoryData { processesinfo, ..MemoryData::default() });
        Ok(Some(data))
    }

    fn stop(self) -> Result<()> {
        self.processes.warn_of_unmet_names();
        Ok(())
    }
}

fn warn_of_fields_with_no_source(config: &MemoryConfig) {
    let fields = [
        ("report_app_mem_by_memory_service", config.report_app_mem_by_memory_service),
        ("report_purgeable_ashmem_info", config.report_purgeable_ashmem_info),
        ("report_gpu_dump_info", config.report_gpu_dump_info),
        ("report_fake_data", config.report_fake_data),
    ];
    let asked: Vec<&str> = fields.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect();
    if !asked.is_empty() {
        warn!("ignoring what only OpenHarmony has a source for: {}", asked.join(", "));
    }
}

export_plugin!(Memory);
