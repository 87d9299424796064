//! IA addresses, which tests hold as socket addresses.
//!
//! A ucm address is held as an IPv6 one: the GID is its IP address, the QPN its flow label and the
//! LID its scope. The port is then that of bytes 24 and 25.

use std::{
    io::{Read, Write},
    net::{Ipv6Addr, SocketAddr, SocketAddrV6},
};

use crate::*;

/// An address as DAT calls take it.
pub struct Address(socket2::SockAddr);

impl Address {
    pub fn new(mut address: SocketAddr, port: u64) -> Self {
        address.set_port(port.try_into().unwrap());
        if let (SocketAddr::V6(it), Manager::Ucm) = (&mut address, manager()) {
            let (lid, qpn) = (it.scope_id() as u16, it.flowinfo().to_be());
            let [high, low] = it.port().to_be_bytes();
            *it = SocketAddrV6::new(*it.ip(), lid, qpn, u32::from_ne_bytes([high, low, 0, 4]));
        }
        Self(address.into())
    }

    /// The IA's own address, whole, with this port.
    pub fn of(ia: &Ia, port: u64) -> Self {
        let mut address = ia.address();
        if let SocketAddr::V6(it) = &mut address {
            // SAFETY: an address of this family is that long.
            let own = unsafe { ia.attributes().ia_address_ptr.cast::<libc::sockaddr_in6>().read() };
            it.set_ip(own.sin6_addr.s6_addr.into());
        }
        Self::new(address, port)
    }

    pub fn as_ptr(&self) -> DAT_IA_ADDRESS_PTR {
        self.0.as_ptr().cast_mut().cast()
    }
}

/// An address that the provider gave. On InfiniBand it leaves a ucm address's GID out, because that
/// plays no part in connecting.
#[allow(clippy::not_unsafe_ptr_arg_deref)]
#[track_caller]
pub fn socket_address(address: DAT_IA_ADDRESS_PTR) -> SocketAddr {
    assert!(!address.is_null());
    // SAFETY: an address is as long as its family says, and the storage holds either kind.
    let copied = unsafe {
        let six = i32::from((*address).sa_family) == libc::AF_INET6;
        let size = if six { size_of::<libc::sockaddr_in6>() } else { size_of::<libc::sockaddr>() };
        socket2::SockAddr::try_init(|storage, length| {
            storage.cast::<u8>().copy_from(address.cast(), size);
            *length = size as u32;
            Ok(())
        })
    };
    match (copied.unwrap().1.as_socket().expect("an IP address"), manager()) {
        (SocketAddr::V6(it), Manager::Ucm) => {
            let gid = if it.port() == 0 { *it.ip() } else { Ipv6Addr::UNSPECIFIED };
            let [high, low, ..] = it.scope_id().to_ne_bytes();
            SocketAddrV6::new(
                gid,
                u16::from_be_bytes([high, low]),
                u32::from_be(it.flowinfo()),
                it.port().into(),
            )
            .into()
        }
        (address, _) => address,
    }
}

/// Whether this is an address of the fabric under test on the first node.
pub fn is_this_node(address: SocketAddr) -> bool {
    match address {
        SocketAddr::V6(it) if is_infiniband() && manager() == Manager::Ucm => it.scope_id() != 0,
        _ => address.ip().to_canonical() == fabric().address(),
    }
}

/// Passes an address and its port to another process.
pub fn write_place(to: &mut impl Write, place: SocketAddr) {
    let qpn = if let SocketAddr::V6(it) = place { it.flowinfo() } else { 0 };
    to.write_all(format!("{:80}", format!("{qpn} {place}")).as_bytes()).unwrap();
}

#[track_caller]
pub fn read_place(from: &mut impl Read) -> SocketAddr {
    let mut bytes = [0; 80];
    from.read_exact(&mut bytes).unwrap();
    let (qpn, place) = str::from_utf8(&bytes).unwrap().trim().split_once(' ').unwrap();
    let mut place = place.parse().unwrap();
    if let SocketAddr::V6(it) = &mut place {
        it.set_flowinfo(qpn.parse().unwrap());
    }
    place
}
