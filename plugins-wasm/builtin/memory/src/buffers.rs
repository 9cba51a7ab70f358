//! DMA buffers and GPU memory, from what /proc/PID/fdinfo says of each descriptor.
//!
//! The keys are those of the kernel's `dma_buf_show_fdinfo` and Documentation/gpu/drm-usage-stats.rst.

use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_proc::Reader;
use hiprofiler_proc::text::{self, field, lossy};
use hiprofiler_sdk::{files, host, warn};

use crate::messages::gpu_memory_info::GpuProcessInfo;
use crate::messages::{DmaInfo, GpuMemoryInfo, MemoryConfig, MemoryData, ProcessMemoryInfo};

/// A server may hold millions of sockets, and each would be a file to read.
const MAX_DESCRIPTORS_A_SAMPLE: usize = 32_768;

pub struct Buffers {
    dma: bool,
    gpu: bool,
}

impl Buffers {
    pub fn start(config: &MemoryConfig) -> Self {
        let has_devices = |class| files::list(class).is_ok_and(|devices| !devices.is_empty());
        let dma = config.report_dma_mem_info && (has_devices("/sys/class/drm") || has_devices("/sys/class/dma_heap"));
        let gpu = config.report_gpu_mem_info && has_devices("/sys/class/drm");
        if config.report_dma_mem_info && !dma {
            warn!("ignoring report_dma_mem_info: this machine has no DMA heap and no DRM render device");
        }
        if config.report_gpu_mem_info && !gpu {
            warn!("ignoring report_gpu_mem_info: this machine has no DRM render device");
        }
        Self { dma, gpu }
    }

    pub fn is_on(&self) -> bool {
        self.dma || self.gpu
    }

    pub fn sample<'a>(
        &self,
        processes: impl Iterator<Item = &'a ProcessMemoryInfo>,
        data: &mut MemoryData,
        reader: &mut Reader,
    ) {
        if !self.is_on() {
            return;
        }
        let mut gpus = Gpus::default();
        let mut budget = MAX_DESCRIPTORS_A_SAMPLE;
        for process in processes.filter(|process| process.vm_size_kb > 0) {
            let descriptors = reader.list_numbers(process.pid, "fdinfo");
            let Some(left) = budget.checked_sub(descriptors.len()) else {
                reader.warn_once("there are too many open files to search them all for buffers: add `pid: N`");
                host::count_loss("too many open files to search for buffers", "files", descriptors.len() as u64);
                continue;
            };
            budget = left;
            let paths: Vec<String> =
                descriptors.iter().map(|fd| format!("/proc/{}/fdinfo/{fd}", process.pid)).collect();
            for (&fd, info) in descriptors.iter().zip(files::read_each(&paths)) {
                let Ok(info) = reader.check("fdinfo", info) else { continue };
                if self.dma {
                    data.dmainfo.extend(parse_dma_buffer(&info, process, fd));
                }
                if self.gpu {
                    gpus.add(&info, process.pid);
                }
            }
        }
        data.gpumemoryinfo = gpus.by_name.into_values().map(|(gpu, _)| gpu).collect();
    }
}

fn parse_dma_buffer(info: &[u8], owner: &ProcessMemoryInfo, fd: i32) -> Option<DmaInfo> {
    let word = |key| field(info, key).map(|value| lossy(value.trim_ascii()));
    Some(DmaInfo {
        exp_name: word("exp_name")?,
        size: text::number(field(info, "size")?)?,
        ino: field(info, "ino").and_then(text::number::<u64>).unwrap_or(0) as i32,
        buf_name: word("name").unwrap_or_default(),
        // Cut short, so that the most buffers still fit one record.
        name: owner.name[..owner.name.floor_char_boundary(64)].to_owned(),
        pid: owner.pid,
        fd,
        ..DmaInfo::default()
    })
}

