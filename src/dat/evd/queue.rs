//! The state under an EVD's lock: the software queue, and who must be woken for it.
//!
//! The eventfd wakes the waiter while there is one, and the CNO otherwise. While the CNO watches the
//! EVD, this holds: if the EVD has a notifying event, or its CQ is not armed, then the eventfd or the
//! CQ's descriptor is readable.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    mem,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use super::{cq_poller::CqPoller, stream::StreamCounts};
use crate::{
    dat::{
        cno::Cno,
        event::{DtoCompletion, Event},
        object::{InUse, Object},
        ring::WorkRing,
    },
    error::{Error, Result, ensure},
    handle::Handle,
    sys::{EventFd, ensure_spare},
    transport::{Cq, Notifier, Transport, WaitMode},
};

pub struct EvdQueue<T: Transport> {
    /// Whether a dequeue may go straight to the completion queue.
    pub direct: bool,
    /// The length of the poller's batch while `direct` holds, and 0 otherwise.
    pub direct_end: usize,
    /// Whether a wait that finds its event needs to do no more than take it. `direct` then holds
    /// whenever the backlog is empty.
    pub waits_directly: bool,
    pub poller: CqPoller<T>,
    pub backlog: Backlog,
    pub length: u32,
    /// The total depth of the work queues that report here. The backlog keeps room for that many
    /// more events, so that a flush need not allocate.
    pub reserved: usize,
    /// An overflow has been reported, and the queue has not had room since.
    pub overflowing: bool,
    pub discards: bool,
    pub counting: bool,
    pub streams: StreamCounts,
    pub is_freed: bool,
    /// Made for the first wait or CNO, since many EVDs are only ever polled.
    eventfd: Option<Arc<EventFd>>,
    /// Whether the eventfd is set.
    is_readable: bool,
    /// The threshold of the thread that sleeps in a wait.
    pub waiter: Option<usize>,
    pub waitable: bool,
    /// The EVD was made unwaitable, however briefly, while the waiter slept.
    pub was_unwaitable: bool,
    pub enabled: bool,
    pub cno: Option<InUse<Cno<T>>>,
    /// Whether the CNO watches our descriptors now.
    is_watched: bool,
    notifier: Notifier,
}

/// The events that wait for the consumer, oldest first.
#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<QueuedEvent>,
    /// How many of them wake a waiter.
    notifying: usize,
    /// How many are not completions. Only those count against the EVD's length.
    others: usize,
}

struct QueuedEvent {
    event: Event,
    notifies: bool,
    /// The SRQ that a receive was posted to.
    srq: Option<Handle>,
}

impl Backlog {
    #[inline(always)]
    pub fn push(&mut self, event: Event, notifies: bool, srq: Option<Handle>) {
        self.notifying += usize::from(notifies);
        self.others += usize::from(!event.is_completion());
        self.entries.push_back(QueuedEvent { event, notifies, srq });
    }

    /// The oldest event, if that is the plain success of a connected endpoint's operation.
    #[inline(always)]
    pub fn pop_plain(&mut self) -> Option<DtoCompletion> {
        let &QueuedEvent { event: Event::Dto(completion), notifies, .. } = self.entries.front()?
        else {
            return None;
        };
        if !completion.is_plain() {
            return None;
        }
        self.notifying -= usize::from(notifies);
        // A completion has nothing to drop.
        mem::forget(self.entries.pop_front());
        self.rewind();
        Some(completion)
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Event> {
        let QueuedEvent { event, notifies, .. } = self.entries.pop_front()?;
        self.notifying -= usize::from(notifies);
        self.others -= usize::from(!event.is_completion());
        self.rewind();
        Some(event)
    }

    /// An empty backlog goes back to the start of its buffer, so that it touches only the pages it needs.
    #[inline(always)]
    fn rewind(&mut self) {
        if self.entries.is_empty() {
            self.entries.clear();
        }
    }
}

impl<T: Transport> EvdQueue<T> {
    pub fn new(length: u32, cq: Option<T::Cq>) -> Result<Self> {
        let mut queue = Self {
            direct: false,
            direct_end: 0,
            waits_directly: false,
            poller: CqPoller::new(cq),
            backlog: Backlog::default(),
            length,
            reserved: 0,
            overflowing: false,
            discards: false,
            counting: false,
            streams: StreamCounts::default(),
            is_freed: false,
            eventfd: None,
            is_readable: false,
            waiter: None,
            waitable: true,
            was_unwaitable: false,
            enabled: true,
            cno: None,
            is_watched: false,
            notifier: Notifier::Working,
        };
        queue.resize(length)?;
        Ok(queue)
    }

