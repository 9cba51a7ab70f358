//! A connection, with what the kernel says of its other end.

use std::io;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tonic::transport::server::Connected;

#[derive(Debug, Clone)]
pub enum Peer {
    /// As they were when the peer connected. `groups` includes `gid`.
    Unix {
        uid: u32,
        gid: u32,
        groups: Arc<[u32]>,
    },
    Tcp,
}

trait Socket: AsyncRead + AsyncWrite + Send {}
impl<S: AsyncRead + AsyncWrite + Send> Socket for S {}

pub struct Connection {
    socket: Pin<Box<dyn Socket>>,
    peer: Peer,
    /// Dropped when the connection ends.
    _guard: Box<dyn Send>,
}

impl Connection {
    pub fn unix(socket: UnixStream, guard: impl Send + 'static) -> io::Result<Self> {
        let credentials = socket.peer_cred()?;
        let (uid, gid) = (credentials.uid(), credentials.gid());
        let groups = supplementary_groups(&socket).into_iter().chain([gid]).collect();
        hiprofiler_seam::widen_send_buffer(&socket);
        Ok(Self { socket: Box::pin(socket), peer: Peer::Unix { uid, gid, groups }, _guard: Box::new(guard) })
    }

    pub fn tcp(socket: TcpStream, guard: impl Send + 'static) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { socket: Box::pin(socket), peer: Peer::Tcp, _guard: Box::new(guard) })
    }
}

/// Empty before Linux 4.13, which then admits by the primary group alone.
fn supplementary_groups(socket: &UnixStream) -> Vec<u32> {
    let mut groups = vec![0u32; 64];
    for _ in 0..2 {
        let mut size = size_of_val(groups.as_slice()) as libc::socklen_t;
        // SAFETY: the kernel writes at most `size` bytes, which is what `groups` holds.
        let result = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &mut size,
            )
        };
        // When the list was too short, the size is the one that is needed.
        groups.resize(size as usize / size_of::<u32>(), 0);
        if result == 0 {
            return groups;
        }
    }
    Vec::new()
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_shutdown(context)
    }
}
