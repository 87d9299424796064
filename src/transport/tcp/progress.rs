//! Serving the established connections from a consumer's thread, and keeping the provider thread out
//! of its way as [`Watch`] decides.
#![forbid(unsafe_code)]

use std::{
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix_futex_sync::Mutex;

use super::{
    engine::{DATA, Engine, NOBODY},
    scheduling::{ThreadId, current_thread},
    watch::{BYTES_PER_POLL, LEADER_TIMEOUT, MIN_THRESHOLD, TICK, Watch},
};
use crate::sys::sleep_on;

/// As [`ProgressState::threshold`].
const IN_POLLING_MODE: u32 = u32::MAX;

pub struct ProgressState {
    watch: Mutex<Watch>,
    /// A copy of `Watch::leader`, or 0.
    leader: AtomicUsize,
    /// A copy of `Watch::threshold`, and the counts for `Watch::tick`. A poll updates the counts with
    /// plain stores, since a lost update does no harm.
    threshold: AtomicU32,
    polls: AtomicU32,
    saved_wake_ups: AtomicU32,
    latest: AtomicU32,
    favourite: AtomicU32,
    looks: AtomicU32,
    mode: u32,
}

/// Who polls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Poller {
    DatCall,
    /// Intel MPI, which yields whenever it waits. Input that waits for its next poll has not held it up,
    /// so no backoff applies.
    Yield,
}

impl Default for ProgressState {
    fn default() -> Self {
        Self {
            watch: Mutex::default(),
            leader: AtomicUsize::new(0),
            threshold: AtomicU32::new(MIN_THRESHOLD),
            polls: AtomicU32::new(0),
            saved_wake_ups: AtomicU32::new(0),
            latest: AtomicU32::new(0),
            favourite: AtomicU32::new(0),
            looks: AtomicU32::new(0),
            mode: std::env::var("XMODE").map_or(0, |it| it.parse().unwrap()),
        }
    }
}

impl Engine {
    /// Serves the connections that are ready, on a consumer's thread. Says whether any bytes have moved.
    #[inline]
    pub fn poll(&self, poller: Poller) -> bool {
        let state = &self.progress;
        let (favourite, looks) = (state.favourite.load(Relaxed), state.looks.load(Relaxed));
        state.looks.store(looks.wrapping_add(1), Relaxed);
        let bytes = if state.mode & 1 == 0 || favourite == NOBODY || looks.is_multiple_of(8) {
            let progress = self.serve_ready();
            if progress.bytes > 0 {
                let again = state.latest.load(Relaxed) == progress.token;
                state.latest.store(progress.token, Relaxed);
                state.favourite.store(if again { progress.token } else { NOBODY }, Relaxed);
            }
            progress.bytes
        } else {
            self.serve(favourite, EventFlags::IN).bytes
        };
        let leader = state.leader.load(Relaxed);
        if leader != 0 && leader == current_thread().get() {
            self.schedule_leader_check(self.change_watch(Watch::renew_leader));
        }
        if bytes > 0 {
            add(&state.saved_wake_ups, 1);
        }
        let threshold = match state.threshold.load(Relaxed) {
            threshold if threshold == IN_POLLING_MODE || poller == Poller::DatCall => threshold,
            _ => MIN_THRESHOLD,
        };
        if add(&state.polls, 1 + bytes / BYTES_PER_POLL) >= threshold {
            self.change_watch(Watch::begin_polling);
            state.saved_wake_ups.store(0, Relaxed);
            // The provider thread must start to tick.
            self.wake();
        }
        bytes > 0
    }

    /// Someone is about to sleep on a descriptor that only the provider thread can make readable.
    pub fn expect_no_polls(&self) {
        self.progress.polls.store(0, Relaxed);
        self.change_watch(Watch::end_polling);
    }

    /// Registers a thread that is about to sleep. Says whether it is to watch the data set.
    pub fn begin_sleep(&self) -> bool {
        let (leads, needs_check) = self.change_watch(|watch| {
            let leads = watch.begin_sleep(current_thread());
            (leads, leads && watch.renew_leader())
        });
        self.schedule_leader_check(needs_check);
        leads
    }

    /// `led` is what [`Self::begin_sleep`] returned.
    pub fn end_sleep(&self, led: bool) {
        self.change_watch(|watch| watch.end_sleep(led));
    }

    /// The provider thread's timer for the leader has expired. Returns when to check again.
    pub(super) fn check_leader(&self, now: Instant) -> Option<Instant> {
        self.change_watch(Watch::check_leader).then(|| now + LEADER_TIMEOUT)
    }

    fn schedule_leader_check(&self, is_needed: bool) {
        if is_needed {
            self.schedule(DATA, Some(Instant::now() + LEADER_TIMEOUT));
        }
    }

    fn change_watch<R>(&self, change: impl FnOnce(&mut Watch) -> R) -> R {
        let mut watch = self.progress.watch.lock();
        let watched = watch.provider_watches();
        let result = change(&mut watch);
        self.progress.threshold.store(watch.threshold().unwrap_or(IN_POLLING_MODE), Relaxed);
        self.progress.leader.store(watch.leader().map_or(0, ThreadId::get), Relaxed);
        if watch.provider_watches() != watched {
            let interest = if watched { EventFlags::empty() } else { EventFlags::IN };
            if self.progress.mode & 2 != 0 {
                let _ = if watched {
                    epoll::delete(self.control_set(), self.data_set())
                } else {
                    epoll::add(
                        self.control_set(),
                        self.data_set(),
                        EventData::new_u64(DATA.into()),
                        interest,
                    )
                };
                return result;
            }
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

    /// In polling mode, checks that the polls go on, and gives the time of the next check.
    pub(super) fn tick(&self, due: Option<Instant>, now: Instant) -> Option<Instant> {
        self.change_watch(|watch| {
            if !watch.is_polling() {
                return None;
            } else if due.is_some_and(|due| now < due) {
                return due;
            }
            let polls = self.progress.polls.swap(0, Relaxed);
            if due.is_some() {
                let input_waits = || sleep_on([self.data_set()], Some(now)) == Ok([true]);
                watch.tick(polls, self.progress.saved_wake_ups.load(Relaxed), input_waits);
            }
            watch.is_polling().then(|| Instant::now() + TICK)
        })
    }
}

/// Gives the sum, which stays below [`IN_POLLING_MODE`].
#[inline]
fn add(counter: &AtomicU32, amount: usize) -> u32 {
    let sum = counter.load(Relaxed).saturating_add(amount as u32).min(IN_POLLING_MODE - 1);
    counter.store(sum, Relaxed);
    sum
}
