//! A thread that calls handlers at their deadlines.
//!
//! It starts when it is first needed, and sleeps unless a timer is due.
#![forbid(unsafe_code)]

use std::{
    os::fd::AsFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    time::Instant,
};

use rustix_futex_sync::Mutex;

use super::{EventFd, TimerTable, Worker, sleep_on};
use crate::error::{Error, Result};

/// What the timer thread calls at a deadline, with no lock held.
pub trait TimerHandler: Send + Sync {
    fn expire(&self);
}

#[derive(Default)]
pub struct TimerThread(Arc<Mutex<TimerState>>);

/// A handler's address and a deadline. One handler may have timers for several deadlines.
type TimerKey = (usize, Instant);

#[derive(Default)]
struct TimerState {
    timers: TimerTable<TimerKey, Weak<dyn TimerHandler>>,
    /// When the thread's current sleep ends by itself, if ever.
    wakes_at: Option<Instant>,
    thread: Option<(Arc<EventFd>, Worker)>,
    stopped: bool,
}

fn timer_key(deadline: Instant, handler: &Weak<dyn TimerHandler>) -> TimerKey {
    (handler.as_ptr().addr(), deadline)
}

impl TimerThread {
    /// Starts the thread unless it runs. Call this before `schedule`, which cannot report failure.
    pub fn start(&self) -> Result<()> {
        let mut state = self.0.lock();
        if state.stopped {
            return Err(Error::FREED);
        }
        if state.thread.is_none() {
            let eventfd = Arc::new(EventFd::new()?);
            let (shared, its_eventfd) = (self.0.clone(), eventfd.clone());
            let worker = Worker::spawn("daplrs-clock", move || run(&shared, &its_eventfd))?;
            state.thread = Some((eventfd, worker));
        }
        Ok(())
    }

    /// Cancels every timer, and joins the thread.
    pub fn stop(&self) {
        let stopped = TimerState { stopped: true, ..TimerState::default() };
        let state = std::mem::replace(&mut *self.0.lock(), stopped);
        state.wake_thread();
    }

    pub fn schedule(&self, at: Instant, handler: Weak<dyn TimerHandler>) {
        let mut state = self.0.lock();
        state.timers.set(timer_key(at, &handler), at, handler);
        if state.wakes_at.is_none_or(|wakes_at| at < wakes_at) {
            state.wakes_at = Some(at);
            state.wake_thread();
        }
    }

    pub fn cancel(&self, at: Instant, handler: Weak<dyn TimerHandler>) {
        self.0.lock().timers.cancel(timer_key(at, &handler));
    }
}

impl TimerState {
    fn wake_thread(&self) {
        if let Some((eventfd, _)) = &self.thread {
            eventfd.set();
        }
    }
}

fn run(state: &Mutex<TimerState>, eventfd: &EventFd) {
    let pop_expired = |now| state.lock().timers.pop_expired(now);
    loop {
        eventfd.clear();
        let now = Instant::now();
        while let Some((_, handler)) = pop_expired(now) {
            if let Some(handler) = handler.upgrade() {
                // A panic is logged by the hook, and other handlers still need this thread.
                let _ = catch_unwind(AssertUnwindSafe(|| handler.expire()));
            }
        }
        let wakes_at = {
            let mut state = state.lock();
            if state.stopped {
                return;
            }
            state.wakes_at = state.timers.next_deadline();
            state.wakes_at
        };
        // A failure has been logged, and the next pass sleeps again.
        let _ = sleep_on([eventfd.as_fd()], wakes_at);
    }
}
