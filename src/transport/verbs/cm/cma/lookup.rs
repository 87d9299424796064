//! Finds the local address that an entry names, and the device and port that serve it.

use std::{io, net::SocketAddr};

use rdma_sys::{ibv_port_state, ibv_qp_type};

use super::id::{EventChannel, Id};
use crate::{
    config::Parameters,
    error::{Error, Resource, Result},
    transport::{
        local_addr::{LocalAddr, unusable},
        verbs::{
            context::{device_name, devices_to_open, query_port},
            shortage::is_shortage,
        },
    },
};

/// A local address, with the device and port that rdma_cm binds it to.
pub struct LocalPort {
    pub address: SocketAddr,
    pub device_name: String,
    /// The address of librdmacm's context. It differs from that of a removed device of the same name.
    pub device_key: usize,
    pub port: u8,
    is_active: bool,
    /// Keeps `device_key` valid: librdmacm may close a device that no id is bound to.
    _id: Id,
}

pub fn find(parameters: &Parameters) -> Result<LocalPort> {
    let place = &parameters.place;
    let devices = devices_to_open(place)?;
    let resolved = LocalAddr::resolve(place, |name| devices.iter().any(|device| device == name))?;
    let channel = EventChannel::new().map_err(|cause| rdma_cm_error(place, &cause))?;
    let (LocalAddr::Addresses(addresses)
    | LocalAddr::Device(addresses)
    | LocalAddr::Auto(addresses)) = &resolved;
    let mut candidates = Vec::new();
    for &address in addresses {
        // The datagram port space, so as to take no port that a listener may want.
        match Id::bind(&channel, address, ibv_qp_type::IBV_QPT_UD)
            .and_then(|id| LocalPort::new(id, address))
        {
            Ok(found) if matches!(resolved, LocalAddr::Addresses(_)) => return Ok(found),
            Ok(found) if !address.ip().is_loopback() => candidates.push(found),
            Err(cause) if is_shortage(&cause) => return Err(rdma_cm_error(place, &cause)),
            _ => {}
        }
    }
    let rank = |found: &LocalPort| devices.iter().position(|name| *name == found.device_name);
    let is_named = |found: &LocalPort| {
        found.device_name == *place && [0, found.port].contains(&parameters.port)
    };
    let mut candidates = candidates.into_iter();
    let (found, why_not) = match resolved {
        LocalAddr::Addresses(_) => {
            (None, "no RDMA device serves that address; transport=tcp needs none")
        }
        LocalAddr::Device(_) => {
            (candidates.find(is_named), "that port of the device has no IP address")
        }
        LocalAddr::Auto(_) => (
            (candidates.filter(|found| found.is_active))
                .min_by_key(|found| (rank(found), found.port)),
            "no active RDMA port has an IP address; transport=tcp needs no device",
        ),
    };
    found.ok_or_else(|| unusable(place, why_not))
}

fn rdma_cm_error(place: &str, cause: &io::Error) -> Error {
    let error = unusable(place, &format!("rdma_cm (/dev/infiniband/rdma_cm): {cause}"));
    if is_shortage(cause) { Error::out_of(Resource::Device) } else { error }
}

impl LocalPort {
    fn new(id: Id, address: SocketAddr) -> io::Result<Self> {
        let (context, port) = id.device().ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: the id keeps the context open.
        let (device_name, attr) =
            unsafe { (device_name((*context.get()).device), query_port(context.get(), port)?) };
        let is_active = attr.state == ibv_port_state::IBV_PORT_ACTIVE;
        Ok(Self { address, device_name, device_key: context.key(), port, is_active, _id: id })
    }
}
