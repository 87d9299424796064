//! The two locks of the data path, where a mutex's pair of locked instructions is too dear.

mod gate;
mod spin;

use std::{hint, thread, time::Duration};

pub use gate::Gate;
pub use spin::{SpinGuard, SpinLock};

/// Waits for another thread: spins, then yields, then naps, in case that thread needs our core.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn pause(&mut self) {
        match self.0 {
            ..64 => hint::spin_loop(),
            64..128 => thread::yield_now(),
            _ => thread::sleep(Duration::from_micros(50)),
        }
        self.0 = self.0.saturating_add(1);
    }
}
