//! Loom models of the two locks. Loom fails a model in which two accesses to a cell can race.

use std::sync::Arc;

use super::{
    Entry, Gate, RawGate, RawSpinLock, SpinLock,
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

/// Stands for a work queue: posts use it, and it adds their number to `total` when it is dropped.
struct WorkQueue {
    posts: UnsafeCell<u32>,
    total: Arc<AtomicU32>,
}

// SAFETY: this is what the models put to the test.
unsafe impl Sync for WorkQueue {}

impl WorkQueue {
    fn new(total: &Arc<AtomicU32>) -> Self {
        Self { posts: UnsafeCell::new(0), total: total.clone() }
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        // SAFETY: loom checks that nobody else is at the cell.
        self.total.fetch_add(self.posts.with(|posts| unsafe { *posts }), Relaxed);
    }
}

/// Gives 1 if the post got in.
fn post(raw: &RawGate, entry: Entry) -> u32 {
    let Some(_inside) = raw.enter(0, entry) else { return 0 };
    // SAFETY: loom checks that nobody else is at the cell.
    unsafe { (*raw.value().cast::<WorkQueue>()).posts.with_mut(|posts| *posts += 1) };
    1
}

/// Two posts race with `keeper`, and then the gate is closed. No post that got in may be missed.
fn post_against(entry: Entry, keeper: fn(&Gate<WorkQueue>, &Arc<AtomicU32>)) {
    check(None, move || {
        let raw: &RawGate = Box::leak(Box::new(RawGate::new()));
        let (gate, total) = (Gate::closed(raw, 0), Arc::new(AtomicU32::new(0)));
        gate.open(WorkQueue::new(&total), entry);
        let poster = spawn(move || post(raw, entry) + post(raw, entry));
        keeper(&gate, &total);
        let posts = poster.join().unwrap();
        gate.close();
        assert_eq!(total.load(Relaxed), posts);
    });
}

#[test]
fn a_gate_closes_only_when_its_user_has_left() {
    for entry in [Entry::Unlocked, Entry::Locked] {
        post_against(entry, |gate, _| gate.close());
    }
}

#[test]
fn a_locked_gate_admits_one_user_at_a_time() {
    check(None, || {
        let raw: &RawGate = Box::leak(Box::new(RawGate::new()));
        let (gate, total) = (Gate::closed(raw, 0), Arc::new(AtomicU32::new(0)));
        gate.open(WorkQueue::new(&total), Entry::Locked);
        let other = spawn(move || post(raw, Entry::Locked));
        assert_eq!(post(raw, Entry::Unlocked) + gate.exclusively(|| post(raw, Entry::Locked)), 0);
        let posts = post(raw, Entry::Locked) + other.join().unwrap();
        gate.close();
        assert_eq!(total.load(Relaxed), posts);
    });
}

#[test]
fn a_gate_that_opens_again_shows_its_new_value() {
    post_against(Entry::Unlocked, |gate, total| {
        gate.close();
        gate.open(WorkQueue::new(total), Entry::Unlocked);
    });
}
