//! Service points: public, reserved and common. Each is a listener that turns requests into CRs.
#![forbid(unsafe_code)]

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use dat_sys::*;
use rustix_futex_sync::Mutex;

use super::{
    cr::Cr,
    ep::Ep,
    evd::Evd,
    event::{Event, Opaque},
    ia::Ia,
    object::{Core, FREED, Object, Used},
};
use crate::{
    error::{Error, Result, ensure},
    handle::Handle,
    logging::CONNECTION,
    sys::SockAddr,
    transport::{Listener, Observer, Request, Transport},
};

/// The port for a connection qualifier. The stock provider folds large ones the same way.
pub(super) fn port_of(qualifier: DAT_CONN_QUAL) -> u16 {
    u16::try_from(qualifier).unwrap_or((qualifier % 32001 + 33534) as u16)
}

/// What `dat_ep_query` and `dat_csp_query` say of an IA's connections.
pub(super) fn communicator(address: SocketAddr) -> DAT_COMM {
    let domain = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    DAT_COMM { domain, type_: libc::SOCK_STREAM, protocol: libc::IPPROTO_TCP }
}

pub struct Sp<T: Transport> {
    core: Core<T>,
    role: Role,
    evd: Handle,
    place: OnceLock<Place>,
    /// `None` once freed.
    state: Mutex<Option<State<T>>>,
}

#[derive(Clone, Copy)]
enum Role {
    Public(DAT_PSP_FLAGS),
    /// For this endpoint alone, and for one request.
    Reserved(Handle),
    Common,
}

struct Place {
    qualifier: DAT_CONN_QUAL,
    /// A CSP's consumer gets pointers to these.
    address: SockAddr,
    communicator: DAT_COMM,
}

struct State<T: Transport> {
    _listener: T::Listener,
    evd: Used<Evd<T>>,
    /// An RSP's endpoint, until the request comes.
    reserved: Option<Arc<Ep<T>>>,
}

impl<T: Transport> Sp<T> {
    /// With no qualifier, takes any free one.
    pub fn create_public(
        ia: &Arc<Ia<T>>,
        qualifier: Option<DAT_CONN_QUAL>,
        evd: Arc<Evd<T>>,
        flags: DAT_PSP_FLAGS,
    ) -> Result<Arc<Self>> {
        ensure(matches!(flags, DAT_PSP_CONSUMER_FLAG | DAT_PSP_PROVIDER_FLAG), Error::argument(4))?;
        if qualifier.is_some() {
            return Self::create(ia, Role::Public(flags), qualifier, evd, None);
        }
        ia.counters.add(DCNT_IA_PSP_CREATE_ANY, 1);
        Self::create(ia, Role::Public(flags), None, evd, None).map_err(|error| match error {
            Error::PORT_TAKEN => Error::plain(DAT_CONN_QUAL_UNAVAILABLE),
            other => other,
        })
    }

    pub fn create_reserved(
        ia: &Arc<Ia<T>>,
        qualifier: DAT_CONN_QUAL,
        ep: Arc<Ep<T>>,
        evd: Arc<Evd<T>>,
    ) -> Result<Arc<Self>> {
        ep.core().check_ia(ia, Error::handle(DAT_INVALID_HANDLE_EP))?;
        ep.reserve()?;
        Self::create(ia, Role::Reserved(ep.core().handle), Some(qualifier), evd, Some(ep.clone()))
            .inspect_err(|_| ep.withdraw())
    }

    /// `address` is the IA's or the wildcard. Its port 0 takes any free one.
    pub fn create_common(
        ia: &Arc<Ia<T>>,
        wanted: DAT_COMM,
        address: SocketAddr,
        evd: Arc<Evd<T>>,
    ) -> Result<Arc<Self>> {
        let ours = communicator(ia.address);
        let speaks = (wanted.domain, wanted.type_) == (ours.domain, ours.type_)
            && [0, ours.protocol].contains(&wanted.protocol);
        ensure(speaks, Error::plain(DAT_COMM_NOT_SUPPORTED))?;
        let is_ours = address.ip() == ia.address.ip() || address.ip().is_unspecified();
        ensure(is_ours, Error::address(DAT_INVALID_ADDRESS_UNSUPPORTED))?;
        let qualifier = Some(address.port().into()).filter(|&port| port != 0);
        Self::create(ia, Role::Common, qualifier, evd, None).map_err(|error| match error {
            Error::PORT_TAKEN => Error::plain(DAT_PORT_IN_USE),
            other => other,
        })
    }

    fn create(
        ia: &Arc<Ia<T>>,
        role: Role,
        qualifier: Option<DAT_CONN_QUAL>,
        evd: Arc<Evd<T>>,
        reserved: Option<Arc<Ep<T>>>,
    ) -> Result<Arc<Self>> {
        ensure(evd.takes(DAT_EVD_CR_FLAG), Error::handle(DAT_INVALID_HANDLE_EVD_CR))?;
        ensure(qualifier != Some(0), Error::argument(2))?;
        let evd = Used::new(evd)?;
        let kind = match role {
            Role::Public(_) => DAT_HANDLE_TYPE_PSP,
            Role::Reserved(_) => DAT_HANDLE_TYPE_RSP,
            Role::Common => DAT_HANDLE_TYPE_CSP,
        };
        let sp = ia.adopt(kind, |core, _| Self {
            core,
            role,
            evd: evd.core().handle,
            place: OnceLock::new(),
            state: Mutex::default(),
        })?;
        sp.listen(qualifier, evd, reserved).inspect_err(|_| sp.destroy())?;
        Ok(sp)
    }

