//! A value that one thread uses with no locked instruction, and that any other may take away.
//!
//! A post may overlap a disconnect. The poster sets `inside` and then reads `value`; the closer
//! clears `value` and then reads `inside`. Each needs a full fence between its store and its load.
//! The closer pays for both: membarrier(2) runs a fence on every thread of the process. Where the
//! kernel refuses that, gates never open and posts take their endpoint's mutex.

use std::{
    ptr::{self, NonNull},
    sync::Arc,
};

use super::{
    Backoff, Mutex,
    atomic::{
        AtomicBool, AtomicPtr,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
    primitives::{has_heavy_fence, heavy_fence, light_fence},
};

/// The part of a gate that its user touches. It is never freed, so the user needs no reference to
/// the gate's owner.
pub struct RawGate {
    inside: AtomicBool,
    /// Null while the gate is closed.
    value: AtomicPtr<()>,
}

/// The owner's side of a gate.
pub struct Gate<V> {
    raw: &'static RawGate,
    /// What `raw` points at while the gate is open. The lock serialises opening and closing.
    value: Mutex<Option<Arc<V>>>,
}

impl<V: Send + Sync> Gate<V> {
    /// Does nothing if the gate is open already. No other gate on the same `raw` is open.
    pub fn open(&self, value: V) {
        let mut kept = self.value.lock();
        if kept.is_none() && has_heavy_fence() {
            let value = kept.insert(Arc::new(value));
            self.raw.value.store(Arc::as_ptr(value).cast_mut().cast(), Release);
        }
    }
}

impl<V> Gate<V> {
    pub fn closed(raw: &'static RawGate) -> Self {
        Self { raw, value: Mutex::default() }
    }

    /// Returns when the user has left and cannot come back.
    pub fn close(&self) {
        let mut kept = self.value.lock();
        if kept.is_none() {
            return;
        }
        self.raw.value.store(ptr::null_mut(), SeqCst);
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
        Self { inside: AtomicBool::new(false), value: AtomicPtr::default() }
    }

    /// If the gate is open, runs `work` with the address of its value. Unless calls on one gate
    /// overlap, the value stays there until `work` returns.
    #[inline(always)]
    pub fn pass<R>(&self, work: impl FnOnce(NonNull<()>) -> Option<R>) -> Option<R> {
        struct Leave<'a>(&'a AtomicBool);
        impl Drop for Leave<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.store(false, Release);
            }
        }
        self.inside.store(true, Relaxed);
        let _leave = Leave(&self.inside);
        light_fence();
        work(NonNull::new(self.value.load(Acquire))?)
    }
}
