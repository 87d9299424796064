//! `dat_evd_wait`.
//!
//! Every change to the queue is made under its lock and makes the eventfd readable if the waiter's
//! condition now holds. The eventfd is cleared only under that lock, so a wake-up cannot fall between
//! the waiter's last check and its sleep.
#![forbid(unsafe_code)]

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Evd, EvdQueue, HAS_WAITER};
use crate::{
    dat::{
        Timeout,
        counters::EvdCounter,
        deadline,
        event::Event,
        object::Object,
        wait::{DESCRIPTORS, Wait, Woken},
        within,
    },
    error::{Conflict, Error, Param, Result, ensure},
    handle::Handle,
    sys::{EventFd, without_cancellation},
    transport::{Cq, Sleep, Transport, WaitMode},
};

const LOOK_INTERVAL: Duration = Duration::from_millis(1);
const UNWAITABLE: Error = Error::InvalidState(Conflict::EvdUnwaitable);

pub enum WaitStart<T: Transport> {
    Over(WaitResult),
    Blocked(EvdWait<T>),
}

/// How a wait ended.
pub struct WaitResult {
    pub event: Result<Event>,
    /// How many events remain, after a timeout too.
    pub remaining: usize,
}

/// The wait of the EVD's one waiter.
pub struct EvdWait<T: Transport> {
    evd: Arc<Evd<T>>,
    threshold: usize,
    deadline: Option<Instant>,
    /// `None` if the process has no descriptor left. The thread then wakes every [`LOOK_INTERVAL`].
    eventfd: Option<Arc<EventFd>>,
    /// While the thread sleeps, on an EVD that takes completions.
    sleep: Option<<T::Cq as Cq>::Sleep>,
    is_over: bool,
}

impl<T: Transport> Evd<T> {
    /// Takes one event from the EVD that `handle` names, once `threshold` are queued.
    pub fn wait(handle: Handle, timeout: Timeout, threshold: i32) -> Result<WaitStart<T>> {
        Self::with_queue(handle, |evd, queue| {
            let threshold = within(threshold, 1..=queue.length)
                .ok_or(Error::Invalid(Param::Threshold))? as usize;
            ensure(queue.waiter.is_none(), HAS_WAITER)?;
            ensure(queue.waitable, UNWAITABLE)?;
            queue.streams.check_threshold(threshold)?;
            if queue.counting {
                evd.counters.add(EvdCounter::Wait, 1);
            }
            if queue.len() < threshold {
                queue.drain_cq();
            }
            if queue.len() >= threshold || timeout == Some(Duration::ZERO) {
                return Ok(WaitStart::Over(queue.end_wait(handle, threshold, Ok(()))));
            }
            let evd = handle.object().filter(|_| !queue.is_freed).ok_or(Error::FREED)?;
            let eventfd = without_cancellation(|| queue.eventfd().ok());
            queue.waiter = Some(threshold);
            queue.update_cno_interest(handle);
            let deadline = deadline(timeout);
            Ok(WaitStart::Blocked(EvdWait {
                evd,
                threshold,
                deadline,
                eventfd,
                sleep: None,
                is_over: false,
            }))
        })
    }
}

impl<T: Transport> EvdQueue<T> {
    /// Takes an event only if the wait has `ended` well and the threshold is met.
    fn end_wait(&mut self, evd: Handle, threshold: usize, ended: Result<()>) -> WaitResult {
        let event = ended.and_then(|()| {
            let enough = self.len() >= threshold;
            enough.then(|| self.pop()).flatten().ok_or(Error::TimedOut)
        });
        (self.waiter, self.was_unwaitable) = (None, false);
        let remaining = self.len();
        self.update_cno_interest(evd);
        self.sync_consumers_descriptor();
        WaitResult { event, remaining }
    }
}

impl<T: Transport> EvdWait<T> {
    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Whether the sleep is to go on, because the thread woke only to do the transport's work.
    fn keeps_sleeping(&mut self, woken: Woken) -> bool {
        let Some(sleep) = &mut self.sleep else { return false };
        let [is_signalled, readable @ ..] = woken.unwrap_or_default();
        sleep.wake(readable);
        let may_be_signalled = is_signalled || self.eventfd.is_none();
        woken.is_ok() && !may_be_signalled && !sleep.is_notified() && !self.is_late()
    }

    /// After a sleep: how the wait ends, if it does.
    fn check_end(&self, queue: &mut EvdQueue<T>, slept: Result<()>) -> Option<Result<()>> {
        if queue.is_freed {
            return Some(Err(Error::Aborted));
        } else if queue.was_unwaitable {
            return Some(Err(UNWAITABLE));
        }
        queue.drain_cq();
        let satisfied = queue.satisfies(self.threshold);
        if queue.counting {
            self.evd.counters.add(EvdCounter::WaitBlocked, 1);
            self.evd.counters.add(EvdCounter::WaitNotify, satisfied.into());
        }
        match slept {
            _ if satisfied || self.is_late() => Some(Ok(())),
            Ok(()) => None,
            // As on the stock provider, a signal interrupts only a wait for completions.
            Err(Error::Interrupted) if !self.evd.has_completions() => None,
            Err(_) => Some(slept),
        }
    }
}

impl<T: Transport> Wait for EvdWait<T> {
    type Outcome = WaitResult;

    fn step(&mut self, woken: Option<Woken>) -> Option<WaitResult> {
        if woken.is_some_and(|woken| self.keeps_sleeping(woken)) {
            return None;
        }
        let mut slept = woken.map(|woken| woken.map(drop));
        loop {
            self.sleep = None;
            let mut queue = self.evd.lock();
            // The EVD may have been freed or made unwaitable even before the first sleep.
            let must_check = slept.is_some() || queue.is_freed || queue.was_unwaitable;
            let ended =
                must_check.then(|| self.check_end(&mut queue, slept.unwrap_or(Ok(())))).flatten();
            let ended = ended.or_else(|| {
                queue.arm(WaitMode::Caller);
                queue.satisfies(self.threshold).then_some(Ok(()))
            });
            if let Some(ended) = ended {
                self.is_over = true;
                return Some(queue.end_wait(self.evd.handle(), self.threshold, ended));
            }
            queue.set_readable(false);
            let cq = queue.poller.cq().cloned();
            drop(queue);
            self.sleep = cq.map(Cq::begin_sleep);
            if !self.sleep.as_mut().is_some_and(Sleep::is_notified) {
                return None;
            }
            slept = Some(Ok(()));
        }
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; DESCRIPTORS] {
        let [first, second] = self.sleep.as_ref().map_or([None; 2], Sleep::descriptors);
        [self.eventfd.as_deref().map(AsFd::as_fd), first, second]
    }

    fn deadline(&self) -> Option<Instant> {
        let look = self.eventfd.is_none().then(|| Instant::now() + LOOK_INTERVAL);
        self.deadline.into_iter().chain(look).min()
    }
}

impl<T: Transport> Drop for EvdWait<T> {
    fn drop(&mut self) {
        self.sleep = None;
        if !self.is_over {
            self.evd.lock().end_wait(self.evd.handle(), self.threshold, Err(Error::Aborted));
        }
    }
}
