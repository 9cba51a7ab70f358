//! Puts the hook into a process, and takes it out.

mod alarm;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod arch;
mod calls;
mod fork;
mod image;
pub mod launch;
mod load;
mod modules;
mod other_allocators;
mod patch;
mod remote;
mod seccomp;
mod tracee;

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use rustix::fs::OFlags;
use rustix::time::ClockId;

use crate::layout::{self, Field, Settings};
use crate::ring::Ring;
use crate::target::{Memory, Target};
use crate::{Options, clock_ns};
pub use fork::Heritage;
use image::HOOK;
use modules::Module;
pub use other_allocators::BlindSpots;
use other_allocators::Others;
use tracee::{Stopped, on_tracer_thread};

/// A heartbeat that is older belongs to a daemon that is gone, whose hook may be taken over.
const ABANDONED_AFTER: Duration = Duration::from_secs(3);

/// The hook in one program. An `exec` ends it.
pub struct Hook {
    pub ring: Arc<Ring>,
    memory: Memory,
    base: u64,
    settings: Settings,
    /// Whether none of the program's code ran before it was hooked.
    pub is_from_start: bool,
}

/// Refuses what can be told without touching the process.
fn check(target: &Target, access: &Access) -> Result<(), ProbeError> {
    access.check_process(&target.process)?;
    let refuse = |why: &str| Err(target.refusal(ErrorKind::Unsupported, why));
    if target.pid == std::process::id() {
        return refuse("it is the profiler's own daemon");
    } else if !target.is_alive() {
        return Err(target.refusal(ErrorKind::NotFound, "it is a kernel thread, or its main thread has exited"));
    }
    target.memory().map_err(|error| explain(target, error))?;
    let mut header = [0; 5];
    if target.file("exe", OFlags::RDONLY).and_then(|mut file| file.read_exact(&mut header)).is_ok() && header[4] == 1 {
        return refuse("it is a 32-bit program");
    } else if target.auxiliary(libc::AT_BASE) == 0 {
        return refuse("it is statically linked, so its calls to malloc cannot be redirected: link it dynamically");
    }
    Ok(())
}

fn check_untraced(target: &Target) -> Result<(), ProbeError> {
    // A tracer thread of ours may be just ending.
    let is_ours = |tid: &String| std::path::Path::new("/proc/self/task").join(tid).exists();
    match target.status("status", "TracerPid").filter(|tracer| tracer != "0" && !is_ours(tracer)) {
        Some(tracer) => {
            Err(target
                .refusal(ErrorKind::Denied, format!("it is already traced by process {tracer}: detach that first")))
        }
        None => Ok(()),
    }
}

fn explain(target: &Target, error: io::Error) -> ProbeError {
    match error.kind() {
        _ if !target.is_alive() => target.refusal(ErrorKind::NotFound, "it has exited"),
        io::ErrorKind::PermissionDenied => target.refusal(
            ErrorKind::Denied,
            format!("{error}: this needs the right to ptrace it, which root has, and its owner if kernel.yama.ptrace_scope is 0"),
        ),
        // `attach` tries again after this kind.
        io::ErrorKind::ResourceBusy => target.refusal(ErrorKind::NotFound, error),
        _ => target.refusal(ErrorKind::Failed, error),
    }
}

fn allocator<'a>(memory: &Memory, modules: &'a [Module]) -> Option<&'a Module> {
    modules.iter().find(|module| !module.definitions(memory, "malloc").is_empty())
}

impl Hook {
    /// Hooks a running process.
    pub fn attach(target: &Target, access: &Access, options: &Options) -> Result<Self, ProbeError> {
        check(target, access).and_then(|()| Self::catch(target, access, options))
    }

