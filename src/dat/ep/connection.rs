//! Connecting and disconnecting: carries out the steps that the state machine decides.
#![forbid(unsafe_code)]

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use dat_sys::*;

use super::{
    Ep, Link, Peer, State,
    machine::{Input, Phase, Step},
    port::Port,
};
use crate::{
    dat::{
        count, deadline,
        event::{Event, Opaque},
        object::Object,
        private_data::{self, Lent},
        sp::port_of,
    },
    error::{Error, Result, ensure},
    handle::SlotMutexGuard,
    logging::CONNECTION,
    sync::Backoff,
    sys::{Sleeper, ensure_spare, without_cancellation},
    transport::{Channel, ChannelEvent, Flush, Observer, Request, Status, Transport},
};

/// How long we wait for a device to flush a stopped channel, before we do without.
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

/// How long a flush that we did not ask for may precede the news that the peer has closed.
const FLUSH_GRACE: Duration = Duration::from_secs(1);

/// How long a message may precede the news that its connection is established.
const ESTABLISHED_GRACE: Duration = Duration::from_secs(1);

/// The arguments that the three kinds of connect share.
pub struct Connect<'a> {
    pub timeout: DAT_TIMEOUT,
    pub private_data: &'a [u8],
    /// The position of the timeout among the call's arguments. The private data follows it.
    pub position: u32,
}

impl<T: Transport> Ep<T> {
    /// Any port in `host` is ignored.
    pub fn connect(
        &self,
        mut host: SocketAddr,
        qualifier: DAT_CONN_QUAL,
        how: Connect<'_>,
    ) -> Result<()> {
        let (ia, Connect { timeout, private_data, position }) = (&self.core.ia, how);
        let same_family = host.is_ipv4() == ia.address.is_ipv4();
        ensure(same_family, Error::address(DAT_INVALID_ADDRESS_UNSUPPORTED))?;
        ensure(!host.ip().is_multicast(), Error::address(DAT_INVALID_ADDRESS_UNSUPPORTED))?;
        ensure(qualifier != 0, Error::argument(position - 1))?;
        ensure(timeout != 0, Error::argument(position))?;
        ensure(
            private_data.len() <= ia.limits.private_data.connect,
            Error::argument(position + 1),
        )?;
        host.set_port(port_of(qualifier));
        // A link-local peer is on our own link, whatever number its host has for that.
        if let (SocketAddr::V6(host), SocketAddr::V6(own)) = (&mut host, ia.address) {
            host.set_scope_id(own.scope_id());
        }

        let state = &mut *self.state()?;
        ensure(state.phase == Phase::Unconnected, state.phase.refusal())?;
        let phase = Phase::Connecting { deadline: deadline(timeout) };
        let channel = self.begin(state, None, Peer { address: host, qualifier }, phase)?;

        log::debug!(target: CONNECTION, "EP {:p}: connecting to {host}", self.raw());
        ia.counters.add(DCNT_IA_CM_REQ_TX, 1);
        let started = channel.connect(host, private_data);
        state.local_qualifier = channel.local_port().into();
        drop(channel);
        started.unwrap_or_else(|event| self.observe(state, event));
        Ok(())
    }

    /// Connects to the service point that `other` is connected to.
    pub fn connect_like(&self, other: &Self, how: Connect<'_>) -> Result<()> {
        let (phase, peer) = other.current_state().map(|state| (state.phase, state.peer))?;
        let peer = peer.filter(|_| phase == Phase::Connected).ok_or(phase.refusal())?;
        self.connect(peer.address, peer.qualifier, how)
    }

    /// `is_own`: the request came with this endpoint.
    pub(in crate::dat) fn accept(
        &self,
        request: &T::Request,
        qualifier: DAT_CONN_QUAL,
        is_own: bool,
        private_data: &[u8],
    ) -> Result<()> {
        let state = &mut *self.state()?;
        ensure(is_own || state.phase == Phase::Unconnected, state.phase.refusal())?;
        let peer = Peer::calling_from(request.peer());
        let started = match self.begin(state, Some(request), peer, Phase::Accepting) {
            Ok(channel) => channel.accept(private_data),
            Err(Error::PEER_GONE) => {
                state.phase = Phase::Accepting;
                self.flush_early_receives(state);
                Err(ChannelEvent::Rejected(Vec::new()))
            }
            Err(error) => return Err(error),
        };
        state.local_qualifier = qualifier;
        started.unwrap_or_else(|event| self.observe(state, event));
        Ok(())
    }

