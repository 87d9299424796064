//! A thread that keeps deadlines.
//!
//! It starts when it is first needed, and sleeps unless something is due.
#![forbid(unsafe_code)]

use std::{
    collections::BTreeMap,
    os::fd::AsFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    time::Instant,
};

use dat_sys::DAT_NO_SUBTYPE;
use rustix_futex_sync::Mutex;

use super::{Bell, Worker, sleep_on};
use crate::error::{Error, Result};

/// Something that the clock thread wakes, with no lock held.
pub trait Sleeper: Send + Sync {
    fn wake(&self);
}

#[derive(Default)]
pub struct Clock(Arc<Mutex<Agenda>>);

/// Sleepers are named by their address.
#[derive(Default)]
struct Agenda {
    alarms: BTreeMap<(Instant, usize), Weak<dyn Sleeper>>,

    /// When the thread wakes by itself, if ever.
    wakes_at: Option<Instant>,
    thread: Option<(Arc<Bell>, Worker)>,
    stopped: bool,
}

fn name(sleeper: &Weak<dyn Sleeper>) -> usize {
    sleeper.as_ptr().addr()
}

impl Clock {
    /// Comes before any alarm, because it can fail and setting an alarm cannot.
    pub fn start(&self) -> Result<()> {
        let mut agenda = self.0.lock();
        if agenda.stopped {
            return Err(Error::handle(DAT_NO_SUBTYPE));
        }
        if agenda.thread.is_none() {
            let bell = Arc::new(Bell::new()?);
            let (shared, its_bell) = (self.0.clone(), bell.clone());
            let worker = Worker::spawn("daplrs-clock", move || run(&shared, &its_bell))?;
            agenda.thread = Some((bell, worker));
        }
        Ok(())
    }

    pub fn stop(&self) {
        let stopped = Agenda { stopped: true, ..Agenda::default() };
        let agenda = std::mem::replace(&mut *self.0.lock(), stopped);
        agenda.ring();
    }

    pub fn set_alarm(&self, at: Instant, sleeper: Weak<dyn Sleeper>) {
        let mut agenda = self.0.lock();
        agenda.alarms.insert((at, name(&sleeper)), sleeper);
        if agenda.wakes_at.is_none_or(|wakes_at| at < wakes_at) {
            agenda.wakes_at = Some(at);
            agenda.ring();
        }
    }

    pub fn cancel_alarm(&self, at: Instant, sleeper: Weak<dyn Sleeper>) {
        self.0.lock().alarms.remove(&(at, name(&sleeper)));
    }
}

impl Agenda {
    fn ring(&self) {
        if let Some((bell, _)) = &self.thread {
            bell.ring();
        }
    }

    fn take_due(&mut self, now: Instant) -> Option<Weak<dyn Sleeper>> {
        self.alarms.first_entry().filter(|alarm| alarm.key().0 <= now).map(|alarm| alarm.remove())
    }
}

fn run(agenda: &Mutex<Agenda>, bell: &Bell) {
    let wake = |sleeper: &Weak<dyn Sleeper>| {
        if let Some(sleeper) = sleeper.upgrade() {
            // A panic is logged by the hook, and other sleepers still need this thread.
            let _ = catch_unwind(AssertUnwindSafe(|| sleeper.wake()));
        }
    };
    loop {
        bell.silence();
        let now = Instant::now();
        while let Some(sleeper) = { agenda.lock().take_due(now) } {
            wake(&sleeper);
        }
        let wakes_at = {
            let mut agenda = agenda.lock();
            if agenda.stopped {
                return;
            }
            agenda.wakes_at = agenda.alarms.first_key_value().map(|(&(at, _), _)| at);
            agenda.wakes_at
        };
        // A failure has been logged, and the next turn sleeps again.
        let _ = sleep_on([bell.as_fd()], wakes_at);
    }
}
