//! Boots Debian's arm64 kernel under qemu-system, records workloads there with the aarch64 build, and reads the
//! traces on this machine.

mod guest;
mod heap;
mod hotplug;
mod image;
mod packages;
mod probes;
mod rig;
mod runtimes;
mod signed;
mod system;

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::cross::{Arch, Profile};
use crate::tools::{output_of, target_folder};
use crate::{device_build, repository};
use guest::Guest;
pub use guest::bridge;
use rig::Rig;

type Check = (&'static str, fn(&mut Rig) -> Result<String>);

#[derive(clap::Args)]
pub struct Options {
    /// Run only the checks whose names have one of these words
    only: Vec<String>,
    /// The Debian package of the kernel, such as linux-image-arm64-16k
    #[arg(long, default_value = "linux-image-arm64", value_name = "PACKAGE")]
    kernel: String,
    /// QEMU's model. The default has pointer authentication, BTI and SVE, and cortex-a53 has none
    #[arg(long, default_value = "max,pauth-impdef=on,sve256=on")]
    cpu: String,
    /// The profile of the aarch64 build
    #[arg(long, default_value = "dev")]
    profile: Profile,
    /// How many times to attach to a busy program and detach
    #[arg(long, default_value_t = 20)]
    rounds: u32,
    /// Start with the plugins that the guest compiled in earlier runs, which saves minutes
    #[arg(long)]
    reuse_compiled: bool,
    /// A folder with this machine's hiprofiler [default: build it]
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let is_wanted = |name: &str| options.only.is_empty() || options.only.iter().any(|word| name.contains(word));
    let all = || {
        system::CHECKS
            .iter()
            .chain(runtimes::CHECKS)
            .chain(signed::CHECKS)
            .chain(probes::CHECKS)
            .chain(heap::CHECKS)
            .chain(hotplug::CHECKS)
    };
    let checks: Vec<&Check> = all().filter(|(name, _)| is_wanted(name)).collect();
    let names = || all().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    ensure!(!checks.is_empty(), "no check has such a name. They are: {}", names());

    let qemu = packages::prepare_host()?;
    let system = packages::guest_system(&options.kernel)?;
    let device_programs = device_build::build(Arch::Aarch64, options.profile)?;
    let reader = options.programs.clone().map_or_else(build_reader, Ok)?.join("hiprofiler");
    let folder = target_folder().join("arm-check");
    let initrd = image::build(&system, &device_programs, &folder)?;
    let guest = Guest::boot(qemu, &options.cpu, &system.join("vmlinuz"), &initrd, &folder)?;
    let compiled = folder.join(image::KEPT);
    if !options.reuse_compiled && compiled.exists() {
        std::fs::remove_dir_all(compiled)?;
    }
    let mut rig = Rig::new(guest, reader, options.rounds)?;

    let mut failed = Vec::new();
    for (name, check) in checks {
        let began = Instant::now();
        match check(&mut rig) {
            Ok(seen) => println!("ok      {name:18} {:4} s  {seen}", began.elapsed().as_secs()),
            Err(error) => {
                println!("FAILED  {name:18} {error:#}");
                failed.push(*name);
            }
        }
        rig.guest.run("cp -au /var/lib/hiprofiler/cache /share")?;
    }
    ensure!(failed.is_empty(), "{} failed. The traces and logs are in {}", failed.join(", "), folder.display());
    Ok(())
}

fn build_reader() -> Result<PathBuf> {
    output_of(Command::new(env!("CARGO")).args(["build", "--package=hiprofiler"]).current_dir(repository()))?;
    Ok(target_folder().join("debug"))
}
