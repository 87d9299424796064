//! Endpoints.
//!
//! An unconnected endpoint is its configuration, a bare QP, and the receives posted so far. It holds
//! no port: connect or accept attaches the QP to a connection, and the connection's end destroys it.

mod config;
mod connection;
mod datagram;
mod describe;
mod failure;
mod machine;
mod post;
mod receive;
mod steps;
mod teardown;
mod work_queue;

use std::{
    ops::ControlFlow,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

pub use config::{EpAttributes, EpObjects, ServiceType};
use rustix_futex_sync::{Mutex, lock_api::MutexGuard};
pub use work_queue::{Dto, Post, RemoteBuffer, WorkQueue};

use self::{
    config::EpConfig,
    datagram::Resolutions,
    failure::Failure,
    machine::Phase,
    receive::{EarlyReceive, Watermarks},
};
use super::{
    CloseMode,
    counters::{Counters, EpCounter},
    describe::Description,
    event::Opaque,
    ia::{Ia, Owner},
    object::{Header, Object, tag},
    private_data::{PrivateData, PrivateDataBuffer},
};
use crate::{
    error::{Conflict, EpState, Error, Param, Result, Role, ensure},
    handle::{GateOf, Handle, Kind, SlotMutex, SlotMutexGuard, Tag},
    logging::ENDPOINT,
    sync::Gate,
    sys::SockAddr,
    transport::{Address, ConnectedQp, Flush, Transport},
};

pub struct Ep<T: Transport> {
    /// Open while a post needs nothing but its work queue. Any other post locks `inner`.
    requests: Gate<WorkQueue<T>>,
    receives: Gate<WorkQueue<T>>,
    header: Header<T>,
    this: Weak<Self>,
    /// `None` once freed.
    inner: SlotMutex<Option<EpInner<T>>>,
    /// The first transfer that failed.
    failure: Mutex<Option<Failure>>,
    /// Set when the device flushes work. A connection that has not ended by then counts as broken.
    flush_deadline: Mutex<Option<Instant>>,
    /// As `inner` has it, for those that may not take its lock.
    is_datagram: AtomicBool,
    has_watermarks: AtomicBool,
    /// A receive from the SRQ has completed since the watermarks were last checked.
    took_from_srq: AtomicBool,
    /// What the peer sent with its accept or reject. Events point into it.
    private_data: OnceLock<Box<PrivateDataBuffer>>,
    pub counters: Counters<EpCounter>,
}

struct EpInner<T: Transport> {
    phase: Phase,
    /// When the timer thread has been asked to tick.
    scheduled_tick: Option<Instant>,
    config: EpConfig<T>,
    early_receives: Vec<EarlyReceive>,
    /// From connect or accept until the end of the flush.
    queues: Option<WorkQueues<T>>,
    /// Counts connects and accepts, so that a late event of an earlier one is recognised.
    attempt: u64,
    attempt_start: Option<Instant>,
    /// The private data of the reply to our connect, until its event is queued.
    reply: Option<PrivateData>,
    peer: Option<Peer>,
    /// The peer's host in C's form, since consumers get a pointer to it.
    peer_host: SockAddr,
    local_qualifier: u64,
    watermarks: Watermarks,
    resolutions: Option<Box<Resolutions<T>>>,
}

type EpGuard<'a, T> = SlotMutexGuard<'a, EpInner<T>>;

struct WorkQueues<T: Transport> {
    requests: WorkQueue<T>,
    /// `None` for an endpoint that receives from an SRQ.
    receives: Option<WorkQueue<T>>,
    /// The transport's last answer to a disconnect.
    flush: Flush,
}

#[derive(Clone, Copy)]
struct Peer {
    address: Address,
    qualifier: u64,
}

impl Peer {
    fn connecting_from(address: Address) -> Self {
        Self { address, qualifier: address.port().into() }
    }
}

/// What `dat_ep_query` reports.
pub struct EpInfo<T: Transport> {
    pub state: EpState,
    pub objects: EpObjects<T>,
    pub attributes: EpAttributes,
    pub local_qualifier: u64,
    /// A `sockaddr` that stays where it is for the endpoint's life.
    pub remote_address: Opaque,
    pub remote_qualifier: u64,
    /// Whether the QP is RC and not UC. `None` with no connection, as on a UD endpoint.
    pub is_reliable: Option<bool>,
}

pub struct EpStatus {
    pub state: EpState,
    pub receives_idle: bool,
    pub requests_idle: bool,
}

impl<T: Transport> Ep<T> {
    const TAG: Tag = tag::<T>(Kind::Ep);

    pub fn create(
        ia: &Arc<Ia<T>>,
        objects: EpObjects<T>,
        attributes: Option<EpAttributes>,
    ) -> Result<Arc<Self>> {
        let attributes = attributes.unwrap_or_else(|| EpAttributes::default_for(&ia.limits));
        Self::new(ia, EpConfig::new(ia, objects, attributes)?, Phase::Unconnected)
    }

    /// Makes the endpoint for a request on a PSP that provides them. The consumer completes it with
    /// [`Self::modify`].
    pub(super) fn create_tentative(ia: &Arc<Ia<T>>) -> Result<Arc<Self>> {
        let config = EpConfig::new(ia, EpObjects::NONE, EpAttributes::default_for(&ia.limits))?;
        let ep = Self::new(ia, config, Phase::Tentative)?;
        // The consumer may never dequeue the request, so the endpoint is ours until it is accepted.
        ia.set_owner(ep.handle(), Owner::Provider);
        Ok(ep)
    }

    fn new(ia: &Arc<Ia<T>>, config: EpConfig<T>, phase: Phase) -> Result<Arc<Self>> {
        let (caps, is_datagram) = (config.caps, config.is_datagram());
        let inner = EpInner {
            phase,
            scheduled_tick: None,
            config,
            early_receives: Vec::new(),
            queues: None,
            attempt: 0,
            attempt_start: None,
            reply: None,
            peer: None,
            peer_host: SockAddr::NONE,
            local_qualifier: 0,
            watermarks: Watermarks::default(),
            resolutions: None,
        };
        let ep = ia.create_object(Kind::Ep, |header, this| Self {
            requests: header.handle.gate(Self::TAG, GateOf::Requests),
            receives: header.handle.gate(Self::TAG, GateOf::Receives),
            inner: header.handle.mutex(Some(inner)),
            header,
            this,
            failure: Mutex::default(),
            flush_deadline: Mutex::default(),
            is_datagram: is_datagram.into(),
            has_watermarks: AtomicBool::default(),
            took_from_srq: AtomicBool::default(),
            private_data: OnceLock::new(),
            counters: Counters::new(),
        })?;
        log::debug!(target: ENDPOINT, "EP {:p}: {caps:?}", ep.raw());
        Ok(ep)
    }

    /// Disconnects abruptly first. Receives posted before any connection are discarded.
    pub fn free(&self) -> Result<()> {
        let phase = self.lock_in_any_phase()?.phase;
        ensure(!phase.is_claimed(), phase.refusal())?;
        self.destroy();
        Ok(())
    }

    pub fn query(&self) -> Result<EpInfo<T>> {
        let inner = self.lock()?;
        Ok(EpInfo {
            state: inner.phase.state(),
            objects: inner.config.objects(),
            attributes: inner.config.attributes,
            local_qualifier: inner.local_qualifier,
            remote_address: Opaque::new(inner.peer_host.as_ptr()),
            remote_qualifier: inner.peer.map_or(0, |peer| peer.qualifier),
            is_reliable: (inner.queues.as_ref().filter(|_| !self.is_datagram()))
                .map(|queues| queues.requests.qp.is_reliable()),
        })
    }

    /// `edit` changes a copy of the present objects and attributes. `names_pz` says that the consumer
    /// has asked for a change of zone, which fewer states allow. On failure nothing has changed.
    pub fn modify(
        &self,
        names_pz: bool,
        edit: impl FnOnce(&mut EpObjects<T>, &mut EpAttributes),
    ) -> Result<()> {
        let mut inner = self.lock()?;
        ensure(inner.phase.is_before_connect(), inner.phase.refusal())?;
        let (mut objects, mut attributes) = (inner.config.objects(), inner.config.attributes);
        edit(&mut objects, &mut attributes);
        if names_pz {
            let may_move = matches!(inner.phase, Phase::Unconnected | Phase::Tentative);
            ensure(may_move, inner.phase.refusal())?;
            ensure(objects.pz.is_some(), Error::Invalid(Param::Attributes))?;
        }
        // The new QP may need the old one's room. If it fails, connect or accept makes one again.
        inner.config.qp = None;
        let config = EpConfig::new(&self.header.ia, objects, attributes)?;
        ensure(inner.early_receives_suit(&config), Error::InvalidState(Conflict::EpNotReady))?;
        self.is_datagram.store(config.is_datagram(), Relaxed);
        inner.config = config;
        Ok(())
    }

    pub fn status(&self) -> Result<EpStatus> {
        let inner = self.lock()?;
        Ok(EpStatus {
            state: inner.phase.state(),
            receives_idle: inner.outstanding_receives() == 0,
            requests_idle: inner.requests_are_done(),
        })
    }

    pub fn reset(&self) -> Result<()> {
        let mut inner = self.lock()?;
        let is_allowed = matches!(inner.phase, Phase::Unconnected | Phase::Disconnected);
        ensure(is_allowed, inner.phase.refusal())?;
        inner.phase = Phase::Unconnected;
        inner.set_ends(None, 0);
        Ok(())
    }

    pub(super) fn weak(&self) -> Weak<Self> {
        self.this.clone()
    }

    /// Gives an RSP its claim on the endpoint.
    pub(super) fn reserve(&self) -> Result<()> {
        let mut inner = self.lock()?;
        ensure(inner.phase == Phase::Unconnected, inner.phase.refusal())?;
        inner.phase = Phase::Reserved;
        Ok(())
    }

    /// Records the request that this endpoint, an RSP's or one that we made, is to accept.
    pub(super) fn request_arrived(&self, peer: Address, qualifier: u64) {
        let Ok(mut inner) = self.lock_in_any_phase() else { return };
        if inner.phase == Phase::Reserved {
            inner.phase = Phase::Requested;
        }
        inner.set_ends(Some(Peer::connecting_from(peer)), qualifier);
    }

    /// The RSP or the request that had a claim on the endpoint is gone.
    pub(super) fn drop_claim(&self) {
        let Ok(mut inner) = self.lock_in_any_phase() else { return };
        match inner.phase {
            Phase::Reserved | Phase::Requested => {
                inner.phase = Phase::Unconnected;
                inner.set_ends(None, 0);
            }
            Phase::Tentative => {
                drop(inner);
                self.destroy();
            }
            _ => {}
        }
    }

    /// Locks the endpoint for a consumer's call. It first waits for a flush that is under way.
    fn lock(&self) -> Result<EpGuard<'_, T>> {
        self.await_flush(self.lock_in_any_phase()?)
    }

    /// Locks the endpoint without waiting for a flush, as a thread that serves others must.
    fn lock_in_any_phase(&self) -> Result<EpGuard<'_, T>> {
        MutexGuard::try_map(self.inner.lock(), Option::as_mut).map_err(|_| Error::FREED)
    }

    /// [`Self::lock`] for the data path, which has only the handle and counts no reference.
    fn with_lock<R>(
        handle: Handle,
        work: impl Fn(&Self, &mut EpInner<T>) -> Result<R>,
    ) -> Result<R> {
        let unless_flushing = |ep: &Self, inner: &mut Option<EpInner<T>>| match inner.as_mut()? {
            inner if inner.phase.is_flushing() => ep.this.upgrade().map(ControlFlow::Continue),
            inner => Some(ControlFlow::Break(work(ep, inner))),
        };
        // SAFETY: only `new` issues handles with this tag.
        let tried = unsafe { handle.with_mutex(Self::TAG, |ep: &Self| &ep.inner, unless_flushing) };
        match tried.flatten().ok_or(Error::InvalidHandle(Role::Ep))? {
            ControlFlow::Break(result) => result,
            ControlFlow::Continue(ep) => work(&ep, &mut *ep.lock()?),
        }
    }

    /// Opens each gate whose posts need no lock and no check but their queue's, and closes the others.
    fn set_gates(&self, inner: &EpInner<T>) {
        let ia = &self.header.ia;
        let needs_lock = ia.entry.thread_safe || ia.is_counting() || !inner.phase.is_live();
        let queues = inner.queues.as_ref().filter(|_| !needs_lock);
        let EpConfig { requests, receives, .. } = &inner.config;
        match queues.filter(|_| inner.phase.takes_requests() && !requests.discards()) {
            Some(queues) => self.requests.open(queues.requests.clone()),
            None => self.requests.close(),
        }
        let queues = queues.filter(|_| !inner.watermarks.are_set() && !receives.discards());
        match queues.and_then(|queues| queues.receives.clone()) {
            Some(queue) => self.receives.open(queue),
            None => self.receives.close(),
        }
        self.has_watermarks.store(inner.watermarks.are_set(), Relaxed);
    }
}

