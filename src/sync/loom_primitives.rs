//! `primitives` for loom, which runs a test once for each way in which its threads can interleave.
//!
//! Descriptors stay real. Only sleeping on them is modelled, so a lost wake-up is a deadlock.

pub use loom::cell::UnsafeCell;

/// Each run of a model gets a new one.
macro_rules! global {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        loom::lazy_static! { $(#[$doc])* static ref $name: $type = $value; }
    };
}
pub(crate) use global;

pub mod atomic {
    pub use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};

    pub struct AtomicBool(loom::sync::atomic::AtomicBool);

    impl AtomicBool {
        pub fn new(value: bool) -> Self {
            Self(value.into())
        }

        pub fn load(&self, order: Ordering) -> bool {
            self.0.load(order)
        }

        pub fn store(&self, value: bool, order: Ordering) {
            self.0.store(value, order);
        }

        /// Writes only a change. Loom would let a write of the old value outlast a later store,
        /// which the memory model forbids, and a lock would then stay taken for ever.
        pub fn swap(&self, value: bool, order: Ordering) -> bool {
            let swapped = self.0.compare_exchange(!value, value, order, Ordering::Relaxed);
            swapped.unwrap_or_else(|old| old)
        }
    }
}

/// Runs a model with at most so many forced switches between threads, or with any number.
pub fn check(preemptions: Option<usize>, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    let model = std::sync::Arc::new(model);
    builder.check(move || {
        let model = model.clone();
        spawn(move || {
            model();
            crate::handle::drop_closed_objects();
        })
        .join()
        .unwrap();
    });
}

/// A thread with room for the provider's calls.
pub fn spawn<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> loom::thread::JoinHandle<R> {
    loom::thread::Builder::new().stack_size(1 << 14).spawn(work).unwrap()
}

#[derive(Default)]
pub struct Mutex<V>(loom::sync::Mutex<V>);

impl<V> Mutex<V> {
    pub fn lock(&self) -> loom::sync::MutexGuard<'_, V> {
        self.0.lock().unwrap()
    }
}

#[derive(Default)]
pub struct Backoff(());

impl Backoff {
    pub fn pause(&mut self) {
        loom::thread::yield_now();
    }
}

pub fn has_heavy_fence() -> bool {
    true
}

/// membarrier(2) promises what a pair of full fences does.
pub fn light_fence() {
    atomic::fence(atomic::Ordering::SeqCst);
}

pub fn heavy_fence() {
    atomic::fence(atomic::Ordering::SeqCst);
}

pub mod kernel {
    use std::os::fd::AsFd;

    use loom::sync::{Condvar, Mutex};
    use rustix::{
        event::{self, PollFd, Timespec},
        io::{self, Result},
    };

    loom::lazy_static! {
        static ref KERNEL: (Mutex<()>, Condvar) = Default::default();
    }

    pub fn write(descriptor: impl AsFd, bytes: &[u8]) -> Result<usize> {
        let _inside = KERNEL.0.lock().unwrap();
        KERNEL.1.notify_all();
        io::write(descriptor, bytes)
    }

    pub fn read(descriptor: impl AsFd, bytes: &mut [u8; 8]) -> Result<usize> {
        let _inside = KERNEL.0.lock().unwrap();
        io::read(descriptor, bytes)
    }

    /// Models have no clock, so a timeout is either none or zero.
    pub fn poll(set: &mut [PollFd<'_>], timeout: Option<&Timespec>) -> Result<usize> {
        let mut inside = KERNEL.0.lock().unwrap();
        loop {
            match event::poll(set, Some(&Timespec::default())) {
                Ok(0) if timeout.is_none() => inside = KERNEL.1.wait(inside).unwrap(),
                ready => return ready,
            }
        }
    }
}