    /// The same for one that may be in the middle of its `exec`, of which nothing can be told until it has stopped.
    pub fn catch(target: &Target, access: &Access, options: &Options) -> Result<Self, ProbeError> {
        let mut tries = 0..50;
        loop {
            access.check_process(&target.process).and_then(|()| check_untraced(target))?;
            let outcome = on_tracer_thread(|| {
                let stopped = Stopped::all(target).map_err(|error| explain(target, error))?;
                match stopped.0[..] {
                    [thread] if launch::is_being_loaded(target, thread) => {
                        launch::hook(target, access, options, stopped)
                    }
                    _ => Self::install(target, access, options, &stopped),
                }
            });
            match outcome {
                Err(error) if error.kind == ErrorKind::NotFound && target.is_alive() && tries.next().is_some() => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                outcome => return outcome,
            }
        }
    }

    fn install(target: &Target, access: &Access, options: &Options, stopped: &Stopped) -> Result<Self, ProbeError> {
        // Again, now that it cannot become another program or another user.
        check(target, access)?;
        let refuse = |why: &str| target.refusal(ErrorKind::Unsupported, why);
        let failed = |error| explain(target, error);
        seccomp::check(target, &stopped.0).map_err(|why| refuse(&why))?;
        let (memory, areas) = (target.memory().map_err(failed)?, target.areas());
        let (vdso, loader) = (target.auxiliary(libc::AT_SYSINFO_EHDR), target.auxiliary(libc::AT_BASE));
        let (vdso, files): (Vec<_>, _) = Module::all(&memory, &areas).into_iter().partition(|it| it.span.start == vdso);
        let modules = Module::in_lookup_order(files, target, &memory);
        let no_malloc = || target.refusal(ErrorKind::NotFound, "none of its libraries defines malloc");
        let allocator = allocator(&memory, &modules).ok_or_else(no_malloc)?;
        if allocator.span.contains(&target.auxiliary(libc::AT_PHDR)) {
            return Err(refuse("its allocator is linked into the program, so calls to it cannot be redirected"));
        }
        let earlier = areas.iter().find(|area| load::is_memfd(area, image::PREFIX));
        if earlier.is_some_and(|area| !load::is_memfd(area, &HOOK.name)) {
            return Err(refuse("another version of hiprofiler has hooked it: use that, or restart the process"));
        }
        let earlier = earlier.map(|area| area.start);
        if earlier.is_some_and(|base| is_in_use(&memory, base)) {
            return Err(target.refusal(ErrorKind::Denied, "another capture is recording its heap: stop that first"));
        }
        let functions = patch::resolve(&memory, &modules, allocator, earlier);

        let load = || {
            let thread = *stopped.0.first().ok_or(io::ErrorKind::NotFound)?;
            let mut remote = remote::Remote::new(thread, &memory, &modules)?;
            let base = earlier.map_or_else(|| load::image(target, &mut remote), Ok)?;
            let state = base + HOOK.offset("state");
            if earlier.is_some() {
                memory.set(state, 0)?;
                load::remove_old_rings(&mut remote, &memory, &areas, state)?;
            }
            let (ring, address) = load::ring(target, &mut remote, options.ring_bytes())?;
            let clock = vdso.iter().flat_map(|vdso| vdso.definitions(&memory, arch::VDSO_CLOCK)).next();
            memory.set(base + HOOK.offset("vdso_clock_gettime"), clock.map_or(0, |clock| clock.address))?;
            let is_libc = !allocator.definitions(&memory, "fopen").is_empty();
            let settings = Settings {
                ring: address | u64::from(ring.cell_bits),
                session: clock_ns(ClockId::Monotonic),
                options: layout::option_bits(options),
                max_frames: options.max_frames.into(),
                min_size: options.min_size,
                sample_interval: options.sample_interval,
                main_stack_top: areas.iter().find(|area| area.path == "[stack]").map_or(0, |area| area.end),
                allocator_start: if is_libc { 0 } else { allocator.span.start },
                allocator_end: if is_libc { 0 } else { allocator.span.end },
            };
            patch::apply(&memory, &modules, &functions, base, loader)?;
            Others { memory: &memory, modules: &Module::all(&memory, &areas), base, loader }.apply()?;
            load::switch_on(&memory, base, &settings)?;
            Ok((ring, base, settings))
        };
        let (ring, base, settings) = load().map_err(failed)?;
        Ok(Self { ring: Arc::new(ring), memory, base, settings, is_from_start: false })
    }

