//! `dat_evd_dequeue`.

use std::mem::MaybeUninit;

use dat_sys::*;

use super::{Evd, Queue, WAITED_ON};
use crate::{
    error::{Error, Result, ensure},
    handle::Handle,
    sync::SpinGuard,
    transport::Transport,
};

impl<T: Transport> Evd<T> {
    /// For the common dequeue, which finds the lock free. `None` leaves the call to `dequeue`.
    #[inline(always)]
    pub fn direct(handle: Handle) -> Option<Direct<T>> {
        // SAFETY: only `create` issues handles with this tag.
        unsafe { handle.try_spin_lock(Self::TAG, |evd: &Self| &evd.queue) }.map(Direct)
    }

    /// Takes any kind of event from the EVD that `handle` names.
    pub fn dequeue(handle: Handle, out: &mut MaybeUninit<DAT_EVENT>) -> Result<()> {
        let event = Self::with_queue(handle, |evd, queue| {
            ensure(queue.waiter.is_none(), WAITED_ON)?;
            let polls = queue.len() == 0 && evd.has_completions();
            if polls {
                queue.collect();
            }
            let event = queue.pop();
            queue.keep_descriptor_true();
            if queue.counting {
                evd.counters.add(DCNT_EVD_DEQUEUE, 1);
                let found = event.is_some();
                evd.counters.add(DCNT_EVD_DEQUEUE_FOUND, found.into());
                evd.counters.add(DCNT_EVD_DEQUEUE_NOT_FOUND, (!found).into());
                evd.counters.add(DCNT_EVD_DEQUEUE_POLL, polls.into());
                evd.counters.add(DCNT_EVD_DEQUEUE_POLL_FOUND, (polls && found).into());
            }
            event.ok_or(match evd.has_completions() {
                true => Error::BARE_QUEUE_EMPTY,
                false => Error::plain(DAT_QUEUE_EMPTY),
            })
        })?;
        event.write(handle, out);
        Ok(())
    }
}

/// The queue's lock while a dequeue goes straight to the completion queue. Nothing done under it
/// concerns a sleeper.
pub struct Direct<T: Transport>(SpinGuard<'static, Queue<T>>);

impl<T: Transport> Direct<T> {
    /// Whether the last poll has left a completion, and that is the EVD's next event.
    #[inline(always)]
    pub fn has_polled(&self) -> bool {
        self.0.reaper.position() < self.0.direct_end
    }

    /// Polls, and says whether that found a completion. `None` leaves the call to `dequeue`.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<bool> {
        let queue = &mut *self.0;
        if !queue.direct {
            return None;
        }
        queue.direct_end = queue.reaper.poll();
        Some(queue.direct_end > 0)
    }

    /// Writes the next completion's event, or leaves one that is no plain success to `dequeue`.
    #[inline(always)]
    pub fn take(mut self, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<DAT_EVENT>) -> Option<()> {
        self.0.reaper.take_plain().map(|transfer| transfer.write_plain(evd, out))
    }
}