impl<T: Transport> EpInner<T> {
    /// Sets what `dat_ep_query` says of the connection's two ends.
    fn set_ends(&mut self, peer: Option<Peer>, local_qualifier: u64) {
        self.peer_host = peer.map_or(SockAddr::NONE, |peer| peer.address.host_to_c());
        (self.peer, self.local_qualifier) = (peer, local_qualifier);
    }

    fn requests_are_done(&self) -> bool {
        (self.queues.as_ref())
            .is_none_or(|queues| queues.requests.outstanding(&self.config.requests) == 0)
    }
}

impl<T: Transport> Object for Ep<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn describe(&self, description: &mut Description<'_>) {
        self.add_to(description);
    }

    fn release(&self) {
        // A call that overlaps the free may connect again whenever the lock is let go.
        loop {
            let mut slot = self.inner.lock();
            let Some(inner) = slot.as_mut() else { return };
            // Refused only where there is no connection.
            let _ = self.begin_disconnect(inner, CloseMode::Abrupt);
            if !inner.phase.is_flushing() {
                *slot = None;
                return;
            }
            drop(slot);
            drop(self.lock());
        }
    }

    fn update_counting(&self) {
        if let Ok(inner) = self.lock_in_any_phase() {
            self.set_gates(&inner);
        }
    }
}
