//! A queue pair: made when its endpoint is, and joined to an rdma_cm identifier when that connects.

use std::{io, mem, ptr, sync::Arc};

use dat_sys::DAT_RESOURCE_TEP;
use rdma_sys::*;

use super::{
    Raw, Verbs, assist,
    cm::Id,
    completions::Reservation,
    destroy,
    device::Device,
    memory::{TiedWindows, Zone},
    shared_queue::Srq,
    verbs_result,
};
use crate::{
    error::{Error, Result},
    sys::without_cancellation,
    transport::{ChannelPlan, Shape},
};

/// A queue pair by itself, with all that it points at.
pub struct Queues {
    pub raw: Raw<ibv_qp>,
    /// Less than the adapter's, if the device cannot combine that with the other sizes.
    pub max_inline: u32,
    _room: (Reservation, Arc<Reservation>),
    pub shared: Option<Arc<Srq>>,
    zone: Arc<Zone>,
}

impl Queues {
    pub fn new(
        plan: &ChannelPlan<'_, Verbs>,
        qp_type: ibv_qp_type::Type,
        credits: bool,
        max_inline_data: u32,
    ) -> Result<Self> {
        let (Shape { requests, receives, .. }, device) = (plan.shape, &plan.zone.device);
        let hidden = assist::hidden_slots(device, requests.segments, credits);
        let wanted = ibv_qp_cap {
            max_send_wr: requests.depth + 1 + hidden,
            // Some devices refuse a queue of no entries.
            max_recv_wr: receives.depth.max(1),
            max_send_sge: requests.segments.min(device.segments.others),
            max_recv_sge: receives.segments.min(device.segments.others),
            max_inline_data,
        };
        let mut cap = device.prove(wanted, qp_type)?;
        let max_inline = cap.max_inline_data;
        let requests = plan.requests.reserve(cap.max_send_wr)?;
        let receives = match plan.shared {
            Some(shared) => {
                (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
                shared.reserve_in(plan.receives)?
            }
            None => Arc::new(plan.receives.reserve(receives.depth)?),
        };
        let shared = plan.shared.map(|shared| shared.queue.clone());
        let mut wanted = ibv_qp_init_attr {
            qp_context: ptr::null_mut(),
            send_cq: requests.queue.get(),
            recv_cq: receives.queue.get(),
            srq: shared.as_ref().map_or(ptr::null_mut(), |shared| shared.raw.get()),
            cap,
            qp_type,
            sq_sig_all: 0,
        };
        // SAFETY: we hold all that the queue pair points at until our `drop`.
        let raw = Raw::new(unsafe { ibv_create_qp(plan.zone.raw.get(), &mut wanted) })
            .map_err(Error::lacking(DAT_RESOURCE_TEP, "create a queue pair"))?;
        Ok(Self { raw, max_inline, _room: (requests, receives), shared, zone: plan.zone.clone() })
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // SAFETY: nobody else points at the queue pair now.
        destroy("a queue pair", || unsafe { ibv_destroy_qp(self.raw.get()) });
    }
}

pub struct QueuePair {
    /// Dropped before the identifier.
    pub queues: Queues,
    pub id: Arc<Id>,
    pub windows: TiedWindows,
}

impl QueuePair {
    pub fn new(queues: Queues, id: Arc<Id>) -> Result<Self> {
        // SAFETY: our `drop` parts the two before the queue pair is destroyed.
        unsafe { id.adopt_queue_pair(queues.raw) }.map_err(|cause| match cause.raw_os_error() {
            // The identifier is past the stage at which it takes one.
            Some(libc::EINVAL) => Error::PEER_GONE,
            _ => Error::lacking(DAT_RESOURCE_TEP, "start a queue pair")(cause),
        })?;
        Ok(Self { queues, id, windows: TiedWindows::default() })
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.queues.zone.device
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number never changes.
        unsafe { (*self.queues.raw.get()).qp_num }
    }

    /// As the device reports it.
    pub fn qp_type(&self) -> ibv_qp_type::Type {
        // SAFETY: the queue pair is alive, and its type never changes.
        self.query().map_or(unsafe { (*self.queues.raw.get()).qp_type }, |(_, qp_type)| qp_type)
    }

    /// Verbs call iWARP's closing state "send queue drained".
    pub fn is_closing(&self) -> bool {
        self.query().is_ok_and(|(now, _)| now.qp_state == ibv_qp_state::IBV_QPS_SQD)
    }

    pub fn is_ready(&self) -> bool {
        self.query().is_ok_and(|(now, _)| now.qp_state == ibv_qp_state::IBV_QPS_RTS)
    }

    /// How many reads may be in flight, once the connection is established.
    pub fn reads_out(&self) -> u32 {
        self.query().map_or(0, |(now, _)| now.max_rd_atomic.into())
    }

    fn query(&self) -> io::Result<(ibv_qp_attr, ibv_qp_type::Type)> {
        // SAFETY: the queue pair is alive, and zeroes are valid for both structures.
        unsafe {
            let (mut now, mut made): (ibv_qp_attr, ibv_qp_init_attr) = mem::zeroed();
            let mask = ibv_qp_attr_mask::IBV_QP_STATE | ibv_qp_attr_mask::IBV_QP_MAX_QP_RD_ATOMIC;
            let mask = mask.0.cast_signed();
            let query = || ibv_query_qp(self.queues.raw.get(), &mut now, mask, &mut made);
            verbs_result(without_cancellation(query))?;
            Ok((now, made.qp_type))
        }
    }

    /// Moves to the error state, in which the device flushes what is posted.
    pub fn halt(&self) -> io::Result<()> {
        // SAFETY: the queue pair is alive, and zeroes are valid attributes.
        verbs_result(self.id.sending(|_| unsafe {
            let mut wanted = ibv_qp_attr { qp_state: ibv_qp_state::IBV_QPS_ERR, ..mem::zeroed() };
            ibv_modify_qp(
                self.queues.raw.get(),
                &mut wanted,
                ibv_qp_attr_mask::IBV_QP_STATE.0.cast_signed(),
            )
        }))
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.device().unroute(self.queues.raw.key());
        self.id.forget_queue_pair();
        self.windows.close_all();
    }
}
