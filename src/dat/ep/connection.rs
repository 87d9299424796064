//! The calls that begin and end a connection.
#![forbid(unsafe_code)]

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Ep, EpInner, Peer, WorkQueues,
    machine::{Phase, Step},
    work_queue::WorkQueue,
};
use crate::{
    dat::{
        CloseMode, Timeout,
        counters::{EpCounter, IaCounter},
        deadline,
        object::Object,
        qualifier,
        ring::QueueKind,
    },
    error::{Error, Param, Result, Role, ensure},
    logging::CONNECTION,
    sys::ensure_spare,
    transport::{
        Address, CmEvent, ConnRequest, ConnectedQp, EventHandler, Flush, ResolveBy, Transport,
    },
};

impl<T: Transport> Ep<T> {
    /// Any port in `host` is ignored.
    pub fn connect(
        &self,
        host: Address,
        qualifier: u64,
        timeout: Timeout,
        private_data: &[u8],
    ) -> Result<()> {
        let ia = &self.header.ia;
        let host = ia.address.peer_at(host)?.with_port(qualifier::to_port(ia.manager, qualifier)?);
        ensure(timeout != Some(Duration::ZERO), Error::Invalid(Param::Timeout))?;
        let fits = private_data.len() <= ia.limits.private_data.connect;
        ensure(fits, Error::Invalid(Param::PrivateDataSize))?;

        let inner = &mut *self.lock()?;
        if self.is_datagram() {
            self.start_datagrams(inner, false)?;
            ia.counters.add(IaCounter::CmReqTx, 1);
            return self.resolve(inner, ResolveBy::Connect(host), private_data);
        }
        ensure(inner.phase == Phase::Unconnected, inner.phase.refusal())?;
        let phase = Phase::Connecting { deadline: deadline(timeout) };
        let qp = self.begin_attempt(inner, None, Some(Peer { address: host, qualifier }), phase)?;

        log::info!(target: CONNECTION, "EP {:p}: connecting to {host}", self.raw());
        ia.counters.add(IaCounter::CmReqTx, 1);
        let started = qp.connect(host, private_data);
        inner.local_qualifier = qp.local_port().into();
        drop(qp);
        if let Err(event) = started {
            self.handle_cm_event(inner, event);
        }
        Ok(())
    }

    /// Connects to the service point that `other` is connected to.
    pub fn dup_connect(&self, other: &Self, timeout: Timeout, private_data: &[u8]) -> Result<()> {
        let (phase, peer) = other.lock().map(|inner| (inner.phase, inner.peer))?;
        let peer = peer.filter(|_| phase == Phase::Connected).ok_or(phase.refusal())?;
        self.connect(peer.address, peer.qualifier, timeout, private_data)
    }

    /// `came_with_request` says that the request has a claim on this endpoint.
    pub(in crate::dat) fn accept(
        &self,
        request: &T::ConnRequest,
        qualifier: u64,
        came_with_request: bool,
        private_data: &[u8],
    ) -> Result<()> {
        let inner = &mut *self.lock()?;
        ensure(request.is_datagram() == self.is_datagram(), Error::InvalidHandle(Role::Ep))?;
        if self.is_datagram() {
            self.start_datagrams(inner, came_with_request && inner.phase.is_claimed())?;
            return self.resolve(inner, ResolveBy::Accept(request), private_data);
        }
        ensure(came_with_request || inner.phase == Phase::Unconnected, inner.phase.refusal())?;
        let peer = Some(Peer::connecting_from(request.peer()));
        let started = match self.begin_attempt(inner, Some(request), peer, Phase::Accepting) {
            Ok(qp) => qp.accept(private_data),
            Err(Error::PeerGone) => {
                inner.phase = Phase::Accepting;
                self.flush_early_receives(inner);
                Err(CmEvent::Refused)
            }
            Err(error) => return Err(error),
        };
        inner.local_qualifier = qualifier;
        if let Err(event) = started {
            self.handle_cm_event(inner, event);
        }
        Ok(())
    }

    /// Returns with the last event queued, unless a graceful disconnect has requests to wait for.
    /// On a UD endpoint it does nothing.
    pub fn disconnect(&self, mode: CloseMode) -> Result<()> {
        let mut inner = self.lock()?;
        if self.is_datagram() {
            return Ok(());
        }
        self.begin_disconnect(&mut inner, mode)?;
        // Another thread may free the endpoint meanwhile, which finishes the flush too.
        let _ = self.await_flush(inner);
        Ok(())
    }

    /// Attaches the QP to a connection, and posts the early receives. On failure nothing has changed.
    pub(super) fn begin_attempt(
        &self,
        inner: &mut EpInner<T>,
        request: Option<&T::ConnRequest>,
        peer: Option<Peer>,
        phase: Phase,
    ) -> Result<Arc<T::ConnectedQp>> {
        ensure_spare()?;
        self.header.ia.timer.start()?;
        inner.attempt += 1;
        inner.attempt_start = Some(Instant::now());
        *self.flush_deadline.lock() = None;
        let queues = self.open_queues(inner, request)?;
        let qp = queues.requests.qp.clone();
        if let Some(srq) = &inner.config.srq {
            inner.config.receives.add_srq_user(qp.qp_num(), Arc::clone(srq), self.weak());
        }
        (inner.queues, inner.early_receives) = (Some(queues), Vec::new());
        inner.set_ends(peer, 0);
        inner.phase = phase;
        self.carry_out(inner, Step::Stay);
        self.set_gates(inner);
        if self.header.ia.is_counting() {
            self.counters.add(EpCounter::Connect, 1);
        }
        Ok(qp)
    }

    fn open_queues(
        &self,
        inner: &mut EpInner<T>,
        request: Option<&T::ConnRequest>,
    ) -> Result<WorkQueues<T>> {
        let (attempt, this) = (inner.attempt, self.weak());
        let handler = EventHandler::new(move |event| {
            if let Some(ep) = this.upgrade()
                && let Ok(mut inner) = ep.lock_in_any_phase()
                && inner.attempt == attempt
            {
                ep.handle_cm_event(&mut inner, event);
            }
        });
        let qp = Arc::new(inner.config.attach_connection(&self.header.ia, request, handler)?);

        let (config, features) = (&inner.config, self.header.ia.features);
        let ring =
            config.requests.open_ring(QueueKind::Requests, config.caps.requests.depth, self)?;
        let requests =
            WorkQueue { qp: qp.clone(), ring, limits: config.request_limits(), features };
        let open_receives = || {
            let ring =
                config.receives.open_ring(QueueKind::Receives, config.caps.receives.depth, self)?;
            let queue = WorkQueue { qp, ring, limits: config.receive_limits(), features };
            (inner.early_receives.iter().try_for_each(|early| queue.post_recv(early.post())))
                .inspect_err(|_| config.receives.abandon_ring(&queue.ring))?;
            Ok(queue)
        };
        let receives: Result<_> = config.srq.is_none().then(open_receives).transpose();
        let receives = receives.inspect_err(|_| config.requests.abandon_ring(&requests.ring))?;
        Ok(WorkQueues { requests, receives, flush: Flush::NotBegun })
    }
}
