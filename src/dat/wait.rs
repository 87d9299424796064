//! A call that blocks, cut into steps. The caller sleeps between the steps, outside our code, so
//! that its thread can be cancelled there.
#![forbid(unsafe_code)]

use std::{os::fd::BorrowedFd, time::Instant};

use crate::error::Result;

/// The most descriptors that a wait sleeps on.
pub const DESCRIPTORS: usize = 3;

/// Which descriptors were readable after a sleep. A signal gives `Error::Interrupted`.
pub type Woken = Result<[bool; DESCRIPTORS]>;

/// A wait in progress. Dropping it before its outcome gives up the wait, and takes no event.
pub trait Wait {
    type Outcome;

    /// Returns the outcome, or `None` to ask for a sleep. `woken` is the result of the last sleep.
    fn step(&mut self, woken: Option<Woken>) -> Option<Self::Outcome>;

    /// The sleep lasts until one of these is readable, or until the deadline.
    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; DESCRIPTORS];

    fn deadline(&self) -> Option<Instant>;
}