/// Each GPU, with the ids of the clients that have been counted.
#[derive(Default)]
struct Gpus {
    by_name: BTreeMap<String, (GpuMemoryInfo, BTreeSet<u64>)>,
}

impl Gpus {
    /// Descriptors that were duplicated or inherited are one client, which belongs to the first process that has it.
    fn add(&mut self, info: &[u8], pid: i32) -> Option<()> {
        let (driver, client) = (field(info, "drm-driver")?, text::number(field(info, "drm-client-id")?)?);
        let gpu_name = lossy(
            [driver.trim_ascii(), field(info, "drm-pdev").unwrap_or_default().trim_ascii()].join(&b' ').trim_ascii(),
        );
        let new = || (GpuMemoryInfo { gpu_name: gpu_name.clone(), ..GpuMemoryInfo::default() }, BTreeSet::new());
        let (gpu, clients) = self.by_name.entry(gpu_name.clone()).or_insert_with(new);
        clients.insert(client).then_some(())?;
        // amdgpu's `drm-memory-` is an older name for `drm-resident-`, and it may print both.
        let bytes = sum_of_regions(info, "drm-resident-").or_else(|| sum_of_regions(info, "drm-memory-"))?;
        gpu.all_gpu_size += bytes;
        match gpu.gpu_process_info.last_mut() {
            Some(process) if process.pid == pid => process.used_gpu_size += bytes,
            _ => gpu.gpu_process_info.push(GpuProcessInfo { pid, tid: pid, used_gpu_size: bytes, addr: String::new() }),
        }
        Some(())
    }
}

fn sum_of_regions(info: &[u8], prefix: &str) -> Option<u64> {
    let bytes = |value: &[u8]| {
        let unit = match text::words(value).nth(1) {
            Some(b"KiB") => 1 << 10,
            Some(b"MiB") => 1 << 20,
            _ => 1,
        };
        text::number(value).unwrap_or(0u64) * unit
    };
    let regions = text::fields(info).filter(|(key, _)| key.starts_with(prefix.as_bytes()));
    regions.map(|(_, value)| bytes(value)).reduce(|sum, bytes| sum + bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "pos:\t0\nflags:\t02\nmnt_id:\t9\nino:\t77\n";

    #[test]
    fn only_a_descriptor_with_an_exporter_is_a_dma_buffer() {
        let owner = ProcessMemoryInfo { pid: 3, name: "camera".into(), ..Default::default() };
        let info = format!("{FILE}size:\t8192\ncount:\t1\nexp_name:\tsystem\nname:\tframe 1\n");
        let buffer = parse_dma_buffer(info.as_bytes(), &owner, 5).unwrap();
        assert_eq!((buffer.size, buffer.ino, &*buffer.exp_name, &*buffer.buf_name), (8192, 77, "system", "frame 1"));
        assert_eq!(parse_dma_buffer(FILE.as_bytes(), &owner, 5), None);
    }

    #[test]
    fn a_gpu_client_counts_once_in_any_unit() {
        let client = |id: u32, regions: &str| {
            format!("{FILE}drm-driver:\tamdgpu\ndrm-client-id:\t{id}\ndrm-pdev:\t0000:03:00.0\n{regions}")
        };
        let both_names = client(1, "drm-resident-vram:\t2 MiB\ndrm-resident-gtt:\t512\ndrm-memory-vram:\t2048 KiB\n");
        let mut gpus = Gpus::default();
        for (info, pid) in [(&both_names, 10), (&both_names, 11), (&client(2, "drm-memory-vram:\t4 KiB\n"), 11)] {
            gpus.add(info.as_bytes(), pid);
        }
        let (gpu, _) = &gpus.by_name["amdgpu 0000:03:00.0"];
        let used: Vec<_> = gpu.gpu_process_info.iter().map(|process| (process.pid, process.used_gpu_size)).collect();
        assert_eq!((gpu.all_gpu_size, used), (2_101_760, vec![(10, 2_097_664), (11, 4096)]));
    }
}
