//! An endpoint as `dtest-rs stat` shows it.
#![forbid(unsafe_code)]

use daplrs_stat::{Endpoint, Request, WorkQueue as QueueState};

use super::{Ep, WorkQueue, machine::Phase};
use crate::{
    dat::{
        describe::{Description, milliseconds_since, name},
        evd::EventStream,
        event::Opcode,
        object::Object,
    },
    transport::{ConnectedQp, QueueCaps, Transport},
};

impl<T: Transport> Ep<T> {
    pub(super) fn add_to(&self, description: &mut Description<'_>) -> Option<()> {
        let inner = description.lock(self.handle(), || self.inner.try_lock())?;
        let inner = inner.as_ref()?;
        let (config, queues) = (&inner.config, inner.queues.as_ref());
        let requests = queues.map(|queues| &queues.requests);
        let holds = match requests {
            Some(queue) => description.lock(self.handle(), || queue.qp.holds())?,
            None => Vec::new(),
        };
        let receives = queues.and_then(|queues| queues.receives.as_ref());
        let mut receives = counts(receives, &config.receives, config.caps.receives);
        receives.outstanding += inner.early_receives.len() as u32;
        let mut request_state = counts(requests, &config.requests, config.caps.requests);
        if let Some(queue) = requests {
            find_oldest_signalled(queue, &mut request_state);
        }
        let is_pending = matches!(inner.phase, Phase::Connecting { .. } | Phase::Accepting);
        description.adapter.endpoints.push(Endpoint {
            handle: name(self.handle()),
            state: inner.phase.state().name().into(),
            peer: inner.peer.map(|peer| peer.address.to_string()),
            qp_num: requests.map(|queue| queue.qp.qp_num()),
            pending_ms: inner.attempt_start.filter(|_| is_pending).map(milliseconds_since),
            requests: request_state,
            receives,
            srq: config.srq.as_ref().map(|srq| name(srq.handle())),
            holds,
        });
        Some(())
    }
}

fn counts<T: Transport>(
    queue: Option<&WorkQueue<T>>,
    stream: &EventStream<T>,
    caps: QueueCaps,
) -> QueueState {
    QueueState {
        evd: name(stream.evd.handle()),
        depth: caps.depth,
        outstanding: queue.map_or(0, |queue| queue.ring.outstanding()),
        completed: queue.map_or(0, |queue| queue.ring.oldest()),
        oldest_signalled: None,
        send_is_first: false,
    }
}

/// Posts and polls go on meanwhile, so on a busy queue this may read a slot that has been reused.
fn find_oldest_signalled<T: Transport>(queue: &WorkQueue<T>, state: &mut QueueState) {
    for number in (0..state.outstanding).map(|index| state.completed.wrapping_add(index)) {
        let work = queue.ring.get(number);
        state.send_is_first |= matches!(work.opcode, Opcode::Send | Opcode::WriteImmediate);
        if work.flags.signalled() {
            let operation = work.opcode.name().into();
            state.oldest_signalled =
                Some(Request { operation, bytes: work.length, cookie: work.cookie });
            return;
        }
    }
}
