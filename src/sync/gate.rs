//! A value that one thread uses with no locked instruction, and that any other may take away.
//!
//! A post may overlap a disconnect. The poster raises `inside` and then reads `open`; the closer
//! lowers `open` and then reads `inside`. Each needs a full fence between its store and its load.
//! The closer pays for both: membarrier(2) runs a fence on every thread of the process. Where the
//! kernel refuses that, gates never open and posts take their endpoint's mutex.

use std::mem::MaybeUninit;

use super::{
    Backoff, Mutex,
    atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
    primitives::{UnsafeCell, has_heavy_fence, heavy_fence, light_fence},
};

pub struct Gate<V> {
    inside: AtomicBool,
    open: AtomicBool,
    /// Initialised while `open`, and until the closer has seen the user leave.
    value: UnsafeCell<MaybeUninit<V>>,
    /// Serialises opening and closing.
    keeper: Mutex<()>,
}

// SAFETY: the value is shared with the user while the gate is open, and moved only while it is not.
unsafe impl<V: Send + Sync> Sync for Gate<V> {}

impl<V> Gate<V> {
    pub fn closed() -> Self {
        Self {
            inside: AtomicBool::new(false),
            open: AtomicBool::new(false),
            value: UnsafeCell::new(MaybeUninit::uninit()),
            keeper: Mutex::default(),
        }
    }

    /// Does nothing if the gate is open already.
    pub fn open(&self, value: V) {
        let _keeper = self.keeper.lock();
        if has_heavy_fence() && !self.open.load(Relaxed) {
            // SAFETY: nobody reads the value of a closed gate.
            self.value.with_mut(|room| unsafe { room.write(MaybeUninit::new(value)) });
            self.open.store(true, Release);
        }
    }

    /// Returns when the user has left and cannot come back.
    pub fn close(&self) {
        let _keeper = self.keeper.lock();
        if !self.open.swap(false, SeqCst) {
            return;
        }
        heavy_fence();
        let mut backoff = Backoff::default();
        while self.inside.load(Acquire) {
            backoff.pause();
        }
        // SAFETY: the gate was open, and the user will now find it closed.
        self.value.with_mut(|value| unsafe { (*value).assume_init_drop() });
    }

    /// Runs `work` on the value if the gate is open.
    ///
    /// # Safety
    /// Calls on one gate do not overlap.
    #[inline(always)]
    pub unsafe fn pass<R>(&self, work: impl FnOnce(&V) -> R) -> Option<R> {
        struct Leave<'a>(&'a AtomicBool);
        impl Drop for Leave<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.store(false, Release);
            }
        }
        self.inside.store(true, Relaxed);
        let leave = Leave(&self.inside);
        light_fence();
        if !self.open.load(Acquire) {
            drop(leave);
            // Only keeps the compiler from merging this exit with the other, which costs every
            // post twenty instructions.
            light_fence();
            return None;
        }
        // SAFETY: the gate was open after we raised `inside`, so a closer waits for us.
        Some(work(self.value.with(|value| unsafe { (*value).assume_init_ref() })))
    }
}

impl<V> Drop for Gate<V> {
    fn drop(&mut self) {
        self.close();
    }
}
