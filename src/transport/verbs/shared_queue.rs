//! Shared receive queues.

use std::{
    mem, ptr,
    sync::{Arc, Weak},
};

use dat_sys::DAT_RESOURCE_SRQ;
use rdma_sys::*;
use rustix_futex_sync::Mutex;

use super::{
    Raw,
    assist::{Inbox, without_empty},
    completions::{Completions, Reservation},
    destroy,
    memory::Zone,
    poster::{checked, receive_request},
    service::Route,
    verbs_result,
};
use crate::{
    error::{Error, Result, ensure},
    logging::ENDPOINT,
    transport::{self, Observer, QueueShape, Segment, SharedQueueEvent},
};

pub struct SharedQueue {
    pub(super) queue: Arc<Srq>,
    /// If its lists may be longer than the device takes.
    inbox: Option<Arc<Inbox>>,
    room: Mutex<Room>,
}

pub struct Srq {
    pub raw: Raw<ibv_srq>,
    zone: Arc<Zone>,
}

struct Room {
    /// As asked for, and as granted.
    depth: u32,
    granted: u32,
    /// One in each completion queue that takes our receives, however many channels report to it.
    reservations: Vec<Weak<Reservation>>,
}

impl SharedQueue {
    pub fn new(
        zone: &Arc<Zone>,
        shape: QueueShape,
        observer: Observer<SharedQueueEvent>,
    ) -> Result<Self> {
        let limit = zone.device.segments.shared;
        let attr =
            ibv_srq_attr { max_wr: shape.depth, max_sge: shape.segments.min(limit), srq_limit: 0 };
        let mut wanted = ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        // SAFETY: the zone is alive.
        let raw = Raw::new(unsafe { ibv_create_srq(zone.raw.get(), &mut wanted) })
            .map_err(Error::lacking(DAT_RESOURCE_SRQ, "create a shared receive queue"))?;
        zone.device.route(raw.key(), Route::SharedQueue(observer));
        let room =
            Room { depth: shape.depth, granted: wanted.attr.max_wr, reservations: Vec::new() };
        Ok(Self {
            queue: Arc::new(Srq { raw, zone: zone.clone() }),
            inbox: (shape.segments > limit).then(|| Inbox::new(zone, limit)),
            room: Mutex::new(room),
        })
    }

    pub(super) fn reserve_in(&self, completions: &Completions) -> Result<Arc<Reservation>> {
        let mut room = self.room.lock();
        room.reservations.retain(|known| known.strong_count() > 0);
        let mut known = room.reservations.iter().filter_map(Weak::upgrade);
        if let Some(reservation) = known.find(|known| completions.holds(known)) {
            return Ok(reservation);
        }
        let reservation = Arc::new(completions.reserve(room.depth)?);
        self.inbox.iter().for_each(|inbox| inbox.report_to(completions));
        room.reservations.push(Arc::downgrade(&reservation));
        Ok(reservation)
    }

    fn submit(&self, id: u64, segments: &[Segment]) -> Result<()> {
        let mut request = receive_request(id, segments, self.queue.zone.device.is_soft_iwarp);
        // SAFETY: the queue is alive, and the verb copies the request and its list.
        let code = unsafe {
            ibv_post_srq_recv(
                self.queue.raw.get(),
                &mut request,
                mem::MaybeUninit::uninit().as_mut_ptr(),
            )
        };
        checked(code)
    }

    fn modify(&self, mask: ibv_srq_attr_mask, mut attributes: ibv_srq_attr) -> Result<()> {
        // SAFETY: the queue is alive.
        let code =
            unsafe { ibv_modify_srq(self.queue.raw.get(), &mut attributes, mask.0.cast_signed()) };
        verbs_result(code).map_err(|cause| {
            log::debug!(target: ENDPOINT, "cannot modify a shared receive queue: {cause}");
            match cause.raw_os_error() {
                Some(libc::ENOMEM) => Error::resources(DAT_RESOURCE_SRQ),
                _ => Error::NOT_SUPPORTED,
            }
        })
    }
}

const UNCHANGED: ibv_srq_attr = ibv_srq_attr { max_wr: 0, max_sge: 0, srq_limit: 0 };

impl transport::SharedQueue for SharedQueue {
    fn post(&self, id: u64, segments: &[Segment]) -> Result<()> {
        let list = without_empty(segments);
        match self.inbox.as_ref().filter(|inbox| list.len() > inbox.limit) {
            Some(inbox) => inbox.post(id, &list, |id, list| self.submit(id, list)),
            None => self.submit(id, &list),
        }
    }

    fn arm(&self, srq_limit: u32) -> Result<()> {
        self.modify(ibv_srq_attr_mask::IBV_SRQ_LIMIT, ibv_srq_attr { srq_limit, ..UNCHANGED })
    }

    fn reserve(&self, depth: u32) -> Result<()> {
        let mut room = self.room.lock();
        let fits = room.reservations.iter().filter_map(Weak::upgrade).all(|it| it.extend_to(depth));
        ensure(fits, Error::NOT_SUPPORTED)?;
        if depth > room.granted {
            let flags = self.queue.zone.device.stated.device_cap_flags;
            ensure(
                flags & ibv_device_cap_flags::IBV_DEVICE_SRQ_RESIZE.0 != 0,
                Error::NOT_SUPPORTED,
            )?;
            self.modify(
                ibv_srq_attr_mask::IBV_SRQ_MAX_WR,
                ibv_srq_attr { max_wr: depth, ..UNCHANGED },
            )?;
            room.granted = depth;
        }
        room.depth = room.depth.max(depth);
        Ok(())
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        self.zone.device.unroute(self.raw.key());
        // SAFETY: each queue pair holds its shared queue.
        destroy("a shared receive queue", || unsafe { ibv_destroy_srq(self.raw.get()) });
    }
}
