//! Finds the device and port that an entry names.

use std::{
    ffi::{CStr, c_char},
    io, mem,
    net::SocketAddr,
    slice,
};

use dat_sys::{DAT_INVALID_ADDRESS_UNSUPPORTED, DAT_RESOURCE_DEVICE};
use rdma_sys::*;

use super::{
    Raw,
    cm::{EventChannel, Id},
    verbs_result,
};
use crate::{
    config::Parameters,
    error::{Error, Result},
    logging::ADAPTER,
    sys::{Bell, NoFork, ensure_spare},
    transport::place::{Place, unusable},
};

const DESCRIPTORS_TO_LOOK: usize = 6;

pub struct Found {
    pub address: SocketAddr,
    pub context: Raw<ibv_context>,
    pub port: u8,
    pub status: ibv_port_attr,
    /// librdmacm may close a device that no identifier is bound to.
    _id: Id,
}

pub fn find(parameters: &Parameters) -> Result<Found> {
    let place = &parameters.place;
    // libibverbs and librdmacm leave out a device that they lack the descriptors or the memory to
    // look at, so a shortage would pass for a missing device.
    ensure_spare()?;
    drop((0..DESCRIPTORS_TO_LOOK).map(|_| Bell::new()).collect::<Result<Vec<_>>>()?);
    let devices = device_names();
    if devices.is_empty() {
        log::debug!(
            target: ADAPTER,
            "cannot open \"{place}\": this host has no RDMA device; transport=tcp needs none"
        );
        return Err(Error::address(DAT_INVALID_ADDRESS_UNSUPPORTED));
    }
    let resolved = Place::resolve(place, |name| devices.iter().any(|device| device == name))?;
    let events = EventChannel::new().map_err(|cause| refusal(place, &cause))?;
    let (Place::Addresses(addresses) | Place::Device(addresses) | Place::Auto(addresses)) =
        &resolved;
    let mut candidates = Vec::new();
    for &address in addresses {
        // The datagram port space, so as to take no port that a listener may want.
        match Id::bind(&events, address, ibv_qp_type::IBV_QPT_UD)
            .and_then(|id| Found::new(id, address))
        {
            Ok(found) if matches!(resolved, Place::Addresses(_)) => return Ok(found),
            Ok(found) if !address.ip().is_loopback() => candidates.push(found),
            Err(cause) if is_shortage(&cause) => return Err(refusal(place, &cause)),
            _ => {}
        }
    }
    let rank = |found: &Found| devices.iter().position(|name| *name == name_of(found.context));
    let is_named = |found: &Found| {
        name_of(found.context) == *place && [0, found.port].contains(&parameters.port)
    };
    let candidates = candidates.into_iter();
    let (found, otherwise) = match resolved {
        Place::Addresses(_) => {
            (None, "no RDMA device serves that address; transport=tcp needs none")
        }
        Place::Device(_) => {
            (candidates.into_iter().find(is_named), "that port of the device has no IP address")
        }
        Place::Auto(_) => (
            (candidates.filter(|found| found.status.state == ibv_port_state::IBV_PORT_ACTIVE))
                .min_by_key(|found| (rank(found), found.port)),
            "no active RDMA port has an IP address; transport=tcp needs no device",
        ),
    };
    found.ok_or_else(|| unusable(place, otherwise))
}

fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

fn refusal(place: &str, cause: &io::Error) -> Error {
    let error = unusable(place, &format!("rdma_cm (/dev/infiniband/rdma_cm): {cause}"));
    if is_shortage(cause) { Error::resources(DAT_RESOURCE_DEVICE) } else { error }
}

impl Found {
    fn new(id: Id, address: SocketAddr) -> io::Result<Self> {
        let (context, port) = id.device().ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: zeroes are valid, and this old symbol fills only the front of the structure.
        let status = unsafe {
            let mut status: ibv_port_attr = mem::zeroed();
            verbs_result(ibv_query_port(context.get(), port, (&raw mut status).cast()))?;
            status
        };
        Ok(Self { address, context, port, status, _id: id })
    }
}

fn device_names() -> Vec<String> {
    // libibverbs holds a process-wide lock meanwhile.
    let (_no_fork, mut count) = (NoFork::enter(), 0);
    // SAFETY: the list holds `count` devices until it is freed.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return Vec::new();
        }
        let devices = slice::from_raw_parts(list, count.try_into().unwrap_or(0));
        let names = devices.iter().map(|&device| text(ibv_get_device_name(device))).collect();
        ibv_free_device_list(list);
        names
    }
}

/// librdmacm keeps a device open for as long as the process lives, and the kernel's removal of it
/// waits for that. Once it has listed the devices again, it closes this one with its last identifier.
pub fn release_if_removed(context: Raw<ibv_context>) {
    let _no_fork = NoFork::enter();
    // SAFETY: an open device has a path, and the list is freed at once.
    unsafe {
        let path = text((*(*context.get()).device).dev_path.as_ptr());
        if let Ok(false) = std::fs::exists(path) {
            rdma_free_devices(rdma_get_devices(std::ptr::null_mut()));
        }
    }
}

pub fn name_of(context: Raw<ibv_context>) -> String {
    // SAFETY: an open device has a name.
    unsafe { text(ibv_get_device_name((*context.get()).device)) }
}

/// # Safety
/// `text` ends in NUL.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
