//! Endpoints.
//!
//! An unconnected endpoint is its setup and its early receives. It holds no port: the thread that
//! calls connect or accept makes a channel, and the connection's end drops it.

mod connection;
mod machine;
mod port;
mod post;
mod receive;
mod setup;

use std::{
    ffi::{CStr, c_char},
    net::SocketAddr,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed},
    },
    time::Instant,
};

pub use connection::Connect;
use dat_sys::*;
pub use port::{Post, Request};
use rustix_futex_sync::{Mutex, lock_api::MutexGuard};
pub use setup::Parts;

use self::{
    machine::Phase,
    port::Port,
    receive::{EarlyReceive, Watermarks},
    setup::{Attributes, Setup},
};
use super::{
    counters::Counters,
    event::Opaque,
    ia::{Ia, Owner},
    object::{Core, FREED, Object, Used, tag},
    private_data::Lent,
    sp::communicator,
};
use crate::{
    error::{Error, Result, ensure},
    handle::{GateOf, Handle, SlotMutex, SlotMutexGuard, Tag},
    logging::ENDPOINT,
    sync::Gate,
    sys::SockAddr,
    transport::{Channel, Status, Transport},
};

pub struct Ep<T: Transport> {
    /// Open while a post needs nothing but its port. Any other post takes the lock of `state`.
    requests: Gate<Port<T>>,
    receives: Gate<Port<T>>,
    core: Core<T>,
    this: Weak<Self>,
    /// `None` once freed.
    state: SlotMutex<Option<State<T>>>,
    /// Notes from under an EVD's lock: the first transfer that failed, and whether a watermark
    /// waits for, and has got, a receive from the SRQ.
    failure: Mutex<Option<(DAT_DTOS, Status)>>,
    watches_srq: AtomicBool,
    drew_on_srq: AtomicBool,
    /// Set once the device flushes work: when the connection counts as broken, if it has not ended.
    flush_deadline: Mutex<Option<Instant>>,
    /// The peer's answer to our connect. Events point at it.
    private_data: OnceLock<Box<Lent>>,
    pub counters: Counters<{ DCNT_EP_ALL_COUNTERS as usize }>,
}

struct State<T: Transport> {
    phase: Phase,
    setup: Setup<T>,
    early: Vec<EarlyReceive>,
    link: Option<Link<T>>,
    /// Counts channels, so that a late event of an earlier one is recognised.
    attempt: u64,
    peer: Option<Peer>,
    /// The peer's host again, since consumers get a pointer to it.
    c_peer: SockAddr,
    local_qualifier: DAT_PORT_QUAL,
    watermarks: Watermarks,
}

/// A channel with its rings. An endpoint of an SRQ has no receive ring.
struct Link<T: Transport> {
    requests: Port<T>,
    receives: Option<Port<T>>,
}

#[derive(Clone, Copy)]
struct Peer {
    address: SocketAddr,
    qualifier: DAT_PORT_QUAL,
}

impl Peer {
    fn calling_from(address: SocketAddr) -> Self {
        Self { address, qualifier: address.port().into() }
    }
}

/// The transport-specific attribute of a connected endpoint, laid out as `DAT_NAMED_ATTR`.
static QP_TYPES: [[AtomicPtr<c_char>; 2]; 2] = [qp_type(c"UC"), qp_type(c"RC")];

/// The pointers are atomic only so that a static may hold them.
const fn qp_type(value: &'static CStr) -> [AtomicPtr<c_char>; 2] {
    let name = c"DAPLRS_QP_TYPE";
    [AtomicPtr::new(name.as_ptr().cast_mut()), AtomicPtr::new(value.as_ptr().cast_mut())]
}

impl<T: Transport> Ep<T> {
    const TAG: Tag = tag::<T>(DAT_HANDLE_TYPE_EP);

    pub fn create(
        ia: &Arc<Ia<T>>,
        parts: Parts<T>,
        attributes: Option<&DAT_EP_ATTR>,
    ) -> Result<Arc<Self>> {
        let position = 6 + u32::from(parts.srq.is_some());
        let attributes = attributes.map_or(Attributes::default_for(&ia.limits), Attributes::from);
        Self::new(ia, Setup::new(ia, parts, attributes, position)?, Phase::Unconnected)
    }

    /// For a request on a PSP that makes endpoints. The consumer completes it with `modify`.
    pub(super) fn create_tentative(ia: &Arc<Ia<T>>) -> Result<Arc<Self>> {
        let setup = Setup::new(ia, Parts::NONE, Attributes::default_for(&ia.limits), 0)?;
        let ep = Self::new(ia, setup, Phase::Tentative)?;
        // The consumer may never dequeue the request, so the endpoint is ours until it is accepted.
        ia.set_owner(ep.core.handle, Owner::Provider);
        Ok(ep)
    }

