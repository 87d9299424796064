//! What a device and its port can do, as the seam's attributes.

use rdma_sys::*;

use super::{
    cm::ConnectionManager,
    context::c_string,
    device::{Device, Port},
    emulation,
};
use crate::{
    config::Parameters,
    error::{Error, Result},
    transport::{Attributes, Features, Limits, PrivateDataLimits, trailer},
};

/// InfiniBand's limit, for a driver that states none.
const MAX_MESSAGE_SIZE: u32 = 1 << 31;

/// Leaves the inline size 0: finding it takes trial QPs.
pub fn describe(cm: &dyn ConnectionManager, parameters: &Parameters) -> Result<Attributes> {
    let Port { device, number: port, attr: port_attr } = cm.port();
    let attr = &device.attr;
    if parameters.unreliable && device.is_iwarp {
        log::error!("qp=uc needs InfiniBand or RoCE, and {} is an iWARP device", device.name);
        return Err(Error::NotSupported);
    }
    // SAFETY: both strings end in NUL.
    let (firmware, port_state) =
        unsafe { (c_string(attr.fw_ver.as_ptr()), c_string(ibv_port_state_str(port_attr.state))) };
    let mut firmware = firmware.split('.').map(|part| part.parse().unwrap_or(0));
    let (reliable, credits) = (!parameters.unreliable, parameters.credits && device.is_iwarp);
    Ok(Attributes {
        address: cm.address(),
        fabric: cm.port().fabric(),
        device: device.name.clone(),
        vendor: format!("{:#08x}, part {}", attr.vendor_id, attr.vendor_part_id),
        hardware_version: attr.hw_ver,
        firmware_version: (firmware.next().unwrap_or(0), firmware.next().unwrap_or(0)),
        node_guid: attr.node_guid.to_ne_bytes(),
        gid: cm.gid().octets(),
        port: *port,
        port_state: port_state.to_uppercase().trim_start_matches("PORT_").to_owned(),
        mtu: cm.port().mtu(),
        max_inline: 0,
        limits: limits(cm, reliable, credits),
        features: Features {
            reads: reliable,
            immediates: !device.is_iwarp,
            atomics: reliable && attr.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE,
            datagrams: cm.has_datagrams(),
            // Only windows are invalidated. Soft-iWARP could invalidate an MR, but does not tell
            // the receiver that it has.
            invalidation: reliable && device.mw_types.type_2,
            read_sink_is_remote: device.is_iwarp,
            reports_suppressed: device.quirks.flush_is_incomplete,
            flushes_silently: true,
            poll_writes_buffers: device.quirks.poll_writes_buffers,
            credits,
        },
    })
}

fn limits(cm: &dyn ConnectionManager, reliable: bool, credits: bool) -> Limits {
    let Port { device, attr: port_attr, .. } = cm.port();
    let attr = &device.attr;
    let number = |limit: i32| u32::try_from(limit).unwrap_or(0);
    // Connection messages count reads in one byte, and rdma_cm reads 255 as "the most".
    let reads = |limit| if reliable { number(limit).min(254) } else { 0 };
    let segments = device.max_sge.advertised();
    let reserved = 1 + emulation::internal_slots(device, segments, credits);
    let before_trailer = |limit| limit - usize::from(credits) * trailer::LENGTH;
    let wire = cm.private_data_limits();
    let or_else = |stated, usual| if stated == 0 { usual } else { stated };
    let (qps, ird) = (number(attr.max_qp), reads(attr.max_qp_rd_atom));
    let depth = number(attr.max_qp_wr) / if device.quirks.overstates_queue_depth { 4 } else { 1 };
    // Where we signal every request, one CQ must hold a whole queue's completions.
    let depth =
        if device.quirks.flush_is_incomplete { depth.min(number(attr.max_cqe)) } else { depth };
    Limits {
        qps,
        depth: depth.saturating_sub(reserved),
        segments,
        message_size: or_else(port_attr.max_msg_sz, MAX_MESSAGE_SIZE),
        ird,
        ord: reads(attr.max_qp_init_rd_atom),
        total_ird: if reliable {
            or_else(number(attr.max_res_rd_atom), ird.saturating_mul(qps))
        } else {
            0
        },
        cqs: number(attr.max_cq),
        cq_depth: number(attr.max_cqe),
        pds: number(attr.max_pd),
        mrs: number(attr.max_mr),
        mr_size: attr.max_mr_size,
        mws: number(max_mws(device)),
        srqs: if reliable { number(attr.max_srq) } else { 0 },
        srq_depth: number(attr.max_srq_wr).min(number(attr.max_cqe)),
        private_data: PrivateDataLimits {
            connect: before_trailer(wire.connect),
            accept: before_trailer(wire.accept),
            ..wire
        },
    }
}

/// How many RMRs can be bound at once, whatever their scope.
fn max_mws(device: &Device) -> i32 {
    let (attr, types) = (&device.attr, device.mw_types);
    // Where there is no window of the right type, an RMR takes an MR. The LMR under it takes one
    // too.
    let spare_mrs = attr.max_mr.saturating_sub(1);
    match (types.type_1, types.type_2) {
        (true, _) => attr.max_mw,
        (false, true) => attr.max_mw.min(spare_mrs),
        (false, false) => spare_mrs,
    }
}
