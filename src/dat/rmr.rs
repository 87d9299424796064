//! Remote memory regions.
//!
//! Each bind opens a new window with a new key, and dropping the window before revokes the old key.
//! That one rule serves memory windows, devices that have none, and TCP.
#![forbid(unsafe_code)]

use std::sync::{Arc, Weak};

use dat_sys::*;
use rustix_futex_sync::Mutex;

use super::{
    ep::Ep,
    keys::{Extent, Key},
    lmr::{self, Lmr},
    object::{Core, FREED, Object, Used},
    pz::Pz,
};
use crate::{
    error::{Error, Result, ensure},
    transport::{Access, Flags, Keys, Segment, Transport},
};

pub struct Rmr<T: Transport> {
    core: Core<T>,
    scope: DAT_RMR_SCOPE,
    /// `None` once freed.
    state: Mutex<Option<State<T>>>,
}

struct State<T: Transport> {
    pz: Used<Pz<T>>,
    bound: Option<Bound<T>>,
}

struct Bound<T: Transport> {
    binding: Arc<Binding<T>>,
    segment: Segment,
    privileges: DAT_MEM_PRIV_FLAGS,
    /// Holds the binding too, until the bind completes.
    ep: Weak<Ep<T>>,
}

pub struct Binding<T: Transport> {
    pub window: T::Window,
    _lmr: Used<Lmr<T>>,
}

/// The arguments of `dat_rmr_bind`. An empty segment unbinds, and needs no LMR.
pub struct Bind<T: Transport> {
    pub lmr: Option<Arc<Lmr<T>>>,
    pub segment: Segment,
    pub privileges: DAT_MEM_PRIV_FLAGS,
    pub addressing: DAT_VA_TYPE,
    pub cookie: u64,
    pub flags: Flags,
}

impl<T: Transport> Rmr<T> {
    pub fn create(pz: Arc<Pz<T>>, scope: DAT_RMR_SCOPE) -> Result<Arc<Self>> {
        let ia = pz.core().ia.clone();
        let state = Mutex::new(Some(State { pz: Used::new(pz)?, bound: None }));
        ia.adopt(DAT_HANDLE_TYPE_RMR, |core, _| Self { core, scope, state })
    }

    pub fn query(&self) -> Result<DAT_RMR_PARAM> {
        let state = self.state.lock();
        let State { pz, bound } = state.as_ref().ok_or(FREED)?;
        Ok(DAT_RMR_PARAM {
            ia_handle: self.core.ia.raw(),
            pz_handle: pz.raw(),
            lmr_triplet: bound.as_ref().map(|bound| bound.segment).unwrap_or_default(),
            mem_priv: bound.as_ref().map_or(DAT_MEM_PRIV_NONE_FLAG, |bound| bound.privileges),
            rmr_context: bound.as_ref().map_or(0, Bound::key),
            rmr_scope: self.scope,
            va_type: DAT_VA_TYPE_VA,
        })
    }

    /// Returns the new key, which is 0 if there is no window.
    pub fn bind(&self, ep: &Ep<T>, bind: Bind<T>) -> Result<DAT_RMR_CONTEXT> {
        let Bind { segment, privileges, cookie, flags, .. } = bind;
        let ia = &self.core.ia;
        let mut state = self.state.lock();
        let State { pz, bound } = state.as_mut().ok_or(FREED)?;
        let target = self.check(pz, bind)?;
        let range =
            segment.virtual_address..segment.virtual_address + u64::from(segment.segment_length);
        let open = |channel: &T::Channel| {
            let Some((lmr, access)) = target else { return Ok(None) };
            let only_for = (self.scope == DAT_RMR_SCOPE_EP).then_some(channel);
            let registration = lmr.registration.get()?;
            let window = ia.transport()?.open_window(
                &registration.region,
                range.clone(),
                access,
                only_for,
            )?;
            drop(registration);
            Ok(Some(Arc::new(Binding { window, _lmr: lmr })))
        };
        let binding = ep.post_bind(self.core.handle, pz, cookie, flags, open)?;

        self.revoke(bound.take());
        let Some(binding) = binding else { return Ok(0) };
        let extent = Extent {
            owner: self.core.handle,
            pz: pz.core().handle,
            range,
            local_key: binding.window.local_key(),
            remote_write: privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG != 0,
        };
        let key = bound.insert(Bound { binding, segment, privileges, ep: ep.weak() }).key();
        ia.keys.insert(Key::Remote(key), extent);
        Ok(key)
    }

    fn check(&self, pz: &Pz<T>, bind: Bind<T>) -> Result<Option<(Used<Lmr<T>>, Access)>> {
        let Bind { lmr, segment, privileges, addressing, .. } = bind;
        let access = lmr::access(privileges, self.core.ia.features).ok_or(Error::argument(4))?;
        lmr::check_addressing(addressing, 5)?;
        if segment.segment_length == 0 {
            return Ok(None);
        }
        let lmr = lmr.ok_or(Error::handle(DAT_INVALID_HANDLE_LMR))?;
        ensure(lmr.extent.pz == pz.core().handle, Error::plain(DAT_PROTECTION_VIOLATION))?;
        let inside = lmr.extent.holds(segment.virtual_address, segment.segment_length);
        ensure(inside, Error::argument(3))?;
        let grant = |wanted: bool, needs, why| {
            ensure(
                !wanted || lmr.privileges & needs != 0,
                Error::new(DAT_PRIVILEGES_VIOLATION, why),
            )
        };
        grant(access.remote_read, DAT_MEM_PRIV_LOCAL_READ_FLAG, DAT_PRIVILEGES_READ)?;
        let writes = access.remote_write || access.remote_atomic;
        grant(writes, DAT_MEM_PRIV_LOCAL_WRITE_FLAG, DAT_PRIVILEGES_WRITE)?;
        Ok(Some((Used::new(lmr)?, Access { local_write: writes, ..access })))
    }

    fn revoke(&self, bound: Option<Bound<T>>) {
        let Some(bound) = bound else { return };
        self.core.ia.keys.remove(Key::Remote(bound.key()), self.core.handle);
        if Arc::into_inner(bound.binding).is_none() {
            bound.ep.upgrade().inspect(|ep| ep.bind_revoked());
        }
    }
}

impl<T: Transport> Bound<T> {
    fn key(&self) -> u32 {
        self.binding.window.remote_key()
    }
}

impl<T: Transport> Object for Rmr<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        if let Some(State { pz: _pz, bound }) = self.state.lock().take() {
            self.revoke(bound);
        }
    }
}
