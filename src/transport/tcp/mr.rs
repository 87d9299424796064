//! Regions and windows. Nothing is pinned: registering checks the mapping and hands out a key.

use std::{ops::Range, sync::Arc};

use iwarp::stream::memory::Registration;

use super::engine::Engine;
use crate::{
    error::{Error, Param, Resource, Result, ensure},
    sys::is_mapped,
    transport::{Access, ConsumerRange, Keys},
};

/// One key, for local and remote use. It is random, so that a peer cannot derive it from another.
pub struct Mr {
    engine: Arc<Engine>,
    pd: u64,
    range: Range<u64>,
    access: Access,
    key: u32,
}

impl Mr {
    pub(super) fn register(
        engine: &Arc<Engine>,
        pd: u64,
        memory: ConsumerRange,
        access: Access,
    ) -> Result<Self> {
        let range = memory.range();
        let lacking = Error::lacking(Resource::Mr, "read the memory map in /proc");
        if !is_mapped(range.clone(), access.local_write).map_err(lacking)? {
            let rights = if access.local_write { "writable" } else { "readable" };
            log::error!(
                "cannot register {range:#x?}: not all of it is mapped and {rights}, or it reaches \
                 past the end of a mapped file"
            );
            return Err(Error::Invalid(Param::Memory));
        }
        Self::insert(engine, pd, None, range, access)
    }

    /// `range` must lie within this region, which must be writable if `access` allows any change.
    pub(super) fn window(
        &self,
        range: Range<u64>,
        access: Access,
        qp_num: Option<u32>,
    ) -> Result<Self> {
        let is_inside = self.range.start <= range.start && range.end <= self.range.end;
        let may_write = self.access.local_write || !(access.remote_write || access.remote_atomic);
        ensure(is_inside && may_write, Error::Internal)?;
        let access = Access { local_write: self.access.local_write, ..access };
        Self::insert(&self.engine, self.pd, qp_num, range, access)
    }

    fn insert(
        engine: &Arc<Engine>,
        pd: u64,
        qp_num: Option<u32>,
        range: Range<u64>,
        access: Access,
    ) -> Result<Self> {
        loop {
            let key =
                getrandom::u32().map_err(Error::lacking(Resource::Mr, "make a random key"))?;
            let mut registrations = engine.registrations.write();
            // Some adapters keep the keys of index 0, the upper 24 bits, for themselves.
            if key >> 8 != 0 && registrations.get(key).is_none() {
                registrations.try_reserve_one()?;
                // SAFETY: the range lies within a `ConsumerRange` that was mapped with these rights.
                registrations
                    .insert(key, unsafe { Registration::new(pd, qp_num, range.clone(), access) });
                return Ok(Self { engine: engine.clone(), pd, range, access, key });
            }
        }
    }
}

impl Keys for Mr {
    fn lkey(&self) -> u32 {
        self.key
    }

    fn rkey(&self) -> u32 {
        self.key
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.engine.registrations.write().remove(self.key);
    }
}
