//! A list that goes from the socket straight into the plugin's memory. The generated code would copy it twice, and
//! store each field of each element on its own.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use wasmtime::component::__internal::{CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext};
use wasmtime::component::{ComponentType, Lower};
use wasmtime::{Result, bail, ensure};

use super::SharedChannel;

/// The bulk of the latest reply, which the daemon has laid out as the component model lays out a list of `E`.
pub struct Unread<E> {
    channel: SharedChannel,
    size: usize,
    elements: PhantomData<E>,
}

impl<E> Unread<E> {
    pub(super) fn new(channel: SharedChannel, size: usize) -> Self {
        Self { channel, size, elements: PhantomData }
    }
}

// SAFETY: all of it is that of the list that this stands for.
unsafe impl<E: ComponentType> ComponentType for Unread<E> {
    type Lower = <Vec<E> as ComponentType>::Lower;
    const ABI: CanonicalAbiInfo = <Vec<E>>::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        <Vec<E>>::typecheck(ty, types)
    }
}

// SAFETY: only the plugin's memory is written, through checked slices, and no flat form is ever claimed to be filled.
unsafe impl<E: ComponentType> Lower for Unread<E> {
    fn linear_lower_to_flat<T>(
        &self,
        _: &mut LowerContext<'_, T>,
        _: InterfaceType,
        _: &mut MaybeUninit<Self::Lower>,
    ) -> Result<()> {
        bail!("a batch is only returned through memory")
    }

    fn linear_lower_to_memory<T>(&self, to: &mut LowerContext<'_, T>, _: InterfaceType, at: usize) -> Result<()> {
        ensure!(self.size.is_multiple_of(E::SIZE32), "the daemon's reply ends in the middle of an element");
        // It checks the place that the plugin gives against the plugin's memory.
        let start = to.realloc(0, 0, E::ALIGN32, self.size)?;
        self.channel.lock().read_bulk_into(&mut to.as_slice_mut()[start..][..self.size])?;
        *to.get(at) = u32::try_from(start)?.to_le_bytes();
        *to.get(at + 4) = u32::try_from(self.size / E::SIZE32)?.to_le_bytes();
        Ok(())
    }
}
