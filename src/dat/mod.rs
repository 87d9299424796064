//! The DAT objects and their rules, written once for every transport.
//!
//! # Locks
//!
//! Taken in this order: service point, connection request, RMR, endpoint, EVD, then SRQ, CNO and
//! the clock. So code that holds an EVD's lock never locks an endpoint: it leaves a note on the
//! endpoint, and the clock thread acts on it.

pub mod cno;
pub mod counters;
pub mod cr;
pub mod ep;
pub mod evd;
mod event;
pub mod ia;
mod keys;
pub mod lmr;
#[cfg(loom)]
mod models;
mod object;
mod private_data;
pub mod pz;
mod ring;
pub mod rmr;
pub mod sp;
pub mod srq;
pub mod wait;

pub use object::Object;

/// A limit or a count as DAT reports it.
fn count(value: impl TryInto<dat_sys::DAT_COUNT>) -> dat_sys::DAT_COUNT {
    value.try_into().unwrap_or(dat_sys::DAT_COUNT::MAX)
}

/// A consumer's count, if it lies in `range`.
fn within(value: dat_sys::DAT_COUNT, range: std::ops::RangeInclusive<u32>) -> Option<u32> {
    u32::try_from(value).ok().filter(|value| range.contains(value))
}

/// When a DAT timeout that starts now runs out.
fn deadline(timeout: dat_sys::DAT_TIMEOUT) -> Option<std::time::Instant> {
    (timeout != dat_sys::DAT_TIMEOUT_INFINITE)
        .then(|| std::time::Instant::now() + std::time::Duration::from_micros(timeout.into()))
}
