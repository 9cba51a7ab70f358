//! System and process memory from /proc.

use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files};

use messages::{MemoryConfig, MemoryData, SysMeminfo, SysMeminfoType};

hiprofiler_sdk::include_messages!();

struct Memory;

impl Plugin for Memory {
    type Config = MemoryConfig;
    type Report = MemoryData;

    fn start(_config: MemoryConfig) -> Result<Self> {
        Ok(Self)
    }

    fn report(&mut self, _why: Wake) -> Result<Option<MemoryData>> {
        let text = files::read_text("/proc/meminfo")?;
        let value = text.split_whitespace().nth(1).ok_or("/proc/meminfo is empty")?.parse()?;
        let total = SysMeminfo { key: SysMeminfoType::PmemMemTotal.into(), value };
        Ok(Some(MemoryData { meminfo: vec![total], ..MemoryData::default() }))
    }
}

export_plugin!(Memory);
