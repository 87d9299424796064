//! Service points: public, reserved and common. Each is a listener that turns requests into CRs.
#![forbid(unsafe_code)]

use std::sync::{Arc, OnceLock};

use rustix_futex_sync::Mutex;

use super::{
    counters::IaCounter,
    cr::Cr,
    describe::{Description, name},
    ep::Ep,
    evd::{Evd, EvdFlags},
    event::{Event, Opaque},
    ia::Ia,
    object::{Header, InUse, Object},
    qualifier,
};
use crate::{
    error::{AddressFault, Conflict, Error, Resource, Result, Role, ensure},
    handle::{Handle, Kind},
    logging::CONNECTION,
    sys::SockAddr,
    transport::{Address, ConnRequest, EventHandler, Listener, Transport},
};

pub struct Sp<T: Transport> {
    header: Header<T>,
    pub kind: SpKind,
    /// The EVD that takes its requests.
    pub evd: Handle,
    bound: OnceLock<BoundAddr>,
    /// `None` once freed.
    state: Mutex<Option<Listening<T>>>,
}

#[derive(Clone, Copy)]
pub enum SpKind {
    Public(EpCreator),
    /// For this endpoint alone, and for one request.
    Reserved(Handle),
    Common,
}

/// Who makes the endpoint for a request on a PSP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EpCreator {
    Consumer,
    Provider,
}

struct BoundAddr {
    qualifier: u64,
    /// A CSP's consumer gets a pointer to it.
    address: SockAddr,
}

struct Listening<T: Transport> {
    _listener: T::Listener,
    evd: InUse<Evd<T>>,
    /// An RSP's endpoint, until the request comes.
    reserved: Option<Arc<Ep<T>>>,
}

impl<T: Transport> Sp<T> {
    /// With no qualifier, takes any free one.
    pub fn create_public(
        ia: &Arc<Ia<T>>,
        qualifier: Option<u64>,
        evd: Arc<Evd<T>>,
        creator: EpCreator,
    ) -> Result<Arc<Self>> {
        if qualifier.is_some() {
            return Self::create(ia, SpKind::Public(creator), qualifier, evd, None);
        }
        ia.counters.add(IaCounter::PspCreateAny, 1);
        Self::create(ia, SpKind::Public(creator), None, evd, None).map_err(|error| match error {
            Error::QualifierInUse => Error::NoQualifier,
            other => other,
        })
    }

    pub fn create_reserved(
        ia: &Arc<Ia<T>>,
        qualifier: u64,
        ep: Arc<Ep<T>>,
        evd: Arc<Evd<T>>,
    ) -> Result<Arc<Self>> {
        ep.header().check_ia(ia, Error::InvalidHandle(Role::Ep))?;
        ep.reserve()?;
        Self::create(ia, SpKind::Reserved(ep.handle()), Some(qualifier), evd, Some(ep.clone()))
            .inspect_err(|_| ep.drop_claim())
    }

    /// `address` is the IA's or the wildcard. Its port 0 takes any free one.
    pub fn create_common(ia: &Arc<Ia<T>>, address: Address, evd: Arc<Evd<T>>) -> Result<Arc<Self>> {
        ensure(
            ia.address.can_listen_at(address),
            Error::InvalidAddress(AddressFault::Unsupported),
        )?;
        let qualifier = Some(address.port().into()).filter(|&port| port != 0);
        Self::create(ia, SpKind::Common, qualifier, evd, None).map_err(|error| match error {
            Error::QualifierInUse => Error::PortInUse,
            other => other,
        })
    }

    fn create(
        ia: &Arc<Ia<T>>,
        kind: SpKind,
        qualifier: Option<u64>,
        evd: Arc<Evd<T>>,
        reserved: Option<Arc<Ep<T>>>,
    ) -> Result<Arc<Self>> {
        ensure(evd.takes(EvdFlags::CR), Error::InvalidHandle(Role::CrEvd))?;
        let port = qualifier.map_or(Ok(0), |it| qualifier::to_port(ia.manager, it))?;
        let evd = InUse::new(evd)?;
        let handle_kind = match kind {
            SpKind::Public(_) => Kind::Psp,
            SpKind::Reserved(_) => Kind::Rsp,
            SpKind::Common => Kind::Csp,
        };
        let sp = ia.create_object(handle_kind, |header, _| Self {
            header,
            kind,
            evd: evd.handle(),
            bound: OnceLock::new(),
            state: Mutex::default(),
        })?;
        sp.listen(qualifier, port, evd, reserved).inspect_err(|_| sp.destroy())?;
        Ok(sp)
    }

