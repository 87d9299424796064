//! A TCP socket that never blocks, raises no signal and is closed on exec.

use std::{
    io, mem,
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr,
    time::Duration,
};

use iwarp::stream::memory::{IoVec, Readable, Writable};
use rustix::{
    event::epoll::{self, EventData, EventFlags},
    io::{Errno, Result},
    net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt},
};

use super::limits::{DEAD_AFTER, PROBE_AFTER, PROBE_EVERY};
use crate::sys::Descriptor;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct Socket {
    fd: Descriptor,
    /// What an epoll set watches it for. It is in at most one.
    interest: EventFlags,
}

/// What has become of the bytes that were written.
#[derive(PartialEq, Eq)]
pub enum Delivery {
    Acknowledged,
    /// The peer's host answers, though its window may be closed.
    Underway,
    Unanswered,
}

impl Socket {
    /// A socket that is to connect from `local`. It takes no port until then.
    pub fn outgoing(local: SocketAddr, type_of_service: Option<u8>) -> Result<Self> {
        let socket = Self::new(local)?;
        // Linux before 4.2 lacks this option. The bind then takes a port at once.
        let _ = socket.set(libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1i32);
        match (type_of_service, local) {
            (Some(tos), SocketAddr::V4(_)) => sockopt::set_ip_tos(&socket, tos)?,
            (Some(tos), SocketAddr::V6(_)) => sockopt::set_ipv6_tclass(&socket, tos.into())?,
            (None, _) => {}
        }
        net::bind(&socket, &local).map(|()| socket)
    }

    /// The sockets that it accepts inherit its options.
    pub fn listening(local: SocketAddr) -> Result<Self> {
        let socket = Self::new(local)?;
        net::bind(&socket, &local)?;
        net::listen(&socket, i32::MAX).map(|()| socket)
    }

    fn new(local: SocketAddr) -> Result<Self> {
        let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = Self::from(Descriptor::open(|| {
            net::socket_with(family, SocketType::STREAM, FLAGS, None)
        })?);
        // Consumers listen on ports of the ephemeral range, which a connection may have used.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
        sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
        let probes = (DEAD_AFTER - PROBE_AFTER).as_secs() / PROBE_EVERY.as_secs();
        sockopt::set_tcp_keepcnt(&socket, probes as u32)?;
        Ok(socket)
    }

    /// Linux resets a closed socket when data arrives for it, and discards what it has yet to
    /// deliver. This filter drops each incoming segment that carries data, and lets plain
    /// acknowledgements through, so the delivery goes on.
    pub fn drop_incoming_data(&self) {
        use libc::{
            BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_JGT, BPF_JMP, BPF_LD, BPF_LEN, BPF_MISC, BPF_RET,
            BPF_RSH, BPF_TAX, BPF_X,
        };
        let step = |code: u32, k| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k };
        let mut steps = [
            // The high half of byte 12 is the length of the TCP header, in words.
            step(BPF_LD | BPF_B | BPF_ABS, 12),
            step(BPF_ALU | BPF_AND, 0xf0),
            step(BPF_ALU | BPF_RSH, 2),
            step(BPF_MISC | BPF_TAX, 0),
            step(BPF_LD | BPF_LEN, 0),
            libc::sock_filter { jt: 1, ..step(BPF_JMP | BPF_JGT | BPF_X, 0) },
            step(BPF_RET, u32::MAX),
            step(BPF_RET, 0),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // Without the filter, delivery still goes on to a peer that sends nothing.
        let _ = self.set(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program);
    }