    pub fn resize(&mut self, length: u32) -> Result<()> {
        ensure_spare()?;
        self.make_room((length as usize).saturating_sub(self.len()))?;
        self.length = length;
        Ok(())
    }

    /// Makes room for `more` events besides the reserved ones. Most of that room is never used, so the
    /// buffer grows by only an eighth more than is needed, and only the events are copied to it.
    pub fn make_room(&mut self, more: usize) -> Result<()> {
        let (entries, needed) = (&mut self.backlog.entries, more + self.reserved);
        if entries.capacity() - entries.len() < needed {
            let mut larger = VecDeque::new();
            larger.try_reserve_exact(entries.len() + needed + entries.capacity() / 8)?;
            larger.append(entries);
            *entries = larger;
        }
        Ok(())
    }

    /// Forgets a ring, and the room that was reserved for it.
    pub fn remove_ring(&mut self, ring: &WorkRing<T>) {
        self.poller.remove_ring(ring);
        self.reserved -= ring.depth as usize;
    }

    /// Wakes the waiter, and hands back what is to be dropped outside the lock.
    pub fn close(&mut self) -> impl Sized + use<T> {
        self.set_readable(true);
        (self.discards, self.is_freed) = (true, true);
        (self.eventfd.take(), std::mem::replace(&mut self.poller, CqPoller::new(None)))
    }

    pub fn len(&self) -> usize {
        self.backlog.entries.len()
    }

    pub fn has_room(&self) -> bool {
        self.backlog.others < self.length as usize
    }

    pub fn waiting_from(&self, srq: Handle) -> usize {
        self.backlog.entries.iter().filter(|entry| entry.srq == Some(srq)).count()
    }

    pub fn push(&mut self, event: Event) {
        self.backlog.push(event, true, None);
    }

    pub fn pop(&mut self) -> Option<Event> {
        let event = self.backlog.pop();
        self.overflowing &= !self.has_room();
        event
    }

    /// Moves every completion that has arrived into the software queue.
    pub fn drain_cq(&mut self) {
        self.poller.drain(&mut self.backlog, self.counting);
    }

    /// Whether a waiter that wants `threshold` events is to be woken.
    pub fn satisfies(&self, threshold: usize) -> bool {
        self.len() >= threshold && self.backlog.notifying > 0
    }

    /// Asks for a notification, and collects what came just before that took effect.
    pub fn arm(&mut self, mode: WaitMode) {
        let solicited_only = self.streams.solicited_only();
        if self.poller.cq().is_some_and(|cq| cq.arm(solicited_only, mode)) {
            self.drain_cq();
        }
    }

    /// A waiter has armed the CQ to suit the streams as they were, so it is woken to arm it again.
    pub fn change_streams(&mut self, change: impl FnOnce(&mut StreamCounts)) {
        let was_solicited_only = self.streams.solicited_only();
        change(&mut self.streams);
        if was_solicited_only != self.streams.solicited_only() {
            self.sync_descriptors();
            self.set_readable(self.is_readable || self.waiter.is_some());
        }
    }

    pub fn eventfd(&mut self) -> Result<Arc<EventFd>> {
        ensure(!self.is_freed, Error::FREED)?;
        Ok(match &self.eventfd {
            Some(eventfd) => eventfd.clone(),
            None => self.eventfd.insert(Arc::new(EventFd::new()?)).clone(),
        })
    }

