//! `dat_evd_dequeue`.

use super::{Evd, EvdQueue, HAS_WAITER, ImmediateEnd};
use crate::{
    dat::{
        counters::EvdCounter,
        event::{DtoCompletion, Event},
    },
    error::{Error, Result, ensure},
    handle::Handle,
    sync::SpinGuard,
    transport::{Cq, Transport},
};

impl<T: Transport> Evd<T> {
    /// For the common dequeue, which finds the lock free. `None` leaves the call to `dequeue`.
    #[inline(always)]
    pub fn direct(handle: Handle) -> Option<DirectDequeue<T>> {
        // SAFETY: only `create` issues handles with this tag.
        unsafe { handle.try_spin_lock(Self::TAG, |evd: &Self| &evd.queue) }.map(DirectDequeue)
    }

    /// Comes before a dequeue. If the EVD is empty, it does the transport's work. That goes for any EVD,
    /// since a program may poll only for connection events while it watches memory for its data.
    #[inline(always)]
    pub fn progress_for_dequeue(handle: Handle) {
        Self::progress(handle, |_| 1);
    }

    /// Comes before a wait. A wait for other events than completions leaves the work to the transport.
    #[inline(always)]
    pub fn progress_for_wait(handle: Handle, threshold: i32) {
        let wanted = threshold.try_into().unwrap_or(0);
        Self::progress(handle, |evd| if evd.has_completions() { wanted } else { 0 });
    }

    #[inline(always)]
    fn progress(handle: Handle, wanted: impl FnOnce(&Self) -> usize) {
        if !T::NEEDS_PROGRESS {
            return;
        }
        let if_lacking = |evd: &Self, queue: &mut EvdQueue<T>| {
            let in_cq = queue.poller.cq().map_or(0, |cq| cq.queued());
            let is_lacking = queue.len() + queue.poller.unread() + in_cq < wanted(evd);
            evd.progress.as_ref().filter(|_| is_lacking)?.upgrade()
        };
        // SAFETY: only `create` issues handles with this tag.
        let found =
            unsafe { handle.with_spin_lock(Self::TAG, |evd: &Self| &evd.queue, if_lacking) };
        if let Some(transport) = found.flatten() {
            transport.poll();
        }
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

/// The queue's lock while a dequeue or a wait goes straight to the completion queue. That happens
/// only while no thread sleeps on the EVD, so unlocking wakes nobody.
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
        Some(self.0.poller.take_plain(false)?.0)
    }

    /// [`Self::take`] for a UD endpoint's completion.
    #[inline(always)]
    pub fn take_datagram(&mut self) -> Option<DtoCompletion> {
        Some(self.0.poller.take_plain(true)?.0)
    }

    /// [`Self::take`] for one end of an RDMA write with immediate.
    #[inline(always)]
    pub fn take_immediate(&mut self, end: ImmediateEnd) -> Option<DtoCompletion> {
        self.0.poller.take_immediate(end)
    }

    #[inline(always)]
    pub fn is_from_srq(&self) -> bool {
        self.0.poller.is_from_srq()
    }

    /// [`Self::take`] for a completion of which [`Self::is_from_srq`] holds.
    #[inline(always)]
    pub fn take_from_srq(&mut self) -> Option<DtoCompletion> {
        self.0.poller.take_from_srq()
    }

    /// For a wait with a threshold of 1: the next event if it is there and is a plain success, and how
    /// many remain. `None` leaves the call to [`Evd::wait`].
    #[inline(always)]
    pub fn take_for_wait(&mut self) -> Option<(DtoCompletion, usize)> {
        let queue = &mut *self.0;
        if !queue.waits_directly {
            return None;
        }
        if queue.direct {
            if queue.poller.unread() == 0 {
                queue.direct_end = queue.poller.poll();
                if queue.direct_end == 0 {
                    return None;
                } else if queue.direct_end == 1 {
                    return Some((queue.poller.take_plain(false)?.0, 0));
                }
            }
            // Only the backlog can say how many of the completions are events.
            queue.drain_cq();
        }
        let completion = queue.backlog.pop_plain();
        queue.set_direct(queue.len() == 0);
        Some((completion?, queue.len()))
    }
}

pub enum Polled {
    Completion,
    Nothing,
    /// The CQ was not polled, and the call is left to [`Evd::dequeue`].
    NotDirect,
}
