//! The socket to which an app that starts during the capture hands its memory.
//!
//! It stands directly in /dev/shm, whose sticky bit protects it. A folder of our own could be made first by anyone.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;

use super::memory::{Memory, Use};
use super::registry::{Meeting, Registry};

pub const MEETING_PLACE: &str = "/dev/shm";
const PREFIX: &str = "hiprofiler-markers.";
const BACKLOG: i32 = 4096;
/// Connections that have sent nothing yet. An app that loses its place is found by the scanner, or is counted.
const MAX_WAITING: usize = 128;
const MAX_WAIT: Duration = Duration::from_secs(10);
const QUEUE_FULL: &str = "apps started faster than they were met, so that brief ones may be missing";
const RENEW_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// The socket's name, which is removed when this is dropped.
pub struct SocketPath(PathBuf);

impl Drop for SocketPath {
    fn drop(&mut self) {
        let _ = fs::unlink(&self.0);
    }
}

/// The name carries the tags, so that an app need not wait for an answer.
pub fn listen(tags: u64) -> io::Result<(OwnedFd, SocketPath)> {
    remove_stale_sockets();
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    let name = format!("{PREFIX}{tags:x}.{:016x}", u64::from_ne_bytes(random));
    // It gets its name only once it listens, since another daemon would take it for stale.
    let hidden = Path::new(MEETING_PLACE).join(format!(".{name}"));
    let socket = new_socket(SocketType::STREAM)?;
    net::bind(&socket, &SocketAddrUnix::new(&hidden)?)?;
    let mut path = SocketPath(hidden);
    net::listen(&socket, BACKLOG)?;
    let file = fs::open(&path.0, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let status = fs::fstat(&file)?;
    if FileType::from_raw_mode(status.st_mode) != FileType::Socket || status.st_uid != geteuid().as_raw() {
        return Err(io::Error::other("another user replaced the socket"));
    }
    let mode = Mode::from_raw_mode(if geteuid().is_root() { 0o666 } else { 0o600 });
    fs::chmod(format!("/proc/self/fd/{}", file.as_raw_fd()), mode)?;
    let public = Path::new(MEETING_PLACE).join(name);
    fs::renameat_with(fs::CWD, &path.0, fs::CWD, &public, RenameFlags::NOREPLACE)?;
    path.0 = public;
    Ok((socket, path))
}

fn new_socket(kind: SocketType) -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, kind, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)
}

/// Those of this user's daemons that were killed.
fn remove_stale_sockets() {
    // A socket of the wrong type gets another error from a capture that runs, which does not take it for an app.
    let refuses = |path: &Path| {
        new_socket(SocketType::DGRAM).and_then(|socket| net::connect(socket, &SocketAddrUnix::new(path)?))
            == Err(Errno::CONNREFUSED)
    };
    for entry in std::fs::read_dir(MEETING_PLACE).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|file| file.file_type().is_socket() && file.uid() == geteuid().as_raw());
        if is_ours && refuses(&entry.path()) {
            let _ = fs::unlink(entry.path());
        }
    }
}

/// Admits apps until the other end of the pipe `stop` is closed, and then those that had connected by then.
pub fn serve(socket: &OwnedFd, stop: &OwnedFd, registry: &Registry) {
    let mut waiting: VecDeque<(OwnedFd, Instant)> = VecDeque::new();
    let most = std::fs::read_to_string("/proc/sys/net/core/somaxconn").ok().and_then(|text| text.trim().parse().ok());
    let queue_length = most.unwrap_or(BACKLOG).min(BACKLOG) as usize + 1;
    loop {
        let watched = [stop, socket].into_iter().chain(waiting.iter().map(|(connection, _)| connection));
        let mut watched: Vec<PollFd> = watched.map(|file| PollFd::new(file, PollFlags::IN)).collect();
        let _ = poll(&mut watched, Some(&RENEW_CHECK));
        let is_last = !watched[0].revents().is_empty();
        registry.renew();
        waiting.retain(|(connection, _)| !receive(connection, registry));
        let accept = || net::accept_with(socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC).ok();
        let mut accepted = 0;
        for connection in std::iter::from_fn(accept).take(queue_length) {
            accepted += 1;
            waiting.extend((!receive(&connection, registry)).then(|| (connection, Instant::now())));
            let surplus = waiting.len().saturating_sub(MAX_WAITING);
            waiting.drain(..surplus).for_each(|(connection, _)| give_up(&connection, registry));
        }
        registry.lock().notes.lose(QUEUE_FULL, "times", (accepted == queue_length).into());
        // An app that has sent nothing by the end has not marked yet.
        while let Some((connection, _)) = waiting.pop_front_if(|(_, since)| since.elapsed() >= MAX_WAIT) {
            give_up(&connection, registry);
        }
        if is_last {
            return;
        }
        // Neither a flood of connections nor a lack of descriptors may make this spin.
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Returns whether the connection is done with.
fn receive(connection: &OwnedFd, registry: &Registry) -> bool {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut version = [0];
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    if net::recvmsg(connection, &mut [IoSliceMut::new(&mut version)], &mut control, flags).err() == Some(Errno::AGAIN) {
        return false;
    }
    let files = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => Some(files.collect::<Vec<_>>()),
        _ => None,
    });
    if let (Some([ring, switch]), [1], Some((pid, user))) = (files.as_deref(), version, peer(connection))
        && let (Some(ring), Some(switch)) = (Memory::map(ring, Use::Read), Memory::map(switch, Use::Write))
        && registry.admit(pid, user, ring, switch, Meeting::HandedOver)
    {
        return true;
    }
    give_up(connection, registry);
    true
}

fn give_up(connection: &OwnedFd, registry: &Registry) {
    if let Some((pid, user)) = peer(connection) {
        registry.miss(pid, user);
    }
}

/// The pid and the user that connected. Not rustix's call, which cannot hold the pid 0 of a process that is outside
/// our namespace.
fn peer(connection: &OwnedFd) -> Option<(u32, u32)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `peer`, and any bytes are a valid `ucred`.
    let status = unsafe {
        libc::getsockopt(connection.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    (status == 0 && peer.pid > 0).then_some((peer.pid as u32, peer.uid))
}
