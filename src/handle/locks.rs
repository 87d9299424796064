//! How a post or a dequeue reaches its object without counting a reference.
//!
//! The object's locks are in its slot, which is never freed. A call takes a lock first, and only
//! then checks that the slot holds an object of the type it wants. Freeing makes that check fail,
//! takes each of the locks once, and only then offers the slot for reuse. So a call that has passed
//! the check has a live object for as long as it holds the lock, however long its thread stalls.

use std::{
    marker::PhantomData,
    ops::Deref,
    sync::atomic::Ordering::{Acquire, Relaxed},
};

use rustix_futex_sync::{
    Mutex, RawMutex,
    lock_api::{self, GuardNoSend, RawMutex as _},
};

use super::{Handle, RawHandle, Slot, Tag};
use crate::sync::{Entry, Gate, RawGate, RawSpinGuard, RawSpinLock, SpinGuard, SpinLock};

/// A freed object that is still referenced shares these with the slot's next object.
pub(super) struct Locks {
    gates: [RawGate; 2],
    spin: RawSpinLock,
    mutex: Mutex<()>,
}

impl Locks {
    pub fn new() -> Self {
        let gates = [RawGate::new(), RawGate::new()];
        Self { gates, spin: RawSpinLock::new(), mutex: Mutex::new(()) }
    }

    pub fn abandon_gates(&self) {
        self.gates.iter().for_each(RawGate::abandon);
    }
}

/// Names one of a slot's two gates.
#[derive(Clone, Copy)]
pub enum GateOf {
    Requests,
    Receives,
}

/// Keeps a gate from closing, and lends its value.
pub struct GateGuard<V> {
    gate: &'static RawGate,
    _inside: RawSpinGuard<'static>,
    value: PhantomData<*const V>,
}

impl<V> Deref for GateGuard<V> {
    type Target = V;

    #[inline(always)]
    fn deref(&self) -> &V {
        // SAFETY: the gate was open with the tag of a `Gate<V>`, and we are still inside.
        unsafe { &*self.gate.value().cast() }
    }
}

pub type SlotSpinLock<V> = SpinLock<V, &'static RawSpinLock>;
pub type SlotMutex<V> = lock_api::Mutex<RawSlotMutex, V>;
pub type SlotMutexGuard<'a, V> = lock_api::MappedMutexGuard<'a, RawSlotMutex, V>;

pub struct RawSlotMutex(&'static RawMutex);

static NO_SLOT: RawMutex = RawMutex::INIT;

// SAFETY: every call goes to one `RawMutex`.
unsafe impl lock_api::RawMutex for RawSlotMutex {
    /// Required by the trait. Our mutexes come from [`Handle::mutex`].
    const INIT: Self = Self(&NO_SLOT);

    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        self.0.lock();
    }

    fn try_lock(&self) -> bool {
        self.0.try_lock()
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.unlock() }
    }
}

/// The locks of the slot, for the object that is being issued this handle.
impl Handle {
    pub fn gate<V>(self, tag: Tag, which: GateOf) -> Gate<V> {
        Gate::closed(&self.0.locks.gates[which as usize], tag.0)
    }

    pub fn spin_lock<V>(self, value: V) -> SlotSpinLock<V> {
        SpinLock::from_raw(&self.0.locks.spin, value)
    }

    pub fn mutex<V>(self, value: V) -> SlotMutex<V> {
        // SAFETY: it is unlocked only by whoever has locked it.
        SlotMutex::from_raw(RawSlotMutex(unsafe { self.0.locks.mutex.raw() }), value)
    }
}

/// The data path's ways to an object. Each gives `None` unless the slot holds an object with this `tag`.
impl Handle {
    /// Skips the search that [`Handle::find`] makes.
    ///
    /// # Safety
    /// `raw` is a handle that we have issued, live or stale.
    #[inline(always)]
    pub unsafe fn trust(raw: RawHandle) -> Self {
        // SAFETY: slots are never freed.
        Self(unsafe { &*raw.cast::<Slot>() })
    }

    /// Gives the value of a gate, if that is open.
    ///
    /// # Safety
    /// Objects with this tag made that gate a `Gate<V>`. If it is open for [`Entry::Unlocked`], guards do not overlap.
    #[inline(always)]
    pub unsafe fn enter_gate<V>(
        self,
        tag: Tag,
        which: GateOf,
        entry: Entry,
    ) -> Option<GateGuard<V>> {
        let gate = &self.0.locks.gates[which as usize];
        Some(GateGuard { gate, _inside: gate.enter(tag.0, entry)?, value: PhantomData })
    }

    /// Takes the object's spin lock, or gives `None` if another thread holds it.
    ///
    /// # Safety
    /// Objects with this tag are `O`s, and `lock` gives the result of their [`Self::spin_lock`].
    #[inline(always)]
    pub unsafe fn try_spin_lock<O: 'static, V>(
        self,
        tag: Tag,
        lock: impl FnOnce(&O) -> &SlotSpinLock<V>,
    ) -> Option<SpinGuard<'static, V>> {
        let held: RawSpinGuard<'static> = self.0.locks.spin.try_lock()?;
        // SAFETY: the caller's promise. Only the guard refers to the object.
        unsafe { Some(lock(self.locked_object(tag)?).locked_by(held)) }
    }

    /// # Safety
    /// As for [`Self::try_spin_lock`].
    #[inline(always)]
    pub unsafe fn with_spin_lock<O, V, R>(
        self,
        tag: Tag,
        lock: impl FnOnce(&O) -> &SlotSpinLock<V>,
        work: impl FnOnce(&O, &mut V) -> R,
    ) -> Option<R> {
        // In a forked child, the lock of an inherited handle may be held for ever.
        let held = self.has(tag).then(|| self.0.locks.spin.lock())?;
        // SAFETY: the caller's promise. No reference outlives the guard.
        unsafe {
            let object = self.locked_object(tag)?;
            Some(work(object, &mut lock(object).locked_by(held)))
        }
    }

    /// # Safety
    /// Objects with this tag are `O`s, and `lock` gives the result of their [`Self::mutex`].
    pub unsafe fn with_mutex<O, V, R>(
        self,
        tag: Tag,
        lock: impl FnOnce(&O) -> &SlotMutex<V>,
        work: impl FnOnce(&O, &mut V) -> R,
    ) -> Option<R> {
        // In a forked child, the lock of an inherited handle may be held for ever.
        let _held = self.has(tag).then(|| self.0.locks.mutex.lock())?;
        // SAFETY: the caller's promise. No reference outlives the guard.
        unsafe {
            let object = self.locked_object(tag)?;
            Some(work(object, &mut *lock(object).data_ptr()))
        }
    }

    #[inline(always)]
    fn has(self, tag: Tag) -> bool {
        self.0.tag.load(Acquire) == tag.0
    }

    /// # Safety
    /// Objects with this tag are `O`s. The caller holds the object's lock for all of `'a`.
    #[inline(always)]
    unsafe fn locked_object<'a, O>(self, tag: Tag) -> Option<&'a O> {
        // SAFETY: the slot owns the object until it is reused, which the lock prevents.
        self.has(tag)
            .then(|| unsafe { self.0.object.load(Relaxed).cast::<O>().as_ref().unwrap_unchecked() })
    }
}
