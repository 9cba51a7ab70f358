//! What the daemon and the helper say to each other. Both are the same program, so this format may change freely.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use prost::Message;
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::{Address, FileId, Location, Name, Region, Segment};

const MAX_FRAME_BYTES: usize = 64 << 20;
/// Linux's limit for one call.
const MAX_SLICES: usize = 1024;

#[derive(Message)]
pub(crate) struct Request {
    #[prost(oneof = "request::Kind", tags = "1, 2, 3, 4, 5")]
    pub kind: Option<request::Kind>,
}

pub(crate) mod request {
    #[derive(prost::Oneof)]
    pub(crate) enum Kind {
        /// With the file's descriptor.
        #[prost(message, tag = "1")]
        Load(super::LoadRequest),
        /// With the descriptor of what may be a debug file for this one.
        #[prost(uint32, tag = "2")]
        Attach(u32),
        /// With the descriptor of this JIT's map.
        #[prost(uint32, tag = "3")]
        LoadJitMap(u32),
        /// With the stacks as bulk, one after another.
        #[prost(message, tag = "4")]
        Unwind(super::UnwindRequest),
        #[prost(message, tag = "5")]
        Name(super::NameRequest),
    }
}

impl From<request::Kind> for Request {
    fn from(kind: request::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

#[derive(Message)]
pub(crate) struct LoadRequest {
    #[prost(uint32, tag = "1")]
    pub file: u32,
    /// Picks the member of an archive.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// If not empty, a file with another build id is refused.
    #[prost(bytes, tag = "3")]
    pub build_id: Vec<u8>,
}

#[derive(Message)]
pub(crate) struct UnwindRequest {
    #[prost(message, repeated, tag = "1")]
    pub spaces: Vec<Space>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
}

#[derive(Message)]
pub(crate) struct Space {
    /// Each region's start, end, file and offset.
    #[prost(fixed64, repeated, tag = "1")]
    words: Vec<u64>,
}

impl From<&crate::Space> for Space {
    fn from(space: &crate::Space) -> Self {
        let words = |&Region { start, end, location }| [start, end, location.file.0.into(), location.offset];
        Self { words: space.regions().iter().flat_map(words).collect() }
    }
}

impl From<&Space> for crate::Space {
    fn from(sent: &Space) -> Self {
        let mut space = Self::default();
        for &[start, end, file, offset] in sent.words.as_chunks().0 {
            space.insert(Region { start, end, location: Location { file: FileId(file as u32), offset } });
        }
        space
    }
}

#[derive(Message)]
pub(crate) struct Sample {
    #[prost(uint32, tag = "1")]
    pub space: u32,
    #[prost(fixed64, repeated, tag = "2")]
    pub registers: Vec<u64>,
    #[prost(uint32, tag = "3")]
    pub stack_bytes: u32,
}

#[derive(Clone, Message)]
pub(crate) struct NameRequest {
    #[prost(uint32, tag = "1")]
    pub file: u32,
    #[prost(uint64, repeated, tag = "2")]
    pub offsets: Vec<u64>,
    #[prost(bool, tag = "3")]
    pub wants_lines: bool,
}

#[derive(Message)]
pub(crate) struct Reply {
    /// Why the request failed, if it did.
    #[prost(string, tag = "1")]
    pub failure: String,
    #[prost(uint64, tag = "2")]
    pub cpu_time_ns: u64,
    #[prost(message, optional, tag = "3")]
    pub loaded: Option<Loaded>,
    #[prost(message, repeated, tag = "4")]
    pub stacks: Vec<Stack>,
    #[prost(message, repeated, tag = "5")]
    pub names: Vec<Name>,
}

#[derive(Message)]
pub(crate) struct Loaded {
    #[prost(bytes, tag = "1")]
    pub build_id: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    pub segments: Vec<Segment>,
    #[prost(string, tag = "3")]
    pub debug_link: String,
    /// Its name in an archive, or nothing.
    #[prost(string, tag = "4")]
    pub member: String,
    /// Where the ELF file lies in what was opened.
    #[prost(uint64, tag = "5")]
    pub start: u64,
    #[prost(uint64, tag = "6")]
    pub end: u64,
}

#[derive(Message)]
pub(crate) struct Stack {
    /// User addresses, with the top bit set on those that are no return address.
    #[prost(fixed64, repeated, tag = "1")]
    frames: Vec<u64>,
    #[prost(bool, tag = "2")]
    pub is_whole: bool,
    /// The stack pointer in its outermost frame.
    #[prost(fixed64, tag = "3")]
    pub top: u64,
}

impl Stack {
    const INSTRUCTION: u64 = 1 << 63;

    pub(crate) fn new((addresses, is_whole): (Vec<Address>, bool), top: u64) -> Self {
        let word = |address| match address {
            Address::Instruction(address) => address | Self::INSTRUCTION,
            Address::Return(address) => address & !Self::INSTRUCTION,
        };
        Self { frames: addresses.into_iter().map(word).collect(), is_whole, top }
    }

    pub(crate) fn addresses(&self) -> Vec<Address> {
        let address = |&word: &u64| match word & Self::INSTRUCTION {
            0 => Address::Return(word),
            _ => Address::Instruction(word & !Self::INSTRUCTION),
        };
        self.frames.iter().map(address).collect()
    }
}

/// Sends the sizes of a message and of its bulk, then both.
pub(super) fn send(
    socket: &UnixStream,
    message: &impl Message,
    bulk: &[&[u8]],
    file: Option<BorrowedFd>,
) -> io::Result<()> {
    let message = message.encode_to_vec();
    let sizes = [message.len(), bulk.iter().map(|part| part.len()).sum()].map(|size| (size as u32).to_le_bytes());
    let parts = [sizes.as_flattened(), &message].into_iter().chain(bulk.iter().copied());
    let mut slices: Vec<IoSlice> = parts.map(IoSlice::new).collect();
    let mut rest = &mut slices[..];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    while !rest.is_empty() {
        let some = &rest[..rest.len().min(MAX_SLICES)];
        let sent = retry_on_intr(|| rustix::net::sendmsg(socket, some, &mut control, SendFlags::NOSIGNAL))?;
        control.clear();
        IoSlice::advance_slices(&mut rest, sent);
    }
    Ok(())
}

/// Receives a message with its bulk, which lies in `buffer`, and its descriptor.
pub(super) fn receive<'a, M: Message + Default>(
    mut socket: &UnixStream,
    buffer: &'a mut Vec<u8>,
) -> io::Result<(M, &'a [u8], Option<OwnedFd>)> {
    let mut sizes = [[0; 4]; 2];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let slices = &mut [IoSliceMut::new(sizes.as_flattened_mut())];
    let first = retry_on_intr(|| rustix::net::recvmsg(socket, slices, &mut control, RecvFlags::CMSG_CLOEXEC))?.bytes;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    socket.read_exact(&mut sizes.as_flattened_mut()[first..])?;
    let [message_bytes, bulk_bytes] = sizes.map(|size| u32::from_le_bytes(size) as usize);
    let total = message_bytes + bulk_bytes;
    if total > MAX_FRAME_BYTES {
        return Err(io::Error::other("a message is too large"));
    }
    buffer.resize(buffer.len().max(total), 0);
    socket.read_exact(&mut buffer[..total])?;
    Ok((M::decode(&buffer[..message_bytes])?, &buffer[message_bytes..total], file))
}
