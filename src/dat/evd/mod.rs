//! Event dispatchers.
//!
//! An EVD is a software queue in front of a transport's completion queue. Completions stay in the
//! completion queue until a consumer asks, and a dequeue usually converts one straight into the
//! consumer's event. No event is ever dropped: the software queue grows when it must.

mod dequeue;
mod queue;
mod reaper;
mod stream;
mod wait;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use dat_sys::*;
pub use dequeue::Direct;
pub use stream::Stream;
pub use wait::{Began, Waited};

use self::queue::Queue;
use super::{
    cno::Cno,
    count,
    counters::Counters,
    event::{Event, Opaque},
    ia::Ia,
    object::{Core, FREED, Object, Used, tag},
    within,
};
use crate::{
    error::{Error, Result, ensure},
    handle::{Handle, SlotSpinLock, Tag},
    logging::EVD,
    sync::SpinGuard,
    transport::Transport,
};

const COMPLETIONS: DAT_EVD_FLAGS = DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG;
const ALL_STREAMS: DAT_EVD_FLAGS = DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG;
const WAITED_ON: Error = Error::state(DAT_INVALID_STATE_EVD_WAITER);

pub struct Evd<T: Transport> {
    queue: SlotSpinLock<Queue<T>>,
    core: Core<T>,
    flags: DAT_EVD_FLAGS,
    pub counters: Counters<{ DCNT_EVD_ALL_COUNTERS as usize }>,
}

impl<T: Transport> Evd<T> {
    const TAG: Tag = tag::<T>(DAT_HANDLE_TYPE_EVD);

    pub fn create(
        ia: &Arc<Ia<T>>,
        length: DAT_COUNT,
        cno: Option<Arc<Cno<T>>>,
        flags: DAT_EVD_FLAGS,
    ) -> Result<Arc<Self>> {
        let length = check_length(ia, length)?;
        ensure(
            flags != 0 && flags & !(ALL_STREAMS | DAT_EVD_EXTENSION_BASE) == 0,
            Error::argument(4),
        )?;
        let completions = if flags & COMPLETIONS == 0 {
            None
        } else {
            Some(ia.transport()?.create_completions(length)?)
        };
        let queue = Queue::new(length, completions)?;
        let evd = ia.adopt(DAT_HANDLE_TYPE_EVD, |core, _| Self {
            queue: core.handle.spin_lock(queue),
            core,
            flags,
            counters: Counters::default(),
        })?;
        evd.recount();
        evd.set_cno(cno).inspect_err(|_| evd.destroy())?;
        log::debug!(target: EVD, "EVD {:p}: {length} events, streams {flags:#x}", evd.raw());
        Ok(evd)
    }

    /// An EVD for endpoints whose consumer wants no completions.
    pub fn create_discarding(ia: &Arc<Ia<T>>) -> Result<Arc<Self>> {
        let evd = Self::create(ia, 1, None, COMPLETIONS)?;
        evd.lock().discards = true;
        Ok(evd)
    }

    pub fn free(&self) -> Result<()> {
        ensure(self.lock().waiter.is_none(), WAITED_ON)?;
        let is_async = self.core.ia.async_evd().is_some_and(|evd| std::ptr::eq(&*evd, self));
        self.free_unused(Error::state(if is_async {
            DAT_INVALID_STATE_EVD_ASYNC
        } else {
            DAT_INVALID_STATE_EVD_IN_USE
        }))
    }

    pub fn query(&self) -> DAT_EVD_PARAM {
        let queue = self.lock();
        let enabled = if queue.enabled { DAT_EVD_STATE_ENABLED } else { DAT_EVD_STATE_DISABLED };
        let waitable =
            if queue.waitable { DAT_EVD_STATE_WAITABLE } else { DAT_EVD_STATE_UNWAITABLE };
        let (length, cno) = (queue.length, Used::raw_or_null(queue.cno.as_ref()));
        let configuration = queue.streams.configuration();
        drop(queue);
        DAT_EVD_PARAM {
            ia_handle: self.core.ia.raw(),
            evd_qlen: count(length),
            evd_state: enabled | waitable | configuration,
            cno_handle: cno,
            evd_flags: self.flags,
        }
    }

    /// The completion queue grows by itself as endpoints join, so only our own limit changes.
    pub fn resize(&self, length: DAT_COUNT) -> Result<()> {
        let length = check_length(&self.core.ia, length)?;
        let mut queue = self.lock();
        queue.collect();
        let needed = queue.len().max(queue.waiter.unwrap_or(0));
        ensure(needed <= length as usize, Error::state(DAT_INVALID_STATE_EVD_IN_USE))?;
        queue.resize(length)
    }

    pub fn set_cno(&self, cno: Option<Arc<Cno<T>>>) -> Result<()> {
        if let Some(cno) = &cno {
            cno.core().check_ia(&self.core.ia, Error::handle(DAT_INVALID_HANDLE_CNO))?;
        }
        let cno = cno.map(Used::new).transpose()?;
        self.lock().join(cno, self.core.handle).map(drop)
    }

