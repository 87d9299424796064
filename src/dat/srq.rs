//! Shared receive queues. Their receives complete in any order and on any EVD.

use std::sync::{Arc, Weak};

use dat_sys::*;
use rustix_futex_sync::lock_api::MutexGuard;

use super::{
    count,
    evd::Evd,
    ia::Ia,
    object::{Core, FREED, Object, Used, tag},
    pz::Pz,
    within,
};
use crate::{
    constants::DAPLRS_ASYNC_WATERMARK,
    error::{Error, Result, ensure},
    handle::{Handle, SlotMutex, SlotMutexGuard},
    transport::{Observer, QueueShape, Segment, SharedQueue, SharedQueueEvent, Transport},
};

pub struct Srq<T: Transport> {
    core: Core<T>,
    pub(super) pz: Handle,
    /// `None` once freed.
    state: SlotMutex<Option<State<T>>>,
}

struct State<T: Transport> {
    queue: T::SharedQueue,
    _pz: Used<Pz<T>>,
    shape: QueueShape,
    /// The cookie of each posted receive. A receive's id is its index here.
    slots: Vec<Option<u64>>,
    vacancies: Vec<u32>,
    watermark: u32,
    /// The watermark's one event is still to come.
    armed: bool,
    failed: bool,
    /// Where our completions may be waiting.
    evds: Vec<Weak<Evd<T>>>,
}

impl<T: Transport> State<T> {
    fn posted(&self) -> usize {
        self.slots.len() - self.vacancies.len()
    }

    fn post(&mut self, segments: &[Segment], cookie: u64) -> Result<()> {
        ensure(segments.len() <= self.shape.segments as usize, Error::argument(2))?;
        ensure(!self.failed, Error::state(DAT_INVALID_STATE_SRQ_ERROR))?;
        let has_room = self.posted() < self.shape.depth as usize;
        let slot = self.vacancies.last().copied().filter(|_| has_room);
        let slot = slot.ok_or(Error::resources(DAT_RESOURCE_SRQ))?;
        self.queue.post(slot.into(), segments)?;
        self.vacancies.pop();
        self.slots[slot as usize] = Some(cookie);
        Ok(())
    }

    fn grow(&mut self, depth: u32) -> Result<()> {
        let (old, new) = (self.slots.len(), (depth as usize).max(self.slots.len()));
        self.slots.try_reserve_exact(new - old)?;
        self.vacancies.try_reserve_exact(new - self.vacancies.len())?;
        self.slots.resize(new, None);
        self.vacancies.extend((old as u32..new as u32).rev());
        self.shape.depth = depth;
        Ok(())
    }
}

impl<T: Transport> Srq<T> {
    pub fn create(ia: &Arc<Ia<T>>, pz: Arc<Pz<T>>, wanted: &DAT_SRQ_ATTR) -> Result<Arc<Self>> {
        ensure(ia.limits.shared_queues > 0, Error::NOT_SUPPORTED)?;
        let pz = pz.use_in(ia)?;
        let bounded = |value, range| within(value, range).ok_or(Error::argument(3));
        let depth = bounded(wanted.max_recv_dtos, 1..=ia.limits.shared_depth)?;
        let segments = bounded(wanted.max_recv_iov, 0..=ia.limits.segments)?.max(1);
        let watermark = bounded(wanted.low_watermark, 0..=depth)?;

        let srq = ia.adopt(DAT_HANDLE_TYPE_SRQ, |core, _| Self {
            pz: pz.core().handle,
            state: core.handle.mutex(None),
            core,
        })?;
        let shape = QueueShape { depth, segments };
        srq.open(pz, shape, watermark).inspect_err(|_| srq.destroy())?;
        Ok(srq)
    }

    fn open(self: &Arc<Self>, pz: Used<Pz<T>>, shape: QueueShape, watermark: u32) -> Result<()> {
        let this = Arc::downgrade(self);
        let observer = Observer::new(move |event| {
            this.upgrade().inspect(|srq| srq.observe(event));
        });
        let queue =
            self.core.ia.transport()?.create_shared_queue(&*pz.zone.get()?, shape, observer)?;
        let armed = watermark > 0;
        if armed {
            queue.arm(watermark)?;
        }
        let (slots, vacancies, evds) = Default::default();
        let mut state = State {
            queue,
            _pz: pz,
            shape,
            slots,
            vacancies,
            watermark,
            armed,
            failed: false,
            evds,
        };
        state.grow(shape.depth)?;
        *self.state.lock() = Some(state);
        Ok(())
    }

    pub fn free(&self) -> Result<()> {
        self.free_unused(Error::state(DAT_INVALID_STATE_SRQ_IN_USE))
    }

