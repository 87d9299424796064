//! Event dispatchers.
//!
//! An EVD is a software queue in front of a transport's completion queue. Completions stay in the
//! completion queue until a consumer asks, and a dequeue usually converts one straight into the
//! consumer's event. No event is ever dropped: the software queue grows when it must.

mod cq_poller;
mod dequeue;
mod queue;
mod stream;
mod wait;

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::{Arc, Weak},
};

use bitflags::bitflags;
pub use cq_poller::ImmediateEnd;
pub use dequeue::{DirectDequeue, Polled};
pub use stream::{EventStream, Notification};
pub use wait::{WaitResult, WaitStart};

use self::queue::EvdQueue;
use super::{
    cno::Cno,
    counters::{Counters, EvdCounter},
    describe::{Description, name},
    event::{AsyncEvent, Event, Opaque},
    ia::Ia,
    object::{Header, InUse, Object, tag},
    within,
};
use crate::{
    error::{Conflict, Error, Param, Resource, Result, Role, ensure},
    handle::{Handle, Kind, SlotSpinLock, Tag},
    logging::EVD,
    sync::SpinGuard,
    transport::{Progress, Transport},
};

const HAS_WAITER: Error = Error::InvalidState(Conflict::EvdHasWaiter);

bitflags! {
    /// The event streams that an EVD takes.
    #[derive(Clone, Copy)]
    pub struct EvdFlags: u32 {
        const SOFTWARE = 0x1;
        const CR = 0x10;
        const DTO = 0x20;
        const CONNECTION = 0x40;
        const RMR_BIND = 0x80;
        const ASYNC = 0x100;
        /// Accepted, and has no effect.
        const EXTENSION = 0x200;
        const COMPLETIONS = Self::DTO.bits() | Self::RMR_BIND.bits();
    }
}

impl fmt::Display for EvdFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bitflags::parser::to_writer(self, f)
    }
}

/// What `dat_evd_query` reports.
pub struct EvdInfo {
    pub length: u32,
    pub flags: EvdFlags,
    pub cno: Option<Handle>,
    pub is_enabled: bool,
    pub is_waitable: bool,
    /// `None` while no endpoint reports to the EVD.
    pub notification: Option<Notification>,
}

#[repr(C)]
pub struct Evd<T: Transport> {
    /// It comes first, so that a dequeue needs one register for the EVD and its queue.
    queue: SlotSpinLock<EvdQueue<T>>,
    header: Header<T>,
    flags: EvdFlags,
    progress: Option<Weak<dyn Progress>>,
    pub counters: Counters<EvdCounter>,
}

impl<T: Transport> Evd<T> {
    const TAG: Tag = tag::<T>(Kind::Evd);

    pub fn create(
        ia: &Arc<Ia<T>>,
        length: i32,
        cno: Option<Arc<Cno<T>>>,
        flags: EvdFlags,
    ) -> Result<Arc<Self>> {
        let length = check_length(ia, length)?;
        ensure(!flags.is_empty() && EvdFlags::all().contains(flags), Error::Invalid(Param::Flags))?;
        let has_cq = flags.intersects(EvdFlags::COMPLETIONS);
        let cq = if has_cq { Some(ia.transport()?.create_cq(length)?) } else { None };
        let (queue, progress) = (EvdQueue::new(length, cq)?, ia.transport()?.progress());
        let evd = ia.create_object(Kind::Evd, |header, _| Self {
            queue: header.handle.spin_lock(queue),
            header,
            flags,
            progress,
            counters: Counters::new(),
        })?;
        if has_cq {
            ia.add_polled_evd(&evd);
        }
        evd.update_counting();
        evd.set_cno(cno).inspect_err(|_| evd.destroy())?;
        log::debug!(target: EVD, "EVD {:p}: {length} events, streams {flags}", evd.raw());
        Ok(evd)
    }

    /// An EVD for endpoints whose consumer wants no completions.
    pub fn create_discarding(ia: &Arc<Ia<T>>) -> Result<Arc<Self>> {
        let evd = Self::create(ia, 1, None, EvdFlags::COMPLETIONS)?;
        evd.lock().discards = true;
        Ok(evd)
    }

    pub fn free(&self) -> Result<()> {
        ensure(self.lock().waiter.is_none(), HAS_WAITER)?;
        let is_async = self.header.ia.async_evd().is_some_and(|evd| std::ptr::eq(&*evd, self));
        self.free_unused(Error::InvalidState(if is_async {
            Conflict::EvdIsAsync
        } else {
            Conflict::EvdInUse
        }))
    }

    pub fn query(&self) -> EvdInfo {
        let queue = self.lock();
        EvdInfo {
            length: queue.length,
            flags: self.flags,
            cno: queue.cno.as_ref().map(|cno| cno.handle()),
            is_enabled: queue.enabled,
            is_waitable: queue.waitable,
            notification: queue.streams.reported(),
        }
    }

    /// The completion queue grows by itself as endpoints join, so only our own limit changes.
    pub fn resize(&self, length: i32) -> Result<()> {
        let length = check_length(&self.header.ia, length)?;
        let mut queue = self.lock();
        queue.drain_cq();
        let needed = queue.len().max(queue.waiter.unwrap_or(0));
        ensure(needed <= length as usize, Error::InvalidState(Conflict::EvdInUse))?;
        queue.resize(length)
    }

    pub fn set_cno(&self, cno: Option<Arc<Cno<T>>>) -> Result<()> {
        if let Some(cno) = &cno {
            cno.header().check_ia(&self.header.ia, Error::InvalidHandle(Role::Cno))?;
        }
        let cno = cno.map(InUse::new).transpose()?;
        self.lock().set_cno(cno, self.handle()).map(drop)
    }

