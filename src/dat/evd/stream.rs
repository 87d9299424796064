//! Event streams: each joins one of an endpoint's work queues to the EVD that takes its completions.
#![forbid(unsafe_code)]

use std::{ptr, sync::Arc};

use enum_map::{Enum, EnumMap};

use super::{Evd, cq_poller::SrqUser};
use crate::{
    dat::{
        ep::Ep,
        event::Event,
        object::InUse,
        ring::{QueueKind, WorkRing},
        srq::Srq,
    },
    error::{Conflict, Error, Resource, Result, ensure},
    transport::{CompletionFlags, Flush, Transport},
};

/// What decides whether a stream's completion wakes a waiter.
#[derive(Clone, Copy, Enum)]
pub enum Notification {
    /// The flags of the post.
    Unsignalled,
    /// The flags of the peer's send.
    Solicited,
    /// The waiter's threshold.
    Threshold,
}

/// How many streams of each kind of notification feed an EVD.
#[derive(Default)]
pub struct StreamCounts(EnumMap<Notification, usize>);

impl StreamCounts {
    fn has(&self, notification: Notification) -> bool {
        self.0[notification] > 0
    }

    /// Whether the CQ may be armed for solicited completions alone.
    pub fn solicited_only(&self) -> bool {
        use Notification::*;
        self.has(Solicited) && !self.has(Unsignalled) && !self.has(Threshold)
    }

    pub fn check_threshold(&self, threshold: usize) -> Result<()> {
        let refuse = |notification, conflict| {
            ensure(threshold == 1 || !self.has(notification), Error::InvalidState(conflict))
        };
        refuse(Notification::Unsignalled, Conflict::EvdNotifies)?;
        refuse(Notification::Solicited, Conflict::EvdSolicited)
    }

    /// The one kind that a query reports: the first that any stream has.
    pub fn reported(&self) -> Option<Notification> {
        self.0.iter().find(|(_, count)| **count > 0).map(|(notification, _)| notification)
    }
}

pub struct EventStream<T: Transport> {
    pub evd: InUse<Evd<T>>,
    notification: Notification,
}

impl<T: Transport> EventStream<T> {
    /// `flags` are the endpoint's completion flags for this queue.
    pub fn new(evd: Arc<Evd<T>>, flags: CompletionFlags) -> Result<Self> {
        let notification = match flags {
            _ if flags.has(CompletionFlags::UNSIGNALLED) => Notification::Unsignalled,
            _ if flags.solicited() => Notification::Solicited,
            _ => Notification::Threshold,
        };
        let evd = InUse::new(evd)?;
        evd.lock().change_streams(|streams| streams.0[notification] += 1);
        Ok(Self { evd, notification })
    }

    /// Whether the consumer gave no EVD for this queue, so that its events are thrown away.
    pub fn discards(&self) -> bool {
        self.evd.lock().discards
    }

    pub fn cq(&self) -> Result<Arc<T::Cq>> {
        self.evd.lock().poller.cq().cloned().ok_or(Error::FREED)
    }

    /// Makes the ring of a new QP's queue, whose completions the EVD then recognises.
    pub fn open_ring(&self, kind: QueueKind, depth: u32, ep: &Ep<T>) -> Result<Arc<WorkRing<T>>> {
        let mut queue = self.evd.lock();
        let more = (queue.length + depth) as usize;
        queue.make_room(more)?;
        let ring = queue.poller.add_ring(|prefix| WorkRing::new(prefix, kind, depth, ep))?;
        queue.reserved += depth as usize;
        Ok(ring)
    }

    /// For a ring whose QP is gone: queues the events of its completions, and flushes the rest.
    pub fn close_ring(&self, ring: &WorkRing<T>, flush: Flush) {
        let queue = &mut *self.evd.lock();
        queue.drain_cq();
        queue.poller.flush(ring, flush, &mut queue.backlog);
        queue.remove_ring(ring);
    }

    /// For a ring whose connection never began. Its work gets no events: the endpoint still has it.
    pub fn abandon_ring(&self, ring: &WorkRing<T>) {
        self.evd.lock().remove_ring(ring);
    }

    /// From now on, receives from `srq` that complete on this QP belong to `ep`.
    pub fn add_srq_user(&self, qp_num: u32, srq: Arc<Srq<T>>, ep: Arc<Ep<T>>) {
        self.evd.lock().poller.srq_users.insert(qp_num, SrqUser { srq, ep });
    }

    /// For a QP that is gone: queues the events of its last receives, and forgets it.
    pub fn remove_srq_user(&self, qp_num: u32, ep: &Ep<T>) {
        let mut queue = self.evd.lock();
        queue.drain_cq();
        // Another endpoint's new QP may have got the number already.
        if queue.poller.srq_users.get(&qp_num).is_some_and(|user| ptr::eq(&*user.ep, ep)) {
            queue.poller.srq_users.remove(&qp_num);
        }
    }

    /// Queues the flush of an operation that never reached a QP.
    pub fn flush(&self, event: Event) {
        self.evd.lock().push(event);
    }

    /// Queues the flush of a post on a disconnected endpoint. A consumer that goes on posting and
    /// never dequeues is stopped `depth` events past the EVD's length.
    pub fn flush_post(&self, event: Event, depth: u32) -> Result<()> {
        let mut queue = self.evd.lock();
        ensure(queue.len() < (queue.length + depth) as usize, Error::out_of(Resource::Cq))?;
        queue.make_room(1)?;
        queue.push(event);
        Ok(())
    }
}

impl<T: Transport> Drop for EventStream<T> {
    fn drop(&mut self) {
        self.evd.lock().change_streams(|streams| streams.0[self.notification] -= 1);
    }
}
