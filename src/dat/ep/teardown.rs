//! The flushing phase, between the end of a connection and its last event.
//!
//! We wait for the device's flush because only it tells which unsignalled requests had succeeded,
//! and because some drivers erase unpolled completions with their QP. What the device leaves out,
//! such as work posted after an error on soft-iWARP, is flushed from our rings.
//!
//! The timer thread polls for the flush, and so does a consumer's thread that needs the endpoint
//! meanwhile. No thread waits with the endpoint's lock held.
#![forbid(unsafe_code)]

use super::{Ep, EpGuard, EpInner, WorkQueues, machine::Progress};
use crate::{
    error::Result,
    sync::Backoff,
    transport::{ConnectedQp, Flush, Transport},
};

impl<T: Transport> Ep<T> {
    /// Returns once the endpoint is not flushing. It unlocks while it waits.
    pub(super) fn await_flush<'a>(&'a self, mut inner: EpGuard<'a, T>) -> Result<EpGuard<'a, T>> {
        let mut backoff = Backoff::default();
        while inner.phase.is_flushing() {
            drop(inner);
            backoff.pause();
            inner = self.lock_in_any_phase()?;
            if inner.phase.is_flushing() {
                self.tick(&mut inner);
            }
        }
        Ok(inner)
    }
}

impl<T: Transport> EpInner<T> {
    /// Disconnects the QP if that is still to do, and collects what it has flushed so far.
    pub(super) fn poll_flush(&mut self) -> Progress {
        let Some(WorkQueues { requests, receives, flush }) = &mut self.queues else {
            return Progress::Done;
        };
        if *flush == Flush::NotBegun {
            *flush = match requests.qp.disconnect() {
                Flush::NotBegun => return Progress::NotBegun,
                Flush::Pending if requests.signal_newest().is_err() => Flush::Never,
                flush => flush,
            };
        }
        if *flush == Flush::Pending {
            *flush = requests.qp.disconnect();
        }
        let outstanding = requests.outstanding(&self.config.requests)
            + receives.as_ref().map_or(0, |queue| queue.outstanding(&self.config.receives));
        match *flush {
            Flush::Pending if outstanding > 0 => Progress::Outstanding,
            _ => Progress::Done,
        }
    }

    /// Destroys the QP, and ends every operation that is left on it. The gates are closed already.
    pub(super) fn close_queues(&mut self, ep: &Ep<T>) {
        let Some(WorkQueues { requests, receives, flush }) = self.queues.take() else { return };
        let config = &self.config;
        if receives.is_none() {
            config.receives.evd.drain_cq();
        }
        let (qp_num, receive_ring) = (requests.qp.qp_num(), receives.map(|queue| queue.ring));
        drop(requests.qp);
        config.requests.close_ring(&requests.ring, flush);
        match receive_ring {
            Some(ring) => config.receives.close_ring(&ring, flush),
            None => config.receives.remove_srq_user(qp_num, ep),
        }
    }
}
