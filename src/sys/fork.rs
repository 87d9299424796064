//! Keeps fork(2) out of the short sections in which a thread holds a process-wide lock. A child has
//! none of its parent's other threads, so it would find that lock held for ever.

use std::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

use rustix_futex_sync::{Mutex, MutexGuard};

use crate::sync::Backoff;

/// How many sections are under way, or `FORKING`. A fork that waits does not keep new sections from
/// starting, so they may nest.
static SECTIONS: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = usize::MAX;
/// The thread that is forking, or 0. The consumer's own fork handlers may call us on it.
static FORKER: AtomicUsize = AtomicUsize::new(0);

/// While this exists, a fork on another thread waits.
#[must_use]
pub struct NoFork {
    is_counted: bool,
}

impl NoFork {
    pub fn enter() -> Self {
        let mut backoff = Backoff::default();
        while SECTIONS.fetch_update(Acquire, Relaxed, |count| count.checked_add(1)).is_err() {
            if FORKER.load(Relaxed) == this_thread() {
                return Self { is_counted: false };
            }
            backoff.pause();
        }
        Self { is_counted: true }
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        if self.is_counted {
            SECTIONS.fetch_sub(1, Release);
        }
    }
}

/// A mutex for a static, which a forked child always finds unlocked.
pub struct GlobalMutex<V>(Mutex<V>);

pub struct GlobalGuard<'a, V> {
    /// Dropped first.
    guard: MutexGuard<'a, V>,
    _no_fork: NoFork,
}

impl<V> GlobalMutex<V> {
    pub const fn new(value: V) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> GlobalGuard<'_, V> {
        let _no_fork = NoFork::enter();
        GlobalGuard { guard: self.0.lock(), _no_fork }
    }
}

impl<V> std::ops::Deref for GlobalGuard<'_, V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.guard
    }
}

impl<V> std::ops::DerefMut for GlobalGuard<'_, V> {
    fn deref_mut(&mut self) -> &mut V {
        &mut self.guard
    }
}

/// Installs the fork handlers, once. It comes before the first section.
pub fn watch_forks() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        // SAFETY: the handlers use only atomics, and the library is never unloaded.
        let code = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
        // Without memory for the handlers, the next open tries again.
        IS_WATCHING.store(code == 0, Relaxed);
    }
}

extern "C" fn before() {
    let mut backoff = Backoff::default();
    while SECTIONS.compare_exchange(0, FORKING, Acquire, Relaxed).is_err() {
        backoff.pause();
    }
    FORKER.store(this_thread(), Relaxed);
}

extern "C" fn after() {
    FORKER.store(0, Relaxed);
    SECTIONS.store(0, Release);
}

/// The same in a child as in the thread that forked it.
fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}
