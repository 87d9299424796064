//! What the data path's synchronisation is made of. Loom has its own version.
#![forbid(unsafe_code)]

pub use std::sync::atomic;
use std::{cell, hint, thread};

use rustix::{
    io::Errno,
    thread::{MembarrierCommand, Timespec, membarrier, nanosleep},
};
pub use rustix_futex_sync::Mutex;

/// The system calls with which threads wake one another.
pub mod kernel {
    pub use rustix::{
        event::poll,
        io::{read, write},
    };
}

/// A static that holds or leads to these primitives.
macro_rules! global {
    ($item:item) => {
        $item
    };
}
pub(crate) use global;

/// The standard one, behind loom's methods.
pub struct UnsafeCell<V>(cell::UnsafeCell<V>);

impl<V> UnsafeCell<V> {
    pub fn new(value: V) -> Self {
        Self(cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(*const V) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, change: impl FnOnce(*mut V) -> R) -> R {
        change(self.0.get())
    }
}

/// Waits for another thread: spins, then yields, then naps, in case that thread needs our core.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn pause(&mut self) {
        match self.0 {
            ..64 => hint::spin_loop(),
            64..128 => thread::yield_now(),
            // Not `thread::sleep`, which is a cancellation point.
            _ => _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 50_000 }),
        }
        self.0 = self.0.saturating_add(1);
    }
}

/// Whether the kernel offers [`heavy_fence`].
pub fn has_heavy_fence() -> bool {
    // Asked each time: a seccomp filter or a restore from a checkpoint can change the answer.
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// Costs nothing, and is a full fence towards any thread that runs [`heavy_fence`].
#[inline(always)]
pub fn light_fence() {
    atomic::compiler_fence(atomic::Ordering::SeqCst);
}

/// Runs a full fence on every thread of the process.
pub fn heavy_fence() {
    let mut backoff = Backoff::default();
    loop {
        match membarrier(MembarrierCommand::PrivateExpedited) {
            Ok(()) => return,
            Err(Errno::NOMEM) => backoff.pause(),
            // The process has lost the call since the gate opened. A store leaves its processor's
            // buffer within microseconds, so waiting a millisecond or more has the same effect.
            Err(_) => return (0..150).for_each(|_| backoff.pause()),
        }
    }
}
