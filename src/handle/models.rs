//! Loom models of a slot, whose readers take no lock.

use std::{
    ptr,
    sync::{Arc, LazyLock},
};

use dat_sys::DAT_HANDLE_TYPE_PZ as KIND;

use super::{Handle, SLAB, Table};
use crate::sync::{
    atomic::{AtomicUsize, Ordering::Relaxed},
    primitives::{UnsafeCell, check, spawn},
};

static TABLE: LazyLock<Table> = LazyLock::new(|| Table::new(Box::leak(Box::default())));

struct Object {
    handle: Handle,
    value: UnsafeCell<u32>,
}

// SAFETY: this is what the models put to the test.
unsafe impl Sync for Object {}

/// `leak` learns the handle before it is valid, as does a consumer that kept it from an earlier use.
fn issue(leak: impl FnOnce(Handle)) -> Handle {
    let make = |handle| {
        leak(handle);
        Arc::new(Object { handle, value: UnsafeCell::new(7) })
    };
    Handle::issue(*TABLE, KIND, make).unwrap().handle
}

fn peek(address: usize) -> Option<u32> {
    // SAFETY: the address is a slot's, and loom checks that nobody else is at the cell.
    unsafe {
        let object = Handle::peek::<Object>(ptr::with_exposed_provenance_mut(address), KIND)?;
        Some(object.value.with(|value| *value))
    }
}

#[test]
fn a_handle_shows_a_whole_object_or_none() {
    check(None, || {
        // The slab is made here, so that making it orders nothing between the two threads.
        issue(drop);
        let known = Arc::new(AtomicUsize::new(0));
        let theirs = known.clone();
        let reader = spawn(move || Some(theirs.load(Relaxed)).filter(|&at| at != 0).and_then(peek));
        let handle = issue(|handle| known.store(handle.raw().expose_provenance(), Relaxed));
        assert_eq!(peek(handle.id()), Some(7));
        handle.retire();
        assert_eq!(peek(handle.id()), None);
        assert!(matches!(reader.join().unwrap(), None | Some(7)));
    });
}

#[test]
fn a_handle_that_two_threads_retire_is_reused_once() {
    check(None, || {
        let handle = issue(drop);
        let other = spawn(move || handle.retire());
        handle.retire();
        other.join().unwrap();
        assert_eq!(SLAB.lock().freed.len(), 1);
    });
}
