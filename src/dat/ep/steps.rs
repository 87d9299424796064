//! Feeds the state machine with what happens, and carries out the steps that it decides.
#![forbid(unsafe_code)]

use std::{mem, time::Instant};

use super::{
    Ep, EpInner,
    machine::{Ending, Input, Phase, Progress, Step},
};
use crate::{
    dat::{
        CloseMode,
        counters::{EpCounter, IaCounter},
        event::{AsyncEvent, ConnectionEvent, Event},
        object::Object,
        private_data::{PrivateData, PrivateDataBuffer},
    },
    error::Result,
    logging::CONNECTION,
    sys::{TimerHandler, without_cancellation},
    transport::{CmEvent, ConnectedQp, Transport},
};

impl<T: Transport> Ep<T> {
    pub(super) fn handle_cm_event(&self, inner: &mut EpInner<T>, event: CmEvent) {
        if !inner.phase.is_live() {
            return;
        }
        let (input, private_data) = match &event {
            CmEvent::Established(data) => (Input::Established, &data[..]),
            // Draining the CQ wakes whoever waits on its EVD.
            CmEvent::ReceivesReleased => return inner.config.receives.evd.drain_cq(),
            CmEvent::Rejected(data) => (Input::PeerRejected, &data[..]),
            CmEvent::Refused => (Input::NonPeerRejected, &[][..]),
            CmEvent::Closed => (Input::PeerClosed, &[][..]),
            CmEvent::Unreachable(_) => (Input::Unreachable, &[][..]),
            CmEvent::Broken(_) | CmEvent::Resolved { .. } => (Input::Broken, &[][..]),
        };
        if let CmEvent::Unreachable(why) | CmEvent::Broken(why) = &event {
            match inner.peer {
                Some(peer) => log::error!("connection with {}: {why}", peer.address),
                None => log::error!("UD endpoint {:p}: {why}", self.raw()),
            }
        }
        if matches!(inner.phase, Phase::Connecting { .. }) {
            inner.reply = Some(self.store_private_data(private_data));
        }
        self.advance(inner, input);
    }

    pub(super) fn begin_disconnect(&self, inner: &mut EpInner<T>, mode: CloseMode) -> Result<()> {
        self.check_failure(inner);
        let step = inner.phase.disconnect(mode, Instant::now())?;
        self.carry_out(inner, step);
        Ok(())
    }

    pub(super) fn advance(&self, inner: &mut EpInner<T>, input: Input) {
        let step = inner.phase.advance(input, Instant::now());
        self.carry_out(inner, step);
    }

    /// Polls for the work that the phase waits for, and lets its deadlines pass.
    pub(super) fn tick(&self, inner: &mut EpInner<T>) {
        let progress = match inner.phase {
            Phase::Draining(_) if inner.requests_are_done() => Progress::Done,
            // A post can come here too, and the data path does not disable cancellation.
            Phase::Flushing { .. } => without_cancellation(|| inner.poll_flush()),
            _ => Progress::Outstanding,
        };
        // The poll may have found a failure. Progress counts only for the phase that it was polled for.
        let phase = inner.phase;
        self.check_failure(inner);
        if inner.phase == phase {
            self.advance(inner, Input::Tick(progress));
        }
    }

    pub(super) fn carry_out(&self, inner: &mut EpInner<T>, step: Step) {
        if step != Step::Stay {
            self.set_gates(inner);
        }
        match step {
            Step::Stay => {}
            Step::Establish => self.establish(inner),
            Step::Drain => match inner.queues.as_ref().map(|it| it.requests.signal_newest()) {
                // A QP that refuses a request completes no more.
                Some(Err(_)) => self.advance(inner, Input::Tick(Progress::Done)),
                _ => self.tick(inner),
            },
            Step::Flush => {
                if let Some(resolutions) = &mut inner.resolutions {
                    resolutions.abandon_all();
                }
                self.expect_flushes();
                self.tick(inner);
            }
            Step::End(ending) => {
                without_cancellation(|| inner.close_queues(&self.this));
                self.end(inner, ending);
            }
        }
        self.schedule_tick(inner);
    }

