//! Hooks a child of `fork`. It has its parent's image and redirections, and lacks only a ring and the settings.

use std::io;
use std::sync::Arc;

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use rustix::time::ClockId;

use super::image::HOOK;
use super::remote::Remote;
use super::stopped::Stopped;
use super::threads::Purpose;
use super::tracee::on_tracer_thread;
use super::{Hook, Module, check, check_access, confinement, explain, load};
use crate::layout::Settings;
use crate::target::Target;
use crate::{Options, clock_ns};

/// What a child needs to know of its parent's hook.
#[derive(Clone, Copy)]
pub struct Heritage {
    pub(super) base: u64,
    pub(super) settings: Settings,
}

impl Heritage {
    pub fn hook(self, child: &Target, access: &Access, options: &Options) -> Result<Hook, ProbeError> {
        check_access(child, access)?;
        on_tracer_thread(|| {
            let stopped = Stopped::all(child, Purpose::HookAtOnce).map_err(|error| explain(child, error))?;
            check(child, access)?;
            confinement::check(child, &stopped.threads).map_err(|why| child.refusal(ErrorKind::Unsupported, why))?;
            match self.give_ring(child, &stopped, options).map_err(|error| explain(child, error))? {
                Some(hook) => Ok(hook),
                None => Hook::install(child, access, options, &stopped, false),
            }
        })
    }

    /// `None` if the child has changed since its birth.
    fn give_ring(self, child: &Target, stopped: &Stopped, options: &Options) -> io::Result<Option<Hook>> {
        let (memory, areas, state) = (child.memory()?, child.areas(), self.base + HOOK.offset("state"));
        let has_image = areas.iter().any(|area| area.start == self.base && load::is_memfd(area, &HOOK.name));
        let (true, &[thread]) = (has_image && memory.value::<Settings>(state)?.session == 0, &stopped.threads[..])
        else {
            return Ok(None);
        };
        // Its one thread is on the stack of the thread that made it.
        let sp = thread.stack_pointer()?;
        let main_stack = areas.iter().find(|area| area.path == "[stack]" && (area.start..area.end).contains(&sp));
        let mut remote = Remote::new(stopped, &memory, &Module::all(&memory, &areas))?;
        load::remove_rings(&mut remote, areas.iter().filter(|area| area.start != self.settings.ring & !4095))?;
        let (ring, address) = load::ring(child, &mut remote, crate::ring_bytes(options))?;
        let settings = Settings {
            ring: address | u64::from(ring.cell_bits),
            session: clock_ns(ClockId::Monotonic),
            main_stack_top: main_stack.map_or(0, |area| area.end),
            ..self.settings
        };
        load::switch_on(&memory, self.base, &settings, options.children)?;
        drop(remote);
        Ok(Some(Hook { ring: Arc::new(ring), memory, base: self.base, settings, is_from_start: true }))
    }
}
