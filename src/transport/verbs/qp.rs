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
    shortage,
    srq::RawSrq,
    verbs_result,
};
use crate::{
    config::variables::warn_once,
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
    /// Its connect or accept has been called.
    is_started: AtomicBool,
    /// The driver has refused a post because the connection is over. That work never completes.
    has_refused_work: AtomicBool,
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
            let raw = Raw::new(unsafe { ibv_create_qp(attr.pd.raw.get(), &mut init_attr) })?;
            Ok((RawQp(raw), init_attr.cap.max_inline_data))
        };
        let created = create_with_most_inline(verbs.attributes.max_inline, create);
        let (raw, max_inline) = created.map_err(|cause| creation_error(device, &cap, &cause))?;
        if max_inline < verbs.attributes.max_inline {
            warn_once(format!(
                "{} copies only {max_inline} bytes at post time for queues this large, not {}",
                device.name, verbs.attributes.max_inline
            ));
        }
        Ok(Self {
            raw,
            max_inline,
            bound_mws: BoundMws::default(),
            last_wqe_reached: Arc::default(),
            is_started: AtomicBool::new(false),
            has_refused_work: AtomicBool::new(false),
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
        if self.srq.is_none() || !self.device().async_events.may_raise_last_wqe() {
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

    /// Verbs call iWARP's closing state "send queue drained".
    pub fn is_closing(&self) -> bool {
        self.query().is_ok_and(|attr| attr.qp_state == ibv_qp_state::IBV_QPS_SQD)
    }

    pub fn mark_started(&self) {
        self.is_started.store(true, Relaxed);
    }

    /// Whether a post was refused with `cause` only because the connection is ending. Some drivers
    /// refuse from the peer's close on, which rdma_cm reports only later.
    pub fn refuses_because_ended(&self, cause: &io::Error) -> bool {
        let has_ended = self.is_started.load(Relaxed)
            && matches!(cause.raw_os_error(), Some(libc::EINVAL | libc::EIO))
            && !self.is_rts();
        self.has_refused_work.fetch_or(has_ended, Relaxed);
        has_ended
    }

    pub fn has_refused_work(&self) -> bool {
        self.has_refused_work.load(Relaxed)
    }

    pub fn has_srq(&self) -> bool {
        self.srq.is_some()
    }

    pub fn is_rts(&self) -> bool {
        self.query().is_ok_and(|attr| attr.qp_state == ibv_qp_state::IBV_QPS_RTS)
    }

    /// How many reads may be in flight, once the connection is established.
    pub fn ord(&self) -> u32 {
        self.query().map_or(0, |attr| attr.max_rd_atomic.into())
    }

    fn query(&self) -> io::Result<ibv_qp_attr> {
        // SAFETY: the QP is alive, and zeroes are valid for both structures.
        unsafe {
            let (mut attr, mut init_attr): (ibv_qp_attr, ibv_qp_init_attr) = mem::zeroed();
            let mask = ibv_qp_attr_mask::IBV_QP_STATE | ibv_qp_attr_mask::IBV_QP_MAX_QP_RD_ATOMIC;
            let mask = mask.0.cast_signed();
            let query = || ibv_query_qp(self.raw().get(), &mut attr, mask, &mut init_attr);
            verbs_result(without_cancellation(query))?;
            Ok(attr)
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
        "{} refuses queues of {} requests with {} segments and {} receives with {}: {}",
        device.name,
        cap.max_send_wr,
        cap.max_send_sge,
        cap.max_recv_wr,
        cap.max_recv_sge,
        shortage::describe(cause),
    );
    Error::out_of_because(Resource::Qp, cause)
}
