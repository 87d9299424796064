//! Applies [`Duty`]'s decisions to the engine: which thread serves the established connections.
#![forbid(unsafe_code)]

use std::{
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix_futex_sync::Mutex;

use super::{
    duty::{BYTES_PER_POLL, Duty, LEADER_TERM, TICK},
    engine::{DATA, Engine, Progress},
    scheduling::{ThreadId, current_thread},
};
use crate::sys::sleep_on;

pub struct ProgressOwner {
    duty: Mutex<Duty>,
    /// A copy of `Duty::leader`, or 0.
    leader: AtomicUsize,
    /// A copy of `Duty::threshold`, and the counts for `Duty::tick`. They only steer a heuristic,
    /// so a poll updates them with plain stores, and a lost update does no harm.
    threshold: AtomicU32,
    attention: AtomicU32,
    arrivals: AtomicU32,
}

impl Default for ProgressOwner {
    fn default() -> Self {
        Self {
            duty: Mutex::default(),
            leader: AtomicUsize::new(0),
            threshold: AtomicU32::new(Duty::default().threshold()),
            attention: AtomicU32::new(0),
            arrivals: AtomicU32::new(0),
        }
    }
}

impl Engine {
    /// Notes that a caller has looked at the sockets.
    #[inline]
    pub fn attend(&self, progress: Progress) {
        let leader = self.progress.leader.load(Relaxed);
        if leader != 0 && leader == current_thread().get() {
            self.schedule_leader_check(self.change_duty(Duty::renew_leader));
        }
        if progress.bytes > 0 {
            add(&self.progress.arrivals, 1);
        }
        if add(&self.progress.attention, 1 + progress.bytes / BYTES_PER_POLL)
            >= self.progress.threshold.load(Relaxed)
        {
            self.change_duty(Duty::lease);
            self.progress.arrivals.store(0, Relaxed);
            // The provider thread must start to tick.
            self.wake();
        }
    }

    /// Someone is about to sleep on a descriptor that only the provider thread can make readable.
    pub fn expect_no_polls(&self) {
        self.progress.attention.store(0, Relaxed);
        self.change_duty(Duty::revoke);
    }

    /// Runs `sleep`, and tells it whether it is to watch the data set.
    pub fn as_sleeper<R>(&self, sleep: impl FnOnce(bool) -> R) -> R {
        struct Asleep<'a>(&'a Engine, bool);
        impl Drop for Asleep<'_> {
            fn drop(&mut self) {
                self.0.end_sleep(self.1);
            }
        }
        let asleep = Asleep(self, self.begin_sleep());
        sleep(asleep.1)
    }

    /// Registers a thread that is about to sleep. Says whether it is to watch the data set.
    pub fn begin_sleep(&self) -> bool {
        let (leads, needs_check) = self.change_duty(|duty| {
            let leads = duty.begin_sleep(current_thread());
            (leads, leads && duty.renew_leader())
        });
        self.schedule_leader_check(needs_check);
        leads
    }

    /// `led` is what [`Self::begin_sleep`] returned.
    pub fn end_sleep(&self, led: bool) {
        self.change_duty(|duty| duty.end_sleep(led));
    }

    /// The provider thread's timer for the leader has expired. Returns when to check again.
    pub(super) fn check_leader(&self, now: Instant) -> Option<Instant> {
        self.change_duty(Duty::check_leader).then(|| now + LEADER_TERM)
    }

    fn schedule_leader_check(&self, is_needed: bool) {
        if is_needed {
            self.schedule(DATA, Some(Instant::now() + LEADER_TERM));
        }
    }

    fn change_duty<R>(&self, change: impl FnOnce(&mut Duty) -> R) -> R {
        let mut duty = self.progress.duty.lock();
        let watched = duty.provider_watches();
        let result = change(&mut duty);
        self.progress.threshold.store(duty.threshold(), Relaxed);
        self.progress.leader.store(duty.leader().map_or(0, ThreadId::get), Relaxed);
        if duty.provider_watches() != watched {
            let interest = if watched { EventFlags::empty() } else { EventFlags::IN };
            // Changing an entry takes no memory, and cannot fail.
            let _ = epoll::modify(
                self.control_set(),
                self.data_set(),
                EventData::new_u64(DATA.into()),
                interest,
            );
        }
        result
    }

    /// Looks after the lease, and gives the time of the next look.
    pub(super) fn tick(&self, due: Option<Instant>, now: Instant) -> Option<Instant> {
        self.change_duty(|duty| {
            if !duty.is_leased() {
                return None;
            } else if due.is_some_and(|due| now < due) {
                return due;
            }
            let attention = self.progress.attention.swap(0, Relaxed);
            if due.is_some() {
                let input_waits = || sleep_on([self.data_set()], Some(now)) == Ok([true]);
                duty.tick(attention, self.progress.arrivals.load(Relaxed), input_waits);
            }
            duty.is_leased().then(|| Instant::now() + TICK)
        })
    }
}

/// Gives the sum, which stays below `u32::MAX`.
#[inline]
fn add(counter: &AtomicU32, amount: usize) -> u32 {
    let sum = counter.load(Relaxed).saturating_add(amount as u32).min(u32::MAX - 1);
    counter.store(sum, Relaxed);
    sum
}
