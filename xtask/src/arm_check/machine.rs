//! Which guest is checked: its kernel, and the kind of programs that are profiled there.

use crate::cross::Arch;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Userland {
    /// Of the kernel's architecture, with glibc
    Own,
    /// 32-bit Thumb code with musl, as on OpenHarmony's boards
    ArmMusl,
    /// 32-bit Thumb code with glibc
    ArmGlibc,
}

#[derive(Clone, clap::Args)]
pub struct Machine {
    /// That of the kernel and of hiprofiler
    #[arg(long, default_value = "aarch64")]
    pub arch: Arch,
    /// 5.10, or a Debian package such as linux-image-arm64-16k [default: that of this Debian]
    #[arg(long)]
    kernel: Option<String>,
    /// The workloads and the shell
    #[arg(long, default_value = "own")]
    pub userland: Userland,
    /// QEMU's model. For aarch64 the default has pointer authentication, BTI and SVE, and cortex-a53 has none
    #[arg(long)]
    cpu: Option<String>,
}

impl Machine {
    /// That of the workloads.
    pub fn programs(&self) -> Arch {
        if self.userland == Userland::Own { self.arch } else { Arch::Armv7 }
    }

    /// Its package, and the Debian suite if that is not this machine's.
    pub fn kernel(&self) -> (String, Option<&'static str>) {
        let usual = format!("linux-image-{}", if self.arch == Arch::Armv7 { "armmp" } else { self.arch.debian_name() });
        match self.kernel.as_deref() {
            None => (usual, None),
            Some("5.10") => (usual, Some("bullseye")),
            Some(package) => (package.into(), None),
        }
    }

    /// The arguments for QEMU that depend on the architecture, the bus of its devices, and its console.
    pub fn hardware(&self) -> (String, &'static str, &'static str) {
        let (board, cpu, bus, console) = match self.arch {
            Arch::Aarch64 => ("virt", "max,pauth-impdef=on,sve256=on", "device", "ttyAMA0"),
            Arch::Armv7 => ("virt,highmem=off", "cortex-a15", "device", "ttyAMA0"),
            Arch::X86_64 => ("pc", "Nehalem", "pci", "ttyS0"),
        };
        // With `icount` the guest's clock follows its instructions, so a busy host trips none of its timeouts. But
        // only aarch64 then starts a second CPU.
        let clock = match self.arch {
            Arch::Aarch64 => "-smp 2 -icount shift=0",
            Arch::Armv7 => "-smp 1 -icount shift=0",
            Arch::X86_64 => "-smp 2",
        };
        (format!("-machine {board} {clock} -cpu {}", self.cpu.as_deref().unwrap_or(cpu)), bus, console)
    }

    /// Why a check means nothing here.
    pub fn excuse(&self, check: &str) -> Option<&'static str> {
        let is_among = |starts: &[&str]| starts.iter().any(|start| check.starts_with(start));
        match self.programs() {
            Arch::X86_64 if check == "plugin-cost" => Some("its clock does not count instructions"),
            Arch::X86_64 if is_among(&["hazard-registers", "hazard-waits"]) => Some("its workload is for Arm"),
            Arch::Aarch64 | Arch::X86_64 if check == "sampling-tables" => Some("its compilers always write them"),
            Arch::Armv7 if is_among(&["python", "go"]) => Some("runtimes' frames need a 64-bit program"),
            Arch::Armv7 if is_among(&["probes-user", "containers"]) => Some("uprobes need a 64-bit program"),
            _ if self.arch == Arch::Armv7 && check == "probes-kernel" => Some("kprobes need a 64-bit kernel"),
            _ if self.arch == Arch::Armv7 && check == "hotplug" => Some("it needs two CPUs"),
            Arch::Armv7 | Arch::X86_64 if check == "heap-tags" => Some("only aarch64 ignores a pointer's top byte"),
            _ if self.userland == Userland::ArmMusl && check == "heap-statistics" => Some("musl's allocator has none"),
            _ => None,
        }
    }
}
