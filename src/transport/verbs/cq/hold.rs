//! Keeps the seam's rule that `CmEvent::Established` comes before any completion of its QP.
//!
//! The peer's first message can complete a receive before the event thread has handled the
//! connection manager's event. So until then, the receive CQ's filter holds back the QP's completions.
//! The send CQ needs no hold, because the caller posts no request before that event.
#![forbid(unsafe_code)]

use std::sync::Arc;

use rustix_futex_sync::Mutex;

use super::{Cq, CqGroup};
use crate::transport::{CmEvent, EventHandler, verbs::qp::Qp};

/// Holds back one QP's completions in its receive CQ, until it is released or dropped.
pub struct CompletionHold {
    group: Arc<CqGroup>,
    /// `None` once released. A later QP may then have the number, and its hold must not be touched.
    qp_num: Mutex<Option<u32>>,
}

impl CompletionHold {
    pub fn new(cq: &Cq, qp: &Qp) -> Arc<Self> {
        // If the handshake's last message was lost, InfiniBand's CM repeats it only after seconds. A
        // message from the peer proves that the connection is up, so the CM is told at once.
        let (device, key) = (qp.device().clone(), qp.raw().key());
        let on_message = move || device.async_events.raise_comm_established(key);
        cq.leave_fast_path().hold(qp.qp_num(), Box::new(on_message));
        Arc::new(Self { group: cq.group.clone(), qp_num: Mutex::new(Some(qp.qp_num())) })
    }

    /// Wraps `handler`, so that the hold is released when it returns from its first event.
    pub fn release_after(
        self: &Arc<Self>,
        handler: EventHandler<CmEvent>,
    ) -> EventHandler<CmEvent> {
        let hold = Arc::downgrade(self);
        EventHandler::new(move |event| {
            handler.notify(event);
            // The CQ's notification came when they arrived, and the waiter then found nothing to poll.
            if hold.upgrade().is_some_and(|hold| hold.release() > 0) {
                handler.notify(CmEvent::ReceivesReleased);
            }
        })
    }

    /// Returns how many completions this call has released. On return they can be polled, even if
    /// another thread has released them.
    pub fn release(&self) -> usize {
        let mut qp_num = self.qp_num.lock();
        qp_num.take().map_or(0, |qp_num| self.group.filter.lock().release(qp_num))
    }
}

impl Drop for CompletionHold {
    fn drop(&mut self) {
        self.release();
    }
}
