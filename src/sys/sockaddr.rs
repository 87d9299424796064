//! Socket addresses as C sees them.

use std::{
    mem,
    net::{Ipv4Addr, SocketAddr, SocketAddrV6},
    ptr,
};

use libc::{AF_INET, AF_INET6, sa_family_t, sockaddr, sockaddr_in, sockaddr_in6};

/// A `sockaddr_in` or `sockaddr_in6`. Every unused byte is zero: consumers compare them bytewise.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct SockAddr(sockaddr_in6);

impl SockAddr {
    /// Family `AF_UNSPEC`.
    // SAFETY: the structure holds only integers.
    pub const NONE: Self = unsafe { mem::zeroed() };

    /// For an address of another kind that has the size of a `sockaddr_in6`.
    pub fn from_bytes(bytes: [u8; size_of::<sockaddr_in6>()]) -> Self {
        // SAFETY: the structure holds only integers, and has no padding.
        Self(unsafe { mem::transmute::<[u8; size_of::<sockaddr_in6>()], sockaddr_in6>(bytes) })
    }

    /// For C to read, while `self` stays where it is.
    pub fn as_ptr(&self) -> *mut sockaddr {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub fn len(&self) -> libc::socklen_t {
        let is_v4 = i32::from(self.0.sin6_family) == AF_INET;
        (if is_v4 { size_of::<sockaddr_in>() } else { size_of::<sockaddr_in6>() })
            as libc::socklen_t
    }

    /// Gives `None` for families other than IPv4 and IPv6.
    ///
    /// # Safety
    /// `address` points to a socket address as long as its family says. It need not be aligned.
    pub unsafe fn read(address: *const sockaddr) -> Option<SocketAddr> {
        // SAFETY: each read stays within the length that the caller vouches for.
        unsafe {
            match i32::from(address.cast::<sa_family_t>().read_unaligned()) {
                AF_INET => {
                    let v4 = address.cast::<sockaddr_in>().read_unaligned();
                    let ip = Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes());
                    Some((ip, u16::from_be(v4.sin_port)).into())
                }
                AF_INET6 => {
                    let v6 = address.cast::<sockaddr_in6>().read_unaligned();
                    let (ip, port) = (v6.sin6_addr.s6_addr.into(), u16::from_be(v6.sin6_port));
                    Some(SocketAddrV6::new(ip, port, 0, v6.sin6_scope_id).into())
                }
                _ => None,
            }
        }
    }
}

impl From<SocketAddr> for SockAddr {
    fn from(address: SocketAddr) -> Self {
        const {
            assert!(
                mem::offset_of!(sockaddr_in, sin_addr)
                    == mem::offset_of!(sockaddr_in6, sin6_flowinfo)
            );
        }
        let mut raw = Self::NONE.0;
        raw.sin6_port = address.port().to_be();
        match address {
            SocketAddr::V4(v4) => {
                raw.sin6_family = AF_INET as sa_family_t;
                raw.sin6_flowinfo = u32::from_ne_bytes(v4.ip().octets());
            }
            SocketAddr::V6(v6) => {
                raw.sin6_family = AF_INET6 as sa_family_t;
                raw.sin6_addr.s6_addr = v6.ip().octets();
                raw.sin6_scope_id = v6.scope_id();
            }
        }
        Self(raw)
    }
}
