//! `dat_cno_wait`.
#![forbid(unsafe_code)]

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Instant,
};

use dat_sys::DAT_TIMEOUT;

use super::{Cno, Descriptors};
use crate::{
    dat::{
        deadline,
        object::FREED,
        wait::{DESCRIPTORS, Wait, Woken},
    },
    error::{Error, Result, ensure},
    handle::Handle,
    transport::Transport,
};

#[derive(Default)]
pub struct Waiters {
    pub count: usize,
    /// How often all waiters were sent away.
    dismissals: u64,
    /// How many of those that were sent away have yet to notice.
    dismissed: usize,
}

/// A thread's place among the CNO's waiters.
pub struct CnoWait<T: Transport> {
    cno: Arc<Cno<T>>,
    descriptors: Descriptors,
    /// The count when the wait began.
    dismissals: u64,
    deadline: Option<Instant>,
}

impl<T: Transport> Cno<T> {
    pub fn wait(self: Arc<Self>, timeout: DAT_TIMEOUT) -> Result<CnoWait<T>> {
        let descriptors = self.descriptors.get()?.clone();
        let mut waiters = self.waiters.lock();
        ensure(!self.core.is_closed(), FREED)?;
        waiters.count += 1;
        let dismissals = waiters.dismissals;
        drop(waiters);
        Ok(CnoWait { cno: self, descriptors, dismissals, deadline: deadline(timeout) })
    }

    pub(super) fn dismiss_waiters(&self) {
        let mut waiters = self.waiters.lock();
        waiters.dismissals += 1;
        waiters.dismissed = waiters.count;
        if waiters.count > 0
            && let Ok(own) = self.descriptors.get()
        {
            own.bell.ring();
        }
    }
}

impl<T: Transport> Wait for CnoWait<T> {
    /// No EVD, if the last one is freed or the IA is closed meanwhile.
    type Outcome = Result<Option<Handle>>;

    fn step(&mut self, woken: Option<Woken>) -> Option<Self::Outcome> {
        if self.cno.waiters.lock().dismissals != self.dismissals {
            return Some(Ok(None));
        }
        // This fails only if the CNO has just been closed.
        let Ok(evd) = self.cno.trigger() else { return Some(Ok(None)) };
        match woken {
            _ if evd.is_some() => Some(Ok(evd)),
            _ if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                Some(Err(Error::BARE_QUEUE_EMPTY))
            }
            Some(Err(error)) if error != Error::INTERRUPTED => Some(Err(error)),
            _ => None,
        }
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; DESCRIPTORS] {
        [Some(self.descriptors.set.as_fd()), Some(self.descriptors.bell.as_fd()), None]
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}

impl<T: Transport> Drop for CnoWait<T> {
    fn drop(&mut self) {
        let mut waiters = self.cno.waiters.lock();
        waiters.count -= 1;
        if waiters.dismissals != self.dismissals {
            waiters.dismissed -= 1;
            if waiters.dismissed == 0 {
                self.descriptors.bell.silence();
            }
        }
    }
}
