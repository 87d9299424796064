//! The state under an EVD's lock: the software queue, and who must be told about it.
//!
//! The bell serves the waiter while there is one, and the CNO otherwise. While the EVD is listed in
//! its CNO, this holds: if it has a notifying event anywhere, or its completion queue is not armed,
//! then the bell or the completion queue's descriptor is readable.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use super::{reaper::Reaper, stream::Streams};
use crate::{
    dat::{cno::Cno, event::Event, object::Used, ring::Ring},
    error::Result,
    handle::Handle,
    sys::{Bell, ensure_spare},
    transport::{Completions, Notifier, Sleeper, Transport},
};

pub struct Queue<T: Transport> {
    /// Whether a dequeue may go straight to the completion queue.
    pub direct: bool,
    /// How far it may take the reaper's batch: to its end, or not at all. One test covers both.
    pub direct_end: usize,
    pub reaper: Reaper<T>,
    pub backlog: Backlog,
    pub length: u32,
    /// The depths of the work queues that report here. The backlog has room for their flushes.
    pub promised: usize,
    /// An overflow has been reported, and the queue has not had room since.
    pub overflowing: bool,
    pub discards: bool,
    pub counting: bool,
    pub streams: Streams,
    /// `None` once the EVD is freed.
    pub bell: Option<Arc<Bell>>,
    ringing: bool,
    /// The threshold of the thread that sleeps in a wait.
    pub waiter: Option<usize>,
    pub waitable: bool,
    /// The EVD was made unwaitable, however briefly, while the waiter slept.
    pub evicted: bool,
    pub enabled: bool,
    pub cno: Option<Used<Cno<T>>>,
    /// Whether the CNO listens to our descriptors now.
    listed: bool,
    notifier: Notifier,
}

#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<Entry>,
    /// How many wake a sleeper.
    notifying: usize,
    /// How many are not completions. Only those count against the EVD's length: for completions
    /// there is always room, since each has a slot in a work queue first.
    others: usize,
}

struct Entry {
    event: Event,
    notifies: bool,
    srq: Option<Handle>,
}

impl Backlog {
    pub fn push(&mut self, event: Event, notifies: bool, srq: Option<Handle>) {
        self.notifying += usize::from(notifies);
        self.others += usize::from(!event.is_completion());
        self.entries.push_back(Entry { event, notifies, srq });
    }

    fn pop(&mut self) -> Option<Event> {
        let Entry { event, notifies, .. } = self.entries.pop_front()?;
        self.notifying -= usize::from(notifies);
        self.others -= usize::from(!event.is_completion());
        if self.entries.is_empty() {
            // Back to the start of the buffer, so that a long EVD touches only the pages it needs.
            self.entries.clear();
        }
        Some(event)
    }
}