    fn new(ia: &Arc<Ia<T>>, setup: Setup<T>, phase: Phase) -> Result<Arc<Self>> {
        let shape = setup.shape;
        let state = State {
            phase,
            setup,
            early: Vec::new(),
            link: None,
            attempt: 0,
            peer: None,
            c_peer: SockAddr::NONE,
            local_qualifier: 0,
            watermarks: Watermarks::default(),
        };
        let ep = ia.adopt(DAT_HANDLE_TYPE_EP, |core, this| Self {
            requests: core.handle.gate(GateOf::Requests),
            receives: core.handle.gate(GateOf::Receives),
            state: core.handle.mutex(Some(state)),
            core,
            this,
            failure: Mutex::default(),
            flush_deadline: Mutex::default(),
            watches_srq: AtomicBool::default(),
            drew_on_srq: AtomicBool::default(),
            private_data: OnceLock::new(),
            counters: Counters::default(),
        })?;
        log::debug!(target: ENDPOINT, "EP {:p}: {shape:?}", ep.raw());
        Ok(ep)
    }

    /// Disconnects abruptly first. Receives posted before any connection are discarded.
    pub fn free(&self) -> Result<()> {
        let phase = self.state()?.phase;
        ensure(!phase.is_promised(), phase.refusal())?;
        self.destroy();
        Ok(())
    }

    pub fn query(&self) -> Result<DAT_EP_PARAM> {
        let ia = &self.core.ia;
        let state = self.state()?;
        let Parts { pz, receive_evd, request_evd, connection_evd, .. } = state.setup.parts();
        let mut ep_attr = DAT_EP_ATTR::from(state.setup.attributes);
        if let Some(link) = &state.link {
            let qp_type = &QP_TYPES[usize::from(link.requests.channel.is_reliable())];
            ep_attr.ep_transport_specific = Opaque::new(qp_type).get();
            ep_attr.ep_transport_specific_count = 1;
        }
        Ok(DAT_EP_PARAM {
            ia_handle: ia.raw(),
            ep_state: state.phase.state(),
            comm: communicator(ia.address),
            local_ia_address_ptr: ia.c_address.as_ptr(),
            local_port_qual: state.local_qualifier,
            remote_ia_address_ptr: state.c_peer.as_ptr(),
            remote_port_qual: state.peer.map_or(0, |peer| peer.qualifier),
            pz_handle: raw_or_null(pz),
            recv_evd_handle: raw_or_null(receive_evd),
            request_evd_handle: raw_or_null(request_evd),
            connect_evd_handle: raw_or_null(connection_evd),
            srq_handle: Used::raw_or_null(state.setup.srq.as_ref()),
            ep_attr,
        })
    }

    /// Takes from `given` and `attributes` what `mask` names. On failure nothing has changed.
    pub fn modify(
        &self,
        mask: DAT_EP_PARAM_MASK,
        given: Parts<T>,
        attributes: &DAT_EP_ATTR,
    ) -> Result<()> {
        let names = |fields: u32| mask & u64::from(fields) != 0;
        let changeable = DAT_EP_FIELD_PZ_HANDLE
            | DAT_EP_FIELD_RECV_EVD_HANDLE
            | DAT_EP_FIELD_REQUEST_EVD_HANDLE
            | DAT_EP_FIELD_CONNECT_EVD_HANDLE
            | DAT_EP_FIELD_EP_ATTR_ALL;
        ensure(mask & !u64::from(changeable) == 0, Error::argument(2))?;
        let mut state = self.state()?;
        ensure(state.phase.is_early(), state.phase.refusal())?;

        let mut parts = state.setup.parts();
        if names(DAT_EP_FIELD_PZ_HANDLE) {
            let is_quiet = matches!(state.phase, Phase::Unconnected | Phase::Tentative);
            ensure(is_quiet, state.phase.refusal())?;
            parts.pz = Some(given.pz.ok_or(Error::argument(3))?);
        }
        for (field, ours, theirs) in [
            (DAT_EP_FIELD_RECV_EVD_HANDLE, &mut parts.receive_evd, given.receive_evd),
            (DAT_EP_FIELD_REQUEST_EVD_HANDLE, &mut parts.request_evd, given.request_evd),
            (DAT_EP_FIELD_CONNECT_EVD_HANDLE, &mut parts.connection_evd, given.connection_evd),
        ] {
            if names(field) {
                *ours = theirs;
            }
        }
        let mut wanted = state.setup.attributes;
        wanted.modify(mask, attributes);
        // The new ones may need their room. If this fails, the connect or accept makes them again.
        state.setup.queues = None;
        let setup = Setup::new(&self.core.ia, parts, wanted, 3)?;
        ensure(state.early_receives_suit(&setup), Error::state(DAT_INVALID_STATE_EP_NOTREADY))?;
        state.setup = setup;
        Ok(())
    }

