//! Hooks a child of `fork`. It has its parent's image and redirections, and lacks only a ring and the settings.

use std::io;
use std::sync::Arc;

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use rustix::time::ClockId;

use super::remote::Remote;
use super::stopped::Stopped;
use super::threads::Purpose;
use super::tracee::on_tracer_thread;
use super::{Hook, Module, check, check_access, confinement, explain, load, trial};
use crate::layout::Settings;
use crate::target::Target;
use crate::{Options, clock_ns};

/// What a child needs to know of its parent's hook.
#[derive(Clone, Copy)]
pub struct Heritage {
    pub(super) base: u64,
    pub(super) settings: Settings,
    pub(super) parents_ring: Option<u64>,
}

impl Heritage {
    pub fn ring_address(self) -> u64 {
        self.settings.ring & !4095
    }

    pub fn hook(self, child: &Target, access: &Access, options: &Options) -> Result<Hook, ProbeError> {
        check_access(child, access)?;
        on_tracer_thread(|| {
            let stopped = Stopped::all(child, Purpose::HookAtOnce).map_err(|error| explain(child, error))?;
            check(child, access)?;
            let needs_trial = confinement::check(child, &stopped.threads)
                .map_err(|why| child.refusal(ErrorKind::Unsupported, why))?;
            match self.give_ring(child, &stopped, options, needs_trial).map_err(|error| explain(child, error))? {
                Some(hook) => Ok(hook),
                None => Hook::install(child, access, options, &stopped, false),
            }
        })
    }

    /// `None` if the child has changed since its birth.
    fn give_ring(
        self,
        child: &Target,
        stopped: &Stopped,
        options: &Options,
        needs_trial: bool,
    ) -> io::Result<Option<Hook>> {
        let (memory, sp) = (child.memory()?, stopped.first()?.stack_pointer()?);
        let (hook, state) = (memory.image(), self.base + memory.image().offset("state"));
        let areas = child.areas_at(&Vec::from_iter([self.base, sp].into_iter().chain(self.parents_ring)));
        let has_image = areas.iter().any(|area| area.start == self.base && load::is_memfd(area, &hook.name));
        let (true, [_]) = (has_image && memory.value::<Settings>(state)?.session == 0, &stopped.threads[..]) else {
            return Ok(None);
        };
        // Its one thread is on the stack of the thread that made it.
        let main_stack = areas.iter().find(|area| area.path == "[stack]" && (area.start..area.end).contains(&sp));
        let mut modules = Module::all(&memory, &areas);
        // The hook's own code is padded.
        if let Some(image) = modules.iter_mut().find(|module| module.span.start == self.base) {
            image.code_ends.push(self.base + hook.code.len() as u64 - 4095);
        }
        let mut remote = Remote::new(stopped, &memory, &modules)?;
        if needs_trial {
            trial::run(child, &mut remote, &modules, crate::ring_bytes(options))?;
        }
        load::remove_rings(&mut remote, areas.iter().filter(|area| area.start != self.ring_address()))?;
        let (ring, address) = load::ring(child, &mut remote, crate::ring_bytes(options))?;
        let settings = Settings {
            ring: address | u64::from(ring.cell_bits),
            session: clock_ns(ClockId::Monotonic),
            main_stack_top: main_stack.map_or(0, |area| area.end),
            ..self.settings
        };
        memory.set(self.base + hook.offset("are_mappings_unlisted"), 1)?;
        load::switch_on(&memory, self.base, &settings, options.children)?;
        drop(remote);
        let parents_ring = Some(self.ring_address());
        Ok(Some(Hook { ring: Arc::new(ring), memory, base: self.base, settings, parents_ring, is_from_start: true }))
    }
}
