//! The room that an SRQ needs in the CQs of its QPs.
//!
//! Any one QP may use up all of an SRQ's receives. So each CQ that gets completions from the SRQ
//! reserves the SRQ's whole depth, but only once, however many of those QPs report to it.
#![forbid(unsafe_code)]

use std::sync::{Arc, Weak};

use crate::error::Result;

/// An SRQ's reservations, one in each CQ. `R` is the transport's reservation: the QPs that report
/// to a CQ share it, and it frees its room when the last of them drops it.
pub struct SrqRoom<R>(Vec<Weak<R>>);

impl<R> Default for SrqRoom<R> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<R> SrqRoom<R> {
    /// Returns the reservation for which `is_in_cq` holds, or else a new one from `reserve`.
    pub fn find_or_reserve(
        &mut self,
        is_in_cq: impl Fn(&R) -> bool,
        reserve: impl FnOnce() -> Result<R>,
    ) -> Result<Arc<R>> {
        self.0.retain(|reservation| reservation.strong_count() > 0);
        if let Some(reservation) = self.reservations().find(|known| is_in_cq(known)) {
            return Ok(reservation);
        }
        let reservation = Arc::new(reserve()?);
        self.0.push(Arc::downgrade(&reservation));
        Ok(reservation)
    }

    /// The reservations in use. Each must be extended before the SRQ grows.
    pub fn reservations(&self) -> impl Iterator<Item = Arc<R>> {
        self.0.iter().filter_map(Weak::upgrade)
    }
}
