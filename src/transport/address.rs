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

    pub fn to_c(self) -> SockAddr {
        match self {
            Self::Ip(address) => address.into(),
            Self::Ucm { qp, port } => SockAddr::from_bytes(qp.to_ia_address(port)),
        }
    }

    /// With port 0.
    pub fn host_to_c(self) -> SockAddr {
        self.with_port(0).to_c()
    }

    /// Reads an address of the same kind as this one, with its port. The family cannot say how,
    /// because a ucm address has that of IPv6.
    ///
    /// # Safety
    /// `raw` is null, or points to a socket address or to a ucm address.
    pub unsafe fn read_same_kind(self, raw: *const sockaddr) -> Result<Self> {
        ensure(!raw.is_null(), MALFORMED)?;
        // SAFETY: the caller's promise.
        let Some(address) = (unsafe { SockAddr::read(raw) }) else { return Err(UNSUPPORTED) };
        match (self, address) {
            (Self::Ip(_), _) => Ok(address.into()),
            (Self::Ucm { .. }, SocketAddr::V4(_)) => Err(UNSUPPORTED),
            // SAFETY: an address of this family is as long as a ucm address.
            (Self::Ucm { .. }, SocketAddr::V6(_)) => Ok(unsafe { read_ucm(raw, QpAddress::BYTES) }),
        }
    }

    /// [`Self::read_same_kind`] for `dat_ep_connect`, which has no use for the port.
    ///
    /// # Safety
    /// As there. On InfiniBand a ucm address may also have any family, and be cut down to a
    /// `sockaddr`, as it is by consumers that copy one.
    pub unsafe fn read_host(self, raw: *const sockaddr) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Ucm { qp, .. } if qp.lid != 0 && !raw.is_null() => {
                    Ok(read_ucm(raw, UCM_BYTES_BEFORE_GID))
                }
                _ => self.read_same_kind(raw),
            }
        }
    }

    /// Whether a service point of the adapter with this address can listen at `wanted`.
    pub fn can_listen_at(self, wanted: Self) -> bool {
        match (self, wanted) {
            (Self::Ip(own), Self::Ip(it)) => it.ip() == own.ip() || it.ip().is_unspecified(),
            _ => wanted.with_port(0) == self,
        }
    }
}

/// # Safety
/// `raw` has `length` bytes, which is at most a whole address. The rest counts as zero.
unsafe fn read_ucm(raw: *const sockaddr, length: usize) -> Address {
    let mut block = [0; QpAddress::BYTES];
    // SAFETY: the caller's promise.
    unsafe { raw.cast::<u8>().copy_to_nonoverlapping(block.as_mut_ptr(), length) };
    Address::Ucm { qp: QpAddress::from_block(&block), port: QpAddress::port_of_ia_address(&block) }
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
