//! What a device and its port can do, as the seam's attributes.

use std::mem;

use rdma_sys::*;

use super::{
    assist,
    device::Device,
    probe::{Found, text},
};
use crate::{
    config::Parameters,
    error::{Error, Result},
    transport::{Attributes, Fabric, Features, Limits, PrivateDataLimits, trailer},
};

const IBV_LINK_LAYER_ETHERNET: u8 = 2;

/// What InfiniBand's connection messages hold. rdma_cm takes 36 of the request's 92 bytes.
const INFINIBAND_PRIVATE_DATA: PrivateDataLimits =
    PrivateDataLimits { connect: 56, accept: 196, reject: 148 };

/// Soft-iWARP adds the four bytes of MPA revision 2 to a length that it keeps in eight bits.
const IWARP_PRIVATE_DATA: PrivateDataLimits =
    PrivateDataLimits { connect: 251, accept: 251, reject: 251 };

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
            flushes_silently: true,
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
    let ours = 1 + assist::hidden_slots(device, segments, credits);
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
        windows: number(most_windows(device)),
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

/// How many RMRs can be bound at once, whatever their scope.
fn most_windows(device: &Device) -> i32 {
    let (stated, kinds) = (&device.stated, device.windows);
    // Each of these takes a registration, and so does the LMR under them.
    let registrations = stated.max_mr.saturating_sub(1);
    match (kinds.shared, kinds.bound_to_channel) {
        (true, _) => stated.max_mw,
        (false, true) => stated.max_mw.min(registrations),
        (false, false) => registrations,
    }
}