    /// A disabled EVD does not trigger its CNO.
    pub fn set_enabled(&self, enabled: bool) {
        let mut queue = self.lock();
        queue.enabled = enabled;
        queue.update_cno_interest(self.handle());
    }

    pub fn set_waitable(&self, waitable: bool) {
        let mut queue = self.lock();
        queue.waitable = waitable;
        queue.was_unwaitable |= !waitable && queue.waiter.is_some();
    }

    pub fn post_software_event(&self, pointer: Opaque) -> Result<()> {
        ensure(self.takes(EvdFlags::SOFTWARE), Error::Invalid(Param::Evd))?;
        let mut queue = self.lock();
        ensure(queue.len() < queue.length as usize, Error::QueueFull)?;
        queue.push(Event::Software(pointer));
        Ok(())
    }

    /// Whether the EVD takes any of these streams.
    pub(super) fn takes(&self, streams: EvdFlags) -> bool {
        self.flags.intersects(streams)
    }

    /// Whether there is room for one more event that is not a completion.
    pub(super) fn has_room(&self) -> bool {
        self.lock().has_room()
    }

    /// Queues an event that is not a completion, even beyond the EVD's length.
    pub(super) fn deliver(&self, event: Event) {
        self.push(&mut self.lock(), event);
    }

    /// Like [`Self::deliver`], with an asynchronous event when the EVD first exceeds its length.
    pub(super) fn deliver_and_report_overflow(&self, event: Event) {
        let mut queue = self.lock();
        let overflows = !queue.has_room() && !queue.overflowing;
        self.push(&mut queue, event);
        drop(queue);
        if overflows {
            log::warn!("EVD {:p} holds more events than its length; none is lost", self.raw());
            self.header.ia.report(AsyncEvent::EvdOverflow, self.handle());
        }
    }

    fn push(&self, queue: &mut EvdQueue<T>, event: Event) {
        queue.overflowing |= !queue.has_room();
        if queue.counting
            && matches!(
                event,
                Event::Connection { .. } | Event::ConnRequest { .. } | Event::Resolution(_)
            )
        {
            self.counters.add(EvdCounter::ConnCallback, 1);
        }
        queue.push(event);
    }

    /// Takes every completion that has arrived into the software queue, which frees its slot.
    pub(super) fn drain_cq(&self) {
        self.lock().drain_cq();
    }

    /// How many receives of this SRQ have completed and wait for the consumer.
    pub(super) fn waiting_from(&self, srq: Handle) -> usize {
        self.lock().waiting_from(srq)
    }

    /// Whether the EVD has a notifying event. Its CNO asks when one of its descriptors is readable.
    pub(super) fn triggers(&self) -> bool {
        let mut queue = self.lock();
        let triggers = queue.sync_descriptors();
        if triggers && queue.counting {
            self.counters.add(EvdCounter::DtoCallback, 1);
        }
        triggers
    }

    fn has_completions(&self) -> bool {
        self.takes(EvdFlags::COMPLETIONS)
    }

    fn lock(&self) -> Locked<'_, T> {
        Locked(self.queue.lock())
    }

    /// For the data path: runs `work` under the lock of the EVD that `handle` names.
    fn with_queue<R>(
        handle: Handle,
        work: impl FnOnce(&Self, &mut EvdQueue<T>) -> Result<R>,
    ) -> Result<R> {
        let work = |evd: &Self, queue: &mut EvdQueue<T>| {
            let outcome = work(evd, queue);
            queue.before_unlock();
            outcome
        };
        // SAFETY: only `create` issues handles with this tag.
        unsafe { handle.with_spin_lock(Self::TAG, |evd: &Self| &evd.queue, work) }
            .unwrap_or(Err(Error::FREED))
    }
}

impl<T: Transport> Object for Evd<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn describe(&self, description: &mut Description<'_>) {
        let Some(queue) = description.lock(self.handle(), || self.queue.try_lock()) else { return };
        description.adapter.evds.push(daplrs_stat::Evd {
            handle: name(self.handle()),
            streams: self.flags.to_string(),
            length: queue.length,
            queued: queue.len() + queue.poller.unread(),
            waiter: queue.waiter,
            cno: queue.cno.as_ref().map(|cno| name(cno.handle())),
        });
    }

    fn release(&self) {
        let (cno, _resources) = {
            let mut queue = self.lock();
            (queue.set_cno(None, self.handle()), queue.close())
        };
        if let Ok(Some(cno)) = cno {
            let kept = Arc::clone(&cno);
            drop(cno);
            kept.note_evd_freed();
        }
    }

    fn update_counting(&self) {
        self.lock().counting = self.header.ia.is_counting();
    }
}

fn check_length<T: Transport>(ia: &Ia<T>, length: i32) -> Result<u32> {
    ensure(length > 0, Error::Invalid(Param::Length))?;
    within(length, 1..=ia.limits.cq_depth).ok_or(Error::out_of(Resource::Cq))
}

/// The queue's lock. Its drop wakes whoever the changes concern, so no path can forget to.
struct Locked<'a, T: Transport>(SpinGuard<'a, EvdQueue<T>>);

impl<T: Transport> Deref for Locked<'_, T> {
    type Target = EvdQueue<T>;

    fn deref(&self) -> &EvdQueue<T> {
        &self.0
    }
}

impl<T: Transport> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut EvdQueue<T> {
        &mut self.0
    }
}

impl<T: Transport> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        self.0.before_unlock();
    }
}
