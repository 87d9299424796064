//! Remote memory regions.
//!
//! Each bind opens a new window with a new key, and dropping the window before revokes the old key.
//! That one rule serves memory windows, devices that have none, and TCP.
#![forbid(unsafe_code)]

use std::sync::{Arc, Weak};

use rustix_futex_sync::Mutex;

use super::{
    describe::Description,
    ep::Ep,
    keys::{Extent, Key},
    lmr::{Lmr, Privileges},
    object::{Header, InUse, Object},
    pz::Pz,
};
use crate::{
    error::{Error, Param, Privilege, Result, Role, ensure},
    handle::{Handle, Kind},
    transport::{Access, CompletionFlags, Keys, Sge, Transport},
};

pub struct Rmr<T: Transport> {
    header: Header<T>,
    scope: RmrScope,
    /// `None` once freed.
    state: Mutex<Option<RmrInner<T>>>,
}

/// Whose peers may use an RMR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RmrScope {
    /// Those of every endpoint in its zone.
    Pz,
    /// Only that of the endpoint that binds it, which may also invalidate it.
    Ep,
}

/// What `dat_rmr_query` reports. The last three are zero while it is not bound.
pub struct RmrInfo {
    pub pz: Handle,
    pub scope: RmrScope,
    pub segment: Sge,
    pub privileges: Privileges,
    pub rkey: u32,
}

struct RmrInner<T: Transport> {
    pz: InUse<Pz<T>>,
    bound: Option<Bound<T>>,
}

struct Bound<T: Transport> {
    binding: Arc<Binding<T>>,
    segment: Sge,
    privileges: Privileges,
    /// Holds the binding too, until the bind completes.
    ep: Weak<Ep<T>>,
}

pub struct Binding<T: Transport> {
    pub mw: T::Mw,
    _lmr: InUse<Lmr<T>>,
}

/// The arguments of `dat_rmr_bind`. An empty segment unbinds, and needs no LMR.
pub struct Bind<T: Transport> {
    pub lmr: Option<Arc<Lmr<T>>>,
    pub segment: Sge,
    pub privileges: Privileges,
    pub cookie: u64,
    pub flags: CompletionFlags,
}

impl<T: Transport> Rmr<T> {
    pub fn create(pz: Arc<Pz<T>>, scope: RmrScope) -> Result<Arc<Self>> {
        let ia = pz.header().ia.clone();
        let state = Mutex::new(Some(RmrInner { pz: InUse::new(pz)?, bound: None }));
        ia.create_object(Kind::Rmr, |header, _| Self { header, scope, state })
    }

    pub fn query(&self) -> Result<RmrInfo> {
        let state = self.state.lock();
        let RmrInner { pz, bound } = state.as_ref().ok_or(Error::FREED)?;
        Ok(RmrInfo {
            pz: pz.handle(),
            scope: self.scope,
            segment: bound.as_ref().map(|bound| bound.segment).unwrap_or_default(),
            privileges: bound.as_ref().map_or(Privileges::empty(), |bound| bound.privileges),
            rkey: bound.as_ref().map_or(0, Bound::key),
        })
    }

    /// The LMR of this RMR's IA that has the local key `lkey`.
    pub fn find_lmr(&self, lkey: u32) -> Option<Arc<Lmr<T>>> {
        self.header.ia.keys.get(Key::Local(lkey))?.owner.object()
    }

    /// Returns the new key, which is 0 if there is no window.
    pub fn bind(&self, ep: &Ep<T>, bind: Bind<T>) -> Result<u32> {
        let Bind { segment, privileges, cookie, flags, .. } = bind;
        let ia = &self.header.ia;
        let mut state = self.state.lock();
        let RmrInner { pz, bound } = state.as_mut().ok_or(Error::FREED)?;
        let target = self.check(pz, bind)?;
        let range = segment.addr..segment.addr + u64::from(segment.length);
        let allocate = |qp: &T::ConnectedQp| {
            let Some((lmr, access)) = target else { return Ok(None) };
            let only_for = (self.scope == RmrScope::Ep).then_some(qp);
            let registration = lmr.registration.get()?;
            let mw = ia.transport()?.alloc_mw(&registration.mr, range.clone(), access, only_for)?;
            drop(registration);
            Ok(Some(Arc::new(Binding { mw, _lmr: lmr })))
        };
        let binding = ep.post_bind(self.handle(), pz, cookie, flags, allocate)?;

        self.revoke(bound.take());
        let Some(binding) = binding else { return Ok(0) };
        let extent = Extent {
            owner: self.handle(),
            pz: pz.handle(),
            range,
            lkey: binding.mw.lkey(),
            remote_write: privileges.contains(Privileges::REMOTE_WRITE),
        };
        let key = bound.insert(Bound { binding, segment, privileges, ep: ep.weak() }).key();
        ia.keys.insert(Key::Remote(key), extent);
        Ok(key)
    }

    /// Gives the LMR and the rights of the new window, or `None` for an unbind.
    fn check(&self, pz: &Pz<T>, bind: Bind<T>) -> Result<Option<(InUse<Lmr<T>>, Access)>> {
        let Bind { lmr, segment, privileges, .. } = bind;
        let access = privileges.access(self.header.ia.features);
        if segment.length == 0 {
            return Ok(None);
        }
        let lmr = lmr.ok_or(Error::InvalidHandle(Role::Lmr))?;
        ensure(lmr.extent.pz == pz.handle(), Error::ProtectionViolation)?;
        let inside = lmr.extent.holds(segment.addr, segment.length);
        ensure(inside, Error::Invalid(Param::Segments))?;
        let require = |wanted: bool, needs, why| {
            ensure(!wanted || lmr.privileges.contains(needs), Error::Unprivileged(why))
        };
        require(access.remote_read, Privileges::LOCAL_READ, Privilege::Read)?;
        let writes = access.remote_write || access.remote_atomic;
        require(writes, Privileges::LOCAL_WRITE, Privilege::Write)?;
        Ok(Some((InUse::new(lmr)?, Access { local_write: writes, ..access })))
    }

    fn revoke(&self, bound: Option<Bound<T>>) {
        let Some(bound) = bound else { return };
        self.header.ia.keys.remove(Key::Remote(bound.key()), self.handle());
        if Arc::into_inner(bound.binding).is_none()
            && let Some(ep) = bound.ep.upgrade()
        {
            ep.bind_revoked();
        }
    }
}

impl<T: Transport> Bound<T> {
    fn key(&self) -> u32 {
        self.binding.mw.rkey()
    }
}

impl<T: Transport> Object for Rmr<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn describe(&self, description: &mut Description<'_>) {
        description.adapter.memory.rmrs += 1;
    }

    fn release(&self) {
        if let Some(RmrInner { pz: _pz, bound }) = self.state.lock().take() {
            self.revoke(bound);
        }
    }
}
