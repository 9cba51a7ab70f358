//! Puts the hook into a process, and takes it out.

#[cfg(test)]
mod abandonment;
mod alarm;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "arm/mod.rs")]
mod arch;
mod calls;
mod confinement;
mod fork;
mod image;
pub mod launch;
mod load;
mod modules;
mod other_allocators;
mod patch;
mod pause;
mod remote;
mod rights;
mod sequences;
mod stopped;
mod threads;
mod tracee;
mod trial;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use rustix::time::ClockId;

use crate::layout::{self, Field, Settings};
use crate::ring::Ring;
use crate::target::{Area, Memory, Target};
use crate::{Options, clock_ns};
use confinement::Confined;
pub use fork::Heritage;
use modules::Module;
pub use other_allocators::BlindSpots;
use other_allocators::Others;
pub use pause::registers_of_sleeper;
pub use rights::would_lose_rights;
use stopped::Stopped;
use threads::Purpose;
use tracee::on_tracer_thread;

/// A heartbeat that is older belongs to a daemon that is gone, whose hook may be taken over.
const ABANDONED_AFTER: Duration = Duration::from_secs(3);
/// How long to go on trying with a process that is busy.
const TRIES_PATIENCE: Duration = Duration::from_secs(3);
/// For each kind of program, the one that gives 64-bit times.
const VDSO_CLOCKS: [&str; 4] = ["__vdso_clock_gettime", "__kernel_clock_gettime", "__vdso_clock_gettime64", ""];

/// The hook in one program. An `exec` ends it.
pub struct Hook {
    pub ring: Arc<Ring>,
    memory: Memory,
    base: u64,
    settings: Settings,
    /// For a child of `fork`: where its parent's ring is.
    parents_ring: Option<u64>,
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
        return Err(target.refusal(ErrorKind::NotFound, "it is a kernel thread, or has exited"));
    }
    target.memory().map_err(|error| explain(target, error))?;
    check_kind(target)?;
    if target.auxiliary(libc::AT_BASE) == 0 {
        return refuse("it is statically linked, so its calls to malloc cannot be redirected: link it dynamically");
    }
    Ok(())
}

fn check_kind(target: &Target) -> Result<(), ProbeError> {
    image::lack(target.abi()).map_or(Ok(()), |why| Err(target.refusal(ErrorKind::Unsupported, why)))
}

fn check_access(target: &Target, access: &Access) -> Result<(), ProbeError> {
    access.check_process(&target.process)?;
    check_kind(target)?;
    tracee::check_untraced(target).map_err(|error| explain(target, error))
}

/// Works on a tracer thread, and again after an error of the kind `NotFound`. In between, the process runs for longer
/// than it can have stood still.
fn patiently<T: Send>(target: &Target, work: impl Fn() -> Result<T, ProbeError> + Sync) -> Result<T, ProbeError> {
    let began = Instant::now();
    loop {
        match on_tracer_thread(&work) {
            Err(error)
                if error.kind == ErrorKind::NotFound && target.is_alive() && began.elapsed() < TRIES_PATIENCE =>
            {
                std::thread::sleep(began.elapsed().min(TRIES_PATIENCE / 6));
            }
            outcome => return outcome,
        }
    }
}

fn explain(target: &Target, error: io::Error) -> ProbeError {
    match error.kind() {
        _ if !target.is_alive() => target.refusal(ErrorKind::NotFound, "it has exited"),
        io::ErrorKind::PermissionDenied => target.refusal(
            ErrorKind::Denied,
            format!("{error}: this needs the right to ptrace it, which root has, and its owner if kernel.yama.ptrace_scope is 0"),
        ),
        _ if error.get_ref().is_some_and(|cause| cause.is::<Confined>()) => target.refusal(ErrorKind::Unsupported, error),
        io::ErrorKind::AlreadyExists => target.refusal(ErrorKind::Denied, error),
        // `patiently` tries again after this kind.
        io::ErrorKind::ResourceBusy => target.refusal(ErrorKind::NotFound, error),
        _ if error.raw_os_error() == Some(libc::ESRCH) => target.refusal(ErrorKind::NotFound, "it has exited"),
        _ => target.refusal(ErrorKind::Failed, error),
    }
}

fn allocator<'a>(memory: &Memory, modules: &'a [Module]) -> Option<&'a Module> {
    modules.iter().find(|module| !module.definitions(memory, "malloc").is_empty())
}

impl Hook {
    /// Hooks a running process.
    pub fn attach(target: &Target, access: &Access, options: &Options) -> Result<Self, ProbeError> {
        check(target, access).and_then(|()| Self::stop_and_hook(target, access, options, Purpose::Hook))
    }