    fn listen(
        self: &Arc<Self>,
        qualifier: Option<u64>,
        port: u16,
        evd: InUse<Evd<T>>,
        reserved: Option<Arc<Ep<T>>>,
    ) -> Result<()> {
        let (ia, this) = (&self.header.ia, Arc::downgrade(self));
        let handler = EventHandler::new(move |request| {
            if let Some(sp) = this.upgrade() {
                sp.handle_request(request);
            }
        });
        // Locked from before the listener exists, so that the first request waits for the state.
        let mut state = self.state.lock();
        ensure(!self.header.is_closed(), Error::FREED)?;
        let listener = ia.transport()?.listen(port, handler)?;
        log::info!(target: CONNECTION, "listening on {}", ia.address.with_port(listener.port()));
        ia.counters.add(IaCounter::CmListen, 1);
        let qualifier = qualifier.unwrap_or(qualifier::of_port(ia.manager, listener.port()));
        // A CSP's qualifier is the port that its consumer named, whatever port the manager took.
        let address = ia.address.with_port(qualifier as u16).to_c();
        self.bound.get_or_init(|| BoundAddr { qualifier, address });
        *state = Some(Listening { _listener: listener, evd, reserved });
        Ok(())
    }

    pub fn qualifier(&self) -> u64 {
        self.bound.get().map_or(0, |bound| bound.qualifier)
    }

    /// A `sockaddr` with the port, which stays where it is for the service point's life.
    pub fn address(&self) -> Result<Opaque> {
        Ok(Opaque::new(self.bound.get().ok_or(Error::FREED)?.address.as_ptr()))
    }

    /// A request that we cannot take is dropped, which refuses it, and the listener goes on.
    fn handle_request(&self, request: T::ConnRequest) {
        let peer = request.peer();
        self.header.ia.counters.add(IaCounter::SpCr, 1);
        match self.deliver_request(&mut Some(request)) {
            Ok(()) => {
                log::info!(target: CONNECTION, "{peer} asks to connect to qualifier {}", self.qualifier())
            }
            Err(Error::FREED) => {}
            Err(_) => log::warn!(
                "refused {peer} on qualifier {}: the CR EVD is full, or the RSP is used up",
                self.qualifier()
            ),
        }
    }

    /// Makes a CR of the request and queues its event. On failure the caller keeps the request.
    pub(super) fn deliver_request(&self, request: &mut Option<T::ConnRequest>) -> Result<()> {
        let ia = &self.header.ia;
        let mut state = self.state.lock();
        let Listening { evd, reserved, .. } = state.as_mut().ok_or(Error::FREED)?;
        if !evd.has_room() {
            ia.counters.add(IaCounter::CmErrReqFullq, 1);
            return Err(Error::out_of(Resource::Cq));
        }
        let ep = match self.kind {
            SpKind::Public(EpCreator::Provider) => Some(Ep::create_tentative(ia)?),
            SpKind::Reserved(_) => {
                Some(reserved.take().ok_or(Error::InvalidState(Conflict::EpNotReady))?)
            }
            _ => None,
        };
        if let (Some(ep), Some(request)) = (&ep, &*request) {
            ep.request_arrived(request.peer(), self.qualifier());
        }
        let is_datagram = request.as_ref().is_some_and(ConnRequest::is_datagram);
        let cr = Cr::create(ia, request, ep.clone(), self.qualifier()).inspect_err(|_| {
            if let Some(ep) = &ep {
                ep.drop_claim()
            }
        })?;
        evd.deliver(Event::ConnRequest {
            sp: self.handle(),
            local_address: Opaque::new(ia.c_address.as_ptr()),
            qualifier: self.qualifier(),
            cr: cr.handle(),
            is_datagram,
        });
        Ok(())
    }
}

impl<T: Transport> Object for Sp<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn describe(&self, description: &mut Description<'_>) {
        description.adapter.service_points.push(daplrs_stat::ServicePoint {
            handle: name(self.handle()),
            qualifier: self.qualifier(),
            evd: name(self.evd),
        });
    }

    fn release(&self) {
        let state = self.state.lock().take();
        if let Some(ep) = state.and_then(|state| state.reserved) {
            ep.drop_claim();
        }
    }
}
