//! Shared receive queues. Their receives complete in any order and on any EVD.

use std::{
    mem,
    sync::{Arc, Weak},
};

use super::{
    describe::{Description, name},
    evd::Evd,
    event::AsyncEvent,
    ia::Ia,
    object::{Header, InUse, Object, tag},
    pz::Pz,
    srq_slots::SrqSlots,
    within,
};
use crate::{
    error::{Conflict, Error, Param, Resource, Result, Role, ensure},
    handle::{Handle, Kind, SlotSpinLock, Tag},
    transport::{EventHandler, QueueCaps, Refusal, Sge, Srq as _, SrqEvent, Transport},
};

pub struct Srq<T: Transport> {
    header: Header<T>,
    pub(super) pz: Handle,
    /// `None` once freed.
    state: SlotSpinLock<Option<SrqInner<T>>>,
}

struct SrqInner<T: Transport> {
    queue: Arc<T::Srq>,
    _pz: InUse<Pz<T>>,
    caps: QueueCaps,
    slots: SrqSlots,
    watermark: u32,
    /// The watermark's one event is still to come.
    armed: bool,
    failed: bool,
    /// Where our completions may be waiting.
    evds: Vec<Weak<Evd<T>>>,
}

/// An SRQ's attributes under DAT's names, as the consumer gave them: not yet checked.
pub struct SrqAttributes {
    pub max_recv_dtos: i32,
    pub max_recv_iov: i32,
    pub low_watermark: i32,
}

/// What `dat_srq_query` reports.
pub struct SrqInfo {
    pub pz: Handle,
    pub has_failed: bool,
    pub caps: QueueCaps,
    pub low_watermark: u32,
    /// Receives that no message has taken.
    pub available: usize,
    /// Receives whose completion the consumer has not dequeued.
    pub outstanding: usize,
}

impl<T: Transport> SrqInner<T> {
    fn post(&mut self, segments: &[Sge], cookie: u64) -> Result<()> {
        ensure(segments.len() <= self.caps.segments as usize, Error::Invalid(Param::SegmentCount))?;
        ensure(!self.failed, Error::InvalidState(Conflict::SrqFailed))?;
        let id = self.slots.record(cookie).ok_or(Error::out_of(Resource::Srq))?;
        self.queue.post(id.into(), segments).inspect_err(|_| _ = self.slots.finish(id))
    }

    fn set_depth(&mut self, depth: u32) -> Result<()> {
        self.slots.set_depth(depth).map(|()| self.caps.depth = depth)
    }
}

impl<T: Transport> Srq<T> {
    const TAG: Tag = tag::<T>(Kind::Srq);

    pub fn create(ia: &Arc<Ia<T>>, pz: Arc<Pz<T>>, wanted: SrqAttributes) -> Result<Arc<Self>> {
        ensure(ia.limits.srqs > 0, Error::NotSupported)?;
        let pz = pz.use_in(ia)?;
        let bounded = |value, range| within(value, range).ok_or(Error::Invalid(Param::Attributes));
        let depth = bounded(wanted.max_recv_dtos, 1..=ia.limits.srq_depth)?;
        let segments = bounded(wanted.max_recv_iov, 0..=ia.limits.segments)?.max(1);
        let watermark = bounded(wanted.low_watermark, 0..=depth)?;

        let srq = ia.create_object(Kind::Srq, |header, _| Self {
            pz: pz.handle(),
            state: header.handle.spin_lock(None),
            header,
        })?;
        let caps = QueueCaps { depth, segments };
        srq.open(pz, caps, watermark).inspect_err(|_| srq.destroy())?;
        Ok(srq)
    }

    fn open(self: &Arc<Self>, pz: InUse<Pz<T>>, caps: QueueCaps, watermark: u32) -> Result<()> {
        let this = Arc::downgrade(self);
        let handler = EventHandler::new(move |event| {
            if let Some(srq) = this.upgrade() {
                srq.handle_event(event);
            }
        });
        let queue = self.header.ia.transport()?.create_srq(&*pz.pd.get()?, caps, handler)?;
        let armed = watermark > 0;
        if armed {
            queue.arm(watermark)?;
        }
        let (slots, evds) = Default::default();
        let mut state = SrqInner {
            queue: Arc::new(queue),
            _pz: pz,
            caps,
            slots,
            watermark,
            armed,
            failed: false,
            evds,
        };
        state.set_depth(caps.depth)?;
        *self.state.lock() = Some(state);
        Ok(())
    }

    pub fn free(&self) -> Result<()> {
        self.free_unused(Error::InvalidState(Conflict::SrqInUse))
    }

    /// Posts to the SRQ that `handle` names.
    pub fn post(handle: Handle, segments: &[Sge], cookie: u64) -> Result<()> {
        let post = |_: &Self, state: &mut Option<SrqInner<T>>| {
            state.as_mut().map(|state| state.post(segments, cookie))
        };
        // SAFETY: only `create` issues handles with this tag.
        let outcome = unsafe { handle.with_spin_lock(Self::TAG, |srq: &Self| &srq.state, post) };
        outcome.flatten().unwrap_or(Err(Error::InvalidHandle(Role::Srq)))
    }

