//! Caps a plugin's memories and tables, in total, since a component may have several of each.

use wasmtime::{ResourceLimiter, Result, bail};

const MAX_TABLE_ELEMENTS: usize = 100_000;
const MAX_INSTANCES: usize = 32;

#[derive(Debug, Default)]
pub struct Limiter {
    pub max_memory_bytes: usize,
    /// Linear memory never shrinks, so this is also the peak.
    pub memory_bytes: usize,
    table_elements: usize,
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        let total = self.memory_bytes.saturating_add(desired - current);
        if total > self.max_memory_bytes {
            // An error traps with this text, where a refusal would end in a bare `unreachable`.
            bail!(
                "it asked for {} of memory, over its limit of {} (`memory_mib`)",
                hiprofiler_text::size(total as u64),
                hiprofiler_text::size(self.max_memory_bytes as u64)
            );
        }
        self.memory_bytes = total;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        self.table_elements = self.table_elements.saturating_add(desired - current);
        if self.table_elements > MAX_TABLE_ELEMENTS {
            bail!("its tables would have more than the limit of {MAX_TABLE_ELEMENTS} elements");
        }
        Ok(true)
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_INSTANCES
    }
}