    fn set<T>(&self, level: i32, option: i32, value: T) -> Result<()> {
        let (value, size) = (ptr::from_ref(&value).cast(), size_of::<T>() as u32);
        // SAFETY: the pointer and the size are those of a value that the call only reads.
        checked(unsafe { libc::setsockopt(self.fd.as_raw_fd(), level, option, value, size) })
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

    pub fn peer_address(&self) -> Result<SocketAddr> {
        net::getpeername(self)?.ok_or(Errno::NOTCONN)?.try_into()
    }

    /// Within one host there is no congestion, and an algorithm that paces, such as BBR, only adds
    /// timers. Between hosts the administrator's choice stands.
    pub fn unpace_if_local(&self) {
        if let (Ok(peer), Ok(local)) = (self.peer_address(), self.local_address())
            && (peer.ip().is_loopback() || peer.ip() == local.ip())
        {
            // Every kernel has Reno, and lets anyone choose it. Failure costs only speed.
            let _ = sockopt::set_tcp_congestion(self, "reno");
        }
    }

    /// Makes the socket fit to connect again.
    pub fn reset(&self) {
        // If this fails, so does the next connect.
        let _ = net::connect_unspec(self);
        let _ = self.take_error();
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

    /// Whether the peer has closed or reset the connection, with nothing left to read.
    pub fn is_closed_by_peer(&self) -> bool {
        !matches!(net::recv(self, &mut [0], RecvFlags::PEEK), Ok((1, _)) | Err(Errno::AGAIN))
    }

    #[inline]
    pub fn read(&self, pieces: &[Writable<'_>]) -> io::Result<usize> {
        // SAFETY: the pieces are writable, and have the layout of `iovec`.
        unsafe { self.transfer(libc::SYS_recvfrom, libc::SYS_recvmsg, pieces, 0) }
    }

    #[inline]
    pub fn write(&self, pieces: &[Readable<'_>]) -> io::Result<usize> {
        // SAFETY: the pieces are readable, and have the layout of `iovec`.
        unsafe { self.transfer(libc::SYS_sendto, libc::SYS_sendmsg, pieces, libc::MSG_NOSIGNAL) }
    }

    /// Goes through `syscall`, since libc's own wrappers are points of thread cancellation.
    ///
    /// # Safety
    /// The pieces allow what the two calls do to them.
    #[inline]
    unsafe fn transfer<const WRITABLE: bool>(
        &self,
        plain: libc::c_long,
        vectored: libc::c_long,
        pieces: &[IoVec<'_, WRITABLE>],
        flags: i32,
    ) -> io::Result<usize> {
        let (fd, flags) = (libc::c_long::from(self.fd.as_raw_fd()), libc::c_long::from(flags));
        // SAFETY: the caller vouches for the pieces, and zeroes are a message with no name.
        let count = unsafe {
            if let [piece] = pieces {
                libc::syscall(plain, fd, piece.as_ptr(), piece.len(), flags, 0usize, 0usize)
            } else {
                let mut message: libc::msghdr = mem::zeroed();
                message.msg_iov = pieces.as_ptr().cast_mut().cast();
                message.msg_iovlen = pieces.len() as _;
                libc::syscall(vectored, fd, &raw mut message, flags)
            }
        };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }

    /// Unlike a close, this works although a forked child holds the socket too.
    pub fn shut_down(&self, how: Shutdown) {
        // Fails only if the connection is gone already.
        let _ = net::shutdown(self, how);
    }

    /// Bytes written and not yet acknowledged. A shutdown counts as one.
    pub fn unacknowledged(&self) -> usize {
        let mut count: i32 = 0;
        // SAFETY: the request stores one integer. If it fails, the socket holds nothing.
        unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
        count as usize
    }

    /// Keepalive is silent while bytes are underway, and `TCP_USER_TIMEOUT` would also end the
    /// connection of a live peer that keeps its window closed. So this asks `TCP_INFO` whether the peer still answers.
    pub fn delivery(&self) -> Delivery {
        if self.unacknowledged() == 0 {
            return Delivery::Acknowledged;
        }
        // SAFETY: the structure holds only integers, and the kernel fills at most `size` bytes.
        let info = unsafe {
            let (mut info, mut size) = (mem::zeroed(), size_of::<libc::tcp_info>() as u32);
            let (fd, to) = (self.fd.as_raw_fd(), ptr::from_mut::<libc::tcp_info>(&mut info));
            libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, to.cast(), &mut size);
            info
        };
        let silence = Duration::from_millis(info.tcpi_last_ack_recv.into());
        let is_dead = silence >= DEAD_AFTER && info.tcpi_retransmits.max(info.tcpi_probes) >= 2;
        if is_dead { Delivery::Unanswered } else { Delivery::Underway }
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

impl From<Descriptor> for Socket {
    fn from(fd: Descriptor) -> Self {
        Self { fd, interest: EventFlags::empty() }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn checked(status: i32) -> Result<()> {
    let last = || Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::INVAL);
    if status == 0 { Ok(()) } else { Err(last()) }
}