    pub fn disconnect(&self, graceful: bool) -> Result<()> {
        let mut state = if graceful { self.current_state() } else { self.state() }?;
        self.disconnect_locked(&mut state, graceful)
    }

    /// The state, for a call that needs a connection. On verbs, a consumer can poll the peer's first
    /// message before our thread has handled the connection's event, and may answer it at once.
    pub(super) fn current_state(&self) -> Result<SlotMutexGuard<'_, State<T>>> {
        let (mut give_up, mut backoff) = (None, Backoff::default());
        loop {
            let state = self.state()?;
            if !state.may_lag()
                || Instant::now() >= *give_up.get_or_insert(Instant::now() + ESTABLISHED_GRACE)
            {
                return Ok(state);
            }
            drop(state);
            backoff.pause();
        }
    }

    pub(super) fn disconnect_locked(&self, state: &mut State<T>, graceful: bool) -> Result<()> {
        self.heed_failure(state);
        let before = state.phase;
        let step = state.phase.disconnect(graceful, Instant::now())?;
        self.carry_out(state, before, step, None);
        Ok(())
    }

    /// A transfer has failed. Called under an EVD's lock, so the clock thread takes it from here.
    pub(in crate::dat) fn note_failure(&self, operation: DAT_DTOS, status: Status) {
        self.failure.lock().get_or_insert((operation, status));
        self.core.ia.clock.set_alarm(Instant::now(), self.this.clone());
    }

    /// The device has flushed a transfer. Its reason usually follows, but soft-RoCE gives none for a
    /// bad local key, and the endpoint must not stay connected on a dead queue pair. Called under an
    /// EVD's lock.
    pub(in crate::dat) fn note_flush(&self) {
        if !self.core.ia.features.flushes_silently {
            return;
        }
        self.flush_deadline.lock().get_or_insert_with(|| {
            let deadline = Instant::now() + FLUSH_GRACE;
            self.core.ia.clock.set_alarm(deadline, self.this.clone());
            deadline
        });
    }

    /// Makes the channel and gives it the early receives. On failure nothing has changed.
    fn begin(
        &self,
        state: &mut State<T>,
        request: Option<&T::Request>,
        peer: Peer,
        phase: Phase,
    ) -> Result<Arc<T::Channel>> {
        ensure_spare()?;
        self.core.ia.clock.start()?;
        state.attempt += 1;
        *self.flush_deadline.lock() = None;
        let link = self.make_link(state, request)?;
        let channel = link.requests.channel.clone();
        if let Some(srq) = &state.setup.srq {
            state.setup.receives.open_shared(channel.number(), Arc::clone(srq), self.this.clone());
        }
        (state.link, state.early) = (Some(link), Vec::new());
        state.set_ends(Some(peer), 0);
        let before = std::mem::replace(&mut state.phase, phase);
        self.carry_out(state, before, Step::Stay, None);
        self.set_gates(state);
        if self.core.ia.is_counting() {
            self.counters.add(DCNT_EP_CONNECT, 1);
        }
        Ok(channel)
    }

    fn make_link(&self, state: &mut State<T>, request: Option<&T::Request>) -> Result<Link<T>> {
        let (attempt, this) = (state.attempt, self.this.clone());
        let observer = Observer::new(move |event| {
            let Some(ep) = this.upgrade() else { return };
            if let Ok(mut state) = ep.state()
                && state.attempt == attempt
            {
                ep.observe(&mut state, event);
            }
        });
        let channel = Arc::new(state.setup.create_channel(&self.core.ia, request, observer)?);

        let (setup, shape) = (&state.setup, state.setup.shape);
        let ring = setup.requests.open_ring(shape.requests.depth, true, self)?;
        let features = self.core.ia.features;
        let requests =
            Port { channel: channel.clone(), ring, rules: state.request_rules(), features };
        let open_receives = || {
            let ring = setup.receives.open_ring(shape.receives.depth, false, self)?;
            let port = Port { channel, ring, rules: state.receive_rules(), features };
            (state.early.iter().try_for_each(|early| port.receive(early.post())))
                .inspect_err(|_| setup.receives.abandon_ring(&port.ring))?;
            Ok(port)
        };
        let receives: Result<_> = setup.srq.is_none().then(open_receives).transpose();
        let receives = receives.inspect_err(|_| setup.requests.abandon_ring(&requests.ring))?;
        Ok(Link { requests, receives })
    }

    fn observe(&self, state: &mut State<T>, event: ChannelEvent) {
        let (input, data) = match &event {
            ChannelEvent::Established(data) => (Input::Established, &data[..]),
            ChannelEvent::Rejected(wire) => {
                let data = private_data::unwrap_reject(wire);
                (Input::Rejected { by_consumer: data.is_some() }, data.unwrap_or_default())
            }
            ChannelEvent::Closed => (Input::Closed, &[][..]),
            ChannelEvent::Unreachable(_) => (Input::Unreachable, &[][..]),
            ChannelEvent::Broken(_) => (Input::Broken, &[][..]),
        };
        if let (ChannelEvent::Unreachable(why) | ChannelEvent::Broken(why), Some(peer), Some(_)) =
            (&event, state.peer, &state.link)
        {
            log::error!("connection with {}: {why}", peer.address);
        }
        self.advance(state, input, data);
    }

    /// `data` is the peer's private data, if the input has any.
    pub(super) fn advance(&self, state: &mut State<T>, input: Input, data: &[u8]) {
        let before = state.phase;
        let step = state.phase.advance(input, Instant::now());
        self.carry_out(state, before, step, Some(data));
    }

    /// `answer` is `None` where the consumer's own call led to the step.
    fn carry_out(&self, state: &mut State<T>, before: Phase, step: Step, answer: Option<&[u8]>) {
        let ia = &self.core.ia;
        if before.alarm() != state.phase.alarm() {
            before.alarm().inspect(|&at| ia.clock.cancel_alarm(at, self.this.clone()));
            state.phase.alarm().inspect(|&at| ia.clock.set_alarm(at, self.this.clone()));
        }
        if step != Step::Stay {
            self.set_gates(state);
        }
        let is_active = matches!(before, Phase::Connecting { .. });
        let data = answer.filter(|_| is_active).unwrap_or_default();
        match step {
            Step::Stay => {}
            Step::Establish => {
                let counter =
                    if is_active { DCNT_IA_CM_ACTIVE_EST } else { DCNT_IA_CM_PASSIVE_EST };
                ia.counters.add(counter, 1);
                // A transport that dialled more than once may have changed its port.
                if is_active && let Some(link) = &state.link {
                    state.local_qualifier = link.requests.channel.local_port().into();
                }
                self.announce(state, DAT_CONNECTION_EVENT_ESTABLISHED, is_active.then_some(data));
                self.heed_failure(state);
                self.check_watermarks(state);
            }
            Step::Drain => {
                let marked = state.link.iter().try_for_each(|link| link.requests.mark_the_end());
                let idle = marked.is_err() || state.requests_are_done();
                self.tick(state, idle);
            }
            Step::End(number) => {
                // The flushes from here on are expected, and need no alarm.
                if let Some(deadline) = self.flush_deadline.lock().replace(Instant::now()) {
                    ia.clock.cancel_alarm(deadline, self.this.clone());
                }
                // A posted receive that passes the hard watermark comes here too.
                without_cancellation(|| self.tear_down(state));
                // What fails because the consumer itself disconnects is no news.
                let is_ours = answer.is_none();
                let failed = !is_ours && self.log_failure(state);
                *self.failure.lock() = None;
                let broke = failed && number == DAT_CONNECTION_EVENT_DISCONNECTED;
                self.conclude(
                    state,
                    if broke { DAT_CONNECTION_EVENT_BROKEN } else { number },
                    data,
                );
            }
        }
    }

    fn tick(&self, state: &mut State<T>, idle: bool) {
        self.heed_failure(state);
        self.advance(state, Input::Tick { idle }, &[]);
    }

    fn heed_failure(&self, state: &mut State<T>) {
        let is_overdue = self.flush_deadline.lock().is_some_and(|at| Instant::now() >= at);
        if self.failure.lock().is_some() {
            self.advance(state, Input::Failed, &[]);
        } else if is_overdue && state.link.is_some() {
            let why = "the device flushed its work and gave no reason; check the local keys";
            self.observe(state, ChannelEvent::Broken(why.into()));
        }
    }

    fn log_failure(&self, state: &State<T>) -> bool {
        let (Some((operation, status)), Some(peer)) = (*self.failure.lock(), state.peer) else {
            return false;
        };
        let what = match operation {
            DAT_DTO_SEND => "send to",
            DAT_DTO_RECEIVE => "receive from",
            DAT_DTO_RDMA_WRITE => "RDMA write to",
            DAT_DTO_RDMA_READ => "RDMA read from",
            DAT_IB_DTO_RDMA_WRITE_IMMED => "RDMA write with immediate to",
            DAT_IB_DTO_FETCH_ADD => "fetch-and-add on",
            DAT_IB_DTO_CMP_SWAP => "compare-and-swap on",
            DAT_DTO_BIND_MW => "RMR bind for",
            _ => "graceful disconnect from",
        };
        log::error!("{what} {} failed: {}", peer.address, status.describe());
        true
    }

    /// Drops the channel, and ends every operation on it. The gates are closed already.
    ///
    /// The device's flush is awaited because only it tells which suppressed requests had succeeded,
    /// and because some drivers erase unpolled completions with their queue pair. What it leaves
    /// out, such as work posted after an error on soft-iWARP, is flushed from our rings.
    fn tear_down(&self, state: &mut State<T>) {
        let Some(Link { requests, receives }) = state.link.take() else { return };
        let setup = &state.setup;
        let flush = requests.channel.stop();
        let patient = flush == Flush::Pending && requests.mark_the_end().is_ok();
        let (give_up, mut backoff) = (Instant::now() + FLUSH_PATIENCE, Backoff::default());
        while requests.unfinished(&setup.requests)
            + receives.as_ref().map_or(0, |port| port.unfinished(&setup.receives))
            > 0
            && patient
            && Instant::now() < give_up
        {
            backoff.pause();
        }
        if receives.is_none() {
            setup.receives.evd.settle();
        }

        let (number, receives) = (requests.channel.number(), receives.map(|port| port.ring));
        drop(requests.channel);
        setup.requests.close_ring(&requests.ring, flush == Flush::Done);
        match receives {
            Some(ring) => setup.receives.close_ring(&ring, false),
            None => setup.receives.close_shared(number, &self.this),
        }
    }

    /// Queues the last event of a connection.
    fn conclude(&self, state: &State<T>, number: DAT_EVENT_NUMBER, data: &[u8]) {
        let ia = &self.core.ia;
        match number {
            DAT_CONNECTION_EVENT_DISCONNECTED => {}
            DAT_CONNECTION_EVENT_PEER_REJECTED => ia.counters.add(DCNT_IA_CM_USER_REJ_RX, 1),
            DAT_CONNECTION_EVENT_NON_PEER_REJECTED => ia.counters.add(DCNT_IA_CM_ERR_REFUSED, 1),
            DAT_CONNECTION_EVENT_TIMED_OUT => {
                state.peer.inspect(|peer| log::warn!("connect to {} timed out", peer.address));
                ia.counters.add(DCNT_IA_CM_ERR_TIMEOUT, 1);
            }
            _ => ia.counters.add(DCNT_IA_CM_ERR, 1),
        }
        if ia.is_counting() {
            self.counters.add(DCNT_EP_DISCONNECT, 1);
        }
        let _in_order = ia.ending.lock();
        self.announce(state, number, Some(data));
        // This is how a consumer learns that the endpoint will take no more from its SRQ.
        if state.setup.srq.is_some() {
            ia.report(DAT_ASYNC_ERROR_EP_BROKEN, self.raw(), DAT_EP_TRANSFER_TO_ERROR);
        }
    }

    /// With `None`, the event's pointer to private data is null.
    fn announce(&self, state: &State<T>, number: DAT_EVENT_NUMBER, data: Option<&[u8]>) {
        log::debug!(target: CONNECTION, "EP {:p}: event {number:#x}", self.raw());
        let (data, size) = match data {
            None => (Opaque::NULL, 0),
            Some([]) => (private_data::NONE.pointer(), 0),
            Some(data) => {
                let lent = self.private_data.get_or_init(|| Box::new(Lent::empty()));
                (lent.pointer(), count(lent.fill(data)))
            }
        };
        let Some(evd) = &state.setup.connection_evd else { return };
        if evd.deliver(Event::Connection { number, ep: self.core.handle, data, size }) {
            evd.report_overflow();
        }
    }
}

impl<T: Transport> State<T> {
    /// Whether a receive has ended while the connection still counts as pending. With an SRQ there
    /// is no ring to tell.
    pub(super) fn may_lag(&self) -> bool {
        let has_received =
            |link: &Link<T>| link.receives.as_ref().is_none_or(|port| port.ring.oldest() > 0);
        matches!(self.phase, Phase::Connecting { .. } | Phase::Accepting)
            && self.link.as_ref().is_some_and(has_received)
    }
}

impl<T: Transport> Sleeper for Ep<T> {
    fn wake(&self) {
        let Ok(mut state) = self.state() else { return };
        let idle = matches!(state.phase, Phase::Draining { .. }) && state.requests_are_done();
        self.tick(&mut state, idle);
        self.check_watermarks(&mut state);
        self.reap_revoked_binds(&state);
    }
}
