//! Binds ids to local ports. On iWARP a port must be free both in rdma_cm and in the host's TCP,
//! and rdma_cm does not check the second.
#![forbid(unsafe_code)]

use std::{io, net::SocketAddr};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{Cma, id::Id};
use crate::transport::local_addr::is_port_taken;

pub const TRIES_FOR_ANY_PORT: usize = 32;

impl Cma {
    /// A new id, bound to the adapter's address and `port`.
    pub(super) fn bind(&self, port: u16) -> io::Result<Id> {
        Id::bind(&self.dispatcher().channel, self.address_with(port), self.qp_type)
    }

    /// A new id to connect from. On iWARP a clash with a TCP socket would show only during the
    /// connect, too late to try another port. So we ask TCP for a free port first, and let rdma_cm
    /// choose only if that fails.
    pub(super) fn bind_outgoing(&self) -> io::Result<Id> {
        let tries = if self.port.device.is_iwarp { TRIES_FOR_ANY_PORT } else { 0 };
        (0..tries)
            .map_while(|_| free_in_tcp(self.address_with(0)).ok())
            .map(|port| self.bind(port))
            .find(|bound| !bound.as_ref().is_err_and(is_port_taken))
            .unwrap_or_else(|| self.bind(0))
    }

    fn address_with(&self, port: u16) -> SocketAddr {
        let mut address = self.address;
        address.set_port(port);
        address
    }
}

fn free_in_tcp(address: SocketAddr) -> rustix::io::Result<u16> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &address)?;
    // A child that is forked just now keeps a copy of this socket. With SO_REUSEADDR, the driver
    // can bind the port all the same.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    Ok(SocketAddr::try_from(net::getsockname(&socket)?)?.port())
}
