//! A value that one thread uses with no locked instruction, and that any other may take away.
//!
//! A post may overlap a disconnect. The poster sets `inside` and then reads `open_as`; the closer
//! clears `open_as` and then reads `inside`. Each needs a full fence between its store and its load.
//! The closer pays for both: membarrier(2) runs a fence on every thread of the process. Where the
//! kernel refuses that, gates never open and posts take their endpoint's mutex.

use std::sync::Arc;

use super::{
    Backoff, Mutex,
    atomic::{
        AtomicBool, AtomicPtr, AtomicU32,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
    primitives::{has_heavy_fence, heavy_fence, light_fence},
};

/// The one number that is no gate's tag.
const CLOSED: u32 = !0;

/// The part of a gate that its user touches. It is never freed, so the user needs no reference to
/// the gate's owner.
pub struct RawGate {
    inside: AtomicBool,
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
    pub fn open(&self, value: V) {
        let mut kept = self.value.lock();
        if kept.is_none() && has_heavy_fence() {
            let value = kept.insert(Arc::new(value));
            self.raw.value.store(Arc::as_ptr(value).cast_mut().cast(), Relaxed);
            self.raw.open_as.store(self.tag, Release);
        }
    }
}

impl<V> Gate<V> {
    pub fn closed(raw: &'static RawGate, tag: u32) -> Self {
        Self { raw, tag, value: Mutex::default() }
    }

    /// Returns when the user has left and cannot come back.
    pub fn close(&self) {
        let mut kept = self.value.lock();
        if kept.is_none() {
            return;
        }
        self.raw.open_as.store(CLOSED, SeqCst);
        heavy_fence();
        let mut backoff = Backoff::default();
        while self.raw.inside.load(Acquire) {
            backoff.pause();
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
        let (inside, open_as) = (AtomicBool::new(false), AtomicU32::new(CLOSED));
        Self { inside, open_as, value: AtomicPtr::default() }
    }

    /// Keeps new users out, and neither waits nor drops the value. For a forked child.
    pub fn abandon(&self) {
        self.open_as.store(CLOSED, Relaxed);
    }

    /// If a gate with this `tag` is open, gives a guard and the address of the gate's value. Unless entries to one
    /// gate overlap, the value stays there until the guard is dropped.
    #[inline(always)]
    pub fn enter(&self, tag: u32) -> Option<(RawGateGuard<'_>, *const ())> {
        self.inside.store(true, Relaxed);
        let guard = RawGateGuard(&self.inside);
        light_fence();
        (self.open_as.load(Acquire) == tag).then(|| (guard, self.value.load(Relaxed).cast_const()))
    }
}

pub struct RawGateGuard<'a>(&'a AtomicBool);

impl Drop for RawGateGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}