    fn schedule_tick(&self, inner: &mut EpInner<T>) {
        let (timer, next) = (&self.header.ia.timer, inner.phase.next_tick());
        let scheduled = mem::replace(&mut inner.scheduled_tick, next);
        if scheduled != next {
            if let Some(at) = scheduled {
                timer.cancel(at, self.weak());
            }
            if let Some(at) = next {
                timer.schedule(at, self.weak());
            }
        }
    }

    fn establish(&self, inner: &mut EpInner<T>) {
        let reply = inner.reply.take();
        let counter =
            if reply.is_some() { IaCounter::CmActiveEst } else { IaCounter::CmPassiveEst };
        self.header.ia.counters.add(counter, 1);
        // A transport that has dialled more than once may have changed its port.
        if let (Some(_), Some(queues)) = (reply, &inner.queues) {
            inner.local_qualifier = queues.requests.qp.local_port().into();
        }
        self.queue_event(inner, ConnectionEvent::Established, reply.unwrap_or(PrivateData::NULL));
        self.check_failure(inner);
        self.check_watermarks(inner);
    }

    /// Queues the last event of a connection.
    fn end(&self, inner: &mut EpInner<T>, Ending { mut event, is_abrupt }: Ending) {
        let ia = &self.header.ia;
        // Only its free ends a UD endpoint abruptly, and there was no connection to report on.
        if is_abrupt && self.is_datagram() {
            return;
        }
        if let (Some(failure), false) = (self.take_failure(), is_abrupt) {
            failure.log(inner.peer.map(|peer| peer.address));
            if event == ConnectionEvent::Disconnected {
                event = ConnectionEvent::Broken;
            }
        }
        match event {
            ConnectionEvent::Disconnected => {}
            ConnectionEvent::PeerRejected => ia.counters.add(IaCounter::CmUserRejRx, 1),
            ConnectionEvent::NonPeerRejected => ia.counters.add(IaCounter::CmErrRefused, 1),
            ConnectionEvent::TimedOut => {
                if let Some(peer) = inner.peer {
                    log::warn!("connect to {} timed out", peer.address);
                }
                ia.counters.add(IaCounter::CmErrTimeout, 1);
            }
            _ => ia.counters.add(IaCounter::CmErr, 1),
        }
        if ia.is_counting() {
            self.counters.add(EpCounter::Disconnect, 1);
        }
        let private_data = inner.reply.take().unwrap_or_else(PrivateData::empty);
        let _in_order = ia.last_events.lock();
        self.queue_event(inner, event, private_data);
        if inner.config.srq.is_some() {
            ia.report(AsyncEvent::EpLeftSrq, self.handle());
        }
    }

    fn store_private_data(&self, data: &[u8]) -> PrivateData {
        match data {
            [] => PrivateData::empty(),
            _ => self.private_data.get_or_init(|| Box::new(PrivateDataBuffer::empty())).fill(data),
        }
    }

    fn queue_event(&self, inner: &EpInner<T>, kind: ConnectionEvent, private_data: PrivateData) {
        match inner.peer.map(|peer| peer.address) {
            Some(peer) => {
                log::info!(target: CONNECTION, "EP {:p} with {peer}: {}", self.raw(), kind.name())
            }
            None => log::info!(target: CONNECTION, "EP {:p}: {}", self.raw(), kind.name()),
        }
        if let Some(evd) = &inner.config.connection_evd {
            evd.deliver_and_report_overflow(Event::Connection {
                kind,
                ep: self.handle(),
                private_data,
            });
        }
    }
}

impl<T: Transport> TimerHandler for Ep<T> {
    fn expire(&self) {
        let Ok(mut inner) = self.lock_in_any_phase() else { return };
        self.tick(&mut inner);
        self.check_watermarks(&mut inner);
        self.poll_revoked_binds(&inner);
    }
}
