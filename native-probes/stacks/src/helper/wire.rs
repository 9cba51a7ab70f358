//! What the daemon and the helper say to each other. Both are the same program, so this may change freely.

use hiprofiler_channel::{flat, flat_record};
use serde::{Deserialize, Serialize};

use crate::{Address, Cut, FileId, Location, Name, Segment, Symbol};

pub(super) const MAX_FRAME_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// With the file's descriptor.
    Load(LoadRequest),
    /// With the descriptor of what may be a debug file for this one.
    Attach(u32),
    /// With the descriptor of a part that was wanted, if there is one.
    GivePart(u32, crate::Part),
    /// With the descriptor of this JIT's map.
    LoadJitMap(u32),
    /// With the descriptor of this JIT's dump, which may have grown.
    FollowJitDump(u32),
    /// Forgets these files, and gives back the pages of the others.
    Unload(Vec<u32>),
    /// With the stacks as bulk, one after another.
    Unwind(UnwindRequest),
    Name(NameRequest),
    /// In this file, at this offset, with the rest of the arguments of `Binary::arm_rule`.
    ArmRule(u32, u64, bool, bool),
    /// In this file, for each unwinder, the symbols that it names.
    RuntimeSymbols(u32, Vec<Vec<String>>),
    /// In this file, the USDT probes or else the functions that match.
    Probe {
        file: u32,
        is_usdt: bool,
        pattern: String,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LoadRequest {
    pub file: u32,
    /// Picks the member of an archive.
    pub offset: u64,
    /// If not empty, a file with another build id is refused.
    pub build_id: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UnwindRequest {
    pub spaces: Vec<Space>,
    pub samples: Vec<Sample>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Space(#[serde(with = "flat")] Vec<Region>);

struct Region {
    start: u64,
    end: u64,
    file: u32,
    offset: u64,
}

flat_record!(Region { start: u64, end: u64, file: u32, offset: u64 });

impl From<&crate::Space> for Space {
    fn from(space: &crate::Space) -> Self {
        let region = |&crate::Region { start, end, location: Location { file, offset } }| Region {
            start,
            end,
            file: file.0,
            offset,
        };
        Self(space.regions().iter().map(region).collect())
    }
}

impl From<&Space> for crate::Space {
    fn from(sent: &Space) -> Self {
        let mut space = Self::default();
        for &Region { start, end, file, offset } in &sent.0 {
            space.insert(crate::Region { start, end, location: Location { file: FileId(file), offset } });
        }
        space
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sample {
    pub space: u32,
    #[serde(with = "flat")]
    pub registers: Vec<u64>,
    pub stack_bytes: u32,
    /// The address and the size of each piece that follows the stack.
    pub more: Vec<(u64, u32)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NameRequest {
    pub file: u32,
    pub offsets: Vec<u64>,
    /// For generated code, how often its place had been reused.
    pub generation: u32,
    pub wants_lines: bool,
    /// For the functions that have no name.
    pub file_name: String,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    /// Why the request failed, if it did.
    pub failure: String,
    pub cpu_time_ns: u64,
    pub loaded: Option<Loaded>,
    pub stacks: Vec<Stack>,
    pub arm_rule: crate::ArmRule,
    pub names: Vec<Name>,
    pub reuses: Vec<crate::Reuse>,
    pub symbols: Vec<Vec<Symbol>>,
    pub found: crate::probing::Found,
    /// Without these, the answer is not complete.
    pub wanted: Vec<crate::Part>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Loaded {
    pub build_id: Vec<u8>,
    pub segments: Vec<Segment>,
    pub debug_link: String,
    /// Its name in an archive, or nothing.
    pub member: String,
    /// Where the ELF file lies in what was opened.
    pub start: u64,
    pub end: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stack {
    #[serde(with = "flat")]
    calls: Vec<Call>,
    pub cut: Option<Cut>,
}

struct Call {
    /// With the top bit set if it is no return address.
    address: u64,
    sp: u64,
    fp: u64,
}

flat_record!(Call { address: u64, sp: u64, fp: u64 });

impl Stack {
    const INSTRUCTION: u64 = 1 << 63;

    pub(crate) fn new((calls, cut): (Vec<crate::Call>, Option<Cut>)) -> Self {
        let call = |crate::Call { address, sp, fp }| match address {
            Address::Instruction(address) => Call { address: address | Self::INSTRUCTION, sp, fp },
            Address::Return(address) => Call { address: address & !Self::INSTRUCTION, sp, fp },
        };
        Self { calls: calls.into_iter().map(call).collect(), cut }
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = crate::Call> {
        self.calls.iter().map(|&Call { address, sp, fp }| match address & Self::INSTRUCTION {
            0 => crate::Call { address: Address::Return(address), sp, fp },
            _ => crate::Call { address: Address::Instruction(address & !Self::INSTRUCTION), sp, fp },
        })
    }
}
