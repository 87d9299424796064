//! `dat_evd_wait`.

use std::{mem::MaybeUninit, os::fd::AsFd, time::Instant};

use dat_sys::*;

use super::{Evd, Locked, WAITED_ON};
use crate::{
    dat::{count, deadline, object::FREED, within},
    error::{Error, Result, ensure},
    sys::sleep_on,
    transport::{Completions, Sleeper, Transport},
};

const UNWAITABLE: Error = Error::state(DAT_INVALID_STATE_EVD_UNWAITABLE);

impl<T: Transport> Evd<T> {
    /// Takes one event once `threshold` are queued. `more` is told how many remain, on a timeout too.
    pub fn wait(
        &self,
        timeout: DAT_TIMEOUT,
        threshold: DAT_COUNT,
        out: &mut MaybeUninit<DAT_EVENT>,
        more: &mut DAT_COUNT,
    ) -> Result<()> {
        let mut queue = self.lock();
        ensure(!self.core.is_closed(), FREED)?;
        let threshold = within(threshold, 1..=queue.length).ok_or(Error::argument(3))? as usize;
        ensure(queue.waiter.is_none(), WAITED_ON)?;
        ensure(queue.waitable, UNWAITABLE)?;
        queue.streams.check_threshold(threshold)?;
        if queue.counting {
            self.counters.add(DCNT_EVD_WAIT, 1);
        }

        if queue.len() < threshold {
            queue.collect();
        }
        let mut ended = Ok(());
        if queue.len() < threshold && timeout != 0 {
            queue.waiter = Some(threshold);
            queue.relist(self.core.handle);
            (queue, ended) = self.block(queue, threshold, deadline(timeout));
            (queue.waiter, queue.evicted) = (None, false);
        }
        let event = ended.and_then(|()| {
            let enough = queue.len() >= threshold;
            enough.then(|| queue.pop()).flatten().ok_or(Error::TIMED_OUT)
        });
        *more = count(queue.len());
        queue.relist(self.core.handle);
        queue.keep_descriptor_true();
        drop(queue);
        event.map(|event| event.write(self.core.handle, out))
    }

    /// Sleeps until the threshold is met or the deadline has passed. Every change to the queue is
    /// made under its lock and rings the bell, and the bell is silenced only under that lock, so a
    /// wake-up cannot fall between our last look and our sleep.
    fn block<'a>(
        &'a self,
        mut queue: Locked<'a, T>,
        threshold: usize,
        deadline: Option<Instant>,
    ) -> (Locked<'a, T>, Result<()>) {
        let (bell, source) = (queue.bell.clone(), queue.reaper.source().cloned());
        let Some(bell) = bell else { return (queue, Err(Error::ABORTED)) };
        loop {
            queue.arm(Sleeper::Caller);
            if queue.satisfies(threshold) {
                return (queue, Ok(()));
            }
            queue.set_ringing(false);
            let counting = queue.counting;
            drop(queue);

            let slept = match &source {
                Some(source) => source.sleep(bell.as_fd(), deadline),
                // As on the stock provider, a signal interrupts only a wait for completions.
                None => match sleep_on([bell.as_fd()], deadline) {
                    Ok(_) | Err(Error::INTERRUPTED) => Ok(()),
                    Err(error) => Err(error),
                },
            };

            queue = self.lock();
            if queue.bell.is_none() {
                return (queue, Err(Error::ABORTED));
            }
            if queue.evicted {
                return (queue, Err(UNWAITABLE));
            }
            queue.collect();
            let satisfied = queue.satisfies(threshold);
            if counting {
                self.counters.add(DCNT_EVD_WAIT_BLOCKED, 1);
                self.counters.add(DCNT_EVD_WAIT_NOTIFY, satisfied.into());
            }
            if satisfied || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return (queue, Ok(()));
            }
            if slept.is_err() {
                return (queue, slept);
            }
        }
    }
}