    /// The same for one that may be in the middle of its `exec`, of which nothing can be told until it has stopped.
    pub fn catch(target: &Target, access: &Access, options: &Options) -> Result<Self, ProbeError> {
        Self::stop_and_hook(target, access, options, Purpose::HookAtOnce)
    }

    fn stop_and_hook(target: &Target, access: &Access, options: &Options, why: Purpose) -> Result<Self, ProbeError> {
        patiently(target, || {
            check_access(target, access)?;
            let stopped = Stopped::all(target, why).map_err(|error| explain(target, error))?;
            match stopped.threads[..] {
                [thread] if launch::is_being_loaded(target, thread) => launch::hook(target, access, options, stopped),
                _ => Self::install(target, access, options, &stopped, false),
            }
        })
    }

    fn install(
        target: &Target,
        access: &Access,
        options: &Options,
        stopped: &Stopped,
        is_from_start: bool,
    ) -> Result<Self, ProbeError> {
        // Again, now that it cannot become another program or another user.
        check(target, access)?;
        let refuse = |why: &str| target.refusal(ErrorKind::Unsupported, why);
        let failed = |error| explain(target, error);
        let needs_trial = confinement::check(target, &stopped.threads).map_err(|why| refuse(&why.to_string()))?;
        let (memory, areas) = (target.memory().map_err(failed)?, target.areas());
        let hook = memory.image();
        let (vdso, loader) = (target.auxiliary(libc::AT_SYSINFO_EHDR), target.auxiliary(libc::AT_BASE));
        let (vdso, files): (Vec<_>, _) = Module::all(&memory, &areas).into_iter().partition(|it| it.span.start == vdso);
        let modules = Module::in_lookup_order(files, target, &memory);
        let no_malloc = || target.refusal(ErrorKind::NotFound, "none of its libraries defines malloc");
        let allocator = allocator(&memory, &modules).ok_or_else(no_malloc)?;
        if allocator.span.contains(&target.auxiliary(libc::AT_PHDR)) {
            return Err(refuse("its allocator is linked into the program, so calls to it cannot be redirected"));
        }
        let earlier = areas.iter().find(|area| load::is_memfd(area, image::PREFIX));
        if earlier.is_some_and(|area| !load::is_memfd(area, &hook.name)) {
            return Err(refuse("another version of hiprofiler has hooked it: use that, or restart the process"));
        }
        let earlier = earlier.map(|area| area.start);
        if earlier.is_some_and(|base| is_in_use(&memory, base)) {
            return Err(target.refusal(ErrorKind::Denied, "another capture is recording its heap: stop that first"));
        }
        let functions = patch::resolve(&memory, &modules, allocator, earlier);

        let load = || {
            let mut remote = remote::Remote::new(stopped, &memory, &modules)?;
            if needs_trial {
                trial::run(target, &mut remote, &modules, crate::ring_bytes(options))?;
            }
            let base = earlier.map_or_else(|| load::image(target, &mut remote), Ok)?;
            let state = base + hook.offset("state");
            if earlier.is_some() {
                memory.set(state, 0)?;
                load::remove_old_rings(&mut remote, &memory, &areas, state)?;
            }
            let (ring, address) = load::ring(target, &mut remote, crate::ring_bytes(options))?;
            let tracer = rights::tracer_to_name(target);
            memory.set(base + hook.offset("tracer_to_name"), tracer)?;
            if is_from_start && tracer != 0 {
                let _ = remote.call(calls::Call::prctl, [libc::PR_SET_PTRACER as u64, tracer, 0, 0, 0, 0]);
            }
            let clock = vdso.iter().flat_map(|vdso| vdso.definitions(&memory, VDSO_CLOCKS[memory.abi as usize])).next();
            memory.set_word(base + hook.offset("vdso_clock_gettime"), clock.map_or(0, |clock| clock.address))?;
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
            stopped.check_still_stopped()?;
            patch::apply(&memory, &modules, &functions, base, loader)?;
            Others { memory: &memory, modules: &Module::all(&memory, &areas), base, loader }.apply()?;
            load::switch_on(&memory, base, &settings, options.children)?;
            Ok((ring, base, settings))
        };
        let (ring, base, settings) = load().map_err(failed)?;
        Ok(Self { ring: Arc::new(ring), memory, base, settings, parents_ring: None, is_from_start })
    }

    fn address_of(&self, symbol: &str) -> u64 {
        self.base + self.memory.image().offset(symbol)
    }