    /// A direct post, if the lock is free. `None` leaves the call to [`Self::post`]. A refusal comes
    /// with the id for [`Self::retract`].
    #[inline(always)]
    pub fn try_post(handle: Handle, only: &Sge, cookie: u64) -> Option<Result<(), (Refusal, u32)>> {
        // SAFETY: only `create` issues handles with this tag.
        let mut state = unsafe { handle.try_spin_lock(Self::TAG, |srq: &Self| &srq.state) }?;
        let SrqInner { queue, slots, .. } = state.as_mut().filter(|state| !state.failed)?;
        let mut id = 0;
        let posted = queue.try_post(only, || {
            id = slots.record(cookie)?;
            Some(id.into())
        })?;
        Some(posted.map_err(|refusal| (refusal, id)))
    }

    /// Forgets a receive that the device has refused.
    pub fn retract(handle: Handle, id: u32) {
        if let Some(srq) = handle.object::<Self>() {
            srq.finish(id);
        }
    }

    pub fn query(&self) -> Result<SrqInfo> {
        let waiting = self.drain_cq()?;
        self.with_state(|state| {
            Ok(SrqInfo {
                pz: self.pz,
                has_failed: state.failed,
                caps: state.caps,
                low_watermark: state.watermark,
                available: state.slots.posted(),
                outstanding: state.slots.posted() + waiting,
            })
        })
    }

    pub fn resize(&self, depth: i32) -> Result<()> {
        let depth = within(depth, 1..=self.header.ia.limits.srq_depth)
            .ok_or(Error::Invalid(Param::Depth))?;
        let waiting = self.drain_cq()?;
        self.with_state(|state| {
            let fits = state.slots.posted() + waiting <= depth as usize && state.watermark <= depth;
            ensure(fits, Error::InvalidState(Conflict::SrqInUse))?;
            state.queue.reserve(depth)?;
            state.set_depth(depth)
        })
    }

    /// The event comes once, when fewer than `watermark` receives are available. That may be at once.
    pub fn set_watermark(&self, watermark: i32) -> Result<()> {
        self.drain_cq()?;
        let is_low = self.with_state(|state| {
            let watermark =
                within(watermark, 0..=state.caps.depth).ok_or(Error::Invalid(Param::Watermark))?;
            let is_low = state.slots.posted() < watermark as usize;
            state.queue.arm(if is_low { 0 } else { watermark })?;
            (state.watermark, state.armed) = (watermark, watermark > 0);
            Ok(is_low)
        })?;
        if is_low {
            self.handle_event(SrqEvent::Low);
        }
        Ok(())
    }

    /// The transport's queue, for a new QP whose receives complete on `evd`.
    pub(super) fn queue_for(&self, evd: &Arc<Evd<T>>) -> Result<Arc<T::Srq>> {
        let evd = Arc::downgrade(evd);
        self.with_state(|state| {
            state.evds.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&evd));
            state.evds.push(evd);
            Ok(state.queue.clone())
        })
    }

    pub(super) fn caps(&self) -> Result<QueueCaps> {
        self.with_state(|state| Ok(state.caps))
    }

    /// Frees the slot of a completed receive, and returns its cookie.
    pub(super) fn finish(&self, id: u32) -> Option<u64> {
        self.state.lock().as_mut()?.slots.finish(id)
    }

    /// [`Self::finish`], if the lock is free.
    #[inline(always)]
    pub(super) fn try_finish(&self, id: u32) -> Option<u64> {
        self.state.try_lock()?.as_mut()?.slots.finish(id)
    }

    /// Polls the CQs that our receives complete on, and returns how many completions wait for the consumer.
    fn drain_cq(&self) -> Result<usize> {
        let evds = self.with_state(|state| Ok(state.evds.clone()))?;
        let drained = evds.iter().filter_map(Weak::upgrade).inspect(|evd| evd.drain_cq());
        Ok(drained.map(|evd| evd.waiting_from(self.handle())).sum())
    }

    fn handle_event(&self, event: SrqEvent) {
        let reported = self.with_state(|state| {
            Ok(match event {
                SrqEvent::Low => mem::take(&mut state.armed).then_some(AsyncEvent::SrqLowWatermark),
                SrqEvent::Failed => {
                    state.failed = true;
                    log::error!("the device reports that SRQ {:p} has failed", self.raw());
                    Some(AsyncEvent::SrqFailed)
                }
            })
        });
        if let Ok(Some(event)) = reported {
            self.header.ia.report(event, self.handle());
        }
    }

    fn with_state<R>(&self, work: impl FnOnce(&mut SrqInner<T>) -> Result<R>) -> Result<R> {
        work(self.state.lock().as_mut().ok_or(Error::FREED)?)
    }
}

impl<T: Transport> Object for Srq<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn describe(&self, description: &mut Description<'_>) {
        let state = description.lock(self.handle(), || self.state.try_lock());
        if let Some(Some(inner)) = state.as_deref() {
            description.adapter.srqs.push(daplrs_stat::Srq {
                handle: name(self.handle()),
                depth: inner.caps.depth,
                outstanding: inner.slots.posted(),
            });
        }
    }

    fn release(&self) {
        let _state = self.state.lock().take();
    }
}
