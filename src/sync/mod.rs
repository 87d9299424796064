//! The two locks of the data path, where a mutex's pair of locked instructions costs too much.
//!
//! Code that loom checks takes its atomics, its mutex and its wake-ups from here.

mod gate;
#[cfg(loom)]
mod models;
#[cfg_attr(loom, path = "loom_primitives.rs")]
pub mod primitives;
mod spin;

pub use gate::{Entry, Gate, RawGate};
pub(crate) use primitives::global;
pub use primitives::{Backoff, Mutex, atomic, kernel};
pub use spin::{RawSpinGuard, RawSpinLock, SpinGuard, SpinLock};