impl<T: Transport> Queue<T> {
    pub fn new(length: u32, completions: Option<T::Completions>) -> Result<Self> {
        let mut queue = Self {
            direct: false,
            direct_end: 0,
            reaper: Reaper::new(completions),
            backlog: Backlog::default(),
            length,
            promised: 0,
            overflowing: false,
            discards: false,
            counting: false,
            streams: Streams::default(),
            bell: Some(Arc::new(Bell::new()?)),
            ringing: false,
            waiter: None,
            waitable: true,
            evicted: false,
            enabled: true,
            cno: None,
            listed: false,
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

    /// For `more` events, and for all that is promised. Most of it is never used, so it grows by an
    /// eighth, and by a move of the events alone, which leaves the other pages untouched.
    pub fn make_room(&mut self, more: usize) -> Result<()> {
        let (entries, needed) = (&mut self.backlog.entries, more + self.promised);
        if entries.capacity() - entries.len() < needed {
            let mut larger = VecDeque::new();
            larger.try_reserve_exact(entries.len() + needed + entries.capacity() / 8)?;
            larger.append(entries);
            *entries = larger;
        }
        Ok(())
    }

    /// Forgets a ring, and the room that was promised to it.
    pub fn dismiss(&mut self, ring: &Ring<T>) {
        self.reaper.dismiss(ring);
        self.promised -= ring.depth as usize;
    }

    /// Wakes the waiter, and hands back what is to be dropped outside the lock.
    pub fn close(&mut self) -> impl Sized + use<T> {
        self.set_ringing(true);
        self.discards = true;
        (self.bell.take(), std::mem::replace(&mut self.reaper, Reaper::new(None)))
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

    pub fn push(&mut self, event: Event, notifies: bool) {
        self.backlog.push(event, notifies, None);
    }

    pub fn pop(&mut self) -> Option<Event> {
        let event = self.backlog.pop();
        self.overflowing &= !self.has_room();
        event
    }

    /// Moves every completion that has arrived into the software queue.
    pub fn collect(&mut self) {
        self.reaper.collect(&mut self.backlog, self.counting);
    }

    /// Whether a sleeper that wants `threshold` events is to be woken.
    pub fn satisfies(&self, threshold: usize) -> bool {
        self.len() >= threshold && self.backlog.notifying > 0
    }

    /// Asks for a notification, and collects what came just before that took effect.
    pub fn arm(&mut self, sleeper: Sleeper) {
        let solicited_only = self.streams.solicited_only();
        if self.reaper.source().is_some_and(|source| source.arm(solicited_only, sleeper)) {
            self.collect();
        }
    }

    /// Whoever sleeps has armed for the streams as they were, and must do so again.
    pub fn change_streams(&mut self, change: impl FnOnce(&mut Streams)) {
        let was_solicited_only = self.streams.solicited_only();
        change(&mut self.streams);
        if was_solicited_only != self.streams.solicited_only() {
            self.refresh();
            self.set_ringing(self.ringing || self.waiter.is_some());
        }
    }

    pub fn set_ringing(&mut self, ringing: bool) {
        match &self.bell {
            Some(bell) if ringing && !self.ringing => bell.ring(),
            Some(bell) if !ringing && self.ringing => bell.silence(),
            _ => {}
        }
        self.ringing = ringing;
    }

    /// Runs before each unlock but that of the common dequeue.
    pub fn publish(&mut self) {
        if self.discards {
            self.backlog = Backlog::default();
        }
        let wakes = match self.waiter {
            Some(threshold) => self.evicted || self.satisfies(threshold),
            None => self.listed && self.satisfies(1),
        };
        if wakes {
            self.set_ringing(true);
        }
        self.direct = self.len() == 0
            && self.waiter.is_none()
            && !self.counting
            && !self.has_descriptor()
            && self.reaper.source().is_some();
        self.direct_end = if self.direct { self.reaper.end() } else { 0 };
    }

    /// Changes the CNO and returns the one before. On failure nothing has changed.
    pub fn join(&mut self, cno: Option<Used<Cno<T>>>, evd: Handle) -> Result<Option<Used<Cno<T>>>> {
        if Used::raw_or_null(cno.as_ref()) == Used::raw_or_null(self.cno.as_ref()) {
            return Ok(None);
        }
        if let Some(new) = &cno {
            new.add(evd, &self.descriptors())?;
        }
        let old = std::mem::replace(&mut self.cno, cno);
        if let Some(old) = &old {
            old.remove(&self.descriptors());
        }
        self.listed = false;
        self.relist(evd);
        Ok(old)
    }

    /// A CNO hears of an EVD only while that is enabled and nobody waits on it.
    pub fn relist(&mut self, evd: Handle) {
        let Some(cno) = &self.cno else { return };
        let listed = self.enabled && self.waiter.is_none();
        if listed != self.listed {
            cno.listen(evd, &self.descriptors(), listed);
            self.listed = listed;
            self.refresh();
        }
    }

    /// Makes our descriptors readable if and only if there is a notifying event, and says which.
    pub fn refresh(&mut self) -> bool {
        if !self.listed {
            return false;
        }
        if !self.satisfies(1) {
            self.collect();
        }
        if !self.satisfies(1) {
            self.acknowledge();
            self.arm(Sleeper::Descriptor);
        }
        let triggers = self.satisfies(1);
        self.set_ringing(triggers);
        triggers
    }

    /// Consumes the completion queue's notifications. A descriptor that has failed would wake the CNO
    /// for ever, so it leaves the CNO's set.
    fn acknowledge(&mut self) {
        let (Some(source), Some(cno)) = (self.reaper.source(), &self.cno) else { return };
        if self.notifier == Notifier::Working && source.acknowledge() == Notifier::Failed {
            cno.remove(&[Some(source.descriptor())]);
            self.notifier = Notifier::Failed;
        }
    }

    /// After a dequeue. A CNO wait checks for itself, but a consumer's poll(2) trusts the descriptor.
    pub fn keep_descriptor_true(&mut self) {
        if self.has_descriptor() {
            self.refresh();
        }
    }

    fn has_descriptor(&self) -> bool {
        self.cno.as_ref().is_some_and(|cno| cno.is_descriptor())
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        let bell = self.bell.as_ref().map(|bell| bell.as_fd());
        let source = self.reaper.source().filter(|_| self.notifier == Notifier::Working);
        [bell, source.map(|source| source.descriptor())]
    }
}
