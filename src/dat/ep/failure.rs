//! Failed transfers. They are found under an EVD's lock, where the endpoint's may not be taken, so
//! they are recorded here, and the timer thread ends the connection.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::{Ep, EpInner, machine::Input};
use crate::{
    dat::event::Opcode,
    transport::{Address, CmEvent, Remote, Status, Transport},
};

/// How long a flush that we did not ask for may precede the event that gives its reason.
const FLUSH_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Failure {
    opcode: Opcode,
    status: Status,
    /// The place in the peer's memory, and the length.
    access: Option<(Remote, u32)>,
}

impl Failure {
    /// A UD endpoint has no `peer`.
    pub fn log(self, peer: Option<Address>) {
        let preposition = match self.opcode {
            Opcode::Send | Opcode::SendUd | Opcode::Write | Opcode::WriteImmediate => "to",
            Opcode::Receive | Opcode::ReceiveUd | Opcode::Read | Opcode::Nop => "from",
            Opcode::FetchAdd | Opcode::CompareSwap => "on",
            Opcode::Bind => "for",
        };
        let access = self.access.map_or(String::new(), |(Remote { key, address }, length)| {
            format!(" (key {key:#x}, address {address:#x}, {length} bytes)")
        });
        let (what, why) = (self.opcode.name(), self.status.describe());
        let peer = peer.map_or("a UD peer".into(), |peer| peer.to_string());
        log::error!("{what} {preposition} {peer} failed: {why}{access}");
    }
}

impl<T: Transport> Ep<T> {
    /// Records that a transfer has failed. Only the first failure is kept.
    pub(in crate::dat) fn note_failure(
        &self,
        opcode: Opcode,
        status: Status,
        access: Option<(Remote, u32)>,
    ) {
        self.failure.lock().get_or_insert(Failure { opcode, status, access });
        self.header.ia.timer.schedule(Instant::now(), self.weak());
    }

    /// Records that the device has flushed a transfer. If no event says why within `FLUSH_GRACE`,
    /// the connection counts as broken: the endpoint must not stay connected on a dead QP.
    pub(in crate::dat) fn note_flush(&self) {
        if self.header.ia.features.flushes_silently {
            self.flush_deadline.lock().get_or_insert_with(|| {
                let deadline = Instant::now() + FLUSH_GRACE;
                self.header.ia.timer.schedule(deadline, self.weak());
                deadline
            });
        }
    }

    /// The connection has ended, so flushed transfers need no deadline from now on.
    pub(super) fn expect_flushes(&self) {
        if let Some(deadline) = self.flush_deadline.lock().replace(Instant::now()) {
            self.header.ia.timer.cancel(deadline, self.weak());
        }
    }

    /// Ends a live connection if a transfer has failed, or was flushed long ago with no reason.
    pub(super) fn check_failure(&self, inner: &mut EpInner<T>) {
        let is_overdue = self.flush_deadline.lock().is_some_and(|at| Instant::now() >= at);
        if self.failure.lock().is_some() {
            self.advance(inner, Input::Failed);
        } else if is_overdue {
            let why = "the device flushed its work and gave no reason; check the local keys";
            self.handle_cm_event(inner, CmEvent::Broken(why.into()));
        }
    }

    pub(super) fn take_failure(&self) -> Option<Failure> {
        self.failure.lock().take()
    }
}
