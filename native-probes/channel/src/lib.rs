//! Remote calls between the daemon and the processes that it confines.
//!
//! A frame on the socket is two 32-bit little-endian sizes, a message in MessagePack, and a bulk of bytes. The bulk
//! is sent from where it lies, and read to where it is wanted.

pub mod flat;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const SIZES_BYTES: usize = 8;
/// Small, so that a large bulk is read straight to where it is wanted.
const READ_AHEAD_BYTES: usize = 4096;
/// Frames are held back until this much waits, or until a flush.
const SEND_AT_BYTES: usize = 32 << 10;
const SOCKET_BUFFER_BYTES: usize = 1 << 20;
/// Linux's limit for one call.
const MAX_SLICES: usize = 1024;
/// How often a blocked call looks at its deadline.
const DEADLINE_TICK: Duration = Duration::from_millis(500);
/// No type is nested so deeply, but a decoder also descends into the fields that it skips.
const MAX_DEPTH: usize = 32;

/// Why the channel can no longer be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ChannelError {
    #[error("the other end has closed the socket")]
    Closed,
    #[error("the other end did not answer in time")]
    TimedOut,
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a message cannot be decoded: {0}")]
    Malformed(#[from] rmp_serde::decode::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A message's bytes. A struct's fields go by position, and an enum's cases by name.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(&mut bytes, message);
    bytes
}

fn encode_into(bytes: &mut Vec<u8>, message: &impl Serialize) {
    rmp_serde::encode::write(bytes, message).expect("a Vec has room for any message");
}

/// The message in bytes that are not trusted.
pub fn decode<'a, M: Deserialize<'a>>(bytes: &'a [u8]) -> Result<M, ChannelError> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_DEPTH);
    Ok(M::deserialize(&mut decoder)?)
}

/// One end of a socket.
#[derive(Debug)]
pub struct Channel {
    socket: UnixStream,
    /// What was read ahead, of which `taken` bytes have been used.
    ahead: Vec<u8>,
    taken: usize,
    message: Vec<u8>,
    unsent: Vec<u8>,
    deadline: Option<Instant>,
}

