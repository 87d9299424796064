//! Binds ids to local ports. On iWARP a port must be free both in rdma_cm and in the host's TCP,
//! and rdma_cm does not check the second.
#![forbid(unsafe_code)]

use std::{io, net::SocketAddr, sync::Arc};

use rdma_sys::ibv_qp_type;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{dispatcher::Dispatcher, id::Id};
use crate::{
    config::Tuning,
    error::{AddressFault, Error, Resource},
    transport::local_addr::is_port_taken,
};

pub const TRIES_FOR_ANY_PORT: usize = 32;

/// The error number of a bind whose address is now on another device than the adapter's.
pub const MOVED: i32 = libc::EXDEV;

/// All that an adapter's new ids need.
#[derive(Clone)]
pub struct Binder {
    pub dispatcher: Arc<Dispatcher>,
    pub address: SocketAddr,
    pub qp_type: ibv_qp_type::Type,
    pub tuning: Tuning,
}

impl Binder {
    /// A new id, bound to the adapter's address and `port`.
    pub fn bind(&self, port: u16) -> io::Result<Id> {
        let id = Id::bind(&self.dispatcher.channel, self.address_with(port), self.qp_type)?;
        if id.is_on(&self.dispatcher.device) {
            Ok(id)
        } else {
            Err(io::Error::from_raw_os_error(MOVED))
        }
    }

    /// [`Error::lacking`] for a failed bind.
    pub fn error(&self, resource: Resource, what: &'static str) -> impl Fn(io::Error) -> Error {
        move |cause| {
            if cause.raw_os_error() != Some(MOVED) {
                return Error::lacking(resource, what)(cause);
            }
            log::error!("cannot {what}: {}", self.describe_move());
            Error::InvalidAddress(AddressFault::Unreachable)
        }
    }

    pub fn describe_move(&self) -> String {
        let (address, device) = (self.address.ip(), &self.dispatcher.device.name);
        format!("{address} has moved from {device} to another device; open the adapter again")
    }

    /// A new id to connect from. On iWARP a clash with a TCP socket would show only during the
    /// connect, too late to try another port. So we ask TCP for a free port first, and let rdma_cm
    /// choose only if that fails.
    pub fn bind_outgoing(&self) -> io::Result<Id> {
        let tries = if self.dispatcher.device.is_iwarp { TRIES_FOR_ANY_PORT } else { 0 };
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