    pub fn heritage(&self) -> Heritage {
        Heritage { base: self.base, settings: self.settings, parents_ring: self.parents_ring }
    }

    pub fn is_inherited(&self) -> bool {
        self.parents_ring.is_some()
    }

    /// False after an exit or an `exec`, and once another daemon has taken over.
    pub fn is_present(&self) -> bool {
        self.memory.value(self.address_of("state")).is_ok_and(|found: Settings| found.session == self.settings.session)
    }

    /// The program's areas, and each range of code with its `.eh_frame_hdr`.
    pub fn list_code(&self, target: &Target, blind_spots: &mut BlindSpots) -> (Vec<Area>, Vec<[u64; 3]>) {
        let areas = target.areas();
        let modules = Module::all(&self.memory, &areas);
        let loader = target.auxiliary(libc::AT_BASE);
        Others { memory: &self.memory, modules: &modules, base: self.base, loader }.follow_loader(&areas, blind_spots);
        let code = areas.iter().filter(|area| area.is_code).map(|area| {
            let below = modules[..modules.partition_point(|module| module.span.start <= area.start)].last();
            let module = below.filter(|module| module.span.contains(&area.start));
            [area.start, area.end, module.map_or(0, |module| module.eh_frame_header)]
        });
        let code = code.collect();
        (areas, code)
    }

    /// The area of a library's code that holds this address, and its `.eh_frame_hdr`.
    pub fn code_at(&self, target: &Target, address: u64) -> Option<(Area, u64)> {
        let mut areas = target.areas_up_to(address)?;
        let module = Module::all(&self.memory, &areas).pop().filter(|module| module.span.contains(&address))?;
        // An allocator has to be examined whole.
        let is_plain = module.definitions(&self.memory, "malloc").is_empty();
        areas.pop().filter(|area| area.is_code && is_plain).map(|area| (area, module.eh_frame_header))
    }

    pub fn code_version(&self) -> u64 {
        self.memory.value(self.address_of("code_version")).unwrap_or(0)
    }

    pub fn set_code_version(&self, version: u64) {
        let _ = self.memory.set(self.address_of("code_version"), version);
    }

    /// Has a sleeping thread ask the allocator for its statistics, if there is one for which that is safe.
    pub fn wake_for_statistics(&self, target: &Target) -> io::Result<bool> {
        let is_idle = |&tid: &u32| threads::sleeping_call(target, tid).is_some_and(|call| call.0.is_idle());
        let Some(tid) = target.threads().into_iter().find(is_idle) else { return Ok(false) };
        on_tracer_thread(|| {
            let stopped = Stopped::one(target, tid)?;
            let modules = Module::all(&self.memory, &target.areas());
            let libc = modules.iter().find(|module| !module.definitions(&self.memory, "__errno_location").is_empty());
            match (stopped.threads.first(), libc) {
                (Some(&thread), Some(libc)) if self.is_present() => {
                    arch::detour(thread, &self.memory, libc, self.address_of("statistics_detour"))
                }
                _ => Ok(false),
            }
        })
    }

    /// Gives the program its own functions back. If that fails, the hook stays, and only passes calls on.
    pub fn remove(&self, target: &Target) -> Result<(), ProbeError> {
        self.ring.set(Field::Closed, 1);
        if !self.is_present() {
            return Ok(());
        }
        let revert = || {
            tracee::check_untraced(target)?;
            let _stopped = Stopped::all(target, Purpose::Unhook)?;
            if !self.is_present() {
                return Ok(());
            }
            let memory = &self.memory;
            memory.set(self.address_of("state"), 0)?;
            let (modules, loader) = (Module::all(memory, &target.areas()), target.auxiliary(libc::AT_BASE));
            Others { memory, modules: &modules, base: self.base, loader }.revert()?;
            let modules = Module::in_lookup_order(modules, target, memory);
            let allocator = allocator(memory, &modules).ok_or(io::ErrorKind::NotFound)?;
            let functions = patch::resolve(memory, &modules, allocator, Some(self.base));
            patch::revert(memory, &modules, &functions, self.base, loader)
        };
        patiently(target, || revert().map_err(|error| explain(target, error)))
    }
}

fn is_in_use(memory: &Memory, base: u64) -> bool {
    let ring = memory.value::<u64>(base + memory.image().offset("state")).unwrap_or(0) & !4095;
    memory.value(ring.wrapping_add(Field::Heartbeat as u64)).is_ok_and(|[heartbeat, closed]: [u64; 2]| {
        closed == 0 && clock_ns(ClockId::Monotonic).abs_diff(heartbeat) < ABANDONED_AFTER.as_nanos() as u64
    })
}
