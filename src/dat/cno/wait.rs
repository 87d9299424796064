//! `dat_cno_wait`.
#![forbid(unsafe_code)]

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Instant,
};

use super::{Cno, Descriptors};
use crate::{
    dat::{
        Timeout, deadline,
        wait::{DESCRIPTORS, Wait, Woken},
    },
    error::{Error, Result, ensure},
    handle::Handle,
    transport::Transport,
};

#[derive(Default)]
pub struct Waiters {
    pub count: usize,
    /// How often all waits were aborted.
    aborts: u64,
    /// How many aborted waits have yet to return.
    aborted: usize,
}

/// The wait of one of the CNO's waiters.
pub struct CnoWait<T: Transport> {
    cno: Arc<Cno<T>>,
    descriptors: Descriptors,
    /// `Waiters::aborts` when the wait began.
    aborts: u64,
    deadline: Option<Instant>,
}

impl<T: Transport> Cno<T> {
    pub fn wait(self: Arc<Self>, timeout: Timeout) -> Result<CnoWait<T>> {
        let descriptors = self.descriptors.get()?.clone();
        let mut waiters = self.waiters.lock();
        ensure(!self.header.is_closed(), Error::FREED)?;
        waiters.count += 1;
        let aborts = waiters.aborts;
        drop(waiters);
        Ok(CnoWait { cno: self, descriptors, aborts, deadline: deadline(timeout) })
    }

    pub(super) fn abort_waits(&self) {
        let mut waiters = self.waiters.lock();
        waiters.aborts += 1;
        waiters.aborted = waiters.count;
        if waiters.count > 0
            && let Ok(own) = self.descriptors.get()
        {
            own.eventfd.set();
        }
    }
}

impl<T: Transport> Wait for CnoWait<T> {
    /// No EVD, if the last one is freed or the IA is closed meanwhile.
    type Outcome = Result<Option<Handle>>;

    fn step(&mut self, woken: Option<Woken>) -> Option<Self::Outcome> {
        if self.cno.waiters.lock().aborts != self.aborts {
            return Some(Ok(None));
        }
        // This fails only if the CNO has just been closed.
        let Ok(evd) = self.cno.trigger() else { return Some(Ok(None)) };
        match woken {
            _ if evd.is_some() => Some(Ok(evd)),
            _ if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                Some(Err(Error::NothingPolled))
            }
            Some(Err(error)) if error != Error::Interrupted => Some(Err(error)),
            _ => None,
        }
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; DESCRIPTORS] {
        [Some(self.descriptors.set.as_fd()), Some(self.descriptors.eventfd.as_fd()), None]
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}

impl<T: Transport> Drop for CnoWait<T> {
    fn drop(&mut self) {
        let mut waiters = self.cno.waiters.lock();
        waiters.count -= 1;
        if waiters.aborts != self.aborts {
            waiters.aborted -= 1;
            if waiters.aborted == 0 {
                self.descriptors.eventfd.clear();
            }
        }
    }
}