impl Channel {
    /// An end that waits for as long as it takes.
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, ahead: Vec::new(), taken: 0, message: Vec::new(), unsent: Vec::new(), deadline: None }
    }

    /// The daemon's end, which heeds [`set_deadline`](Self::set_deadline), and the socket for the other.
    pub fn pair() -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(DEADLINE_TICK))?;
        ours.set_write_timeout(Some(DEADLINE_TICK))?;
        widen_send_buffer(&ours);
        widen_send_buffer(&theirs);
        Ok((Self::new(ours), theirs))
    }

    /// After this, sending and receiving fail with [`ChannelError::TimedOut`].
    pub fn set_deadline(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
    }

    /// Sends a frame, and any that were held back.
    pub fn send(&mut self, message: &impl Serialize, bulk: &[u8]) -> Result<(), ChannelError> {
        self.queue(message, bulk)?;
        self.flush()
    }

    /// Likewise, for what [`encode`] made.
    pub fn send_encoded(&mut self, message: &[u8], bulk: &[u8]) -> Result<(), ChannelError> {
        self.unsent.extend(sizes(message.len(), bulk.len())?);
        self.send_unsent_with(&[message, bulk], None)
    }

    /// Sends a frame whose bulk lies in many places, and with it an open file.
    pub fn send_gathered(
        &mut self,
        message: &impl Serialize,
        bulk: &[&[u8]],
        file: Option<BorrowedFd>,
    ) -> Result<(), ChannelError> {
        self.hold_back(message, bulk.iter().map(|part| part.len()).sum())?;
        self.send_unsent_with(bulk, file)
    }

    /// Sends a frame, or holds a small one back so that many share a system call.
    pub fn queue(&mut self, message: &impl Serialize, bulk: &[u8]) -> Result<(), ChannelError> {
        self.hold_back(message, bulk.len())?;
        if self.unsent.len() + bulk.len() >= SEND_AT_BYTES {
            return self.send_unsent_with(&[bulk], None);
        }
        self.unsent.extend_from_slice(bulk);
        Ok(())
    }

    /// Sends the frames that were held back.
    pub fn flush(&mut self) -> Result<(), ChannelError> {
        self.send_unsent_with(&[], None)
    }

    /// Receives a message of at most `limit` bytes, and the size of its bulk, which must be [`read`](Self::read) next.
    pub fn receive<M: DeserializeOwned>(&mut self, limit: usize) -> Result<(M, usize), ChannelError> {
        let mut bytes = std::mem::take(&mut self.message);
        bytes.clear();
        self.read(SIZES_BYTES, &mut bytes)?;
        let [size, bulk_size] = [0, 1].map(|half| u32::from_le_bytes(bytes.as_chunks().0[half]) as usize);
        if size > limit {
            return Err(ChannelError::TooLarge { size, limit });
        }
        self.read(size, &mut bytes)?;
        self.message = bytes;
        Ok((decode(&self.message[SIZES_BYTES..])?, bulk_size))
    }

    /// Waits for a frame, and returns the file that comes with it, which `receive` alone would close. The two ends must
    /// take turns, so that nothing has been read ahead.
    pub fn receive_file(&mut self) -> Result<Option<OwnedFd>, ChannelError> {
        let (mut start, mut space) = ([0; SIZES_BYTES], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut files = RecvAncillaryBuffer::new(&mut space);
        let count = self.retry(|| {
            let slices = &mut [IoSliceMut::new(&mut start)];
            rustix::net::recvmsg(&self.socket, slices, &mut files, RecvFlags::CMSG_CLOEXEC).map(|got| got.bytes)
        })?;
        self.ahead.extend_from_slice(&start[..count]);
        Ok(files.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        }))
    }

    /// Appends the next `size` bytes to `to`. The caller has checked `size`.
    pub fn read(&mut self, size: usize, to: &mut Vec<u8>) -> Result<(), ChannelError> {
        let end = to.len() + size;
        to.reserve_exact(size);
        loop {
            let count = (end - to.len()).min(self.ahead.len() - self.taken);
            to.extend_from_slice(&self.ahead[self.taken..][..count]);
            self.taken += count;
            match end - to.len() {
                0 => return Ok(()),
                1..READ_AHEAD_BYTES => self.read_ahead()?,
                missing => self.append(missing, RecvFlags::WAITALL, to)?,
            }
        }
    }

    fn read_ahead(&mut self) -> Result<(), ChannelError> {
        let mut ahead = std::mem::take(&mut self.ahead);
        ahead.clear();
        self.taken = 0;
        self.append(READ_AHEAD_BYTES, RecvFlags::empty(), &mut ahead)?;
        self.ahead = ahead;
        Ok(())
    }

    fn append(&self, at_most: usize, flags: RecvFlags, to: &mut Vec<u8>) -> Result<(), ChannelError> {
        to.reserve(at_most);
        let room = &mut to.spare_capacity_mut()[..at_most];
        let count = self.retry(|| rustix::net::recv(&self.socket, &mut *room, flags).map(|got| got.0.0.len()))?;
        // SAFETY: the kernel wrote `count` bytes at the start of the spare capacity, and no more than it has.
        unsafe { to.set_len(to.len() + count) };
        Ok(())
    }

    fn hold_back(&mut self, message: &impl Serialize, bulk_size: usize) -> Result<(), ChannelError> {
        self.message.clear();
        encode_into(&mut self.message, message);
        self.unsent.extend(sizes(self.message.len(), bulk_size)?);
        self.unsent.extend_from_slice(&self.message);
        Ok(())
    }

    fn send_unsent_with(&mut self, more: &[&[u8]], file: Option<BorrowedFd>) -> Result<(), ChannelError> {
        let parts = [&self.unsent[..]].into_iter().chain(more.iter().copied());
        let mut slices: Vec<_> = parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
        let mut rest = &mut slices[..];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut files = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            files.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        while !rest.is_empty() {
            let some = &rest[..rest.len().min(MAX_SLICES)];
            let count = self.retry(|| rustix::net::sendmsg(&self.socket, some, &mut files, SendFlags::NOSIGNAL))?;
            files.clear();
            IoSlice::advance_slices(&mut rest, count);
        }
        self.unsent.clear();
        Ok(())
    }

    fn retry(&self, mut transfer: impl FnMut() -> rustix::io::Result<usize>) -> Result<usize, ChannelError> {
        loop {
            if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(ChannelError::TimedOut);
            }
            match transfer() {
                Ok(0) | Err(Errno::PIPE | Errno::CONNRESET) => return Err(ChannelError::Closed),
                Ok(count) => return Ok(count),
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(error) => return Err(ChannelError::Io(error.into())),
            }
        }
    }
}

