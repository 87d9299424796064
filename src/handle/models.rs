//! Loom models of a slot, whose readers count no reference.

use std::{
    ptr,
    sync::{Arc, LazyLock},
};

use super::{GateOf, Handle, SLAB, SlotSpinLock, Table, Tag};
use crate::sync::{
    Entry, Gate,
    atomic::{AtomicUsize, Ordering::Relaxed},
    primitives::{UnsafeCell, check, spawn},
};

static TABLE: LazyLock<Table> = LazyLock::new(|| Table::new(&0));
const TAG: Tag = Tag::new(super::Kind::Ep, 0);

struct Object {
    handle: Handle,
    gate: Gate<Memory>,
    locked: SlotSpinLock<()>,
    memory: Memory,
}

/// Loom fails a model in which a read of this can race with its creation or its drop.
struct Memory(UnsafeCell<u32>);

// SAFETY: this is what the models put to the test.
unsafe impl Sync for Memory {}

impl Memory {
    fn new() -> Self {
        Self(UnsafeCell::new(7))
    }

    fn read(&self) -> u32 {
        // SAFETY: loom checks that nobody writes to the cell meanwhile.
        self.0.with(|value| unsafe { *value })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.0.with_mut(|_| ());
    }
}

/// `leak` learns the handle before it is valid, as does a consumer that kept it from an earlier use.
fn issue(leak: impl FnOnce(Handle)) -> Arc<Object> {
    let make = |handle: Handle| {
        leak(handle);
        let (gate, locked) = (handle.gate(TAG, GateOf::Requests), handle.spin_lock(()));
        Arc::new(Object { handle, gate, locked, memory: Memory::new() })
    };
    Handle::issue(*TABLE, TAG, make).unwrap()
}

/// Frees the object, and drops it as the slot's next use would.
fn free(object: Arc<Object>) {
    object.handle.retire(|| {
        object.gate.close();
        drop(object.locked.lock());
    });
    *object.handle.0.owner.lock() = None;
}

fn read_locked(handle: Handle) -> Option<u32> {
    // SAFETY: only `issue` uses the tag.
    unsafe { handle.with_spin_lock(TAG, |it: &Object| &it.locked, |it, ()| it.memory.read()) }
}

#[test]
fn a_handle_shows_a_whole_object_or_none() {
    check(None, || {
        // The slab is made here, so that making it orders nothing between the two threads.
        issue(drop);
        let known = Arc::new(AtomicUsize::new(0));
        let theirs = known.clone();
        let reader = spawn(move || {
            let address = Some(theirs.load(Relaxed)).filter(|&at| at != 0)?;
            // SAFETY: the address is a slot's.
            read_locked(unsafe { Handle::trust(ptr::with_exposed_provenance_mut(address)) })
        });
        let object = issue(|handle| known.store(handle.raw().expose_provenance(), Relaxed));
        let handle = object.handle;
        assert_eq!(read_locked(handle), Some(7));
        free(object);
        assert_eq!(read_locked(handle), None);
        assert!(matches!(reader.join().unwrap(), None | Some(7)));
    });
}

#[test]
fn a_call_that_overlaps_a_free_touches_no_dropped_object() {
    let through_gate = |handle: Handle| {
        // SAFETY: only `issue` uses the tag, and only one thread passes.
        unsafe { handle.enter_gate::<Memory>(TAG, GateOf::Requests, Entry::Unlocked) }
            .map(|it| it.read())
    };
    for read in [read_locked, through_gate] {
        check(None, move || {
            let object = issue(drop);
            object.gate.open(Memory::new(), Entry::Unlocked);
            let handle = object.handle;
            let reader = spawn(move || read(handle));
            free(object);
            assert!(matches!(reader.join().unwrap(), None | Some(7)));
        });
    }
}

#[test]
fn a_handle_that_two_threads_retire_is_reused_once() {
    check(None, || {
        let handle = issue(drop).handle;
        let other = spawn(move || handle.retire(|| ()));
        handle.retire(|| ());
        other.join().unwrap();
        assert_eq!(SLAB.lock().freed.len(), 1);
    });
}
