//! A lock that is taken with one atomic swap and released with a store. Nobody sleeps holding it.

use std::{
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

pub struct SpinLock<V> {
    locked: AtomicBool,
    value: UnsafeCell<V>,
}

// SAFETY: the lock hands the value to one thread at a time.
unsafe impl<V: Send> Sync for SpinLock<V> {}

impl<V> SpinLock<V> {
    pub fn new(value: V) -> Self {
        Self { locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, V>> {
        if self.locked.swap(true, Acquire) { None } else { Some(SpinGuard(self, PhantomData)) }
    }

    pub fn lock(&self) -> SpinGuard<'_, V> {
        let mut backoff = Backoff::default();
        loop {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            while self.locked.load(Relaxed) {
                backoff.pause();
            }
        }
    }
}

pub struct SpinGuard<'a, V>(&'a SpinLock<V>, PhantomData<&'a mut V>);

impl<V> Deref for SpinGuard<'_, V> {
    type Target = V;

    #[inline(always)]
    fn deref(&self) -> &V {
        // SAFETY: this guard is the only one.
        self.0.value.with(|value| unsafe { &*value })
    }
}

impl<V> DerefMut for SpinGuard<'_, V> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut V {
        // SAFETY: this guard is the only one.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<V> Drop for SpinGuard<'_, V> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.locked.store(false, Release);
    }
}
