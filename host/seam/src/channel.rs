//! Frames on a stream socket: two 32-bit little-endian sizes, a protobuf message, and a bulk of bytes.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use prost::Message;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};

const SIZES_BYTES: usize = 8;
/// Small, so that a large bulk is read straight to where it is wanted.
const READ_AHEAD_BYTES: usize = 4096;
/// Frames are held back until this much waits, or until a flush.
const SEND_AT_BYTES: usize = 32 << 10;
const SOCKET_BUFFER_BYTES: usize = 1 << 20;
/// How often a blocked call looks at its deadline.
const DEADLINE_TICK: Duration = Duration::from_millis(500);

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
    Malformed(#[from] prost::DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One end of the seam.
#[derive(Debug)]
pub struct Channel {
    socket: UnixStream,
    received: BytesMut,
    /// The size of the last message's bulk, until it is read.
    unread_bulk: usize,
    unsent: Vec<u8>,
    deadline: Option<Instant>,
}

impl Channel {
    /// An end that waits for as long as it takes.
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, received: BytesMut::new(), unread_bulk: 0, unsent: Vec::new(), deadline: None }
    }

    /// The daemon's end, which heeds [`set_deadline`](Self::set_deadline), and the socket for the worker's.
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
    pub fn send(&mut self, message: &impl Message, bulk: &[u8]) -> Result<(), ChannelError> {
        self.queue(message, bulk)?;
        self.flush()
    }

    /// Sends a frame, or holds a small one back so that many share a system call.
    pub fn queue(&mut self, message: &impl Message, bulk: &[u8]) -> Result<(), ChannelError> {
        for size in [message.encoded_len(), bulk.len()] {
            let size = u32::try_from(size).map_err(|_| ChannelError::TooLarge { size, limit: u32::MAX as usize })?;
            self.unsent.extend_from_slice(&size.to_le_bytes());
        }
        message.encode(&mut self.unsent).expect("a Vec has room for any message");
        if self.unsent.len() + bulk.len() >= SEND_AT_BYTES {
            return self.send_unsent_with(bulk);
        }
        self.unsent.extend_from_slice(bulk);
        Ok(())
    }

    /// Sends the frames that were held back.
    pub fn flush(&mut self) -> Result<(), ChannelError> {
        self.send_unsent_with(&[])
    }

    /// Receives a message of at most `limit` bytes, and the size of its bulk, which is skipped unless it is read next.
    pub fn receive<M: Message + Default>(&mut self, limit: usize) -> Result<(M, usize), ChannelError> {
        while self.unread_bulk > 0 {
            self.read_bulk_into(&mut [0; READ_AHEAD_BYTES][..self.unread_bulk.min(READ_AHEAD_BYTES)])?;
        }
        self.fill(SIZES_BYTES)?;
        let (size, bulk_size) = (self.received.get_u32_le() as usize, self.received.get_u32_le() as usize);
        if size > limit {
            return Err(ChannelError::TooLarge { size, limit });
        }
        self.fill(size)?;
        self.unread_bulk = bulk_size;
        Ok((M::decode(self.received.split_to(size))?, bulk_size))
    }

    /// Appends the last message's bulk to `to`. The caller has checked `size`.
    pub fn read_bulk(&mut self, size: usize, to: &mut Vec<u8>) -> Result<(), ChannelError> {
        self.unread_bulk -= size;
        let end = to.len() + size;
        to.reserve_exact(size);
        to.extend_from_slice(&self.received.split_to(size.min(self.received.len())));
        while to.len() < end {
            let filled = to.len();
            let room = &mut to.spare_capacity_mut()[..end - filled];
            let count =
                self.retry(|| rustix::net::recv(&self.socket, &mut *room, RecvFlags::WAITALL).map(|got| got.1))?;
            // SAFETY: the kernel wrote `count` bytes at the start of the spare capacity, and no more than it has.
            unsafe { to.set_len(filled + count) };
        }
        Ok(())
    }

    /// Fills `to` from the last message's bulk, which is no smaller.
    pub fn read_bulk_into(&mut self, to: &mut [u8]) -> Result<(), ChannelError> {
        self.unread_bulk -= to.len();
        let mut filled = to.len().min(self.received.len());
        self.received.copy_to_slice(&mut to[..filled]);
        while filled < to.len() {
            let room = &mut to[filled..];
            filled +=
                self.retry(|| rustix::net::recv(&self.socket, &mut *room, RecvFlags::WAITALL).map(|got| got.1))?;
        }
        Ok(())
    }

    fn fill(&mut self, size: usize) -> Result<(), ChannelError> {
        let mut piece = [0; READ_AHEAD_BYTES];
        while self.received.len() < size {
            let count = self.retry(|| rustix::io::read(&self.socket, &mut piece))?;
            self.received.extend_from_slice(&piece[..count]);
        }
        Ok(())
    }

    fn send_unsent_with(&mut self, bulk: &[u8]) -> Result<(), ChannelError> {
        let mut left = self.unsent.len() + bulk.len();
        let mut parts = &mut [IoSlice::new(&self.unsent), IoSlice::new(bulk)][..];
        while left > 0 {
            let mut no_descriptors = SendAncillaryBuffer::default();
            let count =
                self.retry(|| rustix::net::sendmsg(&self.socket, parts, &mut no_descriptors, SendFlags::NOSIGNAL))?;
            IoSlice::advance_slices(&mut parts, count);
            left -= count;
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
    use crate::Log;

    fn log(text: &str) -> Log {
        Log { level: 1, text: text.into() }
    }

    #[test]
    fn frames_of_every_size_arrive_whole_and_in_order() {
        let (mut ours, theirs) = Channel::pair().unwrap();
        let bulks = || [0, 1, 4000, 5000, 40_000, 0, 5_000_000, 3].map(|size| (0..size).map(|n| (n % 251) as u8));
        let sender = std::thread::spawn(move || {
            let mut theirs = Channel::new(theirs);
            for bulk in bulks() {
                theirs.queue(&log("x"), &bulk.collect::<Vec<u8>>()).unwrap();
            }
            theirs.flush().unwrap();
        });
        for bulk in bulks() {
            let (message, size) = ours.receive::<Log>(100).unwrap();
            let mut received = vec![9];
            ours.read_bulk(size, &mut received).unwrap();
            assert_eq!(message, log("x"));
            assert!(received.into_iter().eq([9].into_iter().chain(bulk)));
        }
        sender.join().unwrap();
        assert!(matches!(ours.receive::<Log>(100), Err(ChannelError::Closed)));
    }

    #[test]
    fn a_bulk_is_read_in_place_or_skipped() {
        let (mut ours, theirs) = Channel::pair().unwrap();
        let mut theirs = Channel::new(theirs);
        [1, 2, 3].into_iter().for_each(|byte| ours.send(&log("x"), &[byte; 10_000]).unwrap());
        let mut place = [0; 10_000];
        for byte in [1, 2, 3] {
            assert_eq!(theirs.receive::<Log>(100).unwrap(), (log("x"), place.len()));
            if byte != 2 {
                theirs.read_bulk_into(&mut place).unwrap();
                assert_eq!(place, [byte; 10_000]);
            }
        }
    }

    #[test]
    fn an_oversized_message_is_refused_from_its_size_alone() {
        let (mut ours, mut theirs) = Channel::pair().unwrap();
        io::Write::write_all(&mut theirs, &[0xff; SIZES_BYTES]).unwrap();
        assert!(matches!(ours.receive::<Log>(100), Err(ChannelError::TooLarge { limit: 100, .. })));
    }

    #[test]
    fn silence_ends_at_the_deadline() {
        let (mut ours, _theirs) = Channel::pair().unwrap();
        ours.set_deadline(Instant::now() + Duration::from_millis(10));
        assert!(matches!(ours.receive::<Log>(100), Err(ChannelError::TimedOut)));
    }
}