    pub fn set_readable(&mut self, is_readable: bool) {
        match &self.eventfd {
            None => return,
            Some(eventfd) if is_readable && !self.is_readable => eventfd.set(),
            Some(eventfd) if !is_readable && self.is_readable => eventfd.clear(),
            Some(_) => {}
        }
        self.is_readable = is_readable;
    }

    /// Wakes the waiter or the CNO if it is due, and decides whether dequeues may be direct. Runs
    /// before each unlock but that of a direct dequeue.
    pub fn before_unlock(&mut self) {
        if self.discards {
            self.backlog = Backlog::default();
        }
        let wakes = match self.waiter {
            Some(threshold) => self.was_unwaitable || self.satisfies(threshold),
            None => self.is_watched && self.satisfies(1),
        };
        if wakes {
            self.set_readable(true);
        }
        let only_takes = self.waiter.is_none()
            && !self.counting
            && !self.has_descriptor()
            && self.poller.cq().is_some();
        self.set_direct(only_takes && self.len() == 0);
        self.waits_directly = only_takes && self.waitable && self.cno.is_none() && !self.discards;
    }

    #[inline(always)]
    pub fn set_direct(&mut self, direct: bool) {
        (self.direct, self.direct_end) = (direct, if direct { self.poller.batch_len() } else { 0 });
    }

    /// Changes the CNO and returns the one before. On failure nothing has changed.
    pub fn set_cno(
        &mut self,
        cno: Option<InUse<Cno<T>>>,
        evd: Handle,
    ) -> Result<Option<InUse<Cno<T>>>> {
        if cno.as_ref().map(|new| new.handle()) == self.cno.as_ref().map(|old| old.handle()) {
            return Ok(None);
        }
        if let Some(new) = &cno {
            self.eventfd()?;
            new.add(evd, &self.descriptors())?;
        }
        let old = std::mem::replace(&mut self.cno, cno);
        if let Some(old) = &old {
            old.remove(&self.descriptors());
        }
        self.is_watched = false;
        self.update_cno_interest(evd);
        Ok(old)
    }

    /// A CNO watches an EVD only while that is enabled and nobody waits on it.
    pub fn update_cno_interest(&mut self, evd: Handle) {
        let Some(cno) = &self.cno else { return };
        let is_watched = self.enabled && self.waiter.is_none();
        if is_watched != self.is_watched {
            cno.watch(evd, &self.descriptors(), is_watched);
            self.is_watched = is_watched;
            self.sync_descriptors();
        }
    }

    /// Makes our descriptors readable if and only if there is a notifying event, and returns
    /// whether there is one.
    pub fn sync_descriptors(&mut self) -> bool {
        if !self.is_watched {
            return false;
        }
        if !self.satisfies(1) {
            self.drain_cq();
        }
        if !self.satisfies(1) {
            self.acknowledge();
            self.arm(WaitMode::Descriptor);
        }
        let triggers = self.satisfies(1);
        self.set_readable(triggers);
        triggers
    }

    /// Consumes the completion queue's notifications. A descriptor that has failed would wake the CNO
    /// for ever, so it leaves the CNO's set.
    fn acknowledge(&mut self) {
        let (Some(cq), Some(cno)) = (self.poller.cq(), &self.cno) else { return };
        if self.notifier == Notifier::Working && cq.acknowledge() == Notifier::Failed {
            cno.remove(&[Some(cq.descriptor())]);
            self.notifier = Notifier::Failed;
        }
    }

    /// After a dequeue. A consumer that polls the CNO's descriptor must not find it readable with no
    /// event. `dat_cno_wait` needs no such care, because it asks the EVD.
    pub fn sync_consumers_descriptor(&mut self) {
        if self.has_descriptor() {
            self.sync_descriptors();
        }
    }

    fn has_descriptor(&self) -> bool {
        self.cno.as_ref().is_some_and(|cno| cno.is_descriptor())
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        let eventfd = self.eventfd.as_ref().map(|eventfd| eventfd.as_fd());
        let cq = self.poller.cq().filter(|_| self.notifier == Notifier::Working);
        [eventfd, cq.map(|cq| cq.descriptor())]
    }
}
