//! The DAT objects and their rules, written once for every transport.
//!
//! # Locks
//!
//! Locks are taken in this order: service point, connection request, RMR, endpoint, the IA's
//! `last_events`, EVD, then SRQ and CNO. No other lock is taken under the IA's `objects`, an
//! endpoint's `failure` and `flush_deadline`, or a ring's `binds`, but for the timer thread's own.
//!
//! So code that holds an EVD's lock never locks an endpoint. It records what happened in one of the
//! endpoint's small locks or flags, and the timer thread acts on that.

pub mod cno;
pub mod counters;
pub mod cr;
mod describe;
pub mod ep;
pub mod evd;
pub mod event;
pub mod ia;
mod keys;
pub mod lmr;
#[cfg(loom)]
mod models;
mod object;
pub mod private_data;
pub mod pz;
mod qualifier;
mod ring;
pub mod rmr;
pub mod sp;
pub mod srq;
pub mod wait;

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

pub use object::Object;

/// How long a call may take. `None` is for ever.
pub type Timeout = Option<Duration>;

/// A consumer's count, if it lies in `range`. DAT's counts are signed.
fn within(count: i32, range: RangeInclusive<u32>) -> Option<u32> {
    u32::try_from(count).ok().filter(|count| range.contains(count))
}

/// When a timeout that starts now runs out.
fn deadline(timeout: Timeout) -> Option<Instant> {
    timeout.map(|timeout| Instant::now() + timeout)
}

/// How a connection is ended, or an IA closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseMode {
    Abrupt,
    Graceful,
}
