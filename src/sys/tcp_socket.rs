//! A TCP socket that never blocks, raises no signal and is closed on exec.
#![forbid(unsafe_code)]

use std::{
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
};

use rustix::{
    event::epoll::{self, EventData, EventFlags},
    io::{Errno, Result},
    net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt},
};

use super::Descriptor;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct TcpSocket {
    fd: Descriptor,
    /// What an epoll set watches it for. It is in at most one.
    interest: EventFlags,
}

impl TcpSocket {
    /// An unbound socket of the family of `like`.
    pub fn new(like: SocketAddr) -> Result<Self> {
        let family = if like.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = Self::from(Descriptor::open(|| {
            net::socket_with(family, SocketType::STREAM, FLAGS, None)
        })?);
        // Consumers listen on ports of the ephemeral range, which a connection may have used.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        Ok(socket)
    }

    /// The sockets that it accepts inherit its options.
    pub fn listen(&self, local: SocketAddr) -> Result<()> {
        net::bind(self, &local)?;
        net::listen(self, i32::MAX)
    }

    pub fn accept(&self) -> Result<(Self, SocketAddr)> {
        let mut peer = None;
        let accept = || {
            net::acceptfrom_with(self, FLAGS).map(|(fd, from)| {
                peer = from;
                fd
            })
        };
        let fd = Descriptor::open(accept)?;
        Ok((fd.into(), peer.ok_or(Errno::CONNABORTED)?.try_into()?))
    }

    /// Starts connecting. How that went shows in the first write.
    pub fn connect(&self, peer: SocketAddr) -> Result<()> {
        match net::connect(self, &peer) {
            Err(Errno::INPROGRESS) => Ok(()),
            other => other,
        }
    }

    /// Makes the socket fit to connect again.
    pub fn reset(&self) {
        // If this fails, so does the next connect.
        let _ = net::connect_unspec(self);
        let _ = self.take_error();
    }

    pub fn peer_address(&self) -> Result<SocketAddr> {
        net::getpeername(self)?.ok_or(Errno::NOTCONN)?.try_into()
    }

    pub fn local_address(&self) -> Result<SocketAddr> {
        net::getsockname(self)?.try_into()
    }

    pub fn take_error(&self) -> Result<()> {
        sockopt::socket_error(self)?
    }

    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        net::send(self, bytes, SendFlags::NOSIGNAL)
    }

    pub fn receive(&self, bytes: &mut [u8]) -> Result<usize> {
        net::recv(self, bytes, RecvFlags::empty()).map(|(count, _)| count)
    }

    /// Unlike a close, this works although a forked child holds the socket too.
    pub fn shut_down(&self, how: Shutdown) {
        // Fails only if the connection is gone already.
        let _ = net::shutdown(self, how);
    }

    /// Has `set` watch the socket for `interest`; with none, takes it out of the set.
    #[inline]
    pub fn watch(&mut self, set: BorrowedFd<'_>, token: u32, interest: EventFlags) -> Result<()> {
        let data = EventData::new_u64(token.into());
        match (self.interest.is_empty(), interest.is_empty()) {
            _ if self.interest == interest => return Ok(()),
            (true, _) => epoll::add(set, &self.fd, data, interest)?,
            (_, true) => epoll::delete(set, &self.fd)?,
            _ => epoll::modify(set, &self.fd, data, interest)?,
        }
        self.interest = interest;
        Ok(())
    }

    /// A close alone would leave the socket in the set while a forked child holds it.
    pub fn unwatch(&mut self, set: BorrowedFd<'_>) {
        // Taking a socket out of its set cannot fail.
        let _ = self.watch(set, 0, EventFlags::empty());
    }
}

impl From<Descriptor> for TcpSocket {
    fn from(fd: Descriptor) -> Self {
        Self { fd, interest: EventFlags::empty() }
    }
}

impl AsFd for TcpSocket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