    pub fn heritage(&self) -> Heritage {
        Heritage { base: self.base, settings: self.settings }
    }

    /// False after an exit or an `exec`, and once another daemon has taken over.
    pub fn is_present(&self) -> bool {
        self.memory
            .value(self.base + HOOK.offset("state"))
            .is_ok_and(|found: Settings| found.session == self.settings.session)
    }

    /// Tells the hook where the program's code is now.
    pub fn list_code(&self, target: &Target, blind_spots: &mut BlindSpots) {
        let areas = target.areas();
        let modules = Module::all(&self.memory, &areas);
        let loader = target.auxiliary(libc::AT_BASE);
        Others { memory: &self.memory, modules: &modules, base: self.base, loader }.follow_loader(&areas, blind_spots);
        let code = areas.iter().filter(|area| area.is_code).map(|area| {
            let module = modules.iter().rfind(|module| module.span.contains(&area.start));
            [area.start, area.end, module.map_or(0, |module| module.eh_frame_header)]
        });
        self.ring.set_modules(&code.collect::<Vec<_>>());
    }

    /// Has a sleeping thread ask the allocator for its statistics, if there is one for which that is safe.
    pub fn wake_for_statistics(&self, target: &Target) -> io::Result<bool> {
        let is_idle = |&tid: &u32| tracee::sleeping_call(target, tid).is_some_and(|call| calls::is_idle(call.0));
        let Some(tid) = target.threads().into_iter().find(is_idle) else { return Ok(false) };
        on_tracer_thread(|| {
            let mut stopped = Stopped(Vec::new());
            stopped.add(target, &[tid])?;
            let modules = Module::all(&self.memory, &target.areas());
            let libc = modules.iter().find(|module| !module.definitions(&self.memory, "__errno_location").is_empty());
            match (stopped.0.first(), libc) {
                (Some(&thread), Some(libc)) if self.is_present() => {
                    arch::detour(thread, &self.memory, libc, self.base + HOOK.offset("statistics_detour"))
                }
                _ => Ok(false),
            }
        })
    }

    /// Gives the program its own functions back. If that fails, the hook stays, and only passes calls on.
    pub fn remove(&self, target: &Target) -> io::Result<()> {
        self.ring.set(Field::Closed, 1);
        if !self.is_present() {
            return Ok(());
        }
        on_tracer_thread(|| {
            let _stopped = Stopped::all(target)?;
            if !self.is_present() {
                return Ok(());
            }
            let memory = &self.memory;
            memory.set(self.base + HOOK.offset("state"), 0)?;
            let (modules, loader) = (Module::all(memory, &target.areas()), target.auxiliary(libc::AT_BASE));
            Others { memory, modules: &modules, base: self.base, loader }.revert()?;
            let modules = Module::in_lookup_order(modules, target, memory);
            let allocator = allocator(memory, &modules).ok_or(io::ErrorKind::NotFound)?;
            let functions = patch::resolve(memory, &modules, allocator, Some(self.base));
            patch::revert(memory, &modules, &functions, self.base, loader)
        })
    }
}

fn is_in_use(memory: &Memory, base: u64) -> bool {
    let ring = memory.value::<u64>(base + HOOK.offset("state")).unwrap_or(0) & !4095;
    memory.value(ring.wrapping_add(Field::Heartbeat as u64)).is_ok_and(|[heartbeat, closed]: [u64; 2]| {
        closed == 0 && clock_ns(ClockId::Monotonic).abs_diff(heartbeat) < ABANDONED_AFTER.as_nanos() as u64
    })
}
