//! Plays an unwinder's cassette many times, each with other random bytes in the target's memory and in its samples.

use std::collections::HashMap;

use anyhow::{Result, anyhow, ensure};
use fastrand::Rng;
use hiprofiler_channel::{decode, encode};
use hiprofiler_contract::unwinding::Sample;
use hiprofiler_contract::{ByteBuf, ProbeError, memory};
use hiprofiler_sandbox::{Host, Violation, Worker};
use hiprofiler_seam::{Call, Load, Log, Loss, Reply, Request, Write};

use super::take::Take;

/// For each round, one word in how many is replaced. With few, an unwinder gets further before it meets one.
const RARITIES: [usize; 12] = [1, 2, 4, 8, 16, 32, 32, 64, 64, 128, 256, 512];

type Answer = Result<Result<Vec<ByteBuf>, ProbeError>, Violation>;

struct Scrambled {
    /// What was read at each address, and those addresses.
    memory: HashMap<u64, Vec<u8>>,
    addresses: Vec<u64>,
    random: Rng,
    rarity: usize,
}

/// The inner result is the verdict on the unwinder.
pub fn run(
    worker: &mut Worker,
    (load, code): (Load, &[u8]),
    takes: &[Take],
    seed: u64,
    out: &mut dyn std::io::Write,
) -> Result<Result<()>> {
    let mut memory = HashMap::new();
    for exchange in takes.iter().flat_map(|take| &take.exchanges) {
        if let (Request::Memory(memory::Request::Read { ranges, .. }), Ok(reply)) =
            (&exchange.request, &exchange.answer)
            && let Ok(Ok(pieces)) = decode::<Answer>(&reply.message)?
        {
            for (range, piece) in ranges.iter().zip(pieces) {
                memory.entry(range.address).or_insert(piece.into_vec());
            }
        }
    }
    ensure!(!memory.is_empty(), "the cassette holds no read of memory: record it while the target runs");
    let mut addresses = Vec::from_iter(memory.keys().copied());
    addresses.sort_unstable();
    let mut host = Scrambled { memory, addresses, random: Rng::with_seed(seed), rarity: 0 };
    worker.call(Call::Load(load), code, &mut host)?;
    let calls = Vec::from_iter(takes.iter().filter(|take| matches!(take.call, Call::Attach | Call::Unwind)));
    // Each rarity is tried on `attach` too, and then with an attachment that is sound.
    for (rarity, spares_attach) in RARITIES.into_iter().flat_map(|rarity| [(rarity, false), (rarity, true)]) {
        for take in &calls {
            host.rarity = if take.call == Call::Attach && spares_attach { usize::MAX } else { rarity };
            let arguments = if take.call == Call::Attach { take.bulk.to_vec() } else { host.samples(&take.bulk)? };
            if let Err(failure) = worker.call(take.call, &arguments, &mut host) {
                let place = failure.backtrace.join(", ");
                return Ok(Err(anyhow!("it failed with one word in {rarity} random: {failure}\n  in {place}")));
            }
        }
    }
    writeln!(out, "It survived {} calls", 2 * RARITIES.len() * calls.len())?;
    Ok(Ok(()))
}

impl Scrambled {
    fn scramble(&mut self, bytes: &mut [u8]) {
        for word in bytes.as_chunks_mut::<8>().0 {
            if self.random.usize(..self.rarity) == 0 {
                let place =
                    self.addresses[self.random.usize(..self.addresses.len())].wrapping_add(self.random.u64(..1024));
                let choices = [self.random.u64(..), place & !7, place & !7 | 1, self.random.u64(..4096), u64::MAX];
                *word = choices[self.random.usize(..choices.len())].to_le_bytes();
            }
        }
    }

    fn samples(&mut self, arguments: &[u8]) -> Result<Vec<u8>> {
        let (pid, mut samples): (u32, Vec<Sample>) = decode(arguments)?;
        for Sample { stack, copied, .. } in &mut samples {
            copied.iter_mut().map(|piece| &mut piece.bytes).chain([stack]).for_each(|bytes| self.scramble(bytes));
        }
        Ok(encode(&(pid, samples)))
    }
}

impl Host for Scrambled {
    fn request(&mut self, request: Request) -> Result<Reply, Violation> {
        let Request::Memory(memory::Request::Read { ranges, .. }) = request else {
            return Err(Violation("it asked for something other than memory".into()));
        };
        let piece = |range: &memory::Range| {
            let mut bytes = self.memory.get(&range.address).cloned().unwrap_or_default();
            bytes.resize(range.bytes.min(1 << 20) as usize, 0);
            self.scramble(&mut bytes);
            ByteBuf::from(bytes)
        };
        Ok(Reply::new(&Ok::<_, ProbeError>(Vec::from_iter(ranges.iter().map(piece))), Vec::new()))
    }

    fn begin_record(&mut self, _write: Write, _size: usize) -> Result<Vec<u8>, Violation> {
        Ok(Vec::new())
    }

    fn end_record(&mut self, _write: Write, _buffer: Vec<u8>) {}

    fn log(&mut self, _line: Log) {}

    fn loss(&mut self, _loss: Loss) {}
}