fn sizes(message: usize, bulk: usize) -> Result<[u8; SIZES_BYTES], ChannelError> {
    match (message.max(bulk), u32::MAX as usize) {
        (size, limit) if size > limit => Err(ChannelError::TooLarge { size, limit }),
        _ => Ok((message as u64 | (bulk as u64) << 32).to_le_bytes()),
    }
}

/// Only for speed: a whole batch then crosses without a switch of tasks. Without root, `wmem_max` limits it.
pub fn widen_send_buffer(socket: impl AsFd) {
    let _ = rustix::net::sockopt::set_socket_send_buffer_size_force(&socket, SOCKET_BUFFER_BYTES)
        .or_else(|_| rustix::net::sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES));
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_of_every_size_arrive_whole_and_in_order() {
        let (mut ours, theirs) = Channel::pair().unwrap();
        let bulks = || [0, 1, 4000, 5000, 40_000, 0, 5_000_000, 3].map(|size| (0..size).map(|n| (n % 251) as u8));
        let text = |size: usize| "x".repeat(size.min(50_000));
        let sender = std::thread::spawn(move || {
            let mut theirs = Channel::new(theirs);
            for bulk in bulks() {
                theirs.queue(&text(bulk.len()), &bulk.collect::<Vec<u8>>()).unwrap();
            }
            theirs.flush().unwrap();
        });
        for bulk in bulks() {
            let (message, size) = ours.receive::<String>(1 << 20).unwrap();
            let mut received = vec![9];
            ours.read(size, &mut received).unwrap();
            assert_eq!(message, text(bulk.len()));
            assert!(received.into_iter().eq([9].into_iter().chain(bulk)));
        }
        sender.join().unwrap();
        assert!(matches!(ours.receive::<String>(100), Err(ChannelError::Closed)));
    }

    #[test]
    fn a_file_and_a_bulk_in_more_parts_than_one_call_takes_arrive() {
        let (mut ours, theirs) = Channel::pair().unwrap();
        let (mut theirs, (reader, mut writer)) = (Channel::new(theirs), io::pipe().unwrap());
        for file in [Some(reader.as_fd()), None] {
            ours.send_gathered(&7, &[&b"ab"[..]; 3000], file).unwrap();
            let (received, mut bulk) = (theirs.receive_file().unwrap(), Vec::new());
            assert_eq!(theirs.receive::<u32>(100).unwrap(), (7, 6000));
            theirs.read(6000, &mut bulk).unwrap();
            assert_eq!((bulk, received.is_some()), (b"ab".repeat(3000), file.is_some()));
            io::Write::write_all(&mut writer, b"x").unwrap();
            assert!(received.is_none_or(|file| rustix::io::read(file, &mut [0; 8]) == Ok(1)));
        }
    }

    #[test]
    fn an_oversized_message_is_refused_from_its_size_alone() {
        let (mut ours, mut theirs) = Channel::pair().unwrap();
        io::Write::write_all(&mut theirs, &[0xff; SIZES_BYTES]).unwrap();
        assert!(matches!(ours.receive::<String>(100), Err(ChannelError::TooLarge { limit: 100, .. })));
    }

    #[test]
    fn lists_in_lists_do_not_exhaust_the_stack() {
        const LIST_OF_ONE: u8 = 0x91;
        let error = decode::<serde::de::IgnoredAny>(&[LIST_OF_ONE; 200_000]).unwrap_err();
        assert!(matches!(error, ChannelError::Malformed(rmp_serde::decode::Error::DepthLimitExceeded)));
    }

    #[test]
    fn silence_ends_at_the_deadline() {
        let (mut ours, _theirs) = Channel::pair().unwrap();
        ours.set_deadline(Instant::now() + Duration::from_millis(10));
        assert!(matches!(ours.receive::<String>(100), Err(ChannelError::TimedOut)));
    }
}
