//! A value that posts use without their endpoint's mutex, and that any other thread may take away.
//!
//! Where posts never overlap one another, they take no locked instruction. But a post may overlap a
//! disconnect. The poster sets `inside` and then reads `open_as`; the closer clears `open_as` and then
//! reads `inside`. Each needs a full fence between its store and its load. The closer pays for both:
//! membarrier(2) runs a fence on every thread of the process.
//!
//! Where posts may overlap, or the kernel refuses membarrier, posts and the closer take a spin lock.

use std::sync::Arc;

use super::{
    Backoff, Mutex, RawSpinGuard, RawSpinLock,
    atomic::{
        AtomicPtr, AtomicU32,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
    primitives::{has_heavy_fence, heavy_fence, light_fence},
};

/// The one number that is no gate's tag.
const CLOSED: u32 = !0;
/// Set in `open_as` while the users of a gate must lock it. No tag has this bit.
const NEEDS_LOCK: u32 = 1 << 30;

/// How a user enters a gate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// With plain stores. No other user overlaps this one.
    Unlocked,
    Locked,
}

impl Entry {
    #[inline(always)]
    pub fn of(users_may_overlap: bool) -> Self {
        if users_may_overlap { Self::Locked } else { Self::Unlocked }
    }
}

/// The part of a gate that its user touches. It is never freed, so the user needs no reference to
/// the gate's owner.
#[repr(C)]
pub struct RawGate {
    /// It comes first, so that a post needs one register for its guard and the gate.
    inside: RawSpinLock,
    lock: RawSpinLock,
    /// The tag of the [`Gate`] that is open, or [`CLOSED`].
    open_as: AtomicU32,
    value: AtomicPtr<()>,
}

/// The owner's side of a gate.
pub struct Gate<V> {
    raw: &'static RawGate,
    /// Tells the user that the value is a `V`.
    tag: u32,
    /// What `raw` points at while the gate is open. The lock serialises opening and closing.
    value: Mutex<Option<Arc<V>>>,
}

impl<V: Send + Sync> Gate<V> {
    /// Does nothing if the gate is open already. No other gate on the same `raw` is open.
    pub fn open(&self, value: V, entry: Entry) {
        let mut kept = self.value.lock();
        if kept.is_none() {
            let is_unlocked = entry == Entry::Unlocked && has_heavy_fence();
            let value = kept.insert(Arc::new(value));
            self.raw.value.store(Arc::as_ptr(value).cast_mut().cast(), Relaxed);
            self.raw.open_as.store(self.tag | if is_unlocked { 0 } else { NEEDS_LOCK }, Release);
        }
    }
}

impl<V> Gate<V> {
    pub fn closed(raw: &'static RawGate, tag: u32) -> Self {
        Self { raw, tag, value: Mutex::default() }
    }

    /// Runs `work` while no user is inside by [`Entry::Locked`]. `work` does not close the gate.
    pub fn exclusively<R>(&self, work: impl FnOnce() -> R) -> R {
        let _held = self.raw.lock.lock();
        work()
    }

    /// Returns when the user has left and cannot come back.
    pub fn close(&self) {
        let mut kept = self.value.lock();
        if kept.is_none() {
            return;
        }
        let needed_lock = self.raw.open_as.load(Relaxed) & NEEDS_LOCK != 0;
        self.raw.open_as.store(CLOSED, SeqCst);
        if needed_lock {
            drop(self.raw.lock.lock());
        } else {
            heavy_fence();
            let mut backoff = Backoff::default();
            while self.raw.inside.is_held() {
                backoff.pause();
            }
        }
        *kept = None;
    }
}

impl<V> Drop for Gate<V> {
    fn drop(&mut self) {
        self.close();
    }
}

impl RawGate {
    pub fn new() -> Self {
        let (inside, lock) = (RawSpinLock::new(), RawSpinLock::new());
        Self { inside, lock, open_as: AtomicU32::new(CLOSED), value: AtomicPtr::default() }
    }

    /// Keeps new users out, and neither waits nor drops the value. For a forked child.
    pub fn abandon(&self) {
        self.open_as.store(CLOSED, Relaxed);
    }

    /// Gives a guard if a gate with this `tag` is open for this kind of `entry` and is not locked.
    #[inline(always)]
    pub fn enter(&self, tag: u32, entry: Entry) -> Option<RawSpinGuard<'_>> {
        let (guard, open_as) = match entry {
            Entry::Unlocked => (self.inside.take_unopposed(), tag),
            Entry::Locked => (self.lock.try_lock()?, tag | NEEDS_LOCK),
        };
        light_fence();
        (self.open_as.load(Acquire) == open_as).then_some(guard)
    }

    /// The address of the gate's value, for a user that has entered. Unless [`Entry::Unlocked`] users
    /// overlap, the value stays there until the guard is dropped.
    #[inline(always)]
    pub fn value(&self) -> *const () {
        self.value.load(Relaxed)
    }
}
