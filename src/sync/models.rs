//! Loom models of the two locks. Loom fails a model in which two accesses to a cell can race.

use std::{ptr::NonNull, sync::Arc};

use super::{
    Gate, RawGate, RawSpinLock, SpinLock,
    atomic::{AtomicU32, Ordering::Relaxed},
    primitives::{UnsafeCell, check, spawn},
};

#[test]
fn the_spin_lock_excludes_and_publishes() {
    check(None, || {
        let raw: &RawSpinLock = Box::leak(Box::new(RawSpinLock::new()));
        let lock = Arc::new(SpinLock::from_raw(raw, 0));
        let theirs = lock.clone();
        let other = spawn(move || {
            // SAFETY: the guard is of that lock.
            let tried = raw.try_lock().map(|held| *unsafe { theirs.locked_by(held) } += 100);
            *theirs.lock() += 10;
            tried.map_or(10, |()| 110)
        });
        *lock.lock() += 1;
        let added = other.join().unwrap();
        assert_eq!(*lock.lock(), 1 + added);
    });
}

/// Stands for a port: posts use it, and it adds their number to `total` when it is dropped.
struct Port {
    posts: UnsafeCell<u32>,
    total: Arc<AtomicU32>,
}

// SAFETY: this is what the models put to the test.
unsafe impl Sync for Port {}

impl Port {
    fn new(total: &Arc<AtomicU32>) -> Self {
        Self { posts: UnsafeCell::new(0), total: total.clone() }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // SAFETY: loom checks that nobody else is at the cell.
        self.total.fetch_add(self.posts.with(|posts| unsafe { *posts }), Relaxed);
    }
}

/// Two posts race with `keeper`, and then the gate is closed. No post that got in may be missed.
fn post_against(keeper: fn(&Gate<Port>, &Arc<AtomicU32>)) {
    check(None, move || {
        let raw: &RawGate = Box::leak(Box::new(RawGate::new()));
        let (gate, total) = (Gate::closed(raw), Arc::new(AtomicU32::new(0)));
        gate.open(Port::new(&total));
        let poster = spawn(move || {
            let count = |port: NonNull<()>| {
                // SAFETY: only this thread passes, and loom checks that nobody else is at the cell.
                unsafe { port.cast::<Port>().as_ref().posts.with_mut(|posts| *posts += 1) };
                Some(())
            };
            [raw.pass(count), raw.pass(count)].into_iter().flatten().count() as u32
        });
        keeper(&gate, &total);
        let posts = poster.join().unwrap();
        gate.close();
        assert_eq!(total.load(Relaxed), posts);
    });
}

#[test]
fn a_gate_closes_only_when_its_user_has_left() {
    post_against(|gate, _| gate.close());
}

#[test]
fn a_gate_that_opens_again_shows_its_new_value() {
    post_against(|gate, total| {
        gate.close();
        gate.open(Port::new(total));
    });
}
