//! Serving the established connections from a consumer's thread, and keeping the provider thread out
//! of its way as [`Watch`] decides.
#![forbid(unsafe_code)]

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix_futex_sync::Mutex;

use super::{
    engine::{DATA, Engine, Moved, NOBODY},
    scheduling::{ThreadId, current_thread},
    watch::{BYTES_PER_POLL, LEADER_TIMEOUT, MIN_THRESHOLD, TICK, Watch},
};
use crate::{sys::sleep_on, transport::Progress};

/// As [`ProgressState::threshold`].
const IN_POLLING_MODE: u32 = u32::MAX;
/// While one connection has all the traffic, one poll in this many asks epoll about the others.
const OTHERS_EVERY: u32 = 8;
/// How long a poll of Intel MPI's waits for the rest of an RDMA write.
const WRITE_TIMEOUT: Duration = Duration::from_micros(500);

/// A poll updates the atomics with plain stores, since a lost update does no harm.
pub struct ProgressState {
    watch: Mutex<Watch>,
    /// A copy of `Watch::leader`, or 0.
    leader: AtomicUsize,
    /// A copy of `Watch::threshold`, and the counts for `Watch::tick`.
    threshold: AtomicU32,
    polls: AtomicU32,
    saved_wake_ups: AtomicU32,
    /// The connection in which epoll last found work.
    latest: AtomicU32,
    /// The same, if that has happened twice running. Reading it unasked saves a system call for each
    /// message.
    busy: AtomicU32,
    /// Counts polls up to [`OTHERS_EVERY`].
    turn: AtomicU32,
    /// The consumer is Intel MPI, which polls whenever it waits.
    is_intel_mpi: AtomicBool,
    /// Each [`UnfinishedWrite`] holds a reference.
    unfinished_writes: Arc<()>,
    /// How many of those have outlasted [`WRITE_TIMEOUT`].
    overdue_writes: AtomicUsize,
}

/// Exists while some of an incoming RDMA write has been placed, and its end has not.
pub struct UnfinishedWrite {
    _counted: Arc<()>,
}

impl Default for ProgressState {
    fn default() -> Self {
        Self {
            watch: Mutex::default(),
            leader: AtomicUsize::new(0),
            threshold: AtomicU32::new(MIN_THRESHOLD),
            polls: AtomicU32::new(0),
            saved_wake_ups: AtomicU32::new(0),
            latest: AtomicU32::new(NOBODY),
            busy: AtomicU32::new(NOBODY),
            turn: AtomicU32::new(0),
            is_intel_mpi: AtomicBool::new(false),
            unfinished_writes: Arc::default(),
            overdue_writes: AtomicUsize::new(0),
        }
    }
}

impl Progress for Engine {
    fn poll(&self) -> bool {
        let (busy, turn) = (self.progress.busy.load(Relaxed), self.progress.turn.load(Relaxed));
        self.progress.turn.store((turn + 1) % OTHERS_EVERY, Relaxed);
        if busy == NOBODY || turn == 0 {
            return self.poll_all();
        }
        self.end_poll(self.serve(busy, EventFlags::IN).bytes)
    }
}

impl Engine {
    /// Like [`Progress::poll`], and always asks epoll.
    pub fn poll_all(&self) -> bool {
        let (state, Moved { bytes, token }) = (&self.progress, self.serve_ready());
        if bytes > 0 {
            let again = state.latest.load(Relaxed) == token;
            state.latest.store(token, Relaxed);
            state.busy.store(if again { token } else { NOBODY }, Relaxed);
        }
        self.end_poll(bytes)
    }

    pub fn expect_intel_mpi(&self) {
        self.progress.is_intel_mpi.store(true, Relaxed);
    }

    pub fn begin_write(&self) -> UnfinishedWrite {
        UnfinishedWrite { _counted: self.progress.unfinished_writes.clone() }
    }

    #[inline]
    fn end_poll(&self, bytes: usize) -> bool {
        let state = &self.progress;
        let is_intel_mpi = state.is_intel_mpi.load(Relaxed);
        let leader = state.leader.load(Relaxed);
        if leader != 0 && leader == current_thread().get() {
            self.schedule_leader_check(self.change_watch(Watch::renew_leader));
        }
        let threshold = match state.threshold.load(Relaxed) {
            // Input that waits for Intel MPI's next poll has not held it up, so there is no backoff.
            threshold if is_intel_mpi && threshold != IN_POLLING_MODE => MIN_THRESHOLD,
            threshold => threshold,
        };
        if add(&state.polls, 1 + bytes / BYTES_PER_POLL) >= threshold {
            self.change_watch(Watch::begin_polling);
            state.saved_wake_ups.store(0, Relaxed);
            // The provider thread must start to tick.
            self.wake();
        }
        if bytes > 0 {
            add(&state.saved_wake_ups, 1);
            if is_intel_mpi {
                self.finish_writes();
            }
        }
        bytes > 0
    }

    /// Once Intel MPI sees the start of a write, it spins on the end with no yield and no call. So we
    /// place the rest first, or else leave it to the provider thread. A peer that stalls inside a write
    /// costs one timeout, and not one for each poll.
    fn finish_writes(&self) {
        let (state, mut deadline) = (&self.progress, None);
        loop {
            let unfinished = Arc::strong_count(&state.unfinished_writes) - 1;
            if unfinished <= state.overdue_writes.load(Relaxed) {
                return state.overdue_writes.store(unfinished, Relaxed);
            }
            let now = Instant::now();
            if now > *deadline.get_or_insert(now + WRITE_TIMEOUT) {
                state.overdue_writes.store(unfinished, Relaxed);
                return self.expect_no_polls();
            }
            self.serve_ready();
        }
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
