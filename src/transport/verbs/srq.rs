//! Shared receive queues.

use std::{ffi::c_int, mem::MaybeUninit, ptr, slice, sync::Arc};

use rdma_sys::*;
use rustix_futex_sync::Mutex;

use super::{
    Raw,
    async_events::AsyncTarget,
    cq::{Cq, Reservation},
    destroy,
    pd::Pd,
    sgl::{RecvBounce, without_empty},
    shortage::lacking_locked,
    verbs_result,
    wr::recv_wr,
};
use crate::{
    error::{Error, Resource, Result, ensure},
    logging::ENDPOINT,
    transport::{
        self, DirectPost, EventHandler, QueueCaps, Refusal, Sge, SrqEvent, srq_room::SrqRoom,
    },
};

type PostSrqRecv =
    unsafe extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;

pub struct Srq {
    pub(super) inner: Arc<RawSrq>,
    /// Present if a list may be longer than the device takes.
    bounce: Option<Arc<RecvBounce>>,
    /// Copies, which save a post some loads.
    raw: Raw<ibv_srq>,
    post_srq_recv: PostSrqRecv,
    capacity: Mutex<Capacity>,
}

/// The verbs object, which each QP that uses it holds too.
pub struct RawSrq {
    pub raw: Raw<ibv_srq>,
    pd: Arc<Pd>,
}

struct Capacity {
    /// As the caller asked.
    depth: u32,
    /// The depth that the device gave, which may be more.
    granted: u32,
    room: SrqRoom<Reservation>,
}

impl Srq {
    pub fn new(pd: &Arc<Pd>, caps: QueueCaps, handler: EventHandler<SrqEvent>) -> Result<Self> {
        // SAFETY: the device keeps its context open, and the table in it never changes.
        let post_srq_recv = unsafe { (*pd.device.context.raw()).ops.post_srq_recv };
        let post_srq_recv = post_srq_recv.ok_or(Error::NotSupported)?;
        let limit = pd.device.max_sge.srq;
        let attr =
            ibv_srq_attr { max_wr: caps.depth, max_sge: caps.segments.min(limit), srq_limit: 0 };
        let mut init_attr = ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        // SAFETY: the PD is alive.
        let raw = Raw::new(unsafe { ibv_create_srq(pd.raw.get(), &mut init_attr) })
            .map_err(lacking_locked(Resource::Srq, "create a shared receive queue"))?;
        pd.device.async_events.register(raw.key(), AsyncTarget::Srq(handler));
        let capacity = Capacity {
            depth: caps.depth,
            granted: init_attr.attr.max_wr,
            room: SrqRoom::default(),
        };
        Ok(Self {
            inner: Arc::new(RawSrq { raw, pd: pd.clone() }),
            bounce: (caps.segments > limit).then(|| RecvBounce::new(pd, limit)),
            raw,
            post_srq_recv,
            capacity: Mutex::new(capacity),
        })
    }

    /// Reserves room in `cq` for all of this SRQ's receives, unless it has that already.
    pub(super) fn reserve_in(&self, cq: &Cq) -> Result<Arc<Reservation>> {
        let Capacity { depth, room, .. } = &mut *self.capacity.lock();
        let reserve = || {
            let reservation = cq.reserve(*depth)?;
            if let Some(bounce) = &self.bounce {
                bounce.register_with(cq);
            }
            Ok(reservation)
        };
        room.find_or_reserve(|reservation| cq.holds(reservation), reserve)
    }

    #[inline(always)]
    fn post_to_device(&self, id: u64, segments: &[Sge]) -> DirectPost {
        let mut wr = recv_wr(id, segments, self.inner.pd.device.quirks.needs_one_sge);
        let mut bad_wr = MaybeUninit::uninit();
        // SAFETY: the SRQ is alive, and the verb copies the request and its list.
        Refusal::check(unsafe {
            (self.post_srq_recv)(self.raw.get(), &mut wr, bad_wr.as_mut_ptr())
        })
    }

    fn modify(&self, mask: ibv_srq_attr_mask, mut attr: ibv_srq_attr) -> Result<()> {
        // SAFETY: the SRQ is alive.
        let code = unsafe { ibv_modify_srq(self.inner.raw.get(), &mut attr, mask.0.cast_signed()) };
        verbs_result(code).map_err(|cause| {
            log::debug!(target: ENDPOINT, "cannot modify a shared receive queue: {cause}");
            match cause.raw_os_error() {
                Some(libc::ENOMEM) => Error::out_of(Resource::Srq),
                _ => Error::NotSupported,
            }
        })
    }
}

const UNCHANGED: ibv_srq_attr = ibv_srq_attr { max_wr: 0, max_sge: 0, srq_limit: 0 };

impl transport::Srq for Srq {
    fn post(&self, id: u64, segments: &[Sge]) -> Result<()> {
        let mut storage = Vec::new();
        let list = without_empty(segments, &mut storage);
        let post = |id, list: &[Sge]| self.post_to_device(id, list).map_err(Refusal::into_error);
        match self.bounce.as_ref().filter(|bounce| list.len() > bounce.max_sge) {
            Some(bounce) => bounce.post(id, list, post),
            None => post(id, list),
        }
    }

    #[inline(always)]
    fn try_post(&self, only: &Sge, record: impl FnOnce() -> Option<u64>) -> Option<DirectPost> {
        let id = if only.length > 0 { record()? } else { return None };
        Some(self.post_to_device(id, slice::from_ref(only)))
    }

    fn arm(&self, srq_limit: u32) -> Result<()> {
        self.modify(ibv_srq_attr_mask::IBV_SRQ_LIMIT, ibv_srq_attr { srq_limit, ..UNCHANGED })
    }

    fn reserve(&self, depth: u32) -> Result<()> {
        let mut capacity = self.capacity.lock();
        capacity.room.reservations().try_for_each(|reservation| reservation.extend_to(depth))?;
        if depth > capacity.granted {
            let flags = self.inner.pd.device.attr.device_cap_flags;
            ensure(
                flags & ibv_device_cap_flags::IBV_DEVICE_SRQ_RESIZE.0 != 0,
                Error::NotSupported,
            )?;
            self.modify(
                ibv_srq_attr_mask::IBV_SRQ_MAX_WR,
                ibv_srq_attr { max_wr: depth, ..UNCHANGED },
            )?;
            capacity.granted = depth;
        }
        capacity.depth = capacity.depth.max(depth);
        Ok(())
    }
}

impl Drop for RawSrq {
    fn drop(&mut self) {
        self.pd.device.async_events.unregister(self.raw.key());
        // SAFETY: each QP holds its SRQ.
        destroy("a shared receive queue", || unsafe { ibv_destroy_srq(self.raw.get()) });
    }
}
