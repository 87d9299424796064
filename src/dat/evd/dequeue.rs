//! `dat_evd_dequeue`.

use super::{Evd, EvdQueue, HAS_WAITER};
use crate::{
    dat::{
        counters::EvdCounter,
        event::{DtoCompletion, Event},
    },
    error::{Error, Result, ensure},
    handle::Handle,
    sync::SpinGuard,
    transport::Transport,
};

impl<T: Transport> Evd<T> {
    /// For the common dequeue, which finds the lock free. `None` leaves the call to `dequeue`.
    #[inline(always)]
    pub fn direct(handle: Handle) -> Option<DirectDequeue<T>> {
        // SAFETY: only `create` issues handles with this tag.
        unsafe { handle.try_spin_lock(Self::TAG, |evd: &Self| &evd.queue) }.map(DirectDequeue)
    }

    /// Takes any kind of event from the EVD that `handle` names.
    pub fn dequeue(handle: Handle) -> Result<Event> {
        Self::with_queue(handle, |evd, queue| {
            ensure(queue.waiter.is_none(), HAS_WAITER)?;
            let polls = queue.len() == 0 && evd.has_completions();
            if polls {
                queue.drain_cq();
            }
            let event = queue.pop();
            queue.sync_consumers_descriptor();
            if queue.counting {
                evd.counters.add(EvdCounter::Dequeue, 1);
                let found = event.is_some();
                evd.counters.add(EvdCounter::DequeueFound, found.into());
                evd.counters.add(EvdCounter::DequeueNotFound, (!found).into());
                evd.counters.add(EvdCounter::DequeuePoll, polls.into());
                evd.counters.add(EvdCounter::DequeuePollFound, (polls && found).into());
            }
            event.ok_or(match evd.has_completions() {
                true => Error::NothingPolled,
                false => Error::QueueEmpty,
            })
        })
    }
}

/// The queue's lock while a dequeue goes straight to the completion queue. That happens only
/// while no thread waits on the EVD, so unlocking wakes nobody.
pub struct DirectDequeue<T: Transport>(SpinGuard<'static, EvdQueue<T>>);

impl<T: Transport> DirectDequeue<T> {
    /// Whether the last poll has left a completion, and that is the EVD's next event.
    #[inline(always)]
    pub fn has_polled(&self) -> bool {
        self.0.poller.position() < self.0.direct_end
    }

    /// Polls the CQ, once the last poll's completions are used up.
    #[inline(always)]
    pub fn poll(&mut self) -> Polled {
        let queue = &mut *self.0;
        if !queue.direct {
            return Polled::NotDirect;
        }
        queue.direct_end = queue.poller.poll();
        if queue.direct_end > 0 { Polled::Completion } else { Polled::Nothing }
    }

    /// Takes the next completion. One that is no plain success is left to [`Evd::dequeue`].
    #[inline(always)]
    pub fn take(&mut self) -> Option<DtoCompletion> {
        self.0.poller.take_plain(false)
    }

    /// [`Self::take`] for a UD endpoint's completion.
    #[inline(always)]
    pub fn take_datagram(&mut self) -> Option<DtoCompletion> {
        self.0.poller.take_plain(true)
    }
}

pub enum Polled {
    Completion,
    Nothing,
    /// The CQ was not polled, and the call is left to [`Evd::dequeue`].
    NotDirect,
}