    /// The state, and whether no receive and no request is unfinished.
    pub fn status(&self) -> Result<(DAT_EP_STATE, bool, bool)> {
        let state = self.state()?;
        Ok((state.phase.state(), state.unfinished_receives() == 0, state.requests_are_done()))
    }

    pub fn reset(&self) -> Result<()> {
        let mut state = self.state()?;
        let allowed = matches!(state.phase, Phase::Unconnected | Phase::Disconnected);
        ensure(allowed, state.phase.refusal())?;
        state.phase = Phase::Unconnected;
        state.set_ends(None, 0);
        Ok(())
    }

    pub(super) fn weak(&self) -> Weak<Self> {
        self.this.clone()
    }

    pub(super) fn reserve(&self) -> Result<()> {
        let mut state = self.state()?;
        ensure(state.phase == Phase::Unconnected, state.phase.refusal())?;
        state.phase = Phase::Reserved;
        Ok(())
    }

    /// `peer` has asked the service point at `qualifier` for the connection that this endpoint, an
    /// RSP's or one that we made, is to have.
    pub(super) fn request_arrived(&self, peer: SocketAddr, qualifier: DAT_CONN_QUAL) {
        let Ok(mut state) = self.state() else { return };
        if state.phase == Phase::Reserved {
            state.phase = Phase::Requested;
        }
        state.set_ends(Some(Peer::calling_from(peer)), qualifier);
    }

    /// The RSP or the request that had a claim on the endpoint is gone.
    pub(super) fn withdraw(&self) {
        let Ok(mut state) = self.state() else { return };
        match state.phase {
            Phase::Reserved | Phase::Requested => {
                state.phase = Phase::Unconnected;
                state.set_ends(None, 0);
            }
            Phase::Tentative => {
                drop(state);
                self.destroy();
            }
            _ => {}
        }
    }

    fn state(&self) -> Result<SlotMutexGuard<'_, State<T>>> {
        MutexGuard::try_map(self.state.lock(), Option::as_mut).map_err(|_| FREED)
    }

    /// For the data path: runs `work` under the lock of the endpoint that `handle` names.
    fn with_state<R>(
        handle: Handle,
        work: impl FnOnce(&Self, &mut State<T>) -> Result<R>,
    ) -> Result<R> {
        let work = |ep: &Self, state: &mut Option<_>| state.as_mut().map(|state| work(ep, state));
        // SAFETY: only `new` issues handles with this tag.
        let outcome = unsafe { handle.with_mutex(Self::TAG, |ep: &Self| &ep.state, work) };
        outcome.flatten().unwrap_or(Err(Error::handle(DAT_INVALID_HANDLE_EP)))
    }

    /// Opens each gate whose posts need no lock and no check but their port's, and closes the others.
    fn set_gates(&self, state: &State<T>) {
        let ia = &self.core.ia;
        let unlocked = !ia.entry.thread_safe && !ia.is_counting();
        let link = state.link.as_ref().filter(|_| unlocked && state.phase != Phase::Disconnected);
        let Setup { requests, receives, .. } = &state.setup;
        match link.filter(|_| state.phase == Phase::Connected && !requests.discards()) {
            Some(link) => self.requests.open(link.requests.clone()),
            None => self.requests.close(),
        }
        let plain = link.filter(|_| !state.watermarks.are_set() && !receives.discards());
        match plain.and_then(|link| link.receives.clone()) {
            Some(port) => self.receives.open(port),
            None => self.receives.close(),
        }
        self.watches_srq.store(state.watermarks.are_set(), Relaxed);
    }
}

impl<T: Transport> State<T> {
    /// Sets what `dat_ep_query` says of the connection's two ends.
    fn set_ends(&mut self, peer: Option<Peer>, local_qualifier: DAT_PORT_QUAL) {
        self.c_peer = peer.map_or(SockAddr::NONE, |peer| SockAddr::host_of(peer.address));
        (self.peer, self.local_qualifier) = (peer, local_qualifier);
    }

    fn requests_are_done(&self) -> bool {
        self.link.as_ref().is_none_or(|link| link.requests.unfinished(&self.setup.requests) == 0)
    }
}

impl<T: Transport> Object for Ep<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        let mut state = self.state.lock();
        if let Some(mut state) = state.take() {
            // Refused only where there is no connection.
            let _ = self.disconnect_locked(&mut state, false);
        }
    }

    fn recount(&self) {
        if let Ok(state) = self.state() {
            self.set_gates(&state);
        }
    }
}

fn raw_or_null(object: Option<Arc<impl Object>>) -> DAT_HANDLE {
    object.map_or(DAT_HANDLE_NULL, |object| object.raw())
}
