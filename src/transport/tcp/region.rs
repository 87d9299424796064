//! Regions and windows. Nothing is pinned: registering checks the mapping and hands out a key.

use std::{ops::Range, sync::Arc};

use dat_sys::DAT_RESOURCE_MEMORY_REGION;
use rustix::rand::{GetRandomFlags, getrandom};

use super::{engine::Engine, stream::memory::Grant};
use crate::{
    error::{Error, Result},
    sys::is_mapped,
    transport::{Access, Keys},
};

/// One key, for local and remote use. It is random, so that a peer cannot derive it from another.
pub struct Region {
    engine: Arc<Engine>,
    zone: u64,
    access: Access,
    key: u32,
}

impl Region {
    pub(super) fn register(
        engine: &Arc<Engine>,
        zone: u64,
        range: Range<u64>,
        access: Access,
    ) -> Result<Self> {
        let lacking = Error::lacking(DAT_RESOURCE_MEMORY_REGION, "read the memory map in /proc");
        if !is_mapped(range.clone(), access.local_write).map_err(lacking)? {
            let rights = if access.local_write { "writable" } else { "readable" };
            log::error!(
                "cannot register {range:#x?}: not all of it is mapped and {rights}, or it reaches \
                 past the end of a mapped file"
            );
            return Err(Error::UNMAPPED);
        }
        Self::grant(engine, zone, None, range, access)
    }

    /// `range` lies within this region, which is writable if `access` allows any change.
    pub(super) fn window(
        &self,
        range: Range<u64>,
        access: Access,
        channel: Option<u32>,
    ) -> Result<Self> {
        let access = Access { local_write: self.access.local_write, ..access };
        Self::grant(&self.engine, self.zone, channel, range, access)
    }

    fn grant(
        engine: &Arc<Engine>,
        zone: u64,
        channel: Option<u32>,
        range: Range<u64>,
        access: Access,
    ) -> Result<Self> {
        loop {
            let mut random = [0; 4];
            getrandom(&mut random, GetRandomFlags::empty())
                .map_err(Error::lacking(DAT_RESOURCE_MEMORY_REGION, "draw a random key"))?;
            let (key, mut grants) = (u32::from_ne_bytes(random), engine.grants.write());
            // Some adapters keep the keys of index 0, the upper 24 bits, for themselves.
            if key >> 8 != 0 && !grants.contains_key(&key) {
                grants.try_reserve(1)?;
                // SAFETY: the range was mapped with these rights when it was registered, and the
                // consumer keeps it so until it frees the region, which removes the grant.
                grants.insert(key, unsafe { Grant::new(zone, channel, range, access) });
                return Ok(Self { engine: engine.clone(), zone, access, key });
            }
        }
    }
}

impl Keys for Region {
    fn local_key(&self) -> u32 {
        self.key
    }

    fn remote_key(&self) -> u32 {
        self.key
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.engine.grants.write().remove(&self.key);
    }
}
