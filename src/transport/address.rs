//! The address of an adapter, with a port, and its form in C.

use std::{fmt, net::SocketAddr};

use dapl_cm::QpAddress;
use libc::sockaddr;

use crate::{
    error::{AddressFault, Error, Result, ensure},
    sys::SockAddr,
};

const MALFORMED: Error = Error::InvalidAddress(AddressFault::Malformed);
const UNSUPPORTED: Error = Error::InvalidAddress(AddressFault::Unsupported);

/// The family, the LID and the QPN.
const UCM_BYTES_BEFORE_GID: usize = 8;
const UNICAST_LIDS: std::ops::Range<u16> = 1..0xc000;
/// 0 and 1 are the management queue pairs, and the last number stands for multicast.
const ORDINARY_QPNS: std::ops::Range<u32> = 2..0xff_ffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Ip(SocketAddr),
    /// The queue pair that takes a ucm adapter's connection messages. The port is private to it.
    Ucm {
        qp: QpAddress,
        port: u16,
    },
}

impl Address {
    pub fn port(self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Ucm { port, .. } => port,
        }
    }

    pub fn with_port(mut self, new: u16) -> Self {
        match &mut self {
            Self::Ip(address) => address.set_port(new),
            Self::Ucm { port, .. } => *port = new,
        }
        self
    }

    pub fn socket_address(self) -> Option<SocketAddr> {
        if let Self::Ip(address) = self { Some(address) } else { None }
    }

    pub fn is_ipv4(self) -> bool {
        matches!(self, Self::Ip(SocketAddr::V4(_)))
    }

    /// `peer` as the adapter with this address reaches it, if that adapter can connect to it.
    pub fn peer_at(self, mut peer: Self) -> Result<Self> {
        let is_supported = match (self, &mut peer) {
            (Self::Ip(SocketAddr::V4(_)), Self::Ip(SocketAddr::V4(peer))) => {
                !peer.ip().is_multicast()
            }
            (Self::Ip(SocketAddr::V6(own)), Self::Ip(SocketAddr::V6(peer))) => {
                // A link-local peer is on our own link, whatever number its host has for that link.
                peer.set_scope_id(own.scope_id());
                !peer.ip().is_multicast()
            }
            (Self::Ucm { qp: own, .. }, Self::Ucm { qp: peer, .. }) => {
                let names_a_port = match own.lid {
                    0 => {
                        peer.lid = 0;
                        !peer.gid.is_unspecified() && !peer.gid.is_multicast()
                    }
                    _ => UNICAST_LIDS.contains(&peer.lid),
                };
                names_a_port && ORDINARY_QPNS.contains(&peer.qpn)
            }
            _ => false,
        };
        if is_supported { Ok(peer) } else { Err(UNSUPPORTED) }
    }

    /// A ucm address has no room for the port.
    pub fn to_c(self) -> SockAddr {
        match self {
            Self::Ip(address) => address.into(),
            Self::Ucm { qp, .. } => SockAddr::from_bytes(qp.to_ia_address()),
        }
    }

    /// With port 0.
    pub fn host_to_c(self) -> SockAddr {
        self.with_port(0).to_c()
    }

    /// Reads the address of a peer of the adapter with this address. The family cannot say how,
    /// because a ucm address has that of IPv6.
    ///
    /// # Safety
    /// `raw` is null, or points to a socket address or to a peer's IA address. On InfiniBand that
    /// may be cut down to a `sockaddr`, as it is by consumers that copy one.
    pub unsafe fn read_same_kind(self, raw: *const sockaddr) -> Result<Self> {
        let Self::Ucm { qp: own, .. } = self else {
            // SAFETY: the caller's promise.
            return unsafe { Self::read_ip(raw) }.map(Self::Ip);
        };
        ensure(!raw.is_null(), MALFORMED)?;
        let mut block = [0; QpAddress::BYTES];
        // SAFETY: the caller's promise. An IPv4 address is the one that is shorter than a block.
        unsafe {
            let is_ipv4 =
                i32::from(raw.cast::<libc::sa_family_t>().read_unaligned()) == libc::AF_INET;
            ensure(own.lid != 0 || !is_ipv4, UNSUPPORTED)?;
            let length = if own.lid == 0 { block.len() } else { UCM_BYTES_BEFORE_GID };
            raw.cast::<u8>().copy_to_nonoverlapping(block.as_mut_ptr(), length);
        }
        Ok(Self::Ucm { qp: QpAddress::from_block(&block), port: 0 })
    }

    /// # Safety
    /// `raw` is null, or points to a socket address as long as its family says.
    pub unsafe fn read_ip(raw: *const sockaddr) -> Result<SocketAddr> {
        ensure(!raw.is_null(), MALFORMED)?;
        // SAFETY: the caller's promise.
        unsafe { SockAddr::read(raw) }.ok_or(UNSUPPORTED)
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

/// Leaves port 0 out.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) if address.port() == 0 => address.ip().fmt(f),
            Self::Ip(address) => address.fmt(f),
            Self::Ucm { qp, port: 0 } => qp.fmt(f),
            Self::Ucm { qp, port } => write!(f, "{qp} port {port}"),
        }
    }
}
