//! A queue pair. It is created with its endpoint, and knows nothing of connection managers.

use std::{
    io, mem, ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use dapl_cm::QpType;
use rdma_sys::*;

use super::{
    Raw, Verbs,
    async_events::{AsyncTarget, QpEvent},
    cq::Reservation,
    destroy,
    device::Device,
    emulation,
    inline::create_with_most_inline,
    mw::BoundMws,
    pd::Pd,
    srq::RawSrq,
    verbs_result,
};
use crate::{
    error::{Error, Resource, Result},
    sys::{without_cancellation, without_sigpipe},
    transport::{EventHandler, QpCaps, QpInitAttr},
};

/// Holds the PD, the CQs and the SRQ that the QP points at.
pub struct Qp {
    /// Dropped before all that it points at.
    raw: RawQp,
    /// Less than the adapter's, if the device cannot combine that with the other sizes.
    max_inline: u32,
    pub bound_mws: BoundMws,
    last_wqe_reached: Arc<AtomicBool>,
    /// In the send CQ and in the receive CQ.
    _reservations: (Reservation, Arc<Reservation>),
    srq: Option<Arc<RawSrq>>,
    pd: Arc<Pd>,
}

/// Destroys the QP when it is dropped.
pub struct RawQp(pub Raw<ibv_qp>);

impl Qp {
    pub fn new(verbs: &Verbs, attr: &QpInitAttr<'_, Verbs>) -> Result<Self> {
        let (QpCaps { requests, receives, .. }, device) = (attr.caps, &attr.pd.device);
        let has_credits = verbs.attributes.features.credits;
        let internal = emulation::internal_slots(device, requests.segments, has_credits);
        let mut cap = ibv_qp_cap {
            // One entry is for the caller's `Operation::Nop`.
            max_send_wr: requests.depth + 1 + internal,
            // Some devices refuse a queue of no entries.
            max_recv_wr: receives.depth.max(1),
            max_send_sge: requests.segments.min(device.max_sge.others),
            max_recv_sge: receives.segments.min(device.max_sge.others),
            max_inline_data: 0,
        };
        let requests = attr.requests.reserve(cap.max_send_wr)?;
        let receives = match attr.shared {
            Some(srq) => {
                (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
                srq.reserve_in(attr.receives)?
            }
            None => Arc::new(attr.receives.reserve(receives.depth)?),
        };
        let srq = attr.shared.map(|srq| srq.inner.clone());
        let create = |max_inline_data| {
            let mut init_attr = ibv_qp_init_attr {
                qp_context: ptr::null_mut(),
                send_cq: requests.cq.get(),
                recv_cq: receives.cq.get(),
                srq: srq.as_ref().map_or(ptr::null_mut(), |srq| srq.raw.get()),
                cap: ibv_qp_cap { max_inline_data, ..cap },
                qp_type: if attr.is_datagram { ibv_qp_type::IBV_QPT_UD } else { verbs.qp_type },
                sq_sig_all: 0,
            };
            // SAFETY: all that the QP points at is held until the `RawQp` has been dropped: by this
            // function, and then by the `Qp`.
            Raw::new(unsafe { ibv_create_qp(attr.pd.raw.get(), &mut init_attr) }).map(RawQp)
        };
        let created = create_with_most_inline(verbs.attributes.max_inline, create);
        let (raw, max_inline) = created.map_err(|cause| creation_error(device, &cap, &cause))?;
        Ok(Self {
            raw,
            max_inline,
            bound_mws: BoundMws::default(),
            last_wqe_reached: Arc::default(),
            _reservations: (requests, receives),
            srq,
            pd: attr.pd.clone(),
        })
    }

    /// Valid for as long as the `Qp` is alive.
    pub fn raw(&self) -> Raw<ibv_qp> {
        self.raw.0
    }

    pub fn max_inline(&self) -> u32 {
        self.max_inline
    }

    /// From now on, the QP's asynchronous events go to `handler`.
    pub fn set_event_handler(&self, handler: EventHandler<QpEvent>) {
        let target = AsyncTarget::Qp { handler, last_wqe_reached: self.last_wqe_reached.clone() };
        self.device().async_events.register(self.raw().key(), target);
    }

    /// For a QP in the error state: whether it may still complete a receive that it took from an SRQ.
    pub fn may_hold_srq_receive(&self) -> bool {
        if self.srq.is_none() {
            return false;
        }
        self.device().async_events.fetch(self.device());
        !self.last_wqe_reached.load(Relaxed)
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.pd.device
    }

    pub fn pd(&self) -> &Pd {
        &self.pd
    }

    /// As it was created.
    pub fn kind(&self) -> QpType {
        // SAFETY: the QP is alive, and its type never changes.
        match unsafe { (*self.raw().get()).qp_type } {
            ibv_qp_type::IBV_QPT_UD => QpType::Ud,
            ibv_qp_type::IBV_QPT_UC => QpType::Uc,
            _ => QpType::Rc,
        }
    }

    pub fn qp_num(&self) -> u32 {
        // SAFETY: the QP is alive, and its number never changes.
        unsafe { (*self.raw().get()).qp_num }
    }

    /// As the device reports it.
    pub fn qp_type(&self) -> ibv_qp_type::Type {
        // SAFETY: the QP is alive, and its type never changes.
        self.query().map_or(unsafe { (*self.raw().get()).qp_type }, |(_, qp_type)| qp_type)
    }

    /// Verbs call iWARP's closing state "send queue drained".
    pub fn is_closing(&self) -> bool {
        self.query().is_ok_and(|(attr, _)| attr.qp_state == ibv_qp_state::IBV_QPS_SQD)
    }

    pub fn is_rts(&self) -> bool {
        self.query().is_ok_and(|(attr, _)| attr.qp_state == ibv_qp_state::IBV_QPS_RTS)
    }

    /// How many reads may be in flight, once the connection is established.
    pub fn ord(&self) -> u32 {
        self.query().map_or(0, |(attr, _)| attr.max_rd_atomic.into())
    }

    fn query(&self) -> io::Result<(ibv_qp_attr, ibv_qp_type::Type)> {
        // SAFETY: the QP is alive, and zeroes are valid for both structures.
        unsafe {
            let (mut attr, mut init_attr): (ibv_qp_attr, ibv_qp_init_attr) = mem::zeroed();
            let mask = ibv_qp_attr_mask::IBV_QP_STATE | ibv_qp_attr_mask::IBV_QP_MAX_QP_RD_ATOMIC;
            let mask = mask.0.cast_signed();
            let query = || ibv_query_qp(self.raw().get(), &mut attr, mask, &mut init_attr);
            verbs_result(without_cancellation(query))?;
            Ok((attr, init_attr.qp_type))
        }
    }

    /// Moves to the error state, in which the device flushes what is posted.
    pub fn set_error_state(&self) -> io::Result<()> {
        let modify = || self.modify(ibv_qp_state::IBV_QPS_ERR, ibv_qp_attr_mask(0), |_| {});
        if self.device().quirks.raises_sigpipe { without_sigpipe(modify) } else { modify() }
    }

    /// Moves to `state`. `set` fills in the other attributes, which `mask` names.
    pub fn modify(
        &self,
        state: ibv_qp_state::Type,
        mask: ibv_qp_attr_mask,
        set: impl FnOnce(&mut ibv_qp_attr),
    ) -> io::Result<()> {
        // SAFETY: the QP is alive.
        unsafe { modify(self.raw(), state, mask, set) }
    }
}

/// [`Qp::modify`] for any QP.
///
/// # Safety
/// `qp` is alive.
pub unsafe fn modify(
    qp: Raw<ibv_qp>,
    state: ibv_qp_state::Type,
    mask: ibv_qp_attr_mask,
    set: impl FnOnce(&mut ibv_qp_attr),
) -> io::Result<()> {
    // SAFETY: the caller's promise, and zeroes are valid attributes.
    unsafe {
        let mut attr = mem::zeroed();
        set(&mut attr);
        attr.qp_state = state;
        let mask = (mask | ibv_qp_attr_mask::IBV_QP_STATE).0.cast_signed();
        verbs_result(ibv_modify_qp(qp.get(), &mut attr, mask))
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.device().async_events.unregister(self.raw().key());
        self.bound_mws.dealloc_all();
    }
}

impl Drop for RawQp {
    fn drop(&mut self) {
        // SAFETY: whatever points at the QP also holds the `Qp`, so nothing does now.
        destroy("a queue pair", || unsafe { ibv_destroy_qp(self.0.get()) });
    }
}

fn creation_error(device: &Device, cap: &ibv_qp_cap, cause: &io::Error) -> Error {
    log::error!(
        "{} refuses queues of {} requests with {} segments and {} receives with {}: {cause}",
        device.name,
        cap.max_send_wr,
        cap.max_send_sge,
        cap.max_recv_wr,
        cap.max_recv_sge,
    );
    Error::out_of_because(Resource::Qp, cause)
}