    /// Posts to the SRQ that `handle` names.
    pub fn post(handle: Handle, segments: &[Segment], cookie: u64) -> Result<()> {
        let post = |_: &Self, state: &mut Option<State<T>>| {
            state.as_mut().map(|state| state.post(segments, cookie))
        };
        let tag = tag::<T>(DAT_HANDLE_TYPE_SRQ);
        // SAFETY: only `create` issues handles with this tag.
        let outcome = unsafe { handle.with_mutex(tag, |srq: &Self| &srq.state, post) };
        outcome.flatten().unwrap_or(Err(Error::handle(DAT_INVALID_HANDLE_SRQ)))
    }

    pub fn query(&self) -> Result<DAT_SRQ_PARAM> {
        let waiting = self.settle()?;
        let state = self.state()?;
        Ok(DAT_SRQ_PARAM {
            ia_handle: self.core.ia.raw(),
            srq_state: if state.failed { DAT_SRQ_STATE_ERROR } else { DAT_SRQ_STATE_OPERATIONAL },
            pz_handle: self.pz.raw(),
            max_recv_dtos: count(state.shape.depth),
            max_recv_iov: count(state.shape.segments),
            low_watermark: count(state.watermark),
            available_dto_count: count(state.posted()),
            outstanding_dto_count: count(state.posted() + waiting),
        })
    }

    pub fn resize(&self, depth: DAT_COUNT) -> Result<()> {
        let depth =
            within(depth, 1..=self.core.ia.limits.shared_depth).ok_or(Error::argument(2))?;
        let waiting = self.settle()?;
        let mut state = self.state()?;
        let fits = state.posted() + waiting <= depth as usize && state.watermark <= depth;
        ensure(fits, Error::state(DAT_INVALID_STATE_SRQ_IN_USE))?;
        state.queue.reserve(depth)?;
        state.grow(depth)
    }

    /// The event comes once: now, if fewer receives are available already.
    pub fn set_watermark(&self, watermark: DAT_COUNT) -> Result<()> {
        self.settle()?;
        let mut state = self.state()?;
        let watermark = within(watermark, 0..=state.shape.depth).ok_or(Error::argument(2))?;
        let is_low = state.posted() < watermark as usize;
        state.queue.arm(if is_low { 0 } else { watermark })?;
        (state.watermark, state.armed) = (watermark, watermark > 0);
        drop(state);
        if is_low {
            self.observe(SharedQueueEvent::Low);
        }
        Ok(())
    }

    /// The transport's queue, for a new channel whose receives complete on `evd`.
    pub(super) fn queue_for(
        &self,
        evd: &Arc<Evd<T>>,
    ) -> Result<SlotMutexGuard<'_, T::SharedQueue>> {
        let (mut state, evd) = (self.state()?, Arc::downgrade(evd));
        state.evds.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&evd));
        state.evds.push(evd);
        Ok(SlotMutexGuard::map(state, |state| &mut state.queue))
    }

    pub(super) fn shape(&self) -> Result<QueueShape> {
        Ok(self.state()?.shape)
    }

    /// Frees the slot of a completed receive, and returns its cookie.
    pub(super) fn finish(&self, slot: u32) -> Option<u64> {
        let mut state = self.state().ok()?;
        let cookie = state.slots.get_mut(slot as usize)?.take()?;
        state.vacancies.push(slot);
        Some(cookie)
    }

    /// Makes our counts current, and returns how many completions wait for the consumer.
    fn settle(&self) -> Result<usize> {
        let evds = self.state()?.evds.clone();
        let settled = evds.iter().filter_map(Weak::upgrade).inspect(|evd| evd.settle());
        Ok(settled.map(|evd| evd.waiting_from(self.core.handle)).sum())
    }

    fn observe(&self, event: SharedQueueEvent) {
        let Ok(mut state) = self.state() else { return };
        let (number, reason) = match event {
            SharedQueueEvent::Low if !std::mem::take(&mut state.armed) => return,
            SharedQueueEvent::Low => (DAPLRS_ASYNC_WATERMARK, DAT_SRQ_LOW_WATERMARK_EVENT),
            SharedQueueEvent::Failed => {
                state.failed = true;
                log::error!("the device reports that SRQ {:p} has failed", self.raw());
                (DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, DAT_SRQ_TRANSFER_TO_ERROR)
            }
        };
        drop(state);
        self.core.ia.report(number, self.raw(), reason);
    }

    fn state(&self) -> Result<SlotMutexGuard<'_, State<T>>> {
        MutexGuard::try_map(self.state.lock(), Option::as_mut).map_err(|_| FREED)
    }
}

impl<T: Transport> Object for Srq<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        let _state = self.state.lock().take();
    }
}
