//! Local ports. On iWARP a port has to be free twice: in rdma_cm, and in the host's TCP, which
//! rdma_cm does not ask.
#![forbid(unsafe_code)]

use std::{io, net::SocketAddr};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{Verbs, cm::Id};
use crate::transport::place::is_port_taken;

pub const TRIES_FOR_ANY_PORT: usize = 32;

impl Verbs {
    /// A new identifier, bound to the adapter's address and `port`.
    pub(super) fn bind(&self, port: u16) -> io::Result<Id> {
        Id::bind(&self.device.events, self.address_with(port), self.qp_type)
    }

    /// A new identifier to connect from. A listener learns of a clash in time to try again, but a
    /// connect does not. So TCP chooses the port, and rdma_cm only if TCP cannot.
    pub(super) fn bind_outgoing(&self) -> io::Result<Id> {
        let tries = if self.device.is_iwarp { TRIES_FOR_ANY_PORT } else { 0 };
        (0..tries)
            .map_while(|_| free_in_tcp(self.address_with(0)).ok())
            .map(|port| self.bind(port))
            .find(|bound| !bound.as_ref().is_err_and(is_port_taken))
            .unwrap_or_else(|| self.bind(0))
    }

    fn address_with(&self, port: u16) -> SocketAddr {
        let mut address = self.attributes.address;
        address.set_port(port);
        address
    }
}

fn free_in_tcp(address: SocketAddr) -> rustix::io::Result<u16> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &address)?;
    // A child that is forked just now keeps a copy of the socket, which must not bar the driver.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    Ok(SocketAddr::try_from(net::getsockname(&socket)?)?.port())
}
