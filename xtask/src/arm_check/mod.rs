//! Boots one of Debian's kernels under qemu-system, records workloads there with a static build, and reads the
//! traces on this machine.

mod guest;
mod heap;
mod hotplug;
mod image;
mod machine;
mod outside;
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

use crate::cross::Profile;
use crate::tools::{output_of, target_folder};
use crate::{device_build, repository};
use guest::Guest;
pub use guest::bridge;
use machine::Machine;
use rig::Rig;

type Check = (&'static str, fn(&mut Rig) -> Result<String>);

#[derive(clap::Args)]
pub struct Options {
    /// Run only the checks whose names have one of these words
    only: Vec<String>,
    #[command(flatten)]
    machine: Machine,
    /// The profile of the guest's build
    #[arg(long, default_value = "dev")]
    profile: Profile,
    /// How many times to attach to a busy program and detach
    #[arg(long, default_value_t = 20)]
    rounds: u32,
    /// Start with the plugins that the guest compiled in earlier runs, which saves minutes
    #[arg(long)]
    reuse_compiled: bool,
    /// A folder of hiprofiler_cmd's configs, each of which must record something
    #[arg(long, value_name = "FOLDER")]
    configs: Option<PathBuf>,
    /// A folder with the guest's three programs, such as a release's [default: build them]
    #[arg(long, value_name = "FOLDER")]
    device_programs: Option<PathBuf>,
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
            .chain(outside::CHECKS)
            .chain(signed::CHECKS)
            .chain(probes::CHECKS)
            .chain(heap::CHECKS)
            .chain(hotplug::CHECKS)
    };
    let checks: Vec<&Check> = all().filter(|(name, _)| is_wanted(name)).collect();
    let names = || all().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    ensure!(!checks.is_empty(), "no check has such a name. They are: {}", names());

    let machine = &options.machine;
    let qemu = packages::prepare_host(machine)?;
    let device_programs =
        options.device_programs.clone().map_or_else(|| device_build::build(machine.arch, options.profile), Ok)?;
    let reader = options.programs.clone().map_or_else(build_reader, Ok)?.join("hiprofiler");
    let folder = target_folder().join("arm-check").join(machine.arch.name());
    let initrd = image::build(machine, &device_programs, &folder)?;
    let guest = Guest::boot(qemu, machine, &packages::kernel(machine)?.join("vmlinuz"), &initrd, &folder)?;
    let compiled = folder.join(image::KEPT);
    if !options.reuse_compiled && compiled.exists() {
        std::fs::remove_dir_all(compiled)?;
    }
    let mut rig = Rig::new(guest, reader, options)?;

    let mut failed = Vec::new();
    for (name, check) in checks {
        let lacks_configs = *name == "configs" && options.configs.is_none();
        if let Some(why) = machine.excuse(name).or(lacks_configs.then_some("it needs --configs")) {
            println!("skipped {name:18} {why}");
            continue;
        }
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
