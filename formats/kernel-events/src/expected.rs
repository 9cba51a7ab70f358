//! Which threads a row is expected to have. The encoder and the decoder follow the same rows, so they agree.

#[derive(Debug, Clone, Copy, Default)]
pub struct Cpu {
    /// The thread that is expected to be running.
    pub running: u32,
    /// The same thread as the last switch named it.
    pub arrived: u32,
}

#[derive(Debug, Default)]
pub struct Expected {
    pub cpus: Vec<Cpu>,
    /// By the thread that a switch names: the running thread of the rows that followed.
    pub running_after: Vec<u32>,
}

impl Expected {
    /// A row's thread was not the expected one.
    #[inline(always)]
    pub fn correct(&mut self, cpu: usize, running: u32) {
        let cpu = &mut self.cpus[cpu];
        (cpu.running, self.running_after[cpu.arrived as usize]) = (running, running);
    }

    #[inline(always)]
    pub fn switch_to(&mut self, cpu: usize, arrived: u32) {
        self.cpus[cpu] = Cpu { running: self.running_after[arrived as usize], arrived };
    }
}