    fn listen(
        self: &Arc<Self>,
        qualifier: Option<DAT_CONN_QUAL>,
        evd: Used<Evd<T>>,
        reserved: Option<Arc<Ep<T>>>,
    ) -> Result<()> {
        let (ia, this) = (&self.core.ia, Arc::downgrade(self));
        let observer = Observer::new(move |request| {
            this.upgrade().inspect(|sp| sp.receive(request));
        });
        // Held from before the listener exists, so that the first request waits for the state.
        let mut state = self.state.lock();
        ensure(!self.core.is_closed(), FREED)?;
        let listener = ia.transport()?.listen(qualifier.map_or(0, port_of), observer)?;
        let mut address = ia.address;
        address.set_port(listener.port());
        log::debug!(target: CONNECTION, "listening on {address}");
        ia.counters.add(DCNT_IA_CM_LISTEN, 1);
        self.place.get_or_init(|| Place {
            qualifier: qualifier.unwrap_or(address.port().into()),
            address: address.into(),
            communicator: communicator(address),
        });
        *state = Some(State { _listener: listener, evd, reserved });
        Ok(())
    }

    pub fn qualifier(&self) -> DAT_CONN_QUAL {
        self.place.get().map_or(0, |place| place.qualifier)
    }

    pub fn query_public(&self) -> DAT_PSP_PARAM {
        DAT_PSP_PARAM {
            ia_handle: self.core.ia.raw(),
            conn_qual: self.qualifier(),
            evd_handle: self.evd.raw(),
            psp_flags: if let Role::Public(flags) = self.role { flags } else { 0 },
        }
    }

    pub fn query_reserved(&self) -> DAT_RSP_PARAM {
        DAT_RSP_PARAM {
            ia_handle: self.core.ia.raw(),
            conn_qual: self.qualifier(),
            evd_handle: self.evd.raw(),
            ep_handle: if let Role::Reserved(ep) = self.role { ep.raw() } else { DAT_HANDLE_NULL },
        }
    }

    pub fn query_common(&self) -> Result<DAT_CSP_PARAM> {
        let place = self.place.get().ok_or(FREED)?;
        Ok(DAT_CSP_PARAM {
            ia_handle: self.core.ia.raw(),
            comm: Opaque::new(&place.communicator).get(),
            address_ptr: place.address.as_ptr(),
            evd_handle: self.evd.raw(),
        })
    }

    /// A request that we cannot take is dropped, which refuses it, and the listener goes on.
    fn receive(&self, request: T::Request) {
        let peer = request.peer();
        self.core.ia.counters.add(DCNT_IA_SP_CR, 1);
        match self.offer(&mut Some(request)) {
            Ok(()) => log::debug!(target: CONNECTION, "{peer} asks to connect"),
            Err(FREED) => {}
            Err(_) => log::warn!(
                "refused {peer} on qualifier {}: the CR EVD is full, or the RSP is used up",
                self.qualifier()
            ),
        }
    }

    /// Makes a CR of the request and queues its event. On failure the caller keeps the request.
    pub(super) fn offer(&self, request: &mut Option<T::Request>) -> Result<()> {
        let ia = &self.core.ia;
        let mut state = self.state.lock();
        let State { evd, reserved, .. } = state.as_mut().ok_or(FREED)?;
        if !evd.has_room() {
            ia.counters.add(DCNT_IA_CM_ERR_REQ_FULLQ, 1);
            return Err(Error::resources(DAT_RESOURCE_TEVD));
        }
        let ep = match self.role {
            Role::Public(DAT_PSP_PROVIDER_FLAG) => Some(Ep::create_tentative(ia)?),
            Role::Reserved(_) => {
                Some(reserved.take().ok_or(Error::state(DAT_INVALID_STATE_EP_NOTREADY))?)
            }
            _ => None,
        };
        if let (Some(ep), Some(request)) = (&ep, &*request) {
            ep.request_arrived(request.peer(), self.qualifier());
        }
        let cr = Cr::create(ia, request, ep.clone(), self.qualifier())
            .inspect_err(|_| ep.iter().for_each(|ep| ep.withdraw()))?;
        evd.deliver(Event::Request {
            sp: self.core.handle,
            address: Opaque::new(ia.c_address.as_ptr()),
            qualifier: self.qualifier(),
            cr: cr.core().handle,
        });
        Ok(())
    }
}

impl<T: Transport> Object for Sp<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        let state = self.state.lock().take();
        if let Some(ep) = state.and_then(|state| state.reserved) {
            ep.withdraw();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::port_of;

    #[test]
    fn qualifiers_map_to_the_stock_providers_ports() {
        assert_eq!(port_of(45248), 45248);
        assert_eq!(port_of(65535), 65535);
        assert_eq!(port_of(0xAFF_AB1E), 43414);
        assert!(port_of(u64::MAX) >= 33534);
    }
}