    /// A disabled EVD does not trigger its CNO.
    pub fn set_enabled(&self, enabled: bool) {
        let mut queue = self.lock();
        queue.enabled = enabled;
        queue.relist(self.core.handle);
    }

    pub fn set_waitable(&self, waitable: bool) {
        let mut queue = self.lock();
        queue.waitable = waitable;
        queue.evicted |= !waitable && queue.waiter.is_some();
    }

    pub fn post_software_event(&self, pointer: DAT_PVOID) -> Result<()> {
        ensure(self.takes(DAT_EVD_SOFTWARE_FLAG), Error::argument(1))?;
        let mut queue = self.lock();
        ensure(queue.len() < queue.length as usize, Error::plain(DAT_QUEUE_FULL))?;
        queue.push(Event::Software(Opaque::new(pointer)), true);
        Ok(())
    }

    /// Whether the EVD takes any of these streams.
    pub(super) fn takes(&self, streams: DAT_EVD_FLAGS) -> bool {
        self.flags & streams != 0
    }

    /// Whether there is room for one more event that is not a completion.
    pub(super) fn has_room(&self) -> bool {
        self.lock().has_room()
    }

    /// Queues an event that is not a completion, and returns whether that made the EVD overflow.
    pub(super) fn deliver(&self, event: Event) -> bool {
        let mut queue = self.lock();
        let overflows = !queue.has_room() && !std::mem::replace(&mut queue.overflowing, true);
        queue.push(event, true);
        if queue.counting && matches!(event, Event::Connection { .. } | Event::Request { .. }) {
            self.counters.add(DCNT_EVD_CONN_CALLBACK, 1);
        }
        overflows
    }

    pub(super) fn report_overflow(&self) {
        log::warn!("EVD {:p} holds more events than its length; none is lost", self.raw());
        let ia = &self.core.ia;
        ia.report(DAT_ASYNC_ERROR_EVD_OVERFLOW, self.raw(), DAT_EVD_OVERFLOW_ERROR);
    }

    /// Takes every completion that has arrived into the software queue, which frees its slot.
    pub(super) fn settle(&self) {
        self.lock().collect();
    }

    /// How many receives of this SRQ have completed and wait for the consumer.
    pub(super) fn waiting_from(&self, srq: Handle) -> usize {
        self.lock().waiting_from(srq)
    }

    /// For the CNO, which saw one of our descriptors readable: whether there is cause to trigger.
    pub(super) fn triggers(&self) -> bool {
        let mut queue = self.lock();
        let triggers = queue.refresh();
        if triggers && queue.counting {
            self.counters.add(DCNT_EVD_DTO_CALLBACK, 1);
        }
        triggers
    }

    fn has_completions(&self) -> bool {
        self.takes(COMPLETIONS)
    }

    fn lock(&self) -> Locked<'_, T> {
        Locked(self.queue.lock())
    }

    /// For the data path: runs `work` under the lock of the EVD that `handle` names.
    fn with_queue<R>(
        handle: Handle,
        work: impl FnOnce(&Self, &mut Queue<T>) -> Result<R>,
    ) -> Result<R> {
        let work = |evd: &Self, queue: &mut Queue<T>| {
            let outcome = work(evd, queue);
            queue.publish();
            outcome
        };
        // SAFETY: only `create` issues handles with this tag.
        unsafe { handle.with_spin_lock(Self::TAG, |evd: &Self| &evd.queue, work) }
            .unwrap_or(Err(FREED))
    }
}

impl<T: Transport> Object for Evd<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        let (cno, _resources) = {
            let mut queue = self.lock();
            (queue.join(None, self.core.handle), queue.close())
        };
        if let Ok(Some(cno)) = cno {
            let kept = Arc::clone(&cno);
            drop(cno);
            kept.evd_freed();
        }
    }

    fn recount(&self) {
        self.lock().counting = self.core.ia.is_counting();
    }
}

fn check_length<T: Transport>(ia: &Ia<T>, length: DAT_COUNT) -> Result<u32> {
    ensure(length > 0, Error::argument(2))?;
    within(length, 1..=ia.limits.completion_depth).ok_or(Error::resources(DAT_RESOURCE_TEVD))
}

/// The queue's lock. Unlocking tells others what has changed, so no path can forget a wake-up.
struct Locked<'a, T: Transport>(SpinGuard<'a, Queue<T>>);

impl<T: Transport> Deref for Locked<'_, T> {
    type Target = Queue<T>;

    fn deref(&self) -> &Queue<T> {
        &self.0
    }
}

impl<T: Transport> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut Queue<T> {
        &mut self.0
    }
}

impl<T: Transport> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        self.0.publish();
    }
}
