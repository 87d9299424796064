//! The socket of a connection or a listener, which notices a dead peer and moves lists of segments.

use std::{
    io, mem,
    net::SocketAddr,
    ops::{Deref, DerefMut},
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr,
    time::Duration,
};

use iwarp::stream::memory::{IoVec, Readable, Writable};
use rustix::{
    io::{Errno, Result},
    net::{self, RecvFlags, sockopt},
};

use super::limits::{DEAD_AFTER, PROBE_AFTER, PROBE_EVERY};
use crate::sys::TcpSocket;

pub struct Socket(TcpSocket);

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

    pub fn listening(local: SocketAddr) -> Result<Self> {
        let socket = Self::new(local)?;
        socket.listen(local).map(|()| socket)
    }

    fn new(local: SocketAddr) -> Result<Self> {
        let socket = Self(TcpSocket::new(local)?);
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
        checked(unsafe { libc::setsockopt(self.as_fd().as_raw_fd(), level, option, value, size) })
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
        let (fd, flags) = (libc::c_long::from(self.as_fd().as_raw_fd()), libc::c_long::from(flags));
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

    /// Bytes written and not yet acknowledged. A shutdown counts as one.
    pub fn unacknowledged(&self) -> usize {
        let mut count: i32 = 0;
        // SAFETY: the request stores one integer. If it fails, the socket holds nothing.
        unsafe { libc::ioctl(self.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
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
            let (fd, to) = (self.as_fd().as_raw_fd(), ptr::from_mut::<libc::tcp_info>(&mut info));
            libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, to.cast(), &mut size);
            info
        };
        let silence = Duration::from_millis(info.tcpi_last_ack_recv.into());
        let is_dead = silence >= DEAD_AFTER && info.tcpi_retransmits.max(info.tcpi_probes) >= 2;
        if is_dead { Delivery::Unanswered } else { Delivery::Underway }
    }

    pub fn accept(&self) -> Result<(Self, SocketAddr)> {
        self.0.accept().map(|(socket, peer)| (Self(socket), peer))
    }
}

impl Deref for Socket {
    type Target = TcpSocket;

    fn deref(&self) -> &TcpSocket {
        &self.0
    }
}

impl DerefMut for Socket {
    fn deref_mut(&mut self) -> &mut TcpSocket {
        &mut self.0
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn checked(status: i32) -> Result<()> {
    let last = || Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::INVAL);
    if status == 0 { Ok(()) } else { Err(last()) }
}
