//! Finds the device and port that an entry names, and asks what they can do.

use std::{
    ffi::{CStr, c_char},
    io, mem,
    net::SocketAddr,
    slice,
};

use dat_sys::{DAT_INVALID_ADDRESS_UNSUPPORTED, DAT_RESOURCE_DEVICE};
use rdma_sys::*;

use super::{
    Raw, assist,
    cm::{EventChannel, Id},
    device::Device,
    verbs_result,
};
use crate::{
    config::Parameters,
    error::{Error, Result},
    logging::ADAPTER,
    sys::{Bell, ensure_spare},
    transport::{
        Attributes, Fabric, Features, Limits, PrivateDataLimits,
        place::{Place, unusable},
        trailer,
    },
};

const IBV_LINK_LAYER_ETHERNET: u8 = 2;
const DESCRIPTORS_TO_LOOK: usize = 6;

/// What InfiniBand's connection messages hold. rdma_cm takes 36 of the request's 92 bytes.
const INFINIBAND_PRIVATE_DATA: PrivateDataLimits =
    PrivateDataLimits { connect: 56, accept: 196, reject: 148 };

/// Soft-iWARP adds the four bytes of MPA revision 2 to a length that it keeps in eight bits.
const IWARP_PRIVATE_DATA: PrivateDataLimits =
    PrivateDataLimits { connect: 251, accept: 251, reject: 251 };

pub struct Found {
    pub address: SocketAddr,
    pub context: Raw<ibv_context>,
    port: u8,
    status: ibv_port_attr,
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
    let mut count = 0;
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

/// All but the inline size, which takes trials.
pub fn describe(device: &Device, found: &Found, parameters: &Parameters) -> Result<Attributes> {
    let (stated, status) = (&device.stated, &found.status);
    let fabric = match status.link_layer {
        _ if device.is_iwarp => Fabric::Iwarp,
        IBV_LINK_LAYER_ETHERNET => Fabric::Roce,
        _ => Fabric::InfiniBand,
    };
    if parameters.unreliable && device.is_iwarp {
        log::error!("qp=uc needs InfiniBand or RoCE, and {} is an iWARP device", device.name);
        return Err(Error::NOT_SUPPORTED);
    }
    // SAFETY: zeroes are a valid GID, which stays if the port has none. Both strings end in NUL.
    let (gid, firmware, port_state) = unsafe {
        let mut gid: ibv_gid = mem::zeroed();
        ibv_query_gid(found.context.get(), found.port, 0, &mut gid);
        (gid.raw, text(stated.fw_ver.as_ptr()), text(ibv_port_state_str(status.state)))
    };
    let mut firmware = firmware.split('.').map(|part| part.parse().unwrap_or(0));
    let (reliable, credits) = (!parameters.unreliable, parameters.credits && device.is_iwarp);
    Ok(Attributes {
        address: found.address,
        fabric,
        device: device.name.clone(),
        vendor: format!("{:#08x}, part {}", stated.vendor_id, stated.vendor_part_id),
        hardware_version: stated.hw_ver,
        firmware_version: (firmware.next().unwrap_or(0), firmware.next().unwrap_or(0)),
        node_guid: stated.node_guid.to_ne_bytes(),
        gid,
        port: found.port,
        port_state: port_state.to_uppercase().trim_start_matches("PORT_").to_owned(),
        mtu: 128 << status.active_mtu.min(ibv_mtu::IBV_MTU_4096),
        max_inline: 0,
        limits: limits(device, status, reliable, credits),
        features: Features {
            reads: reliable,
            immediates: !device.is_iwarp,
            atomics: reliable && stated.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE,
            // Soft-iWARP could revoke a registration, but does not tell the receiver that it has.
            invalidation: reliable && device.windows.bound_to_channel,
            read_sink_is_remote: device.is_iwarp,
            reports_suppressed: device.is_soft_iwarp,
            credits,
        },
    })
}

fn limits(device: &Device, status: &ibv_port_attr, reliable: bool, credits: bool) -> Limits {
    let stated = &device.stated;
    let number = |limit: i32| u32::try_from(limit).unwrap_or(0);
    // Connection messages count reads in one byte, and rdma_cm reads 255 as "the most".
    let reads = |limit| if reliable { number(limit).min(254) } else { 0 };
    let segments = device.segments.offered();
    let ours = 1 + assist::hidden_slots(device.segments, segments, credits);
    let before_trailer = |limit| limit - usize::from(credits) * trailer::LENGTH;
    let iwarp = IWARP_PRIVATE_DATA;
    Limits {
        channels: number(stated.max_qp),
        depth: number(stated.max_qp_wr).saturating_sub(ours),
        segments,
        message_size: status.max_msg_sz,
        reads_in: reads(stated.max_qp_rd_atom),
        reads_out: reads(stated.max_qp_init_rd_atom),
        total_reads_in: if reliable { number(stated.max_res_rd_atom) } else { 0 },
        completion_queues: number(stated.max_cq),
        completion_depth: number(stated.max_cqe),
        zones: number(stated.max_pd),
        regions: number(stated.max_mr),
        region_size: stated.max_mr_size,
        windows: number(if device.windows.shared { stated.max_mw } else { stated.max_mr }),
        shared_queues: if reliable { number(stated.max_srq) } else { 0 },
        shared_depth: number(stated.max_srq_wr).min(number(stated.max_cqe)),
        private_data: match device.is_iwarp {
            true => PrivateDataLimits {
                connect: before_trailer(iwarp.connect),
                accept: before_trailer(iwarp.accept),
                ..iwarp
            },
            false => INFINIBAND_PRIVATE_DATA,
        },
    }
}
