//! Connection requests. A call that fails leaves its request as it was.
#![forbid(unsafe_code)]

use std::{sync::Arc, time::Instant};

use rustix_futex_sync::Mutex;

use super::{
    counters::IaCounter,
    describe::{Description, milliseconds_since, name},
    ep::Ep,
    event::Opaque,
    ia::{Ia, Owner},
    object::{Header, Object},
    private_data::{PrivateData, PrivateDataBuffer},
    sp::Sp,
};
use crate::{
    error::{Error, Param, Result, Role, ensure},
    handle::{Handle, Kind},
    sys::SockAddr,
    transport::{ConnRequest, Transport},
};

pub struct Cr<T: Transport> {
    header: Header<T>,
    qualifier: u64,
    arrival: Instant,
    peer: SockAddr,
    peer_port: u16,
    private_data: PrivateDataBuffer,
    private_data_size: usize,
    state: Mutex<Unanswered<T>>,
}

/// What an accept or a reject takes from the CR.
struct Unanswered<T: Transport> {
    request: Option<T::ConnRequest>,
    /// An RSP's endpoint, or the one that we made for the request.
    ep: Option<Arc<Ep<T>>>,
}

/// What `dat_cr_query` reports. The pointers are valid for the CR's life.
pub struct CrInfo {
    /// A `sockaddr` with port 0.
    pub remote_address: Opaque,
    pub remote_port: u16,
    pub private_data: PrivateData,
    pub ep: Option<Handle>,
}

impl<T: Transport> Cr<T> {
    /// Takes the request only on success.
    pub(super) fn create(
        ia: &Arc<Ia<T>>,
        request: &mut Option<T::ConnRequest>,
        ep: Option<Arc<Ep<T>>>,
        qualifier: u64,
    ) -> Result<Arc<Self>> {
        let (pending, private_data) =
            (request.as_ref().ok_or(Error::FREED)?, PrivateDataBuffer::empty());
        let peer = pending.peer();
        let private_data_size = private_data.fill(pending.private_data()).size as usize;
        ia.create_object(Kind::Cr, |header, _| Self {
            header,
            qualifier,
            arrival: Instant::now(),
            peer: peer.host_to_c(),
            peer_port: peer.port(),
            private_data,
            private_data_size,
            state: Mutex::new(Unanswered { request: request.take(), ep }),
        })
    }

    pub fn query(&self) -> CrInfo {
        CrInfo {
            remote_address: Opaque::new(self.peer.as_ptr()),
            remote_port: self.peer_port,
            private_data: self.private_data.first(self.private_data_size),
            ep: self.state.lock().ep.as_ref().map(|ep| ep.handle()),
        }
    }

    /// A request that comes with an endpoint is accepted on that one.
    pub fn accept(&self, ep: Option<Arc<Ep<T>>>, private_data: &[u8]) -> Result<()> {
        let ia = &self.header.ia;
        let mut state = self.state.lock();
        let request = state.request.as_ref().ok_or(Error::FREED)?;
        let ep = match (&state.ep, ep) {
            (Some(own), Some(other)) if !Arc::ptr_eq(own, &other) => {
                Err(Error::Invalid(Param::Endpoint))
            }
            (own, given) => given.or(own.clone()).ok_or(Error::InvalidHandle(Role::Ep)),
        }?;
        ep.header().check_ia(ia, Error::InvalidHandle(Role::Ep))?;
        ensure(
            private_data.len() <= ia.limits.private_data.accept,
            Error::Invalid(Param::PrivateDataSize),
        )?;
        ep.accept(request, self.qualifier, state.ep.is_some(), private_data)?;
        *state = Unanswered { request: None, ep: None };
        drop(state);
        ia.set_owner(ep.handle(), Owner::Consumer);
        ia.counters.add(IaCounter::SpCrAccepted, 1);
        self.destroy();
        Ok(())
    }

    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        let ia = &self.header.ia;
        let limit = ia.limits.private_data.reject;
        ensure(private_data.len() <= limit, Error::Invalid(Param::PrivateDataSize))?;
        let request = self.state.lock().request.take().ok_or(Error::FREED)?;
        request.reject(private_data);
        ia.counters.add(IaCounter::SpCrRejected, 1);
        self.destroy();
        Ok(())
    }

    /// Passes the request to another service point of the IA, where it arrives as a new one.
    pub fn hand_off(&self, qualifier: u64) -> Result<()> {
        let sp = self.header.ia.find(|sp: &Sp<T>| sp.qualifier() == qualifier && qualifier != 0);
        let sp = sp.ok_or(Error::Invalid(Param::Qualifier))?;
        let mut request = Some(self.state.lock().request.take().ok_or(Error::FREED)?);
        if let Err(error) = sp.deliver_request(&mut request) {
            self.state.lock().request = request;
            return Err(error);
        }
        self.destroy();
        Ok(())
    }
}

impl<T: Transport> Object for Cr<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn describe(&self, description: &mut Description<'_>) {
        let state = description.lock(self.handle(), || self.state.try_lock());
        if let Some(request) = state.as_ref().and_then(|state| state.request.as_ref()) {
            description.adapter.connection_requests.push(daplrs_stat::ConnectionRequest {
                handle: name(self.handle()),
                peer: request.peer().to_string(),
                qualifier: self.qualifier,
                pending_ms: milliseconds_since(self.arrival),
            });
        }
    }

    fn release(&self) {
        let Unanswered { request: _refused, ep } =
            std::mem::replace(&mut *self.state.lock(), Unanswered { request: None, ep: None });
        if let Some(ep) = ep {
            ep.drop_claim();
        }
    }
}
