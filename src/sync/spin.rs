//! A lock that is taken with one atomic swap and released with a store.
//!
//! Its holder never waits for an event, but may make system calls. So a thread that finds it taken
//! spins, then yields, then sleeps briefly.

use std::{
    borrow::Borrow,
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use super::{
    Backoff,
    atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release},
    },
    primitives::UnsafeCell,
};

/// The lock without its value.
pub struct RawSpinLock(AtomicBool);

pub struct RawSpinGuard<'a>(&'a RawSpinLock);

impl RawSpinLock {
    pub fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<RawSpinGuard<'_>> {
        if self.0.swap(true, Acquire) { None } else { Some(RawSpinGuard(self)) }
    }

    #[inline(always)]
    pub fn lock(&self) -> RawSpinGuard<'_> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> RawSpinGuard<'_> {
        let mut backoff = Backoff::default();
        loop {
            while self.0.load(Relaxed) {
                backoff.pause();
            }
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
    }

    /// For a lock that only one thread at a time ever takes. It orders nothing.
    #[inline(always)]
    pub(super) fn take_unopposed(&self) -> RawSpinGuard<'_> {
        self.0.store(true, Relaxed);
        RawSpinGuard(self)
    }

    pub(super) fn is_held(&self) -> bool {
        self.0.load(Acquire)
    }
}

impl Drop for RawSpinGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.store(false, Release);
    }
}

/// With `R` a reference, the lock's word can outlive the value.
#[repr(C)]
pub struct SpinLock<V, R = RawSpinLock> {
    /// It comes first, so that one address serves for the lock and its value.
    value: UnsafeCell<V>,
    raw: R,
}

// SAFETY: the lock hands the value to one thread at a time.
unsafe impl<V: Send, R: Sync> Sync for SpinLock<V, R> {}

impl<V> SpinLock<V> {
    pub fn new(value: V) -> Self {
        Self { raw: RawSpinLock::new(), value: UnsafeCell::new(value) }
    }
}

impl<V> SpinLock<V, &'static RawSpinLock> {
    pub fn from_raw(raw: &'static RawSpinLock, value: V) -> Self {
        Self { raw, value: UnsafeCell::new(value) }
    }
}

impl<V, R: Borrow<RawSpinLock>> SpinLock<V, R> {
    #[inline(always)]
    pub fn lock(&self) -> SpinGuard<'_, V> {
        // SAFETY: the guard is of this lock.
        unsafe { self.locked_by(self.raw.borrow().lock()) }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, V>> {
        // SAFETY: the guard is of this lock.
        self.raw.borrow().try_lock().map(|raw| unsafe { self.locked_by(raw) })
    }

    /// # Safety
    /// `raw` is a guard of this lock's `RawSpinLock`.
    #[inline(always)]
    pub unsafe fn locked_by<'a>(&'a self, raw: RawSpinGuard<'a>) -> SpinGuard<'a, V> {
        SpinGuard { _raw: raw, value: &self.value, access: PhantomData }
    }
}

pub struct SpinGuard<'a, V> {
    _raw: RawSpinGuard<'a>,
    value: &'a UnsafeCell<V>,
    access: PhantomData<&'a mut V>,
}

impl<V> Deref for SpinGuard<'_, V> {
    type Target = V;

    #[inline(always)]
    fn deref(&self) -> &V {
        // SAFETY: this guard is the only one.
        self.value.with(|value| unsafe { &*value })
    }
}

impl<V> DerefMut for SpinGuard<'_, V> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut V {
        // SAFETY: this guard is the only one.
        self.value.with_mut(|value| unsafe { &mut *value })
    }
}
