//! Shared receive queues. Their receives complete in any order and on any EVD.

use std::sync::{Arc, Weak};

use rustix_futex_sync::lock_api::MutexGuard;

use super::{
    describe::{Description, name},
    evd::Evd,
    event::AsyncEvent,
    ia::Ia,
    object::{Header, InUse, Object, tag},
    pz::Pz,
    within,
};
use crate::{
    error::{Conflict, Error, Param, Resource, Result, Role, ensure},
    handle::{Handle, Kind, SlotMutex, SlotMutexGuard},
    transport::{EventHandler, QueueCaps, Sge, Srq as _, SrqEvent, Transport},
};

pub struct Srq<T: Transport> {
    header: Header<T>,
    pub(super) pz: Handle,
    /// `None` once freed.
    state: SlotMutex<Option<SrqInner<T>>>,
}

struct SrqInner<T: Transport> {
    queue: T::Srq,
    _pz: InUse<Pz<T>>,
    caps: QueueCaps,
    /// The cookie of each posted receive. A receive's id is its index here.
    slots: Vec<Option<u64>>,
    free_slots: Vec<u32>,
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
    fn posted(&self) -> usize {
        self.slots.len() - self.free_slots.len()
    }

    fn post(&mut self, segments: &[Sge], cookie: u64) -> Result<()> {
        ensure(segments.len() <= self.caps.segments as usize, Error::Invalid(Param::SegmentCount))?;
        ensure(!self.failed, Error::InvalidState(Conflict::SrqFailed))?;
        let has_room = self.posted() < self.caps.depth as usize;
        let slot = self.free_slots.last().copied().filter(|_| has_room);
        let slot = slot.ok_or(Error::out_of(Resource::Srq))?;
        self.queue.post(slot.into(), segments)?;
        self.free_slots.pop();
        self.slots[slot as usize] = Some(cookie);
        Ok(())
    }

    fn grow(&mut self, depth: u32) -> Result<()> {
        let (old, new) = (self.slots.len(), (depth as usize).max(self.slots.len()));
        self.slots.try_reserve_exact(new - old)?;
        self.free_slots.try_reserve_exact(new - self.free_slots.len())?;
        self.slots.resize(new, None);
        self.free_slots.extend((old as u32..new as u32).rev());
        self.caps.depth = depth;
        Ok(())
    }
}

impl<T: Transport> Srq<T> {
    pub fn create(ia: &Arc<Ia<T>>, pz: Arc<Pz<T>>, wanted: SrqAttributes) -> Result<Arc<Self>> {
        ensure(ia.limits.srqs > 0, Error::NotSupported)?;
        let pz = pz.use_in(ia)?;
        let bounded = |value, range| within(value, range).ok_or(Error::Invalid(Param::Attributes));
        let depth = bounded(wanted.max_recv_dtos, 1..=ia.limits.srq_depth)?;
        let segments = bounded(wanted.max_recv_iov, 0..=ia.limits.segments)?.max(1);
        let watermark = bounded(wanted.low_watermark, 0..=depth)?;

        let srq = ia.create_object(Kind::Srq, |header, _| Self {
            pz: pz.handle(),
            state: header.handle.mutex(None),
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
        let (slots, free_slots, evds) = Default::default();
        let mut state = SrqInner {
            queue,
            _pz: pz,
            caps,
            slots,
            free_slots,
            watermark,
            armed,
            failed: false,
            evds,
        };
        state.grow(caps.depth)?;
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
        let tag = tag::<T>(Kind::Srq);
        // SAFETY: only `create` issues handles with this tag.
        let outcome = unsafe { handle.with_mutex(tag, |srq: &Self| &srq.state, post) };
        outcome.flatten().unwrap_or(Err(Error::InvalidHandle(Role::Srq)))
    }

    pub fn query(&self) -> Result<SrqInfo> {
        let waiting = self.drain_cq()?;
        let state = self.state()?;
        Ok(SrqInfo {
            pz: self.pz,
            has_failed: state.failed,
            caps: state.caps,
            low_watermark: state.watermark,
            available: state.posted(),
            outstanding: state.posted() + waiting,
        })
    }

    pub fn resize(&self, depth: i32) -> Result<()> {
        let depth = within(depth, 1..=self.header.ia.limits.srq_depth)
            .ok_or(Error::Invalid(Param::Depth))?;
        let waiting = self.drain_cq()?;
        let mut state = self.state()?;
        let fits = state.posted() + waiting <= depth as usize && state.watermark <= depth;
        ensure(fits, Error::InvalidState(Conflict::SrqInUse))?;
        state.queue.reserve(depth)?;
        state.grow(depth)
    }

    /// The event comes once, when fewer than `watermark` receives are available. That may be at once.
    pub fn set_watermark(&self, watermark: i32) -> Result<()> {
        self.drain_cq()?;
        let mut state = self.state()?;
        let watermark =
            within(watermark, 0..=state.caps.depth).ok_or(Error::Invalid(Param::Watermark))?;
        let is_low = state.posted() < watermark as usize;
        state.queue.arm(if is_low { 0 } else { watermark })?;
        (state.watermark, state.armed) = (watermark, watermark > 0);
        drop(state);
        if is_low {
            self.handle_event(SrqEvent::Low);
        }
        Ok(())
    }

    /// The transport's queue, for a new QP whose receives complete on `evd`.
    pub(super) fn queue_for(&self, evd: &Arc<Evd<T>>) -> Result<SlotMutexGuard<'_, T::Srq>> {
        let (mut state, evd) = (self.state()?, Arc::downgrade(evd));
        state.evds.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&evd));
        state.evds.push(evd);
        Ok(SlotMutexGuard::map(state, |state| &mut state.queue))
    }

    pub(super) fn caps(&self) -> Result<QueueCaps> {
        Ok(self.state()?.caps)
    }

    /// Frees the slot of a completed receive, and returns its cookie.
    pub(super) fn finish(&self, slot: u32) -> Option<u64> {
        let mut state = self.state().ok()?;
        let cookie = state.slots.get_mut(slot as usize)?.take()?;
        state.free_slots.push(slot);
        Some(cookie)
    }

    /// Polls the CQs that our receives complete on, and returns how many completions wait for the consumer.
    fn drain_cq(&self) -> Result<usize> {
        let evds = self.state()?.evds.clone();
        let drained = evds.iter().filter_map(Weak::upgrade).inspect(|evd| evd.drain_cq());
        Ok(drained.map(|evd| evd.waiting_from(self.handle())).sum())
    }

    fn handle_event(&self, event: SrqEvent) {
        let Ok(mut state) = self.state() else { return };
        let event = match event {
            SrqEvent::Low if !std::mem::take(&mut state.armed) => return,
            SrqEvent::Low => AsyncEvent::SrqLowWatermark,
            SrqEvent::Failed => {
                state.failed = true;
                log::error!("the device reports that SRQ {:p} has failed", self.raw());
                AsyncEvent::SrqFailed
            }
        };
        drop(state);
        self.header.ia.report(event, self.handle());
    }

    fn state(&self) -> Result<SlotMutexGuard<'_, SrqInner<T>>> {
        MutexGuard::try_map(self.state.lock(), Option::as_mut).map_err(|_| Error::FREED)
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
                outstanding: inner.posted(),
            });
        }
    }

    fn release(&self) {
        let _state = self.state.lock().take();
    }
}
