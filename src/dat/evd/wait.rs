//! `dat_evd_wait`.
//!
//! Every change to the queue is made under its lock and makes the bell readable if the waiter's
//! condition now holds. The bell is cleared only under that lock, so a wake-up cannot fall between
//! the waiter's last look and its sleep.
#![forbid(unsafe_code)]

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Instant,
};

use dat_sys::*;

use super::{Evd, Queue, WAITED_ON};
use crate::{
    dat::{
        count, deadline,
        event::Event,
        object::FREED,
        wait::{DESCRIPTORS, Wait, Woken},
        within,
    },
    error::{Error, Result, ensure},
    handle::Handle,
    sys::Bell,
    transport::{Completions, Sleep, Sleeper, Transport},
};

const UNWAITABLE: Error = Error::state(DAT_INVALID_STATE_EVD_UNWAITABLE);

pub enum Began<T: Transport> {
    Over(Waited),
    Blocked(EvdWait<T>),
}

/// How a wait ended.
pub struct Waited {
    evd: Handle,
    event: Result<Event>,
    /// How many events remain, after a timeout too.
    pub more: DAT_COUNT,
}

impl Waited {
    pub fn write(self, out: &mut MaybeUninit<DAT_EVENT>) -> Result<()> {
        self.event.map(|event| event.write(self.evd, out))
    }
}

/// A thread's place as the EVD's one waiter.
pub struct EvdWait<T: Transport> {
    evd: Arc<Evd<T>>,
    threshold: usize,
    deadline: Option<Instant>,
    bell: Arc<Bell>,
    /// While the thread sleeps, on an EVD that takes completions.
    sleep: Option<<T::Completions as Completions>::Sleep>,
    is_over: bool,
}

impl<T: Transport> Evd<T> {
    /// Takes one event from the EVD that `handle` names, once `threshold` are queued.
    pub fn wait(handle: Handle, timeout: DAT_TIMEOUT, threshold: DAT_COUNT) -> Result<Began<T>> {
        Self::with_queue(handle, |evd, queue| {
            let threshold = within(threshold, 1..=queue.length).ok_or(Error::argument(3))? as usize;
            ensure(queue.waiter.is_none(), WAITED_ON)?;
            ensure(queue.waitable, UNWAITABLE)?;
            queue.streams.check_threshold(threshold)?;
            if queue.counting {
                evd.counters.add(DCNT_EVD_WAIT, 1);
            }
            if queue.len() < threshold {
                queue.collect();
            }
            if queue.len() >= threshold || timeout == 0 {
                return Ok(Began::Over(queue.end_wait(handle, threshold, Ok(()))));
            }
            let (evd, bell) = handle.object().zip(queue.bell.clone()).ok_or(FREED)?;
            queue.waiter = Some(threshold);
            queue.relist(handle);
            let deadline = deadline(timeout);
            Ok(Began::Blocked(EvdWait {
                evd,
                threshold,
                deadline,
                bell,
                sleep: None,
                is_over: false,
            }))
        })
    }
}

impl<T: Transport> Queue<T> {
    /// Takes an event only if the wait has `ended` well and the threshold is met.
    fn end_wait(&mut self, evd: Handle, threshold: usize, ended: Result<()>) -> Waited {
        let event = ended.and_then(|()| {
            let enough = self.len() >= threshold;
            enough.then(|| self.pop()).flatten().ok_or(Error::TIMED_OUT)
        });
        (self.waiter, self.evicted) = (None, false);
        let more = count(self.len());
        self.relist(evd);
        self.keep_descriptor_true();
        Waited { evd, event, more }
    }
}

impl<T: Transport> EvdWait<T> {
    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Whether the sleep is to go on, because the thread woke only to do the transport's work.
    fn sleeps_on(&mut self, woken: Woken) -> bool {
        let Some(sleep) = &mut self.sleep else { return false };
        let [rang, readable @ ..] = woken.unwrap_or_default();
        sleep.wake(readable);
        woken.is_ok() && !rang && !sleep.is_notified() && !self.is_late()
    }

    /// After a sleep: how the wait ends, if it does.
    fn look(&self, queue: &mut Queue<T>, slept: Result<()>) -> Option<Result<()>> {
        if queue.bell.is_none() {
            return Some(Err(Error::ABORTED));
        } else if queue.evicted {
            return Some(Err(UNWAITABLE));
        }
        queue.collect();
        let satisfied = queue.satisfies(self.threshold);
        if queue.counting {
            self.evd.counters.add(DCNT_EVD_WAIT_BLOCKED, 1);
            self.evd.counters.add(DCNT_EVD_WAIT_NOTIFY, satisfied.into());
        }
        match slept {
            _ if satisfied || self.is_late() => Some(Ok(())),
            Ok(()) => None,
            // As on the stock provider, a signal interrupts only a wait for completions.
            Err(Error::INTERRUPTED) if !self.evd.has_completions() => None,
            Err(_) => Some(slept),
        }
    }
}

impl<T: Transport> Wait for EvdWait<T> {
    type Outcome = Waited;

    fn step(&mut self, woken: Option<Woken>) -> Option<Waited> {
        if woken.is_some_and(|woken| self.sleeps_on(woken)) {
            return None;
        }
        let mut slept = woken.map(|woken| woken.map(drop));
        loop {
            self.sleep = None;
            let mut queue = self.evd.lock();
            // The EVD may have been freed or made unwaitable even before the first sleep.
            let must_look = slept.is_some() || queue.bell.is_none() || queue.evicted;
            let ended = must_look.then(|| self.look(&mut queue, slept.unwrap_or(Ok(())))).flatten();
            let ended = ended.or_else(|| {
                queue.arm(Sleeper::Caller);
                queue.satisfies(self.threshold).then_some(Ok(()))
            });
            if let Some(ended) = ended {
                self.is_over = true;
                return Some(queue.end_wait(self.evd.core.handle, self.threshold, ended));
            }
            queue.set_ringing(false);
            let source = queue.reaper.source().cloned();
            drop(queue);
            self.sleep = source.map(Completions::begin_sleep);
            if !self.sleep.as_mut().is_some_and(Sleep::is_notified) {
                return None;
            }
            slept = Some(Ok(()));
        }
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; DESCRIPTORS] {
        let [first, second] = self.sleep.as_ref().map_or([None; 2], Sleep::descriptors);
        [Some(self.bell.as_fd()), first, second]
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}

impl<T: Transport> Drop for EvdWait<T> {
    fn drop(&mut self) {
        self.sleep = None;
        if !self.is_over {
            self.evd.lock().end_wait(self.evd.core.handle, self.threshold, Err(Error::ABORTED));
        }
    }
}
