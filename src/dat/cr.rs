//! Connection requests. A call that fails leaves its request as it was.
#![forbid(unsafe_code)]

use std::sync::Arc;

use dat_sys::*;
use rustix_futex_sync::Mutex;

use super::{
    count,
    ep::Ep,
    ia::{Ia, Owner},
    object::{Core, FREED, Object},
    private_data::{self, Lent},
    sp::Sp,
};
use crate::{
    error::{Error, Result, ensure},
    sys::SockAddr,
    transport::{Request, Transport},
};

pub struct Cr<T: Transport> {
    core: Core<T>,
    qualifier: DAT_CONN_QUAL,
    peer: SockAddr,
    peer_port: u16,
    private_data: Lent,
    private_data_size: usize,
    state: Mutex<State<T>>,
}

/// Both are taken by the answer.
struct State<T: Transport> {
    request: Option<T::Request>,
    /// An RSP's endpoint, or the one that we made for the request.
    ep: Option<Arc<Ep<T>>>,
}

impl<T: Transport> Cr<T> {
    pub(super) fn create(
        ia: &Arc<Ia<T>>,
        request: &mut Option<T::Request>,
        ep: Option<Arc<Ep<T>>>,
        qualifier: DAT_CONN_QUAL,
    ) -> Result<Arc<Self>> {
        let (asking, private_data) = (request.as_ref().ok_or(FREED)?, Lent::empty());
        let (peer, private_data_size) = (asking.peer(), private_data.fill(asking.private_data()));
        ia.adopt(DAT_HANDLE_TYPE_CR, |core, _| Self {
            core,
            qualifier,
            peer: SockAddr::host_of(peer),
            peer_port: peer.port(),
            private_data,
            private_data_size,
            state: Mutex::new(State { request: request.take(), ep }),
        })
    }

    pub fn query(&self) -> DAT_CR_PARAM {
        DAT_CR_PARAM {
            remote_ia_address_ptr: self.peer.as_ptr(),
            remote_port_qual: self.peer_port.into(),
            private_data_size: count(self.private_data_size),
            private_data: self.private_data.pointer().get(),
            local_ep_handle: self.state.lock().ep.as_ref().map_or(DAT_HANDLE_NULL, |ep| ep.raw()),
        }
    }

    /// A request that comes with an endpoint is accepted on that one.
    pub fn accept(&self, ep: Option<Arc<Ep<T>>>, private_data: &[u8]) -> Result<()> {
        let ia = &self.core.ia;
        let mut state = self.state.lock();
        let request = state.request.as_ref().ok_or(FREED)?;
        let ep = match (&state.ep, ep) {
            (Some(own), Some(other)) if !Arc::ptr_eq(own, &other) => Err(Error::argument(2)),
            (own, given) => given.or(own.clone()).ok_or(Error::handle(DAT_INVALID_HANDLE_EP)),
        }?;
        ep.core().check_ia(ia, Error::handle(DAT_INVALID_HANDLE_EP))?;
        ensure(private_data.len() <= ia.limits.private_data.accept, Error::argument(3))?;
        ep.accept(request, self.qualifier, state.ep.is_some(), private_data)?;
        *state = State { request: None, ep: None };
        drop(state);
        ia.set_owner(ep.core().handle, Owner::Consumer);
        ia.counters.add(DCNT_IA_SP_CR_ACCEPTED, 1);
        self.destroy();
        Ok(())
    }

    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        let ia = &self.core.ia;
        let limit = private_data::reject_limit(ia.limits.private_data.reject);
        ensure(private_data.len() <= limit, Error::argument(2))?;
        let request = self.state.lock().request.take().ok_or(FREED)?;
        request.reject(&private_data::wrap_reject(private_data));
        ia.counters.add(DCNT_IA_SP_CR_REJECTED, 1);
        self.destroy();
        Ok(())
    }

    /// Passes the request to another service point of the IA, where it arrives as a new one.
    pub fn hand_off(&self, qualifier: DAT_CONN_QUAL) -> Result<()> {
        let sp = self.core.ia.find(|sp: &Sp<T>| sp.qualifier() == qualifier && qualifier != 0);
        let sp = sp.ok_or(Error::argument(2))?;
        let mut request = Some(self.state.lock().request.take().ok_or(FREED)?);
        if let Err(error) = sp.offer(&mut request) {
            self.state.lock().request = request;
            return Err(error);
        }
        self.destroy();
        Ok(())
    }
}

impl<T: Transport> Object for Cr<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        let State { request: _refused, ep } =
            std::mem::replace(&mut *self.state.lock(), State { request: None, ep: None });
        ep.inspect(|ep| ep.withdraw());
    }
}
