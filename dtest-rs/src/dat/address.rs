//! The addresses of interface adapters.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

use serde::{Deserialize, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Address {
    Ip(IpAddr),
    Ucm(UcmAddress),
}

/// The queue pair that takes a ucm adapter's connection messages. Each process has its own.
///
/// It travels in a `sockaddr_in6`: the LID as the port, the QPN as the flow label, and the GID as
/// the address.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct UcmAddress {
    pub lid: u16,
    pub qpn: u32,
    pub gid: Ipv6Addr,
    /// The port, the service level and the queue pair's type, which lie where the scope would.
    #[serde(skip)]
    pub scope: [u8; 4],
}

impl Address {
    /// # Safety
    /// `address` is null, or points to a `sockaddr_in6` if `is_ucm`, or else to a socket address as
    /// large as its family needs.
    pub(super) unsafe fn read(address: *const libc::sockaddr, is_ucm: bool) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let family = address.as_ref()?.sa_family.into();
            let wide = || address.cast::<libc::sockaddr_in6>().read_unaligned();
            match family {
                // The family is 0 in the address of a peer's endpoint.
                _ if is_ucm => Some(Self::Ucm(UcmAddress {
                    lid: u16::from_be(wide().sin6_port),
                    qpn: u32::from_be(wide().sin6_flowinfo),
                    gid: wide().sin6_addr.s6_addr.into(),
                    scope: wide().sin6_scope_id.to_ne_bytes(),
                })),
                libc::AF_INET => {
                    let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                    Some(Self::Ip(address.sin_addr.s_addr.to_ne_bytes().into()))
                }
                libc::AF_INET6 => Some(Self::Ip(wide().sin6_addr.s6_addr.into())),
                _ => None,
            }
        }
    }

    /// As `dat_ep_connect` takes it. `scope` is the link of an IPv6 link-local address.
    pub(super) fn to_sockaddr(self, scope: u32) -> libc::sockaddr_in6 {
        let (family, port, flow, address, scope) = match self {
            // The flow label lies where a `sockaddr_in` has its address.
            Self::Ip(IpAddr::V4(ip)) => (libc::AF_INET, 0, ip.into(), Ipv6Addr::UNSPECIFIED, 0),
            Self::Ip(IpAddr::V6(ip)) => (libc::AF_INET6, 0, 0, ip, scope),
            Self::Ucm(UcmAddress { lid, qpn, gid, scope }) => {
                (libc::AF_INET6, lid, qpn, gid, u32::from_ne_bytes(scope))
            }
        };
        libc::sockaddr_in6 {
            sin6_family: family as _,
            sin6_port: port.to_be(),
            sin6_flowinfo: u32::to_be(flow),
            sin6_addr: libc::in6_addr { s6_addr: address.octets() },
            sin6_scope_id: scope,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Ucm(UcmAddress { lid, qpn, gid, .. }) => {
                write!(f, "LID {lid:#x} QPN {qpn:#x} GID {gid}")
            }
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
