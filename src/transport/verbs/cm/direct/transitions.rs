//! Takes a QP from RESET to RTS. With rdma_cm, the kernel supplies these attributes.

use std::io;

use dapl_cm::{Agreement, Mtu, QpType, ucm::Q_KEY};
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_state::*, *};

use super::local_port::LocalPort;
use crate::transport::verbs::{
    Raw,
    cm::ReadDepths,
    device::Device,
    qp::{Qp, modify},
};

/// From RESET to INIT, in which a connected QP takes receives.
pub fn initialise(qp: &Qp, local: &LocalPort) -> io::Result<()> {
    let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
    qp.modify(IBV_QPS_INIT, mask, |attr| {
        (attr.pkey_index, attr.port_num) = (local.pkey_index, local.number);
        attr.qp_access_flags = remote_access(qp.device(), qp.kind()).0;
    })
}

fn remote_access(device: &Device, kind: QpType) -> ibv_access_flags {
    let mut access = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
    if kind == QpType::Rc {
        access |= ibv_access_flags::IBV_ACCESS_REMOTE_READ;
        if device.attr.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE {
            access |= ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC;
        }
    }
    access
}

/// From INIT to RTR. On RoCE this waits up to a second for the peer's MAC address.
pub fn ready_to_receive(
    qp: &Qp,
    local: &LocalPort,
    agreed: Agreement,
    mtu: Mtu,
    reads: ReadDepths,
) -> io::Result<()> {
    let mut mask =
        Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
    if qp.kind() == QpType::Rc {
        mask |= Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
    }
    qp.modify(IBV_QPS_RTR, mask, |attr| {
        attr.ah_attr = local.path(agreed.own_gid, agreed.peer).to_attr();
        (attr.path_mtu, attr.dest_qp_num) = (mtu.code().into(), agreed.peer.qpn);
        (attr.rq_psn, attr.max_dest_rd_atomic) = (agreed.receive_psn, reads.ird);
        attr.min_rnr_timer = local.tuning.rnr_timer;
    })
}

/// From RTR to RTS.
pub fn ready_to_send(qp: &Qp, local: &LocalPort, psn: u32, reads: ReadDepths) -> io::Result<()> {
    let mut mask = Mask::IBV_QP_SQ_PSN;
    if qp.kind() == QpType::Rc {
        mask |= Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        mask |= Mask::IBV_QP_MAX_QP_RD_ATOMIC;
    }
    qp.modify(IBV_QPS_RTS, mask, |attr| {
        (attr.sq_psn, attr.max_rd_atomic) = (psn, reads.ord);
        (attr.timeout, attr.retry_cnt) = (local.tuning.ack_timer, local.tuning.ack_retry);
        attr.rnr_retry = local.tuning.rnr_retry;
    })
}

/// Takes a UD QP from RESET to RTS, which needs no peer.
///
/// # Safety
/// `qp` is alive.
pub unsafe fn start_datagrams(qp: Raw<ibv_qp>, local: &LocalPort) -> io::Result<()> {
    let of_port = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY;
    // SAFETY: the caller's promise.
    unsafe {
        modify(qp, IBV_QPS_INIT, of_port, |attr| {
            (attr.pkey_index, attr.port_num, attr.qkey) = (local.pkey_index, local.number, Q_KEY);
        })?;
        modify(qp, IBV_QPS_RTR, Mask(0), |_| {})?;
        modify(qp, IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN, |attr| attr.sq_psn = 1)
    }
}
